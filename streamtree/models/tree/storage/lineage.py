"""The versions of a tree, and what happens to a replica's own leaves when it moves from one to another."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import fixed_types, lean_kernel
from streamtree.models.messages import Version
from streamtree.models.tree.blueprint import Blueprint
from streamtree.models.tree.changes import Refresh, Rest, Verdict, decode_changes
from streamtree.models.tree.keyed import KeyedTree
from streamtree.models.tree.storage.pool import LeafPool, Slots, copy_row, free_slot, rows_in_slot
from streamtree.models.tree.validation import checked_changes, checked_nodes
from streamtree.stream.drift.detection import DRIFT_COLUMNS, SWAP
from streamtree.stream.growth.tree import end_trial
from streamtree.stream.leaves.layout import LeafLayout, count_weights, starts_of
from streamtree.stream.leaves.predicting.refitting import forget_spoiled

# A shared lineage caches this many of the latest transitions of each kind.
SHARED_TRANSITIONS = 64

# Flags for what happens to a replica's own copy of a leaf.
_GONE = 1  # the new version lacks the leaf, or restarts it
_NEW_PREDICTOR = 2  # the copy takes the new shared predictor
_FORGET_HITS = 4
_FORGET_SPOILED = 8
_RETIRED = 16  # its rows no longer count as being in the tree
_REINSTATED = 32  # its rows now count, as its alternative has been swapped in
_DISCARDED = 64  # its rows are lost, as its version gave way to another

# The columns of `Transition.moves`, which has a row for each node of the old version.
_OLD_CHILD, _NEW_NODE, _FATE = range(3)


class Transition(NamedTuple):
    """How to move from one version to another. It is the same for every replica that makes that move."""

    to: KeyedTree
    moves: np.ndarray
    # In an adaptive tree, for each new node: the old one, and which of its drift statistics it keeps.
    old_nodes: np.ndarray
    keeps_drift: np.ndarray
    verdicts: tuple[int, ...]


class Lineage:
    """Computes and caches transitions, so that replicas which receive the same bytes share the work.

    The cache is keyed by the bytes themselves and the version that they apply to, and never by a digest.
    """

    def __init__(self, blueprint: Blueprint, n_remembered: int = 0) -> None:
        self.blueprint = blueprint
        self.pool = LeafPool(blueprint.layout, blueprint.settings.adaptive)
        self.first = KeyedTree(blueprint, self.pool)
        remembered = lru_cache(maxsize=n_remembered)
        self.check = remembered(self._check)
        self.by_update = remembered(self._by_update)
        self.by_snapshot = remembered(self._by_snapshot)
        self._tree_in = remembered(self._build)

    def _check(self, old: KeyedTree, changes: bytes) -> None:
        checked_changes(old, self.blueprint, changes)

    def _by_update(self, old: KeyedTree, payload: bytes, period: int, base: Version) -> Transition:
        """Return the transition for an update. A replica keeps all that it learned in unchanged leaves."""
        changes = decode_changes(payload)
        new = old.after(changes, period, base)
        moves = _moves(old, new, fate_of_unknown=_RETIRED)
        for change in changes:
            if isinstance(change, Refresh):
                fate = _NEW_PREDICTOR | _FORGET_SPOILED | _FORGET_HITS * old.has_private_hits(change.key)
                moves[old.node_of[change.key], _FATE] |= fate
            elif isinstance(change, Rest) and not change.is_resting and change.key in old.leaves:
                moves[old.node_of[change.key], _FATE] |= _GONE | _RETIRED

        verdicts = [change for change in changes if isinstance(change, Verdict)]
        old_nodes, keeps_drift = _no_drift_kept(new)
        for key in new.node_of.keys() & old.node_of.keys() if len(old_nodes) else ():
            old_nodes[new.node_of[key]] = old.node_of[key]
            keeps_drift[new.node_of[key]] = True
        for change in verdicts:
            if change.verdict != SWAP and change.key in new.node_of:
                end_trial(keeps_drift[new.node_of[change.key]])
        return Transition(new, moves, old_nodes, keeps_drift, tuple(change.verdict for change in verdicts))

    def _by_snapshot(self, old: KeyedTree, payload: bytes) -> Transition:
        return self.to_other(old, self._tree_in(payload))

    def _build(self, payload: bytes) -> KeyedTree:
        return KeyedTree(self.blueprint, self.pool, checked_nodes(self.blueprint, payload))

    @staticmethod
    def to_other(old: KeyedTree, new: KeyedTree) -> Transition:
        """Return the transition to any other version. A replica keeps only its counts in common leaves."""
        moves = _moves(old, new, fate_of_unknown=_DISCARDED)
        moves[:, _FATE] |= _NEW_PREDICTOR
        return Transition(new, moves, *_no_drift_kept(new), verdicts=())


def _moves(old: KeyedTree, new: KeyedTree, fate_of_unknown: int) -> np.ndarray:
    """Return a `Transition.moves`. `fate_of_unknown` is for the rows of leaves that `new` does not know.

    An alternative's rows are also in the tree itself, so they count only once it is swapped in.
    """
    new_nodes = [0] * len(old.shape.child)
    fates = [0] * len(old.shape.child)
    for key in old.leaves:
        node = old.node_of[key]
        was_held = not old.is_on_trial(key)
        if key not in new.leaves:
            fates[node] = _GONE | was_held * (_RETIRED if key in new.node_of else fate_of_unknown)
            continue
        new_nodes[node] = new.node_of[key]
        if was_held == new.is_on_trial(key):
            fates[node] = _RETIRED if was_held else _REINSTATED
    return np.column_stack([old.shape.child, new_nodes, fates]).astype(np.int32)


def _no_drift_kept(new: KeyedTree) -> tuple[np.ndarray, np.ndarray]:
    """Return the `old_nodes` and `keeps_drift` of a transition that resets every drift detector."""
    n_nodes = len(new.shape.child) if new.shape.settings.adaptive else 0
    return np.zeros(n_nodes, np.intp), np.zeros((n_nodes, DRIFT_COLUMNS), bool)


def follow(pool: LeafPool, member: int, transition: Transition) -> tuple[int, int]:
    """Move a replica's leaves to the new version. Return the rows that this retires, and that it discards."""
    shape = transition.to.shape
    pool.make_room_for_nodes(len(shape.child))
    if n_nodes := len(transition.old_nodes):
        drift_stats = pool.drift_stats[member]
        drift_stats[:n_nodes] = np.where(transition.keeps_drift, drift_stats[transition.old_nodes], 0.0)
    child = pool.child[member]
    return _move_leaves(shape.layout, pool.slots, transition.moves, child.copy(), shape.child, child)


