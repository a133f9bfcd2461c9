"""Tr-K: describing a text by its weights on clusters of word vectors.

1. A text's keywords are its ten best words by TF-IDF and its ten best by TextRank.
2. The keywords with the highest total scores are the initial centres of k-means over all word vectors.
3. Each word belongs to its 16 nearest clusters, the more strongly the nearer it is.
4. A text's row is the weighted sum of its words' memberships, of which the 300 largest are kept.

So two texts can share a feature without sharing a word. Steps 2 to 4 follow the paper's prose, as its
formulas were not available.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from warnings import catch_warnings

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from streamtree._threads import spans
from streamtree.shuffle import SideOutput
from streamtree.text.features.matrices import keep_largest, one_hot, unit_rows, with_values
from streamtree.text.features.tfidf import Frequencies, sum_by_word, word_records
from streamtree.text.features.vectors import WordVectors
from streamtree.text.features.word_scores import WordScores
from streamtree.text.features.words import WordFeatures
from streamtree.text.tokens.corpus import Corpus

DEFAULT_CLUSTERS = 4000

_KEYWORDS_OF_A_TEXT = 10
# A word belongs to many clusters, and a text keeps the clusters on which its words agree most.
_CLUSTERS_OF_A_WORD = 16
_CLUSTERS_OF_A_TEXT = 300
_BATCH_TEXTS = 1024
_WORDS_IN_A_NAME = 3


@dataclass(frozen=True)
class KeywordClusters(WordFeatures):
    """A feature for each cluster of word vectors. A text's row sums its words' weighted memberships."""

    frequencies: Frequencies
    vectors: WordVectors
    keywords: list[str]  # the seed of each cluster
    centres: np.ndarray  # float32
    memberships: sparse.csr_array  # words that have a vector x clusters

    @classmethod
    def learn(
        cls, corpus: Corpus, vectors: WordVectors, most_clusters: int, n_jobs: int | None = None
    ) -> tuple["KeywordClusters", sparse.csr_array]:
        """Learn the clusters from a corpus. Return the features, and the corpus's own rows."""
        frequencies = Frequencies.count(corpus, n_jobs)
        idf = frequencies.idf(corpus.words)
        matrix = vectors.of(corpus.words)
        totals, weights = sum_by_word(corpus, _emit_keywords, (idf, matrix), n_jobs)
        eligible = np.flatnonzero((totals > 0) & matrix.any(axis=1))
        seeds = eligible[np.argsort(-totals[eligible], kind="stable")[:most_clusters]]
        keywords = [corpus.words[word] for word in seeds]
        centres, memberships = _cluster(vectors.matrix, matrix[seeds])
        features = cls(frequencies, vectors, keywords, centres, memberships)
        return features, _add_words(sparse.vstack(weights, format="csr"), features.of_words(corpus.words))

    def rows(self, corpus: Corpus) -> sparse.csr_array:
        return _add_words(self.weights(corpus), self.of_words(corpus.words))

    def rows_by_word(self, text: Corpus) -> sparse.csr_array:
        kept = self.rows(text).toarray()[0] > 0
        return super().rows_by_word(text) @ sparse.diags_array(kept.astype(np.float32))

    def weights(self, corpus: Corpus) -> sparse.csr_array:
        idf = self.frequencies.idf(corpus.words)
        return _word_weights(WordScores.of(corpus, idf, self.vectors.of(corpus.words)), idf)

    def of_words(self, words: list[str]) -> sparse.csr_array:
        return one_hot(words, self.vectors.numbers, len(self.vectors.words)) @ self.memberships

    def names(self) -> list[str]:
        """Name each cluster after the commonest of the words that have it as their nearest cluster."""
        names: list[list[str]] = [[] for _ in self.centres]
        members = np.flatnonzero(np.diff(self.memberships.indptr))
        # A word's memberships are stored with the nearest cluster first.
        nearest = self.memberships.indices[self.memberships.indptr[members]]
        texts = self.frequencies.of(self.vectors.words)[members]
        for position in np.argsort(-texts, kind="stable"):
            names[nearest[position]].append(self.vectors.words[members[position]])
        return ["/".join(words[:_WORDS_IN_A_NAME]) or f"cluster {n}" for n, words in enumerate(names)]


def _emit_keywords(block: Corpus, idf: np.ndarray, vectors: np.ndarray) -> Iterator[Any]:
    """Map a block of texts to its keywords' scores, with its word weights as a side output."""
    scores = WordScores.of(block, idf, vectors)
    by_tfidf = scores.best(scores.tfidf, _KEYWORDS_OF_A_TEXT)
    by_textrank = scores.best(scores.textrank, _KEYWORDS_OF_A_TEXT)
    best = np.union1d(by_tfidf, by_textrank)
    yield word_records(scores.counts.indices[best], scores.joint[best])
    yield SideOutput(_word_weights(scores, idf))


def _word_weights(scores: WordScores, idf: np.ndarray) -> sparse.csr_array:
    """Return weights of texts x words. The square root keeps a much repeated word from dominating."""
    return unit_rows(with_values(scores.counts, np.sqrt(scores.joint) * (1 + idf[scores.counts.indices])))


def _add_words(weights: sparse.csr_array, memberships: sparse.csr_array) -> sparse.csr_array:
    """Return texts x clusters: the sum of each text's weighted memberships, without the weak clusters.

    It works in batches, because a row has several times as many entries before those are dropped.
    """
    batches = spans(weights.shape[0], _BATCH_TEXTS) or [slice(0)]
    return sparse.vstack([keep_largest(weights[span] @ memberships, _CLUSTERS_OF_A_TEXT) for span in batches])


def _cluster(vectors: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """Run k-means from the `seeds`, and return the centres and the words' memberships."""
    if not len(seeds):
        # A forest needs at least one feature, so make one cluster with no members.
        centres = np.zeros((1, vectors.shape[1]), np.float32)
        return centres, sparse.csr_array((len(vectors), 1), dtype=np.float32)
    # Several threads would sum in any order, and round differently. Equal vectors cause a harmless warning.
    with threadpool_limits(1), catch_warnings(action="ignore", category=ConvergenceWarning):
        centres = KMeans(len(seeds), init=seeds, n_init=1, max_iter=20).fit(vectors).cluster_centers_
        return centres, _memberships(vectors, normalize(centres))


def _memberships(vectors: np.ndarray, centres: np.ndarray) -> sparse.csr_array:
    """Return words x clusters: how far a word's cosine with each near cluster exceeds a baseline.

    The baseline is its cosine with the nearest cluster that it does not belong to.
    """
    kept = min(_CLUSTERS_OF_A_WORD, len(centres))
    search = NearestNeighbors(n_neighbors=min(kept + 1, len(centres)), algorithm="brute").fit(centres)
    distances, nearest = search.kneighbors(vectors)
    cosines = 1 - distances**2 / 2  # true of vectors of length 1
    next_cosine = cosines[:, kept:] if len(centres) > kept else 0
    excess = np.maximum(cosines[:, :kept] - next_cosine, 0)
    starts = np.arange(0, excess.size + 1, kept, dtype=np.int32)
    values = excess.astype(np.float32).ravel()
    clusters = nearest[:, :kept].astype(np.int32).ravel()
    return sparse.csr_array((values, clusters, starts), shape=(len(vectors), len(centres)))
