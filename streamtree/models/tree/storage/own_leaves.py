"""One replica's tree: a version that it shares, and its own copies of the leaves that have had its rows."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import convert, to_builtins

from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel
from streamtree.models.base import RowAccount
from streamtree.models.summary import Summary
from streamtree.models.tree.changes import SharedLeaf, Trunk
from streamtree.models.tree.keyed import KeyedTree, WireOrder, snapshot_of
from streamtree.models.tree.storage.lineage import Lineage, Transition, follow
from streamtree.models.tree.storage.pool import Slots, copy_row, rows_in_slot, take_slot
from streamtree.stream.drift.detection import BATCH_COLUMNS, DRIFT_COLUMNS, SPROUT, SWAP
from streamtree.stream.growth.learner import predict_then_learn
from streamtree.stream.growth.passes import ADAPT, COUNT, NO_ALTERNATIVE
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree, with_swap
from streamtree.tree.nodes import LEAF, Nodes, child_for, find_leaf

_MOST_KEPT_ONES = 256
_kept_ones = lru_cache(maxsize=_MOST_KEPT_ONES)(np.ones)


def ones(n_rows: int) -> np.ndarray:
    """Return weights of 1, which must not be changed. Only short arrays are cached, as their sizes repeat."""
    return _kept_ones(n_rows) if n_rows <= _MOST_KEPT_ONES else np.ones(n_rows)


class OwnLeaves:
    """A replica's leaves, copied on write: it uses the version's shared leaf until it has a row for it.

    Nothing here writes to a shared leaf, or reads another replica's.
    """

    __slots__ = (
        "_generation",
        "_summarised_rows",
        "_swaps",
        "_view",
        "discarded_rows",
        "fruitless_trials",
        "keyed",
        "lineage",
        "member",
        "pool",
        "retired_rows",
    )

    def __init__(self, lineage: Lineage) -> None:
        self.lineage = lineage
        self.pool = lineage.pool
        self.keyed = lineage.first
        self.member = self.pool.add_member()
        self.fruitless_trials = 0  # the alternatives that have been started since the last swap
        self.retired_rows = 0
        self.discarded_rows = 0
        self._summarised_rows = 0
        self._swaps: list[int] = []
        self._view: GrowingTree | None = None
        self._generation = self.pool.generation
        child = self.keyed.shape.child
        self.pool.make_room_for_nodes(len(child))
        self.pool.child[self.member, : len(child)] = child

    @property
    def tree(self) -> GrowingTree:
        """A view of the replica's tree, for kernels. It is valid until any replica of the pool changes."""
        pool = self.pool
        if self._view is None or self._generation != pool.generation:
            self._generation = pool.generation
            n_nodes = len(self.keyed.shape.child)  # the pool has room for the largest version
            self._view = self.keyed.template.over(
                self.keyed.shape,
                child=pool.child[self.member, :n_nodes],
                statistics=pool.slots.statistics,
                predictors=pool.slots.predictors,
                inherited=pool.inherited,
                drift_stats=pool.drift_stats[self.member],
                error_ratios=pool.error_ratios[self.member],
                weight_until_check=np.zeros(n_nodes),
            )
        return self._view

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {name: getattr(self, name) for name in self.__slots__} | {"_view": None}

    def whole_tree(self) -> GrowingTree:
        """Return a copy of the tree that shares nothing with the pool, and can go on to grow by itself."""
        keyed = self.keyed
        view = self.tree
        n_nodes = len(keyed.shape.child)
        drift_stats = np.zeros((n_nodes, DRIFT_COLUMNS))
        drift_stats[: len(view.drift_stats)] = view.drift_stats[:n_nodes]
        tree = keyed.blueprint.blank_tree().over(
            keyed.shape.copy_of_shape(),
            child=view.child.copy(),
            statistics=view.statistics,
            predictors=view.predictors,
            inherited=view.inherited,
            drift_stats=drift_stats,
            error_ratios=view.error_ratios.copy(),
            weight_until_check=np.full(n_nodes, float(view.settings.grace_period)),
            trunk=view.trunk.copy(),
            class_factors=view.class_factors.copy(),
        )
        tree.release_spare_slots()
        for key, leaf in keyed.leaves.items():
            tree.inherited[tree.child[keyed.node_of[key]]] = keyed.blueprint.predictors.decode(leaf.inherited)
        tree.n_rows = self.pool.n_rows.item(self.member)
        tree.swaps = list(self._swaps)
        return tree

    # Rows.

    def run(
        self,
        X: np.ndarray,
        y: np.ndarray,
        mode: int,
        weights: np.ndarray | None = None,
        probabilities: np.ndarray = NO_PROBABILITIES,
    ) -> np.ndarray:
        """Predict each row, and then learn from it as the flags in `mode` say."""
        if not len(y):
            return np.empty_like(y)
        keyed = self.keyed
        pool = self.pool
        mode = keyed.mode_for(mode)
        weights = ones(len(y)) if weights is None else weights
        pool.n_rows[self.member] += len(y)
        if mode & (COUNT | ADAPT):
            pool.make_room(len(keyed.leaves))
            shape = keyed.shape
            _own_leaves_of(shape.nodes, shape.alternative, pool.slots, pool.child[self.member], X, weights)
        return predict_then_learn(self.tree, X, y, weights, keyed.blueprint.tie_ranks, mode, probabilities)

    def summarise(self, keys: Sequence[int]) -> Summary:
        """Return the tallies, in the version's `wire_order`, and the statistics of some leaves."""
        keyed = self.keyed
        pool = self.pool
        tallies = self.tallies()
        n_rows = pool.n_rows.item(self.member)
        tallies[-1] = n_rows - self._summarised_rows
        self._summarised_rows = n_rows
        if n_errors := len(keyed.wire_order.drift_places):
            drift_stats = pool.drift_stats[self.member]
            tallies[-1 - n_errors : -1] = drift_stats.take(keyed.wire_order.drift_places)
            drift_stats[:, :BATCH_COLUMNS] = 0.0
        slots = pool.child[self.member].take([keyed.node_of[key] for key in keys])
        return Summary(tuple(keys), tallies, pool.slots.statistics.take(slots, axis=0))

    def leaf_rows(self) -> np.ndarray:
        """Return the rows in each leaf, in the order of the version's `leaf_keys`."""
        return self.tallies()[: len(self.keyed.leaves)]

    @property
    def n_rows(self) -> int:
        """The number of rows that this replica has observed."""
        return self.pool.n_rows.item(self.member)

    def account(self) -> RowAccount:
        """Return where the rows are. An alternative's are also in the tree itself, so they are left out."""
        rows = self.leaf_rows().astype(int)
        if self.keyed.shape.settings.adaptive:
            rows[list(map(self.keyed.is_on_trial, self.keyed.leaf_keys))] = 0
        return RowAccount(int(rows.sum()), self.retired_rows, self.discarded_rows)

    def tallies(self) -> np.ndarray:
        """Return the tallies that come from the leaves. Those of drift and of new rows are left at 0."""
        keyed = self.keyed
        tallies = np.zeros(keyed.n_tallies)
        child = self.pool.child[self.member]
        statistics = self.pool.slots.statistics
        _tally(keyed.wire_order, keyed.hit_weights, statistics, child, keyed.blueprint.n_weights, tallies)
        return tallies

    # Versions.

    def follow(self, transition: Transition) -> None:
        """Move to another version."""
        retired, discarded = follow(self.pool, self.member, transition)
        self.retired_rows += retired
        self.discarded_rows += discarded
        self.keyed = transition.to
        self._view = None
        for verdict in transition.verdicts:
            self.fruitless_trials = 0 if verdict == SWAP else self.fruitless_trials + (verdict == SPROUT)
            if verdict == SWAP:
                self._swaps = with_swap(self._swaps, self.pool.n_rows.item(self.member))

    def restore(self, snapshot: bytes) -> None:
        """Move to a snapshot's version, and keep only the counts in the leaves that both versions have."""
        self.follow(self.lineage.by_snapshot(self.keyed, snapshot))
        self.pool.error_ratios[self.member] = 0.0
        self._summarised_rows = self.pool.n_rows.item(self.member)

    # Over a restart.

    def state(self) -> dict[str, Any]:
        """Return what must be stored beside `whole_tree` to rebuild this replica."""
        keyed = self.keyed
        key_of = keyed.keys_by_node()
        return {
            "in_order": [key_of[node] for node in keyed.shape.walk(alternatives=True)],
            "leaves": [(key, to_builtins(leaf, builtin_types=[bytes])) for key, leaf in keyed.leaves.items()],
            "trunk": to_builtins(keyed.trunk, builtin_types=[bytes]),
            "fruitless_trials": self.fruitless_trials,
            "retired_rows": self.retired_rows,
            "discarded_rows": self.discarded_rows,
        }

    def load_state(self, tree: GrowingTree, state: Mapping[str, Any]) -> None:
        """Rebuild a replica from its stored `whole_tree` and `state`."""
        pool = self.pool
        leaves = {key: convert(leaf, SharedLeaf) for key, leaf in state["leaves"]}
        snapshot = snapshot_of(tree, state["in_order"], leaves, convert(state["trunk"], Trunk | None))
        keyed = KeyedTree(self.keyed.blueprint, pool, snapshot)
        self.follow(Lineage.to_other(self.keyed, keyed))
        pool.make_room(len(leaves))
        nodes = keyed.shape.walk(alternatives=True)
        for node, stored in zip(nodes, tree.walk(alternatives=True), strict=True):
            if tree.is_leaf(stored):
                slot = own_slot(pool.slots, keyed.shape.child, pool.child[self.member], node)
                pool.slots.statistics[slot] = tree.statistics[tree.child[stored]]
                pool.slots.predictors[slot] = tree.predictors[tree.child[stored]]
            if tree.settings.adaptive:
                pool.drift_stats[self.member, node] = tree.drift_stats[stored]
        pool.error_ratios[self.member] = tree.error_ratios
        pool.n_rows[self.member] = self._summarised_rows = tree.n_rows
        self._swaps = tree.swaps
        self.fruitless_trials = state.get("fruitless_trials", 0)
        self.retired_rows = state["retired_rows"]
        self.discarded_rows = state["discarded_rows"]