@fixed_types
@lean_kernel
def _move_leaves(
    layout: LeafLayout,
    slots: Slots,
    moves: np.ndarray,
    old_child: np.ndarray,
    shared_child: np.ndarray,
    child: np.ndarray,
) -> tuple[int, int]:
    """Point `child` at the new version's shared slots, and then at the replica's own copies that survive."""
    at = starts_of(layout)
    retired = 0
    discarded = 0
    for node in range(len(shared_child)):
        child[node] = shared_child[node]
    for node in range(len(moves)):
        slot = old_child[node]
        if slot == moves[node, _OLD_CHILD]:
            continue
        fate = moves[node, _FATE]
        new_node = moves[node, _NEW_NODE]
        if fate & (_RETIRED | _REINSTATED | _DISCARDED):
            rows = int(rows_in_slot(slots.statistics, slot, count_weights(layout)))
            retired += rows if fate & _RETIRED else -rows if fate & _REINSTATED else 0
            discarded += rows if fate & _DISCARDED else 0
        if fate & _GONE:
            free_slot(slots, slot)
            continue
        child[new_node] = slot
        if fate & _NEW_PREDICTOR:
            copy_row(slots.predictors, shared_child[new_node], slot)
        if fate & _FORGET_HITS:
            for column in range(at.hits, at.counts):
                slots.statistics[slot, column] = 0.0
        if fate & _FORGET_SPOILED:
            forget_spoiled(layout, slots.statistics[slot], slots.predictors[slot])
    return retired, discarded
