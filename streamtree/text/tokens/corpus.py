"""Tokenised texts as flat arrays of word numbers."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from streamtree._errors import InputError
from streamtree.data.columns import is_missing
from streamtree.text.tokens.tokenizer import EDITION, StopWords, Tokenizer, split_words, stop_word_test


@dataclass(frozen=True)
class Corpus:
    """Tokenised texts. Text `i` is `tokens[starts[i]:starts[i + 1]]`, and a token indexes `words`."""

    words: list[str]
    tokens: np.ndarray  # int32
    starts: np.ndarray  # int64
    embeddings: np.ndarray | None = None  # texts x dimensions, if the model has a sentence encoder

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __iter__(self) -> Iterator[list[str]]:
        for start, stop in pairwise(self.starts):
            yield [self.words[token] for token in self.tokens[start:stop].tolist()]

    @property
    def lengths(self) -> np.ndarray:
        """The number of tokens in each text."""
        return np.diff(self.starts)

    def text_of_tokens(self) -> np.ndarray:
        """Return, for each token, the number of the text that it is in."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    def counts(self) -> sparse.csr_array:
        """Return a matrix of texts x words that counts each word in each text."""
        ones = np.ones(len(self.tokens), np.float32)
        shape = len(self), len(self.words)
        counts = sparse.csr_array((ones, self.tokens, self.starts.astype(np.int32)), shape=shape, copy=True)
        counts.sum_duplicates()
        return counts

    def blocks(self, tokens: int) -> Iterator["Corpus"]:
        """Yield consecutive groups of whole texts, each of about `tokens` tokens. They share `words`."""
        cuts = np.flatnonzero(np.diff(self.starts[:-1] // tokens)) + 1
        for first, stop in pairwise([0, *cuts, len(self)]):
            starts = self.starts[first : stop + 1]
            yield Corpus(self.words, self.tokens[starts[0] : starts[-1]], starts - starts[0])

    def head(self, texts: int) -> "Corpus":
        """Return the first `texts` texts."""
        starts = self.starts[: texts + 1]
        embeddings = None if self.embeddings is None else self.embeddings[:texts]
        return Corpus(self.words, self.tokens[: starts[-1]], starts, embeddings)

    def positions_in(self, vocabulary: Mapping[str, int]) -> np.ndarray:
        """Return each word's number in another vocabulary, or -1 if it is not there."""
        return np.array([vocabulary.get(word, -1) for word in self.words], np.int32)

    def keeping(self, kept: np.ndarray) -> "Corpus":
        """Return the same texts with only the words that the mask `kept` marks."""
        kept_tokens = kept[self.tokens]
        numbers = np.cumsum(kept, dtype=np.int32) - 1
        starts = np.searchsorted(np.flatnonzero(kept_tokens), self.starts).astype(np.int64)
        return Corpus(list(compress(self.words, kept)), numbers[self.tokens[kept_tokens]], starts)


def read_corpus(
    texts: Iterable[Any],
    tokenizer: Tokenizer | None = None,
    stop_words: StopWords = "auto",
    first: int = 0,
    edition: int = EDITION,
) -> Corpus:
    """Tokenise texts and drop stop words. A list of words is not cut again, and a missing text is empty.

    Error messages number the texts from `first`. `edition` selects the rules of the built-in tokeniser.
    """
    if tokenizer is not None and not callable(tokenizer):
        raise InputError(f"tokenizer must be a function from a text to its words, not {tokenizer!r}")
    is_stop_word = stop_word_test(stop_words, edition)
    # A word gets the next number when it is first looked up.
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    tokens = array("i")
    starts = [0]
    for position, text in enumerate(texts, first):
        tokens.extend(map(numbers.__getitem__, _words_of(text, tokenizer, position, edition)))
        starts.append(len(tokens))
    corpus = Corpus(list(map(str, numbers)), np.array(tokens, np.int32), np.array(starts, np.int64))
    return corpus.keeping(np.array([not is_stop_word(word) for word in corpus.words], bool))


def number_words(words: Iterable[str]) -> dict[str, int]:
    """Return a dict from each word to its position."""
    return {word: number for number, word in enumerate(words)}


def as_texts(X: Any) -> Sequence[Any]:
    """Return the texts in a list, an iterator, an array, a column or a table of one column, as a list."""
    if isinstance(X, str | bytes | Mapping) or (not isinstance(X, Iterable) and not hasattr(X, "shape")):
        raise InputError(f"expected a list of texts, not one {type(X).__name__}")
    if sparse.issparse(X):
        raise InputError("expected raw texts, not a sparse matrix: no vectoriser is needed")
    if isinstance(X, pa.Array | pa.ChunkedArray):
        return X.to_pylist()
    if len(getattr(X, "shape", ())) == 2:
        if X.shape[1] != 1:
            raise InputError(f"expected one column of texts, not {X.shape[1]}: pick one, or join them")
        return as_texts(X.column(0) if isinstance(X, pa.Table) else np.asarray(X)[:, 0])
    return X.to_list() if hasattr(X, "to_list") else list(X)


def _words_of(text: Any, tokenizer: Tokenizer | None, position: int, edition: int) -> list[str]:
    """Return one text's words, stop words included. `position` numbers the text in error messages."""
    if isinstance(text, str):
        if tokenizer is None:
            return split_words(text, edition)
        text = tokenizer(text)
        if isinstance(text, str) or not isinstance(text, Iterable):
            raise InputError(f"the tokenizer must return a list of words, not {type(text).__name__}")
    elif not isinstance(text, list | tuple | np.ndarray):
        if is_missing(text):
            return []
        raise InputError(f"text {position} is {type(text).__name__}, not a string or a list of words")
    words = list(text)
    for word in words:
        if not isinstance(word, str):
            raise InputError(f"a word must be a string, but text {position} holds {word!r:.40}")
    return words
