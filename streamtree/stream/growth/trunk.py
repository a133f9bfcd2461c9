"""The *trunk*: one linear model of all of a tree's rows, with which any leaf may answer.

A split leaves each child with fewer rows to fit. Where one plane separates the classes, a tree would
therefore do worse than its own root had. So the root's model goes on being refitted, from the sums that the
leaves keep anyway.
"""

from collections.abc import Iterable

import numpy as np

from streamtree._jit.kernels import fixed_types, lean_kernel
from streamtree.data.task import Task
from streamtree.stream.leaves.counting.blocks import add_blocks, blocks_size
from streamtree.stream.leaves.layout import LeafLayout, count_linear, predictor_size, starts_of
from streamtree.stream.leaves.numbers.least_squares import fit_least_squares
from streamtree.stream.leaves.predicting.linear import fit_discriminant
from streamtree.stream.leaves.predicting.refitting import make_fit_scratch
from streamtree.tree.nodes import LEAF, Nodes

_add_blocks = fixed_types(add_blocks)
_FIT = {Task.CLASSIFICATION: fixed_types(fit_discriminant), Task.REGRESSION: fixed_types(fit_least_squares)}


def pooled_sums(layout: LeafLayout, parts: Iterable[np.ndarray]) -> np.ndarray:
    """Return the linear sums of all the parts' rows together."""
    pooled = np.zeros(blocks_size(layout.n_classes, count_linear(layout)))
    for part in parts:
        add_to_pool(layout, pooled, part)
    return pooled


def add_to_pool(layout: LeafLayout, pooled: np.ndarray, sums: np.ndarray) -> None:
    """Add linear sums to the `pooled` ones."""
    _add_blocks(pooled, sums, 1.0, layout.n_classes, starts_of(layout).n_linear)


def pooled_leaves(
    layout: LeafLayout, nodes: Nodes, statistics: np.ndarray, retired: np.ndarray
) -> np.ndarray:
    """Return the `retired` linear sums together with those of a tree's leaves, without its alternatives."""
    pooled = retired.copy()
    _add_leaves(layout, nodes, statistics, pooled, np.zeros(len(nodes.child), np.int64))
    return pooled


@fixed_types
@lean_kernel
def _add_leaves(
    layout: LeafLayout, nodes: Nodes, statistics: np.ndarray, pooled: np.ndarray, waiting: np.ndarray
) -> None:
    """Add the leaves from left to right. `waiting` is a stack of nodes, which starts with the root."""
    at = starts_of(layout)
    n_waiting = 1
    while n_waiting:
        n_waiting -= 1
        node = waiting[n_waiting]
        child = nodes.child[node]
        if nodes.feature[node] == LEAF:
            add_blocks(pooled, statistics[child][at.linear_sums :], 1.0, at.n_classes, at.n_linear)
        else:
            waiting[n_waiting] = child + 1
            waiting[n_waiting + 1] = child
            n_waiting += 2


def fit_trunk(layout: LeafLayout, pooled: np.ndarray) -> np.ndarray:
    """Return the linear model of pooled sums, blank if they have no rows. It moves the sums' origins."""
    predictor = np.zeros(predictor_size(layout))
    model = predictor[starts_of(layout).model :]
    _FIT[layout.task](layout, pooled, predictor, np.zeros(len(predictor)), make_fit_scratch(layout))
    return model
