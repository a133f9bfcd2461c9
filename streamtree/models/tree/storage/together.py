"""One compiled pass over the rows of many replicas, with the same results as a pass for each replica.

Replicas of one version have the same splits, so all their rows are routed at once. The usual learning pass
then runs on a tree in which every slot of the pool is a leaf.
"""

from collections.abc import Sequence

import numpy as np

from streamtree._jit.kernels import fixed_types, lean_kernel
from streamtree.models.tree.blueprint import Blueprint
from streamtree.models.tree.keyed import KeyedTree
from streamtree.models.tree.storage.own_leaves import OwnLeaves, own_slot
from streamtree.models.tree.storage.pool import LeafPool, Slots
from streamtree.stream.growth.learner import predict_then_learn
from streamtree.stream.growth.passes import ADAPT, COUNT, ROWS_AHEAD, find_leaves
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree
from streamtree.tree.nodes import Nodes


def can_run_together(blueprint: Blueprint) -> bool:
    """Return whether replicas differ only in their leaves. Adaptive and regression trees keep more."""
    return not (blueprint.settings.adaptive or blueprint.layout.regression)


class TreesTogether:
    """Replicas that share a pool. A row's *owner* is the position of its replica among them."""

    def __init__(self, replicas: Sequence[OwnLeaves]) -> None:
        self._replicas = replicas
        self._pool: LeafPool = replicas[0].pool
        self._members = np.array([replica.member for replica in replicas])
        self._views: dict[KeyedTree, GrowingTree] = {}
        self._generation = -1  # of the pool, when the views were made

    def run(
        self,
        owners: np.ndarray,
        X: np.ndarray,
        y: np.ndarray,
        wanted: int,
        probabilities: np.ndarray = NO_PROBABILITIES,
    ) -> np.ndarray:
        """Have each row's owner predict it, and then learn from it as the flags in `wanted` say."""
        pool = self._pool
        members = self._members[owners]
        if wanted:
            np.add.at(pool.n_rows, members, 1)
        predicted = np.empty_like(y)
        for keyed, rows in self._by_version(owners):
            mode = keyed.mode_for(wanted)
            writes = bool(mode & (COUNT | ADAPT))
            theirs = X[rows]
            slots = np.empty(len(theirs), np.int64)
            if writes:
                pool.make_room(min(len(theirs), len(self._replicas) * len(keyed.leaves)))
            _find_slots(keyed.shape.nodes, pool.slots, pool.child, members[rows], theirs, writes, slots)
            shares = probabilities[rows] if len(probabilities) else probabilities
            weights = np.full(len(theirs), float(bool(wanted)))
            ranks = keyed.blueprint.tie_ranks
            predicted[rows] = predict_then_learn(
                self._view_for(keyed), theirs, y[rows], weights, ranks, mode, shares, leaves=slots
            )
            if len(probabilities):
                probabilities[rows] = shares
        return predicted

    def _by_version(self, owners: np.ndarray) -> list[tuple[KeyedTree, slice | np.ndarray]]:
        """Return each version that some owner holds, with the rows of the owners that hold it."""
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        held = [self._replicas[owner].keyed for owner in owners[starts].tolist()]
        number_of = {keyed: number for number, keyed in enumerate(dict.fromkeys(held))}
        self._views = {keyed: view for keyed, view in self._views.items() if keyed in number_of}
        if len(number_of) == 1:
            return [(held[0], slice(None))]
        numbers = np.repeat([number_of[keyed] for keyed in held], np.diff(starts, append=len(owners)))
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
    writes: bool,
    out: np.ndarray,
) -> None:
    """Fill `out` with the slot of each row's leaf. If the pass `writes`, the member gets its own copy."""
    for start in range(0, len(X), ROWS_AHEAD):
        find_leaves(nodes, X[start : start + ROWS_AHEAD], out[start:])
    for index in range(len(X)):
        own_child = child[members[index]]
        out[index] = own_slot(slots, nodes.child, own_child, out[index]) if writes else own_child[out[index]]
