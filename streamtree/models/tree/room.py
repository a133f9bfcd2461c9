"""Keeping the tree within the `Room` of nodes whose memory is fixed.

Like `max_size`, the room ends the tree's growth. But statistics take far more memory than predictors, so long
before that only the most *promising* leaves keep them, as in Domingos and Hulten's VFDT. The others *rest*:
they predict and tally their rows, and are not collected. A leaf that wakes counts from zero.

A leaf's promise is the errors that it makes in a period, over the rows that its next check needs. Those grow
with each check that finds no split, so a leaf whose errors are only noise gives way to others in time.
"""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from streamtree.models.decider import Pace, Plan, Room
from streamtree.models.messages import encode
from streamtree.models.summary import Summary
from streamtree.models.tree.blueprint import Blueprint
from streamtree.models.tree.changes import (
    Change,
    Grow,
    PackedPredictor,
    Refresh,
    Rest,
    SharedLeaf,
    SnapshotNode,
    Trunk,
    child_keys,
)
from streamtree.models.tree.decisions import CheckedLeaf
from streamtree.models.tree.keyed import KeyedTree
from streamtree.models.tree.schedule import CheckSchedule
from streamtree.stream.leaves.layout import summary_of
from streamtree.stream.leaves.numbers import summaries as regression_summaries
from streamtree.stream.leaves.numbers.regression import N_LEVELS
from streamtree.stream.leaves.predicting.summaries import combined

# The most that an update's message takes besides its changes, and that one `Rest` does.
_HEADER_BYTES = 40
_REST_BYTES = 12
# A resting leaf replaces a counting one only if it promises this many times as much, as estimates are noisy.
_LEAST_ADVANTAGE = 3.0
# The weight of a guess: of a predictor's error rate beside the tallies', and of a pruned branch's predictor.
_PRIOR_ROWS = 50
# If a leaf's statistics hold less than this share of its tally, nodes have lost or filled them up.
_LEAST_COUNTED_SHARE = 0.8


