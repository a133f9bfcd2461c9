"""The impurity that each split removes, computed from the class weights in a tree's leaves."""

import numpy as np

from streamtree._jit.kernels import kernel
from streamtree.tree.criteria import impurity_of
from streamtree.tree.nodes import LEAF, Nodes


@kernel
def sum_upwards(nodes: Nodes, root: int, class_weights: np.ndarray) -> None:
    """Fill each inner node's row of `class_weights` with the sum of its children's. Row 0 is the root."""
    for at in range(len(class_weights) - 1, -1, -1):
        if nodes.feature[root + at] != LEAF:
            left = nodes.child[root + at] - root
            for label in range(class_weights.shape[1]):
                class_weights[at, label] = class_weights[left, label] + class_weights[left + 1, label]


def impurity_decreases(
    nodes: Nodes, root: int, class_weights: np.ndarray, criterion: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a tree's inner nodes, counted from its root, and the weighted impurity that each removes."""
    cost = np.empty(len(class_weights))
    _weighted_impurities(class_weights, criterion, cost)
    inner = np.flatnonzero(nodes.feature[root : root + len(cost)] != LEAF)
    left = nodes.child[root + inner] - root
    return inner, np.maximum(cost[inner] - cost[left] - cost[left + 1], 0.0)


@kernel
def _weighted_impurities(class_weights: np.ndarray, criterion: int, cost: np.ndarray) -> None:
    """Write each node's impurity times its weight into `cost`."""
    for at in range(len(cost)):
        weight = 0.0
        for count in class_weights[at]:
            weight += count
        cost[at] = weight * impurity_of(class_weights[at], criterion)
