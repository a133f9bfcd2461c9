"""Tr-K as a scikit-learn transformer."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from streamtree.forest.base import draw_seed
from streamtree.text import state
from streamtree.text.checks import check_arguments, check_some_texts
from streamtree.text.features.clusters import DEFAULT_CLUSTERS, KeywordClusters
from streamtree.text.features.vectors import find_vectors
from streamtree.text.tokens.corpus import as_texts, read_corpus
from streamtree.text.tokens.tokenizer import EDITION, StopWords, Tokenizer


class TrKVectorizer(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer that turns each text into weights on clusters of word vectors.

    This is the paper's Tr-K. The best keywords of the corpus, by TF-IDF and TextRank, are the initial centres
    of k-means over the word vectors.

    Args:
        n_clusters: The most clusters to make. Each is one column of the output.
        tokenizer: A function from a text to its words, to use in place of the built-in one.
        stop_words: "auto" for the built-in English and Chinese lists, a list of your own, or None.
        vectors: A mapping from words to vectors, or gensim's `KeyedVectors`. By default word2vec is trained.
        n_jobs: The number of threads. None is one, and -1 is one for each core.
        random_state: A seed, a `RandomState`, or None.

    Attributes:
        keywords_: The keyword from which each cluster started.
        cluster_centers_: The final centres, as an array of clusters x dimensions.

    Examples:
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
        """Find the keywords and the clusters.

        Args:
            X: The texts, each a string or a list of words.
            y: Ignored.

        Returns:
            The fitted transformer.
        """
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Iterable[Any], y: Any = None) -> sparse.csr_array:
        """Fit, and transform the same texts without tokenising them twice.

        Args:
            X: The texts, each a string or a list of words.
            y: Ignored.

        Returns:
            A sparse float32 matrix of texts x clusters.
        """
        check_arguments(self.get_params(deep=False))
        corpus = read_corpus(as_texts(X), self.tokenizer, self.stop_words)
        check_some_texts(len(corpus))
        vectors = find_vectors(corpus, self.vectors, draw_seed(self.random_state))
        features, rows = KeywordClusters.learn(corpus, vectors, self.n_clusters, self.n_jobs)
        self._adopt(features, EDITION)
        return rows

    def transform(self, X: Iterable[Any]) -> sparse.csr_array:
        """Compute each text's weight on each cluster. Words without a vector add nothing.

        Args:
            X: The texts, each a string or a list of words.

        Returns:
            A sparse float32 matrix of texts x clusters.
        """
        check_is_fitted(self)
        return self._features.rows(
            read_corpus(as_texts(X), self.tokenizer, self.stop_words, edition=self._edition)
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name each cluster after its three commonest words.

        Args:
            input_features: Ignored.

        Returns:
            An array with a name for each column of the output.
        """
        check_is_fitted(self)
        return np.array(self._features.names(), object)

    def _adopt(self, features: KeywordClusters, edition: int) -> Self:
        """Set the fitted attributes, from features that were just learned or loaded."""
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
