"""Sending rows down many trees, and adding up the leaves' votes.

A *walk* is one row on its way down one tree. A single walk would wait for memory at every step, and the
processor would mispredict its end. So dozens of walks take a step in turn, and every few steps those that
have reached a leaf are removed from the list, without a branch. Each call has its own list, so any number of
threads can predict at once.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamtree._errors import InputError
from streamtree._jit.intrinsics import prefetch
from streamtree._jit.kernels import hot_kernel, lean_kernel
from streamtree.forest.engine.arrays import read_only
from streamtree.tree.nodes import CATEGORICAL, LEAF, MISSING_LEFT, Nodes, goes_left

SKIP = -1  # in place of a node: this tree does not vote on this row
_WALKS = 96  # the walks that are under way at once
_STRIDE = 4  # the steps between two checks for finished walks
_VOTES_AHEAD = 24  # a leaf is prefetched this many rows before its vote is added
_LEAF_SHIFT = np.array([np.inf, 0], np.float32)  # added to a leaf's threshold, and to an inner node's


def as_rows(X: Any, n_features: int) -> Any:
    """Return X as a float32 matrix, dense or CSR. Its width is checked here, as the kernels check nothing."""
    rows = sparse.csr_array(X, dtype=np.float32) if sparse.issparse(X) else read_only(X, np.float32)
    if rows.shape[1:] != (n_features,):
        raise InputError(f"expected rows of {n_features} features, not an array of shape {rows.shape}")
    return rows


class Routes(NamedTuple):
    """Nodes packed for prediction. A step reads one cache line, and a leaf leads back to itself."""

    forks: np.ndarray
    category_sets: np.ndarray


def pack(nodes: Nodes) -> Routes:
    """Pack nodes as `Routes`. Each node keeps its number."""
    fields = [
        ("feature", np.uint32),
        ("child", np.uint32),
        ("rule", np.uint32),
        ("threshold", nodes.threshold.dtype),
    ]
    forks = np.empty(len(nodes.child), np.dtype(fields, align=True))
    _pack(nodes, forks)
    return Routes(forks, nodes.category_sets)


@lean_kernel
def _pack(nodes: Nodes, forks: np.ndarray) -> None:
    for node in range(len(forks)):
        fork = forks[node]
        feature = nodes.feature[node]
        # Use arithmetic, because a branch on being a leaf would often be mispredicted.
        inner = np.int32(feature != LEAF)
        fork.feature = feature * inner
        fork.child = node + (nodes.child[node] - node) * inner
        fork.rule = nodes.rule[node] * inner + MISSING_LEFT * (1 - inner)
        fork.threshold = nodes.threshold[node] + _LEAF_SHIFT[inner]


class _Walks(NamedTuple):
    """The list of walks that are under way, as parallel arrays."""

    nodes: np.ndarray  # uint32
    rows: np.ndarray  # uint64, where each one's row starts among the values
    places: np.ndarray  # uint64, where its leaf is to be written
    order: np.ndarray  # uint32, scratch space for sorting the walks into numeric and categorical
    has_missing: bool  # without missing values, a step takes half the instructions


def find_leaves(routes: Routes, rows: Any, at: np.ndarray) -> np.ndarray:
    """Move each node of `at` (trees x rows) down to its row's leaf, unless it is SKIP."""
    is_dense = isinstance(rows, np.ndarray)
    room = 2 * _WALKS if is_dense else len(at) + 1
    values = rows if is_dense else rows.data
    walks = _Walks(
        nodes=np.empty(room, np.uint32),
        rows=np.empty(room, np.uint64),
        places=np.empty(room, np.uint64),
        order=np.empty(room, np.uint32),
        has_missing=math.isnan(values.max(initial=0)),
    )
    if is_dense:
        _descend_dense(routes, rows.ravel(), rows.shape[1], at.reshape(-1), walks)
    else:
        stored = read_only(rows.data), read_only(rows.indices, np.uint32), read_only(rows.indptr, np.uint64)
        _descend_sparse(routes, stored, np.zeros(rows.shape[1], np.float32), at.reshape(-1), walks)
    return at


