"""Sending rows down many trees, and adding up the leaves' votes."""

from typing import Any

import numpy as np
from scipy import sparse

from streamtree._errors import InputError
from streamtree._kernel import kernel
from streamtree.tree.arrays import frozen, spans
from streamtree.tree.nodes import LEAF, Nodes, goes_left
from streamtree.tree.steps import borrowing, step

SKIP = -1
_WALKS = 512
_SPREAD_VALUES = 1 << 21


def as_rows(X: Any, n_features: int) -> Any:
    """A float32 matrix, dense or CSR, whose width the kernels can trust."""
    if not sparse.issparse(X):
        rows = frozen(X, np.float32)
    elif not (rows := sparse.csr_array(X, dtype=np.float32)).has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    if rows.shape[1:] != (n_features,):
        raise InputError(f"expected rows of {n_features} features, not an array of shape {rows.shape}")
    return rows


def find_leaves(nodes: Nodes, rows: Any, at: np.ndarray) -> np.ndarray:
    """Move each node of `at` (trees x rows) down to its row's leaf, unless it is SKIP."""
    walks = np.empty((2, 2 * _WALKS), np.uint64)
    if isinstance(rows, np.ndarray):
        _descend(nodes, rows.ravel(), rows.shape[1], at.reshape(-1), at.shape[1], walks)
        return at
    # Sparse rows take turns in a small window, where only their stored values are written and wiped.
    n_rows, n_features = rows.shape
    window = np.zeros((min(n_rows, 1 + _SPREAD_VALUES // n_features), n_features), np.float32)
    for block in spans(n_rows, len(window)):
        starts = rows.indptr[block.start : block.stop + 1]
        stored = slice(starts[0], starts[-1])
        places = np.repeat(np.arange(len(starts) - 1) * n_features, np.diff(starts)) + rows.indices[stored]
        window.ravel()[places] = rows.data[stored]
        reached = np.ascontiguousarray(at[:, block])
        _descend(nodes, frozen(window).ravel(), n_features, reached.reshape(-1), reached.shape[1], walks)
        at[:, block] = reached
        window.ravel()[places] = 0
    return at


@borrowing
@kernel
def _descend(
    nodes: Nodes, values: np.ndarray, width: int, at: np.ndarray, n_rows: int, walks: np.ndarray
) -> None:
    """One walk would wait for memory at every step, and mispredict its end.

    So hundreds take a step in turn, and those that have arrived drop out of the list without a branch.
    """
    places, rows = walks[0], walks[1]
    count = place = row = 0
    while count or place < len(at):
        while count < _WALKS and place < len(at):
            stretch = min(_WALKS, n_rows - row)
            for offset in range(stretch):
                node = at[np.uint64(place + offset)]
                places[np.uint64(count)], rows[np.uint64(count)] = place + offset, (row + offset) * width
                count += (node != SKIP) & (nodes.feature[node] != LEAF)
            place, row = place + stretch, 0 if row + stretch == n_rows else row + stretch
        count = _step(nodes, values, at, places, rows, count)


@step
def _step(
    nodes: Nodes, values: np.ndarray, at: np.ndarray, places: np.ndarray, rows: np.ndarray, count: int
) -> int:
    kept = 0
    for walk in range(count):
        place, row = places[walk], rows[walk]
        node = np.uint32(at[place])
        value = values[row + np.uint32(nodes.feature[node])]
        left = goes_left(value, nodes.threshold[node], nodes.rule[node], nodes.category_sets)
        at[place] = node = np.uint32(nodes.child[node] + 1 - left)
        places[np.uint64(kept)], rows[np.uint64(kept)] = place, row
        kept += nodes.feature[node] != LEAF
    return kept


@borrowing
@kernel
def add_votes(
    child: np.ndarray, mixed: np.ndarray, weights: np.ndarray, leaves: np.ndarray, votes: np.ndarray
) -> None:
    n_classes = votes.shape[1]
    for tree in range(len(leaves)):
        weight = weights[tree]
        for row in range(leaves.shape[1] if weight else 0):
            if leaves[tree, row] == SKIP:
                continue
            verdict = np.uint32(child[np.uint32(leaves[tree, row])])
            if verdict < n_classes:
                votes[row, verdict] += weight
            else:
                for label in range(n_classes):
                    votes[row, label] += weight * mixed[verdict - n_classes, label]
