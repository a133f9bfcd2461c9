"""Splitting a leaf in which no feature shows a gain.

Two features that matter only together show none until a split has parted one of them. The best gain is then
noise: it lies on any feature, and often cuts off only a few rows. A better guess is to cut near the middle,
on a feature that has mattered elsewhere in the tree.

Such a guess replaces the split that `split_rule` makes as a last resort. A leaf that `is_poor` does not wait
for that, unless it came of a guess itself. So where the labels are just noisy, few guesses are wasted.
"""

import math

import numpy as np

from streamtree.stream.growth.shape import TreeShape
from streamtree.stream.growth.splits.split_rule import Check, is_poor, weight_beyond_noise, weight_to_guess
from streamtree.stream.growth.splits.split_search import Search, search_splits
from streamtree.stream.growth.splits.splitting import offspring_of
from streamtree.tree.nodes import LEAF

# Each side of a guess gets at least this share of the rows.
_LEAST_SHARE = 0.25
# A feature that no split has used counts as this share of all importance, so that it may still be tried.
_UNUSED_SHARE = 0.01


def with_guess(
    check: Check, tree: TreeShape, leaf: int, search: Search, vector: np.ndarray, dispersion: float = 1.0
) -> Check:
    """Return the `check` that `search` has just made, or a guess in its place, whose importance is 0."""
    settings = tree.settings
    needed = check.weight_needed
    if not settings.asks_trunk or settings.class_weight is not None or needed == math.inf:
        return check
    class_weights = vector[: tree.layout.n_classes]
    weight = class_weights.sum()
    if weight > weight_beyond_noise(class_weights, search.gains.max(), settings):
        return check
    if is_poor(tree.layout, vector) and _came_of_a_gain(tree, leaf):
        needed = min(needed, dispersion * weight_to_guess(settings))
    if weight <= needed:
        return Check(needed, None)

    balanced = search._replace(least_share=max(search.least_share, _LEAST_SHARE))
    branches = [node for node in tree.walk() if not tree.is_leaf(node)]
    if not tree.importance[branches].any() or search_splits(balanced, vector)[0] <= 0.0:
        return check
    importances = np.bincount(tree.feature[branches], tree.importance[branches], len(search.gains))
    feature = int(np.argmax(balanced.gains * (importances + _UNUSED_SHARE * importances.sum())))
    return Check(needed, offspring_of(balanced, vector, feature, importance=0.0))


def _came_of_a_gain(tree: TreeShape, leaf: int) -> bool:
    """Return whether a leaf has a parent whose split was no guess."""
    suspects = np.flatnonzero(
        (tree.child == leaf - leaf % 2) & (tree.feature != LEAF) & (tree.importance > 0)
    )
    # A freed node keeps its old entries, and only a walk tells it apart.
    return len(suspects) > 0 and not set(suspects.tolist()).isdisjoint(tree.walk(alternatives=True))