@lean_kernel
def _descend_dense(routes: Routes, values: np.ndarray, width: int, at: np.ndarray, walks: _Walks) -> None:
    """Walk dense rows down the trees, starting new walks as others end, until `at` holds only leaves."""
    n_rows = len(values) // width
    count = place = row = 0
    while count or place < len(at):
        while count < _WALKS and place < len(at):
            stretch = min(_WALKS // 2, n_rows - row)
            for offset in range(stretch):
                count = _start(walks, count, at, place + offset, (row + offset) * width)
            place += stretch
            row = 0 if row + stretch == n_rows else row + stretch
        count = _advance(routes, values, at, walks, count)


@lean_kernel
def _descend_sparse(
    routes: Routes,
    stored: tuple[np.ndarray, np.ndarray, np.ndarray],
    window: np.ndarray,
    at: np.ndarray,
    walks: _Walks,
) -> None:
    """Walk sparse rows down the trees, one row at a time.

    The row's stored values are copied into `window`, a dense row of zeros, and erased from it afterwards.
    """
    values, features, starts = stored
    n_rows = len(starts) - 1
    for row in range(n_rows):
        for entry in range(starts[row], starts[row + 1]):
            window[features[entry]] += values[entry]
        count = 0
        for place in range(row, len(at), n_rows):
            count = _start(walks, count, at, place, 0)
        while count:
            count = _advance(routes, window, at, walks, count)
        for entry in range(starts[row], starts[row + 1]):
            window[features[entry]] = 0.0


@hot_kernel
def _start(walks: _Walks, count: int, at: np.ndarray, place: int, row: int) -> int:
    """Add a walk from the node at `place`, unless that is SKIP. Return the new number of walks."""
    walk = np.uint64(count)
    node = at[np.uint64(place)]
    walks.nodes[walk] = node
    walks.rows[walk] = row
    walks.places[walk] = place
    return count + (node != SKIP)


@hot_kernel
def _advance(routes: Routes, values: np.ndarray, at: np.ndarray, walks: _Walks, count: int) -> int:
    """Take a few steps of each walk, and record its node in `at`. Return how many walks are unfinished."""
    for _ in range(_STRIDE):
        if len(routes.category_sets):
            _step_by_kind(routes, values, walks, count)
        elif walks.has_missing:
            for walk in range(count):
                _step(routes, values, walks, walk, MISSING_LEFT)
        else:
            for walk in range(count):
                _step(routes, values, walks, walk, 0)
    kept = 0
    for walk in range(count):
        node = walks.nodes[walk]
        place = walks.places[walk]
        to = np.uint64(kept)
        at[place] = node
        walks.nodes[to] = node
        walks.rows[to] = walks.rows[walk]
        walks.places[to] = place
        kept += routes.forks[node].child != node
    return kept


@hot_kernel
def _step_by_kind(routes: Routes, values: np.ndarray, walks: _Walks, count: int) -> None:
    """Step the walks at numeric splits, and then those at categorical ones, to keep branches predictable."""
    low = 0
    high = count - 1
    for walk in range(count):
        numeric = (routes.forks[walks.nodes[walk]].rule & CATEGORICAL) == 0
        walks.order[np.uint64(low)] = walks.order[np.uint64(high)] = walk
        low += numeric
        high += numeric - 1
    for at in range(low):
        _step(routes, values, walks, walks.order[at], MISSING_LEFT)
    for at in range(np.uint64(low), np.uint64(count)):
        _step(routes, values, walks, walks.order[at], MISSING_LEFT | CATEGORICAL)


@hot_kernel
def _step(routes: Routes, values: np.ndarray, walks: _Walks, walk: int, rule_bits: int) -> None:
    """Move one walk to a child. `rule_bits` is a constant, so the compiler drops the tests that it masks."""
    fork = routes.forks[walks.nodes[walk]]
    value = values[walks.rows[walk] + fork.feature]
    node = fork.child + (not goes_left(value, fork.threshold, fork.rule & rule_bits, routes.category_sets))
    walks.nodes[walk] = node
    prefetch(routes.forks, node)


@lean_kernel
def add_votes(
    child: np.ndarray, mixed: np.ndarray, weights: np.ndarray, leaves: np.ndarray, votes: np.ndarray
) -> None:
    """Add to `votes` (rows x classes) the class shares of `leaves` (trees x rows), by each tree's weight."""
    n_classes = votes.shape[1]
    for tree in range(len(leaves)):
        weight = weights[tree]
        found = leaves[tree]
        for row in range(len(found) if weight else 0):
            if row + _VOTES_AHEAD < len(found):
                prefetch(child, found[row + _VOTES_AHEAD])
            if found[row] == SKIP:
                continue
            verdict = np.uint32(child[np.uint32(found[row])])
            if verdict < n_classes:
                votes[row, verdict] += weight
            else:
                for label in range(n_classes):
                    votes[row, label] += weight * mixed[verdict - n_classes, label]
