"""Keyword extraction by TF-IDF and TextRank."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from streamtree.forest.base import draw_seed
from streamtree.text.checks import check_arguments
from streamtree.text.features.matrices import rows_of_entries
from streamtree.text.features.tfidf import Frequencies
from streamtree.text.features.vectors import SMALL_CORPUS_TOKENS, find_vectors
from streamtree.text.features.word_scores import WordScores
from streamtree.text.tokens.corpus import as_texts, read_corpus
from streamtree.text.tokens.tokenizer import StopWords, Tokenizer


def extract_keywords(
    texts: Iterable[Any],
    top: int = 10,
    *,
    method: str = "both",
    vectors: Any = None,
    tokenizer: Tokenizer | None = None,
    stop_words: StopWords = "auto",
    random_state: Any = 0,
) -> list[list[tuple[str, float]]]:
    """Find the most important words of each text.

    Args:
        texts: The texts, each a string or a list of words.
        top: The most keywords to return for one text.
        method: "tfidf", "textrank", or "both" for the mean of the two. TF-IDF compares the texts with one
            another, so it needs at least three.
        vectors: Word vectors by which TextRank weights the links between words. By default word2vec is
            trained on the texts; with under 100,000 words, which are too few for that, all links weigh the
            same.
        tokenizer: A function from a text to its words, to use in place of the built-in one.
        stop_words: "auto" for the built-in English and Chinese lists, a list of your own, or None.
        random_state: The seed for word2vec.

    Returns:
        For each text, a list of (word, score) pairs, the best first. A score is the word's share of the
        text's total.

    Examples:
        >>> texts = ["Rivers flood in spring. Dams hold rivers back, and rivers carry silt."]
        >>> [word for word, score in extract_keywords(texts, top=1)[0]]
        ['rivers']
    """
    check_arguments({"top": top, "method": method})
    corpus = read_corpus(as_texts(texts), tokenizer, stop_words)
    if method == "tfidf" or (vectors is None and len(corpus.tokens) < SMALL_CORPUS_TOKENS):
        matrix = np.zeros((len(corpus.words), 1), np.float32)
    else:
        matrix = find_vectors(corpus, vectors, draw_seed(random_state)).of(corpus.words)
    found = WordScores.of(corpus, Frequencies.count(corpus).idf(corpus.words), matrix)
    scores = found.joint if method == "both" else getattr(found, method)
    best = found.best(scores, top)
    keywords = [(corpus.words[found.counts.indices[entry]], float(scores[entry])) for entry in best]
    starts = np.searchsorted(rows_of_entries(found.counts)[best], np.arange(len(corpus) + 1))
    return [keywords[start:stop] for start, stop in pairwise(starts)]
