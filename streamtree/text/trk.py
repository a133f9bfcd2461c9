"""Tr-K as a scikit-learn transformer."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from streamtree.text import state
from streamtree.text.checks import check_arguments, check_some_texts, draw_seed
from streamtree.text.features.clusters import DEFAULT_CLUSTERS, KeywordClusters
from streamtree.text.features.vectors import find_vectors
from streamtree.text.tokens.corpus import as_texts, read_corpus
from streamtree.text.tokens.tokenizer import EDITION, StopWords, Tokenizer


class TrKVectorizer(TransformerMixin, BaseEstimator):
    """Turns each text into its weights on clusters of word vectors.

    The corpus's best keywords, by TF-IDF and TextRank, are the first centres of k-means: `n_clusters`
    of them at most. They are in `keywords_`, and the final centres in `cluster_centers_`.
    The other arguments are those of `TextForestClassifier`. Without `vectors`, word2vec is trained.

    >>> vectors = {"whale": [1, 0], "wave": [0.9, 0.1], "bread": [0, 1], "oven": [0.1, 0.9]}
    >>> trk = TrKVectorizer(n_clusters=2, vectors=vectors).fit(["whale whale wave", "bread bread oven"])
    >>> trk.get_feature_names_out().tolist()
    ['whale/wave', 'bread/oven']
    >>> trk.transform(["The oven"]).toarray().round(1)
    array([[0.2, 1. ]], dtype=float32)
    """

    def __init__(
        self,
        n_clusters: int = DEFAULT_CLUSTERS,
        *,
        tokenizer: Tokenizer | None = None,
        stop_words: StopWords = "auto",
        vectors: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.tokenizer = tokenizer
        self.stop_words = stop_words
        self.vectors = vectors
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Iterable[Any], y: Any = None) -> Self:
        """Find the keywords and clusters of texts, each a string or a list of words. `y` is ignored."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Iterable[Any], y: Any = None) -> sparse.csr_array:
        """`fit`, and return the texts' rows as `transform` would, without reading them twice."""
        check_arguments(self.get_params(deep=False))
        corpus = read_corpus(as_texts(X), self.tokenizer, self.stop_words)
        check_some_texts(len(corpus))
        vectors = find_vectors(corpus, self.vectors, draw_seed(self.random_state))
        features, rows = KeywordClusters.learn(corpus, vectors, self.n_clusters, self.n_jobs)
        self._adopt(features, EDITION)
        return rows

    def transform(self, X: Iterable[Any]) -> sparse.csr_array:
        """A sparse float32 matrix of texts x clusters. Words without a vector add nothing."""
        check_is_fitted(self)
        return self._features.rows(
            read_corpus(as_texts(X), self.tokenizer, self.stop_words, edition=self._edition)
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Each cluster is named by its commonest words."""
        check_is_fitted(self)
        return np.array(self._features.names(), object)

    def _adopt(self, features: KeywordClusters, edition: int) -> Self:
        self._edition = edition
        self._features = features
        self.keywords_ = features.keywords
        self.cluster_centers_ = features.centres
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags

    def _state(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {
            "settings": state.of_settings(self),
            "features": state.of_parts(self._features),
            "tokenizer_edition": self._edition,
        }

    @classmethod
    def _from_state(cls, stored: dict[str, Any]) -> Self:
        features = state.read_clusters(stored["features"])
        return cls(**state.read_settings(stored["settings"], features))._adopt(
            features, state.read_edition(stored)
        )
