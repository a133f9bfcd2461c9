"""The paper's TF-IDF, with document frequencies counted by a MapReduce job."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from streamtree.shuffle import LocalExecutor, map_reduce
from streamtree.text.features.matrices import shares_of_text
from streamtree.text.tokens.corpus import Corpus, number_words

_BLOCK_TOKENS = 250_000


@dataclass(frozen=True)
class Frequencies:
    """Document frequencies: the number of a corpus's texts in which each word occurs."""

    words: list[str]
    texts: np.ndarray  # int64
    n_texts: int

    @classmethod
    def count(cls, corpus: Corpus, n_jobs: int | None = None) -> "Frequencies":
        """Count the document frequencies of a corpus."""
        texts, _ = sum_by_word(corpus, _emit_text_counts, (), n_jobs)
        return cls(corpus.words, texts.astype(np.int64), len(corpus))

    @cached_property
    def numbers(self) -> dict[str, int]:
        """A dict from each word to its position."""
        return number_words(self.words)

    def of(self, words: list[str]) -> np.ndarray:
        """Return the number of texts that hold each word, which is 0 for an unseen word."""
        numbers = self.numbers
        return np.array([self.texts[numbers[word]] if word in numbers else 0 for word in words], np.int64)

    def idf(self, words: list[str]) -> np.ndarray:
        """Return each word's inverse document frequency, log(n_texts / (1 + df)), clipped at zero."""
        return np.log(np.maximum(self.n_texts / (1 + self.of(words)), 1)).astype(np.float32)


def tf_idf(counts: sparse.csr_array, idf: np.ndarray) -> np.ndarray:
    """Return the TF-IDF of each stored entry of `counts`, where TF is the count over the text's length."""
    return shares_of_text(counts, counts.data) * idf[counts.indices]


def sum_by_word(
    corpus: Corpus, mapper: Callable[..., Any], shared: tuple[Any, ...], n_jobs: int | None
) -> tuple[np.ndarray, list[Any]]:
    """Run a job whose mapper turns a block of texts into `word_records`.

    Return the sum of each word's values, and the mappers' side outputs.
    """
    blocks = corpus.blocks(_BLOCK_TOKENS)
    result = map_reduce(blocks, mapper, _add_up, key="word", shared=shared, executor=LocalExecutor(n_jobs))
    sums = np.zeros(len(corpus.words))
    if result.table.num_rows:
        sums[result.table["word"].to_numpy()] = result.table["value_sum"].to_numpy()
    return sums, result.side_outputs


def word_records(words: np.ndarray, values: np.ndarray | None = None) -> pa.Table:
    """Return one record for each distinct word, with the sum of its `values`, or else its count."""
    distinct, positions = np.unique(words, return_inverse=True)
    return pa.table({"word": distinct, "value": np.bincount(positions, values).astype(np.float64)})


def _emit_text_counts(block: Corpus) -> pa.Table:
    return word_records(block.counts().indices)


def _add_up(records: pa.Table) -> pa.Table:
    return records.group_by("word", use_threads=False).aggregate([("value", "sum")])
