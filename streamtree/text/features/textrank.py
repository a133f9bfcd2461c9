"""TextRank (Mihalcea and Tarau, EMNLP 2004), with links weighted by the cosine of their words' vectors.

TextRank is PageRank on a graph of a text's words, in which each token is linked to the next few. The graph is
never built: a pass over the tokens is a pass over the links, so time and memory are linear in the text.
"""

from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import inline_kernel, kernel

DAMPING = 0.85
WINDOW = 5
# The weight of a link if one of its words has no vector. With no vectors at all, this is plain TextRank.
UNKNOWN_COSINE = 0.2

_MOST_PASSES = 100
_TOLERANCE = 1e-4


class TextRankInput(NamedTuple):
    """A corpus's arrays as the kernel takes them, with the words of each text's graph."""

    tokens: np.ndarray  # int32
    starts: np.ndarray  # int64
    distinct: np.ndarray  # int32; each text's words, once each
    distinct_starts: np.ndarray  # int64


@kernel
def rank_words(texts: TextRankInput, vectors: np.ndarray) -> np.ndarray:
    """Return the rank of each entry of `texts.distinct`. Vectors have length 1, or 0 for an unknown word."""
    known = np.zeros(len(vectors), np.bool_)
    for word in range(len(vectors)):
        known[word] = _dot(vectors[word], vectors[word]) > 0
    ranks = np.empty(len(texts.distinct), np.float32)
    node_of = np.empty(len(vectors), np.uint32)
    for text in range(len(texts.starts) - 1):
        first = texts.distinct_starts[text]
        stop = texts.distinct_starts[text + 1]
        for entry in range(first, stop):
            node_of[texts.distinct[entry]] = entry - first
        tokens = texts.tokens[texts.starts[text] : texts.starts[text + 1]]
        nodes = np.empty(len(tokens), np.uint32)
        for position in range(len(tokens)):
            nodes[position] = node_of[tokens[position]]
        _iterate(nodes, _link_weights(tokens, vectors, known), ranks[first:stop])
    return ranks


@inline_kernel
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = np.float32(0)
    for axis in range(len(first)):
        total += first[axis] * second[axis]
    return float(total)


@kernel
def _link_weights(tokens: np.ndarray, vectors: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return one text's link weights. Entry [p, b] links token p to the token b + 1 places before it."""
    weights = np.zeros((len(tokens), WINDOW - 1), np.float32)
    for position in range(len(tokens)):
        for back in range(min(WINDOW - 1, position)):
            word = tokens[position]
            other = tokens[position - back - 1]
            if word != other:
                cosine = (
                    _dot(vectors[word], vectors[other]) if known[word] and known[other] else UNKNOWN_COSINE
                )
                weights[position, back] = max(cosine, 0.0)
    return weights


@kernel
def _iterate(nodes: np.ndarray, weights: np.ndarray, ranks: np.ndarray) -> None:
    """Fill `ranks` by PageRank's power iteration on one text. `nodes` maps each token to its rank's index."""
    given = np.ones(len(ranks))
    received = np.zeros(len(ranks))
    degrees = np.zeros(len(ranks))
    _spread(nodes, weights, given, degrees)
    for node in range(len(ranks)):
        ranks[node] = 1
    for _ in range(_MOST_PASSES):
        for node in range(len(ranks)):
            given[node] = ranks[node] / degrees[node] if degrees[node] > 0 else 0.0
            received[node] = 0
        _spread(nodes, weights, given, received)
        change = 0.0
        for node in range(len(ranks)):
            rank = 1 - DAMPING + DAMPING * received[node]
            change += abs(rank - ranks[node])
            ranks[node] = rank
        if change <= _TOLERANCE * len(ranks):
            break


@kernel
def _spread(nodes: np.ndarray, weights: np.ndarray, given: np.ndarray, received: np.ndarray) -> None:
    """For each link, in both directions, add one end's `given` times the weight to the other's `received`."""
    for position in range(len(nodes)):
        node = nodes[position]
        for back in range(min(WINDOW - 1, position)):
            other = nodes[position - back - 1]
            weight = weights[position, back]
            received[node] += weight * given[other]
            received[other] += weight * given[node]
