"""One compiled pass over the rows of many replicas, with the same results as a pass for each replica.

Replicas of one version have the same splits, so all their rows are routed at once. The usual learning pass
then runs on a tree in which every slot of the pool is a leaf.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from streamtree._jit.kernels import fixed_types, lean_kernel
from streamtree.models.replicas import bounds_of, runs_of
from streamtree.models.tree.blueprint import Blueprint
from streamtree.models.tree.keyed import KeyedTree
from streamtree.models.tree.storage.own_leaves import OwnLeaves, own_slot
from streamtree.models.tree.storage.pool import LeafPool, Slots
from streamtree.stream.growth.learner import predict_then_learn
from streamtree.stream.growth.passes import ADAPT, COUNT, ROWS_AHEAD, find_leaves
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree
from streamtree.stream.leaves.numbers.intervals import count_error
from streamtree.tree.nodes import Nodes


def can_run_together(blueprint: Blueprint) -> bool:
    """Return whether a row's way through a replica depends only on its leaf. An adaptive tree keeps more."""
    return not blueprint.settings.adaptive


class Owners:
    """The owners of some rows. Each owner's rows are adjacent."""

    def __init__(self, of_rows: np.ndarray) -> None:
        self.of_rows = of_rows
        self.bounds = bounds_of(of_rows)
        self.of_runs: list[int] = of_rows[self.bounds[:-1]].tolist()

    @cached_property
    def runs(self) -> list[tuple[int, slice]]:
        return list(runs_of(self.of_rows))


class TreesTogether:
    """Replicas that share a pool. A row's *owner* is the position of its replica among them."""

    def __init__(self, replicas: Sequence[OwnLeaves]) -> None:
        self._replicas = replicas
        self._pool: LeafPool = replicas[0].pool
        self._members = np.array([replica.member for replica in replicas])
        self._views: dict[KeyedTree, GrowingTree] = {}
        self._generation = -1  # of the pool, when the views were made

    def predict(self, owners: Owners, X: np.ndarray, details: np.ndarray) -> np.ndarray:
        """Have each row's owner predict it, as `GrowingTree.predict` does."""
        y: np.ndarray = np.zeros(len(X), self._replicas[0].keyed.shape.settings.task.label_dtype)
        return self.run(owners, X, y, 0, np.zeros(len(X)), details)

    def adapts(self, owners: Owners, wanted: int) -> bool:
        """Return whether a `run` would change what any of these owners predicts."""
        versions = {self._replicas[owner].keyed for owner in owners.of_runs}
        return any(keyed.mode_for(wanted) & ADAPT for keyed in versions)

    def run(
        self,
        owners: Owners,
        X: np.ndarray,
        y: np.ndarray,
        wanted: int,
        weights: np.ndarray,
        details: np.ndarray = NO_PROBABILITIES,
    ) -> np.ndarray:
        """Have each row's owner predict it, and then learn from it as the flags in `wanted` say."""
        pool = self._pool
        members = self._members[owners.of_rows]
        if wanted:
            pool.n_rows[self._members[owners.of_runs]] += owners.bounds[1:] - owners.bounds[:-1]
        has_intervals = bool(wanted and pool.error_ratios.size)
        if has_intervals and not len(details):
            details = np.zeros((len(y), 1))
        predicted = np.empty_like(y)
        for keyed, rows in self._by_version(owners):
            mode = keyed.mode_for(wanted) if wanted else 0
            theirs = X[rows]
            slots = np.empty(len(theirs), np.int64)
            if wanted:
                pool.make_room(min(len(theirs), len(self._replicas) * len(keyed.leaves)))
            written = weights[rows] * bool(mode & (COUNT | ADAPT))
            _find_slots(keyed.shape.nodes, pool.slots, pool.child, members[rows], theirs, written, slots)
            shares = details[rows] if len(details) else details
            ranks = keyed.blueprint.tie_ranks
            predicted[rows] = predict_then_learn(
                self._view_for(keyed), theirs, y[rows], weights[rows], ranks, mode, shares, leaves=slots
            )
            if len(details):
                details[rows] = shares
            if has_intervals and mode & ADAPT:
                errors = np.abs(y[rows] - predicted[rows])
                _count_errors(pool.error_ratios, members[rows], errors, shares, written)
        return predicted

    def _by_version(self, owners: Owners) -> list[tuple[KeyedTree, slice | np.ndarray]]:
        """Return each version that some owner holds, with the rows of the owners that hold it."""
        replicas = self._replicas
        held = [replicas[owner].keyed for owner in owners.of_runs]
        number_of = {keyed: number for number, keyed in enumerate(dict.fromkeys(held))}
        self._views = {keyed: view for keyed, view in self._views.items() if keyed in number_of}
        if len(number_of) == 1:
            return [(held[0], slice(None))]
        numbers = np.repeat([number_of[keyed] for keyed in held], np.diff(owners.bounds))
        rows = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
        return list(zip(number_of, rows, strict=True))

    def _view_for(self, keyed: KeyedTree) -> GrowingTree:
        """Return a tree of this version whose leaf numbers are the pool's slots."""
        pool = self._pool
        if self._generation != pool.generation:
            self._generation = pool.generation
            self._views = {}
            self._every_slot = np.arange(len(pool.inherited), dtype=np.int32)
        if keyed not in self._views:
            self._views[keyed] = keyed.template.over(
                keyed.shape,
                child=self._every_slot,
                statistics=pool.slots.statistics,
                predictors=pool.slots.predictors,
                inherited=pool.inherited,
                error_ratios=np.zeros_like(pool.error_ratios[0]),  # `_count_errors` fills each member's own
            )
        return self._views[keyed]


@fixed_types
@lean_kernel
def _find_slots(
    nodes: Nodes,
    slots: Slots,
    child: np.ndarray,
    members: np.ndarray,
    X: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` with the slot of each row's leaf. For a weight above 0, the member gets its own copy."""
    for start in range(0, len(X), ROWS_AHEAD):
        find_leaves(nodes, X[start : start + ROWS_AHEAD], out[start:])
    for index in range(len(X)):
        own_child = child[members[index]]
        leaf = out[index]
        out[index] = own_slot(slots, nodes.child, own_child, leaf) if weights[index] else own_child[leaf]


@fixed_types
@lean_kernel
def _count_errors(
    ratios: np.ndarray, members: np.ndarray, errors: np.ndarray, scales: np.ndarray, weights: np.ndarray
) -> None:
    """Add each learned row's error to its member's histogram, from which prediction intervals follow."""
    for index in range(len(members)):
        if weights[index] and not math.isnan(scales[index, 0]):
            count_error(ratios[members[index]], errors[index], scales[index, 0])
