"""SW: dropping redundant and weak trees, and weighting the votes of the others.

A tree is described by the sum of the cluster centres that it splits on. Trees are taken in order of their
out-of-bag accuracy. One is kept if that accuracy is at least `min_accuracy`, and its cosine with each tree
kept so far is at most `max_similarity`. Its vote is weighted by its accuracy.

A threshold that the user does not give is chosen from four values, for the best out-of-bag accuracy of the
whole forest. Keeping every tree is one of the choices.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from sklearn.metrics.pairwise import cosine_similarity

from streamtree.forest.engine.trees import Trees

# The thresholds to try are those that these shares of the trees fail.
_SHARES_TRIED = (0.1, 0.25, 0.5)
# A weight of 0 marks a dropped tree, so one that stays has at least this.
_LEAST_WEIGHT = 1e-3


class Thresholds(NamedTuple):
    """The paper's d and e. One that is None is still to be chosen."""

    max_similarity: float | None = None  # the cosine to a more accurate tree, above which a tree is dropped
    min_accuracy: float | None = None  # out of bag


class SelectedTrees(NamedTuple):
    """The trees that stay, with their votes weighted, and the thresholds that kept them."""

    trees: Trees
    thresholds: Thresholds


def select_trees(
    trees: Trees,
    leaves: np.ndarray,
    y: np.ndarray,
    centres: np.ndarray,
    given: Thresholds,
    text_weights: np.ndarray | None = None,
) -> SelectedTrees:
    """Select and weight the trees.

    `leaves` holds the training rows' out-of-bag leaves, and `centres` has a vector for each feature.
    """
    if text_weights is None:
        text_weights = np.ones(len(y))
    accuracy = _accuracies(trees, leaves, y, text_weights)
    tree_vectors = (trees.split_counts() > 0) @ centres.astype(np.float64)
    cosines = np.minimum(cosine_similarity(tree_vectors), 1)
    np.fill_diagonal(cosines, -1)
    pairs = _thresholds_to_try(cosines, accuracy, given)
    trials = [vote_weights(cosines, accuracy, *pair) for pair in pairs]
    best = int(np.argmax([text_weights[_rows_right(trees, leaves, weights, y)].sum() for weights in trials]))
    kept = np.flatnonzero(trials[best])
    return SelectedTrees(trees.take(kept, trials[best][kept]), Thresholds(*pairs[best]))


def _thresholds_to_try(
    cosines: np.ndarray, accuracy: np.ndarray, given: Thresholds
) -> list[tuple[float, float]]:
    """Return pairs of `max_similarity` and `min_accuracy`. The mildest come first, and so win a tie."""
    to_nearest = cosines.max(axis=1)
    similarities = [1.0, *np.quantile(to_nearest, [1 - share for share in _SHARES_TRIED]).clip(0)]
    accuracies = [0.0, *np.quantile(accuracy, _SHARES_TRIED)]
    if given.max_similarity is not None:
        similarities = [given.max_similarity]
    if given.min_accuracy is not None:
        accuracies = [given.min_accuracy]
    return list(product(map(float, similarities), map(float, accuracies)))


def vote_weights(
    cosines: np.ndarray, accuracy: np.ndarray, max_similarity: float, min_accuracy: float
) -> np.ndarray:
    """Return each tree's accuracy, or 0 if it is dropped. The most accurate tree is always kept."""
    kept: list[int] = []
    for tree in np.argsort(-accuracy, kind="stable"):
        if not kept or (accuracy[tree] >= min_accuracy and cosines[tree, kept].max() <= max_similarity):
            kept.append(tree)
    weights = np.zeros(len(accuracy))
    weights[kept] = np.maximum(accuracy[kept], _LEAST_WEIGHT)
    return weights


def _accuracies(trees: Trees, leaves: np.ndarray, y: np.ndarray, text_weights: np.ndarray) -> np.ndarray:
    """Return each tree's out-of-bag accuracy. A tree with no out-of-bag rows gets the others' mean."""
    verdicts = trees.verdicts()
    held_out = np.zeros(len(leaves))
    right = np.zeros(len(leaves))
    for tree, found in enumerate(leaves):
        rows = np.flatnonzero(found >= 0)
        is_right = verdicts[trees.nodes.child[found[rows]]] == y[rows]
        held_out[tree] = text_weights[rows].sum()
        right[tree] = text_weights[rows[is_right]].sum()
    mean = right.sum() / (held_out.sum() or 1)
    return np.divide(right, held_out, out=np.full(len(leaves), mean), where=held_out > 0)


def _rows_right(trees: Trees, leaves: np.ndarray, weights: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return a mask of the training rows that the weighted out-of-bag vote gets right."""
    votes = trees.votes_of(leaves, weights)
    return (votes.argmax(axis=1) == y) & votes.any(axis=1)