class RoomKeeper:
    """Trims one decider's decisions to a room."""

    def __init__(self, room: Room, schedule: CheckSchedule) -> None:
        self.room = room
        self._schedule = schedule
        self._left_over: tuple[int, ...] = ()  # the due leaves that the last plan had no room for
        self._collected_at: dict[int, int] = {}

    def spare_leaves(self, keyed: KeyedTree) -> int:
        """Return how many more leaves the tree may get."""
        return self.room.leaves - len(keyed.leaves)

    def fitting(self, keyed: KeyedTree, changes: Sequence[Change]) -> list[Change]:
        """Return the changes for which the update, and the tree after each of them, have room."""
        spare_in_tree = self.room.tree_bytes - _tree_bytes(keyed.snapshot())
        spare_in_update = self.room.message_bytes - _HEADER_BYTES
        kept = []
        for change in changes:
            added, size = _added_bytes(keyed, change), len(encode(change))
            if added <= spare_in_tree and size <= spare_in_update:
                kept.append(change)
                spare_in_tree -= added
                spare_in_update -= size
        return kept

    def rests(
        self,
        keyed: KeyedTree,
        totals: Summary,
        checked: Sequence[CheckedLeaf],
        changes: Sequence[Change],
        due_rows: dict[int, int],
        period: int,
    ) -> list[Rest]:
        """Return the changes that leave only the most promising leaves counting, once `changes` are made.

        A stuck leaf restarts even if it goes on counting. Its `due_rows` become the rows that it has now.
        """
        stuck = _stuck_leaves(keyed, totals, checked, changes)
        due_rows |= {
            key: math.ceil(max(rows, keyed.shape.settings.grace_period)) for key, rows in stuck.items()
        }
        fillings = self._schedule.fillings(keyed, totals, changes, due_rows, period)
        error_rates = _error_rates(keyed, totals, changes)
        counting = fillings.keys() - keyed.resting

        def promise(key: int) -> float:
            advantage = _LEAST_ADVANTAGE if key in counting else 1
            return advantage * error_rates[key] * fillings[key].rate / fillings[key].due_rows

        ranked = sorted(fillings, key=promise, reverse=True)
        chosen, others = ranked[: self.room.counting_leaves], ranked[self.room.counting_leaves :]
        # If the update is too full for all, then leaves must rest before others may wake.
        rests = [Rest(key, True) for key in reversed(others) if key in counting]
        rests += [Rest(key, False) for key in chosen if key not in counting or key in stuck]
        spare = self.room.message_bytes - _HEADER_BYTES - sum(len(encode(change)) for change in changes)
        return rests[: spare // _REST_BYTES]

    def within_poll(self, plan: Plan, totals: Summary, resting: set[int], period: int, pace: Pace) -> Plan:
        """Return a plan for no more leaves than one poll can hold. The others follow as soon as they can."""
        self._collected_at = {key: at for key, at in self._collected_at.items() if at == period}
        self._collected_at |= dict.fromkeys(totals.keys, period)
        left_over = tuple(key for key in self._left_over if key not in resting and key not in totals.keys)
        if left_over and totals.keys:
            plan = Plan(period + pace.least_wait_periods, left_over)
        # Leaves whose news a new predictor cannot settle must not call for each other's polls without end.
        if plan.period == period and not self._collected_at.keys().isdisjoint(plan.keys):
            plan = Plan(period + 1, plan.keys)
        self._left_over = plan.keys[self.room.poll_leaves :]
        return Plan(plan.period, plan.keys[: self.room.poll_leaves])


def pruned(keyed: KeyedTree, room: Room, period: int) -> list[SnapshotNode] | None:
    """Return the snapshot of a tree without its least important splits, or None if all of them fit.

    A tree is too large only if it grew before the root had heard of the smallest node.
    """
    nodes = keyed.snapshot()
    n_nodes = len(nodes)
    while len(nodes) > 1 and (len(nodes) >= 2 * room.leaves or _tree_bytes(nodes) > room.tree_bytes):
        twigs = (
            (node.split.importance, place, left.leaf, right.leaf)
            for place, (node, left, right) in enumerate(zip(nodes, nodes[1:], nodes[2:], strict=False))
            if node.split and left.leaf and right.leaf
        )
        _, place, *leaves = min(twigs)
        joined = _joined(keyed.blueprint, [leaf.predictor for leaf in leaves])
        leaf = SharedLeaf(period, b"", PackedPredictor(), joined)
        nodes[place : place + 3] = [replace(nodes[place], split=None, leaf=leaf)]
    return nodes if len(nodes) < n_nodes else None


def _joined(blueprint: Blueprint, predictors: list[PackedPredictor]) -> PackedPredictor:
    """Return a predictor for two leaves' rows. It weighs little, so the leaf's first check replaces it."""
    layout, codec = blueprint.layout, blueprint.predictors
    heavier, lighter = (codec.decode(one) for one in sorted(predictors, key=lambda one: -one.weight))
    if layout.regression:
        both = codec.encode(regression_summaries.combined(layout, heavier, lighter))
    else:
        both = codec.encode(combined(layout, (heavier, 1.0), (lighter, 1.0)), keep_level=True)
    share = _PRIOR_ROWS / max(both.weight, _PRIOR_ROWS)
    weights = tuple(math.ceil(share * weight) for weight in both.quarter_weights)
    return replace(both, quarter_weights=weights, errors=round(share * both.errors))


def _stuck_leaves(
    keyed: KeyedTree, totals: Summary, checked: Sequence[CheckedLeaf], changes: Sequence[Change]
) -> dict[int, float]:
    """Return the rows of each leaf whose change found no room, or whose statistics lag behind its tally."""
    tallied = dict(zip(keyed.leaf_keys, totals.tallies.tolist(), strict=False))
    stuck = {}
    for leaf in checked:
        is_made = leaf.change is None or leaf.change in changes
        is_behind = leaf.rows < _LEAST_COUNTED_SHARE * tallied[leaf.key] and not isinstance(leaf.change, Grow)
        if is_behind or not is_made:
            stuck[leaf.key] = leaf.rows
    return stuck


def _error_rates(keyed: KeyedTree, totals: Summary, changes: Sequence[Change]) -> dict[int, float]:
    """Return the mean error on a row of each leaf, and of each that the changes make."""
    layout = keyed.shape.layout

    def usual(predictor: PackedPredictor) -> float:
        if layout.regression:
            return summary_of(layout, keyed.blueprint.predictors.decode(predictor)).hits[:N_LEVELS].min()
        return predictor.error_rate

    rates = {key: usual(leaf.predictor) for key, leaf in keyed.leaves.items()}
    if not layout.regression:
        for key, rows, errors in zip(
            keyed.leaf_keys, totals.tallies, keyed.errors(totals.tallies), strict=False
        ):
            rates[key] = (errors + _PRIOR_ROWS * rates[key]) / (rows + _PRIOR_ROWS)
    for change in changes:
        if isinstance(change, Grow):
            left, right = child_keys(change.key, change.split)
            rates |= {left: usual(change.left), right: usual(change.right)}
    return rates


def _tree_bytes(nodes: Sequence[SnapshotNode]) -> int:
    """Return the bytes in which a mote keeps a tree: its trunk, its splits, and each leaf's own."""
    splits = sum(len(encode(node.split)) for node in nodes if node.split)
    leaves = sum(len(node.leaf.widths) + len(encode(node.leaf.predictor)) for node in nodes if node.leaf)
    return len(encode(nodes[0].trunk)) + splits + leaves


def _added_bytes(keyed: KeyedTree, change: Change) -> int:
    """Return what a change adds to `_tree_bytes`."""
    if isinstance(change, Trunk):
        return len(encode(change)) - len(encode(keyed.trunk))
    if not isinstance(change, Grow | Refresh):
        return 0
    leaf = keyed.leaves[change.key]
    if isinstance(change, Refresh):
        return len(encode(change.predictor)) - len(encode(leaf.predictor))
    added = sum(len(encode(part)) for part in (change.split, change.left, change.right))
    return added + 2 * len(change.widths) - len(leaf.widths) - len(encode(leaf.predictor))
