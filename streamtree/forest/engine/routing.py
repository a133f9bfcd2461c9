"""Sending rows down many trees, and adding up the leaves' votes."""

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
_WALKS = 96  # under way at once
_STRIDE = 4  # steps between two looks for the walks that have arrived
_VOTES_AHEAD = 24  # rows by which a leaf is fetched before its vote
_LEAF_SHIFT = np.array([np.inf, 0], np.float32)  # added to a leaf's threshold, and to an inner node's


def as_rows(X: Any, n_features: int) -> Any:
    """A float32 matrix, dense or CSR, whose width the kernels can trust."""
    rows = sparse.csr_array(X, dtype=np.float32) if sparse.issparse(X) else read_only(X, np.float32)
    if rows.shape[1:] != (n_features,):
        raise InputError(f"expected rows of {n_features} features, not an array of shape {rows.shape}")
    return rows


class Routes(NamedTuple):
    """Nodes packed for speed: one cache line a step, and a leaf that leads to itself, so needs no test."""

    forks: np.ndarray
    category_sets: np.ndarray


def pack(nodes: Nodes) -> Routes:
    """The nodes as `Routes`. Each keeps its number."""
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
        # Arithmetic, as leaves come in no order that a branch could learn.
        inner = np.int32(feature != LEAF)
        fork.feature = feature * inner
        fork.child = node + (nodes.child[node] - node) * inner
        fork.rule = nodes.rule[node] * inner + MISSING_LEFT * (1 - inner)
        fork.threshold = nodes.threshold[node] + _LEAF_SHIFT[inner]


class _Walks(NamedTuple):
    """Rows on their way down trees.

    One walk would wait for memory at every step, and mispredict its end. So dozens take a step in
    turn, and now and then those that have arrived drop out of the list, without a branch.
    """

    nodes: np.ndarray  # uint32
    rows: np.ndarray  # uint64, where each one's row starts among the values
    places: np.ndarray  # uint64, where its leaf is to be written
    order: np.ndarray  # uint32, room to sort them by the kind of their node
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
    """Keep the list of walks topped up, tree by tree and row by row, until every place in `at` is a leaf."""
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
    """One row at a time is spread out in the window, where only its stored values are written and wiped."""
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
    """List a walk from the node at `place`, unless that is SKIP. Returns the new number of walks."""
    walk = np.uint64(count)
    node = at[np.uint64(place)]
    walks.nodes[walk] = node
    walks.rows[walk] = row
    walks.places[walk] = place
    return count + (node != SKIP)


@hot_kernel
def _advance(routes: Routes, values: np.ndarray, at: np.ndarray, walks: _Walks, count: int) -> int:
    """Take a few steps of each walk, write down where it is, and return how many are still under way."""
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
    """The walks at numbers, then those at categories: in any other order, a branch would have to guess."""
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
    """The compiler drops from the rule what `rule_bits` rules out."""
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
