"""How much each split of a grown tree matters."""

from collections.abc import Iterator

import numpy as np

from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.predicting.predictor import FACTORS
from streamtree.tree.criteria import impurity_of


def total_gains(tree: GrowingTree) -> Iterator[tuple[int, float]]:
    """Yield each branch, with its gain times the rows that it was decided on.

    The clearest splits for classes are made on the fewest rows. So the impurity that such a split removes
    from the rows of the leaves now below it is added.
    """
    below: dict[int, np.ndarray] = {}
    for node in reversed(list(tree.walk())):
        child = tree.child.item(node)
        if tree.is_leaf(node):
            below[node] = tree.predictors[child, : tree.layout.n_classes]
            continue
        left, right = below.pop(child), below.pop(child + 1)
        below[node] = left + right
        since = _impurity(tree, below[node]) - _impurity(tree, left) - _impurity(tree, right)
        yield node, tree.importance.item(node) + max(since, 0.0)


def _impurity(tree: GrowingTree, class_weights: np.ndarray) -> float:
    """Return the impurity of some rows times their weight. A regression leaf keeps nothing to tell it by."""
    if tree.layout.regression or not class_weights.any():
        return 0.0
    weighted = class_weights * tree.class_factors[FACTORS]
    return float(weighted.sum() * impurity_of(weighted, tree.settings.criterion))
