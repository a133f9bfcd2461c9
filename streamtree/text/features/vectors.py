"""Word vectors: learned by word2vec, or the user's own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.text._extra import import_extra
from streamtree.text.tokens.corpus import Corpus, number_words
from streamtree.text.tokens.tokenizer import normalize

DIMENSIONS = 100
# The first so many of a user's vectors are kept besides those of the training words. Common words come first.
_SPARE_WORDS = 100_000
# gensim silently ignores what follows a sentence's 10,000th word.
_LONGEST_SENTENCE = 10_000
# On a corpus smaller than this, word2vec needs its rare words too, and more epochs, to learn anything.
SMALL_CORPUS_TOKENS = 100_000


@dataclass(frozen=True)
class WordVectors:
    """A vector for each of some words. All have length 1 or 0, so a dot product is a cosine."""

    words: list[str]
    matrix: np.ndarray  # float32, a row for each word, of length 1 or 0

    @cached_property
    def numbers(self) -> dict[str, int]:
        """A dict from each word to its row of `matrix`."""
        return number_words(self.words)

    def of(self, words: list[str]) -> np.ndarray:
        """Return a row for each word, which is all zeros if the word has no vector."""
        rows = np.array([self.numbers.get(word, -1) for word in words], np.int64)
        vectors = np.zeros((len(words), self.matrix.shape[1]), np.float32)
        vectors[rows >= 0] = self.matrix[rows[rows >= 0]]
        return vectors


def find_vectors(corpus: Corpus, given: Any, seed: int) -> WordVectors:
    """Return the user's vectors if any are `given`, or else train word2vec on the corpus."""
    return train_vectors(corpus, seed) if given is None else adopt_vectors(corpus, given)


def train_vectors(corpus: Corpus, seed: int) -> WordVectors:
    """Train word2vec (CBOW) on the corpus. It runs on one thread, so that one seed gives one result."""
    word2vec = import_extra("gensim.models", "word2vec").Word2Vec
    small = len(corpus.tokens) < SMALL_CORPUS_TOKENS
    min_count = 1 if small else 3
    if np.bincount(corpus.tokens, minlength=1).max() < min_count:
        return WordVectors([], np.zeros((0, DIMENSIONS), np.float32))
    # A wide window makes words of one subject alike, where a narrow one groups words of one grammatical role.
    model = word2vec(
        _Sentences(corpus),
        vector_size=DIMENSIONS,
        window=30,
        alpha=0.06,
        epochs=30 if small else 10,
        sample=0 if small else 1e-4,
        min_count=min_count,
        workers=1,
        seed=seed,
    )
    vectors = _unit(model.wv.vectors)
    # word2vec's vectors share a large common direction, which would make every cosine high.
    if len(vectors) > DIMENSIONS:
        vectors = _unit(vectors - vectors.mean(axis=0))
    return WordVectors(list(model.wv.index_to_key), vectors)


def adopt_vectors(corpus: Corpus, given: Any) -> WordVectors:
    """Take vectors from a mapping of words, or from gensim's `KeyedVectors`."""
    if isinstance(given, WordVectors):
        return given
    keys = given.keys() if isinstance(given, Mapping) else getattr(given, "index_to_key", None)
    if keys is None:
        raise InputError(
            f"vectors must map words to vectors, or be gensim's KeyedVectors, not {type(given).__name__}"
        )
    needed = set(corpus.words)
    # Keys that differ only in spelling, such as letter case, are one word. Its exact spelling wins.
    key_of: dict[str, Any] = {}
    for position, key in enumerate(keys):
        word = key if key in needed else normalize(str(key))
        if word == key and word in key_of:
            key_of[word] = key
        elif word in needed or position < _SPARE_WORDS:
            key_of.setdefault(word, key)
    if not key_of or (needed and needed.isdisjoint(key_of)):
        raise InputError("no word of the texts is among the given vectors")
    try:
        matrix = np.array([given[key] for key in key_of.values()], np.float32)
    except (TypeError, ValueError):
        raise InputError("the given vectors must be lists of numbers, all of one length") from None
    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise InputError("the given vectors must be lists of finite numbers")
    return WordVectors(list(key_of), _unit(matrix))


def read_vectors(path: Path) -> Any:
    """Read a file in word2vec's format. It is taken as binary if `.bin` is among its suffixes."""
    keyed_vectors = import_extra("gensim.models", "reading word vectors").KeyedVectors
    try:
        return keyed_vectors.load_word2vec_format(str(path.absolute()), binary=".bin" in path.suffixes)
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path} is not in word2vec's format, whose first line gives the number of words "
            f"and of dimensions ({error!s:.80})"
        ) from None


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


@dataclass(frozen=True)
class _Sentences:
    """The corpus as lists of words, which gensim can iterate over once for each epoch."""

    corpus: Corpus

    def __iter__(self) -> Iterator[list[str]]:
        for words in self.corpus:
            for start in range(0, len(words), _LONGEST_SENTENCE):
                yield words[start : start + _LONGEST_SENTENCE]
