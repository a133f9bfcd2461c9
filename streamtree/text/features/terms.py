"""The terms that the preset `auto` counts: words, pairs of neighbouring words, and pieces of words."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from streamtree.text.tokens.corpus import Corpus, number_words
from streamtree.text.tokens.tokenizer import is_chinese

# A text's opening words often name its subject: the first counts 1 + _OPENING_BONUS, and the bonus fades.
_OPENING_BONUS = 2.0
_OPENING_LENGTH = 25.0
# Pieces help short texts, which share few whole words. So only this many opening words are cut into pieces.
_WORDS_CUT_UP = 1000
_PIECE_LENGTH = 4
_LONGEST_CUT_WORD = 40


class TermCounts(NamedTuple):
    """Counts of the three kinds of term. Each matrix has a column a term, and a row a text or a word."""

    words: sparse.csr_array
    pairs: sparse.csr_array
    pieces: sparse.csr_array


@dataclass(frozen=True)
class Terms:
    """A vocabulary of words, pairs and pieces. A term's position in its list is its column in the counts."""

    words: list[str]
    pairs: np.ndarray  # int64, ascending: first word * len(words) + second word
    pieces: list[str]

    @classmethod
    def learn(cls, corpus: Corpus, limit: int) -> tuple["Terms", TermCounts]:
        """Choose the vocabulary of a corpus, and return it with the corpus's counts.

        Of each kind of term, the `limit` that occur in the most texts are kept.
        """
        tokens = _Tokens.of(corpus, corpus.text_of_tokens(), len(corpus))
        word_counts = tokens.count_words(corpus.tokens, len(corpus.words))
        kept_words = _commonest(word_counts, limit, fewest_texts=1)
        words = [corpus.words[word] for word in kept_words]

        word_of_token = corpus.positions_in(number_words(words))[corpus.tokens]
        firsts, keys = tokens.pair_keys(word_of_token, len(words))
        pairs, columns = np.unique(keys, return_inverse=True)
        pair_counts = tokens.count(firsts, columns, len(pairs))
        kept_pairs = _commonest(pair_counts, limit, fewest_texts=2)

        numbers: dict[str, int] = {}
        piece_counts = tokens.count_pieces(lambda piece: numbers.setdefault(piece, len(numbers)), numbers)
        kept_pieces = _commonest(piece_counts, limit, fewest_texts=2)
        pieces = list(numbers)

        terms = cls(words, pairs[kept_pairs], [pieces[piece] for piece in kept_pieces])
        return terms, TermCounts(
            word_counts[:, kept_words], pair_counts[:, kept_pairs], piece_counts[:, kept_pieces]
        )

    def count(self, corpus: Corpus) -> TermCounts:
        """Count the known terms in each text. Words and pieces count for more near a text's start."""
        return self._count(_Tokens.of(corpus, corpus.text_of_tokens(), len(corpus)))

    def count_by_word(self, corpus: Corpus) -> TermCounts:
        """Return what each word of the corpus adds to the counts. The two words of a pair add half each."""
        return self._count(_Tokens.of(corpus, corpus.tokens, len(corpus.words)))

    def _count(self, tokens: "_Tokens") -> TermCounts:
        words = tokens.corpus.positions_in(self._word_numbers)[tokens.corpus.tokens]
        firsts, keys = tokens.pair_keys(words, len(self.words))
        columns = np.searchsorted(self.pairs, keys)
        known = columns < len(self.pairs)
        known[known] = self.pairs[columns[known]] == keys[known]
        at_first = tokens.count(firsts[known], columns[known], len(self.pairs))
        at_second = tokens.count(firsts[known] + 1, columns[known], len(self.pairs))
        return TermCounts(
            tokens.count_words(words, len(self.words)),
            (at_first + at_second) * np.float32(0.5),
            tokens.count_pieces(self._piece_numbers.get, self._piece_numbers),
        )

    @cached_property
    def _word_numbers(self) -> dict[str, int]:
        return number_words(self.words)

    @cached_property
    def _piece_numbers(self) -> dict[str, int]:
        return number_words(self.pieces)


@dataclass(frozen=True)
class _Tokens:
    """A corpus's tokens, each with the row of the count matrix that it adds to."""

    corpus: Corpus
    rows: np.ndarray
    n_rows: int
    positions: np.ndarray  # in its text
    weights: np.ndarray  # 1, plus the opening bonus

    @classmethod
    def of(cls, corpus: Corpus, rows: np.ndarray, n_rows: int) -> "_Tokens":
        positions = np.arange(len(corpus.tokens)) - np.repeat(corpus.starts[:-1], corpus.lengths)
        weights = 1 + _OPENING_BONUS * np.exp(positions.astype(np.float32) / -_OPENING_LENGTH)
        return cls(corpus, rows, n_rows, positions, weights)

    def count(
        self, chosen: np.ndarray, columns: np.ndarray, n_columns: int, weighted: bool = False
    ) -> sparse.csr_array:
        """Return a count matrix in which each `chosen` token adds 1, or its weight, to its given column."""
        values = self.weights[chosen] if weighted else np.ones(len(columns), np.float32)
        places = self.rows[chosen], columns.astype(np.int32)
        return sparse.csr_array((values, places), shape=(self.n_rows, n_columns))

    def count_words(self, words: np.ndarray, n_words: int) -> sparse.csr_array:
        """Return the weighted word counts. `words` holds each token's column, or -1 to leave it out."""
        return self.count(words >= 0, words[words >= 0], n_words, weighted=True)

    def pair_keys(self, words: np.ndarray, n_words: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the first token of each pair of known neighbouring words, and the pair's key."""
        firsts = np.flatnonzero((words[:-1] >= 0) & (words[1:] >= 0) & (self.positions[1:] > 0))
        return firsts, words[firsts].astype(np.int64) * n_words + words[firsts + 1]

    def count_pieces(self, number: Callable[[str], int | None], numbers: dict[str, int]) -> sparse.csr_array:
        """Return the weighted counts of word pieces.

        `number` returns a piece's column, or None to leave it out. While learning, it adds to `numbers`.
        """
        early = self.positions < _WORDS_CUT_UP
        words, columns = np.unique(self.corpus.tokens[early], return_inverse=True)
        found: list[int] = []
        starts = [0]
        for word in words.tolist():
            found += [piece for piece in map(number, _cut(self.corpus.words[word])) if piece is not None]
            starts.append(len(found))
        entries = np.ones(len(found), np.float32), np.array(found, np.int32), np.array(starts, np.int32)
        pieces = sparse.csr_array(entries, shape=(len(words), len(numbers)))
        return self.count(early, columns, len(words), weighted=True) @ pieces


def _cut(word: str) -> list[str]:
    """Return a word's pieces: a Chinese word's characters, or else every four letters of "<word>"."""
    if is_chinese(word):
        return list(word[:_LONGEST_CUT_WORD])
    marked = f"<{word[:_LONGEST_CUT_WORD]}>"
    return [marked[start : start + _PIECE_LENGTH] for start in range(len(marked) - _PIECE_LENGTH + 1)]


def _commonest(counts: sparse.csr_array, limit: int, fewest_texts: int) -> np.ndarray:
    """Return, sorted, the `limit` columns that occur in the most texts, and in at least `fewest_texts`."""
    texts = np.bincount(counts.indices, minlength=counts.shape[1])
    columns = np.flatnonzero(texts >= fewest_texts)
    return np.sort(columns[np.argsort(-texts[columns], kind="stable")[:limit]])