@hot_kernel
def own_slot(slots: Slots, shared_child: np.ndarray, child: np.ndarray, leaf: int) -> int:
    """Return the slot of a replica's own copy of a leaf, copying it if need be. The pool must have room."""
    if child[leaf] == shared_child[leaf]:
        child[leaf] = take_slot(slots)
        copy_row(slots.statistics, shared_child[leaf], child[leaf])
        copy_row(slots.predictors, shared_child[leaf], child[leaf])
    return child[leaf]


@fixed_types
@lean_kernel
def _own_leaves_of(
    nodes: Nodes, alternative: np.ndarray, slots: Slots, child: np.ndarray, X: np.ndarray, weights: np.ndarray
) -> None:
    """Copy each leaf that will learn one of these rows, including those of alternatives on a row's path."""
    for index in range(len(X)):
        node = 0
        while weights[index] > 0.0:
            if alternative[node] != NO_ALTERNATIVE:
                own_slot(slots, nodes.child, child, find_leaf(nodes, alternative[node], X[index]))
            if nodes.feature[node] == LEAF:
                own_slot(slots, nodes.child, child, node)
                break
            node = child_for(nodes, node, X[index])


@fixed_types
@lean_kernel
def _tally(
    order: WireOrder,
    hit_weights: np.ndarray,
    statistics: np.ndarray,
    child: np.ndarray,
    n_weights: int,
    tallies: np.ndarray,
) -> None:
    """Fill in the tallies that come from the leaves' class counts and hits."""
    for place in range(len(order.leaves)):
        tallies[place] = rows_in_slot(statistics, child[order.leaves[place]], n_weights)
    for index in range(len(order.hit_columns)):
        slot = child[order.leaves[index]]
        missed = -statistics[slot, order.hit_columns[index]]
        for label in range(n_weights):
            missed += hit_weights[index, label] * statistics[slot, label]
        tallies[len(order.leaves) + index] = max(missed / hit_weights[index, n_weights], 0.0)
    place = len(order.leaves) + len(order.hit_columns)
    for leaf in order.leaves:
        for label in order.rare_classes:
            tallies[place] = statistics[child[leaf], label]
            place += 1
