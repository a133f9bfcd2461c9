"""SW: dropping trees that are like a better one, or weak, and weighting the votes of the rest."""

from itertools import product
from typing import NamedTuple

import numpy as np
from sklearn.metrics.pairwise import cosine_similarity

from streamtree.forest.engine.trees import Trees

# The shares of the trees that the thresholds on trial would drop, or for likeness, put at risk.
_SHARES_TRIED = (0.1, 0.25, 0.5)


class Selection(NamedTuple):
    trees: Trees
    max_similarity: float
    min_accuracy: float


def select_trees(
    trees: Trees,
    leaves: np.ndarray,
    y: np.ndarray,
    centres: np.ndarray,
    thresholds: tuple[float | None, float | None] = (None, None),
) -> Selection:
    """`leaves` are the training rows' out-of-bag leaves, and `centres` has a vector for each feature.

    `thresholds` are the paper's d and e. One that is None is chosen for the best out-of-bag accuracy.
    """
    accuracy = _accuracies(trees, leaves, y)
    cosines = np.minimum(cosine_similarity((trees.split_counts() > 0) @ centres.astype(np.float64)), 1)
    np.fill_diagonal(cosines, -1)
    similarities = [1.0, *np.quantile(cosines.max(axis=1), [1 - share for share in _SHARES_TRIED]).clip(0)]
    accuracies = [0.0, *np.quantile(accuracy, _SHARES_TRIED)]
    d, e = thresholds
    pairs = list(product(similarities if d is None else [d], accuracies if e is None else [e]))
    trials = [vote_weights(cosines, accuracy, *pair) for pair in pairs]
    best = int(np.argmax([_rows_right(trees, leaves, weights, y) for weights in trials]))
    kept = np.flatnonzero(trials[best])
    return Selection(trees.take(kept, trials[best][kept]), *map(float, pairs[best]))


def vote_weights(
    cosines: np.ndarray, accuracy: np.ndarray, max_similarity: float, min_accuracy: float
) -> np.ndarray:
    """Each tree's accuracy, or 0 if it is dropped. The most accurate tree always stays."""
    kept: list[int] = []
    for tree in np.argsort(-accuracy, kind="stable"):
        if not kept or (accuracy[tree] >= min_accuracy and cosines[tree, kept].max() <= max_similarity):
            kept.append(tree)
    weights = np.zeros(len(accuracy))
    weights[kept] = np.maximum(accuracy[kept], 1e-3)
    return weights


def _accuracies(trees: Trees, leaves: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each tree's accuracy out of bag. A tree that saw every row is given the others' mean."""
    verdicts = trees.verdicts()
    judged = (leaves >= 0).sum(axis=1)
    right = np.array(
        [np.sum(verdicts[trees.nodes.child[found[found >= 0]]] == y[found >= 0]) for found in leaves]
    )
    return np.where(judged > 0, right / np.maximum(judged, 1), right.sum() / max(judged.sum(), 1))


def _rows_right(trees: Trees, leaves: np.ndarray, weights: np.ndarray, y: np.ndarray) -> int:
    votes = trees.votes_of(leaves, weights)
    return int(np.sum((votes.argmax(axis=1) == y) & votes.any(axis=1)))
