"""The features that the paper's three forests split on. In each, a text's row is a sum over its words."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from streamtree.text.features.matrices import one_hot, shares_of_text, with_values
from streamtree.text.features.tfidf import Frequencies, tf_idf
from streamtree.text.features.vectors import WordVectors
from streamtree.text.tokens.corpus import Corpus

_FEW_TEXTS = 100


class WordFeatures(ABC):
    """Features in which a text's row is `weights @ of_words`, so that it can be divided among its words."""

    @abstractmethod
    def weights(self, corpus: Corpus) -> sparse.csr_array:
        """Return the weight of each word in each text, as texts x the corpus's words."""

    @abstractmethod
    def of_words(self, words: list[str]) -> Any:
        """Return what each word adds to the features, as words x features, dense or sparse."""

    @abstractmethod
    def names(self) -> list[str]:
        """Return a name for each feature."""

    @property
    def width(self) -> int:
        """The number of features."""
        return self.of_words([]).shape[1]

    def rows(self, corpus: Corpus) -> Any:
        """Return the features of each text, as texts x features."""
        return self.weights(corpus) @ self.of_words(corpus.words)

    def rows_by_word(self, text: Corpus) -> Any:
        """Return a row for each word of a single text. The rows sum to the text's row."""
        return sparse.diags_array(self.weights(text).toarray()[0]) @ self.of_words(text.words)


@dataclass(frozen=True)
class MeanVectors(WordFeatures):
    """Features that are the mean word vector of a text's tokens, skipping those without a vector."""

    vectors: WordVectors

    def weights(self, corpus: Corpus) -> sparse.csr_array:
        counts = corpus.counts()
        known = corpus.positions_in(self.vectors.numbers) >= 0
        return with_values(counts, shares_of_text(counts, counts.data * known[counts.indices]))

    def of_words(self, words: list[str]) -> np.ndarray:
        return self.vectors.of(words)

    def names(self) -> list[str]:
        return [f"axis {axis}" for axis in range(self.vectors.matrix.shape[1])]


@dataclass(frozen=True)
class TfIdf(WordFeatures):
    """Features that are the TF-IDF of each word of the vocabulary."""

    frequencies: Frequencies

    @classmethod
    def learn(cls, corpus: Corpus, n_jobs: int | None = None) -> "TfIdf":
        """Choose the vocabulary of a corpus, and count its document frequencies."""
        found = Frequencies.count(corpus, n_jobs)
        # A word that occurs in only one text seldom helps with others, so it is kept only if texts are few.
        fewest_texts = 1 if len(corpus) < _FEW_TEXTS else 2
        kept = np.flatnonzero(found.texts >= fewest_texts)
        if not len(kept):
            kept = np.arange(len(found.words))
        return cls(Frequencies([found.words[word] for word in kept], found.texts[kept], found.n_texts))

    def weights(self, corpus: Corpus) -> sparse.csr_array:
        counts = corpus.counts()
        return with_values(counts, tf_idf(counts, self.frequencies.idf(corpus.words)))

    def of_words(self, words: list[str]) -> sparse.csr_array:
        return one_hot(words, self.frequencies.numbers, len(self.names()))

    def names(self) -> list[str]:
        # A forest needs at least one feature, even if no text held a word.
        return self.frequencies.words or [""]
