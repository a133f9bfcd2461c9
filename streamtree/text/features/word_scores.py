"""How much each word matters in each text, by TF-IDF and by TextRank."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from streamtree.text.features.matrices import rows_of_entries, shares_of_text
from streamtree.text.features.textrank import TextRankInput, rank_words
from streamtree.text.features.tfidf import tf_idf
from streamtree.text.tokens.corpus import Corpus


class WordScores(NamedTuple):
    """A TF-IDF and a TextRank score for each stored entry of `counts`, as shares of its text's total."""

    counts: sparse.csr_array
    tfidf: np.ndarray
    textrank: np.ndarray

    @classmethod
    def of(cls, corpus: Corpus, idf: np.ndarray, vectors: np.ndarray) -> "WordScores":
        """Score the words of each text. `idf` and `vectors` have an entry for each of the corpus's words."""
        counts = corpus.counts()
        texts = TextRankInput(
            tokens=corpus.tokens,
            starts=corpus.starts,
            distinct=counts.indices.astype(np.int32, copy=False),
            distinct_starts=counts.indptr.astype(np.int64),
        )
        tfidf = shares_of_text(counts, tf_idf(counts, idf))
        textrank = shares_of_text(counts, rank_words(texts, vectors))
        return cls(counts, tfidf, textrank)

    @property
    def joint(self) -> np.ndarray:
        """The mean of the two scores, which also sums to 1 in each text."""
        return shares_of_text(self.counts, self.tfidf + self.textrank)

    def best(self, scores: np.ndarray, top: int) -> np.ndarray:
        """Return the entries with the `top` highest positive scores of each text, by text and best first."""
        rows = rows_of_entries(self.counts)
        order = np.lexsort((-scores, rows))
        place_in_text = np.arange(len(order)) - self.counts.indptr[rows]
        return order[(place_in_text < top) & (scores[order] > 0)]
