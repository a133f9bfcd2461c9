"""A node's copy of the common tree, and the edits that updates and snapshots make to it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec import convert, to_builtins
from msgspec.structs import replace

from streamtree.protocol.model import RowAccount, Summary
from streamtree.protocol.models.tree.blueprint import Blueprint
from streamtree.protocol.models.tree.changes import (
    Change,
    Grow,
    PackedPredictor,
    PackedSplit,
    Refresh,
    SharedLeaf,
    SnapshotNode,
    Trunk,
    Verdict,
    alternative_key,
    child_keys,
)
from streamtree.protocol.wire.messages import Version
from streamtree.stream.class_weights import BALANCED, balancing_factors
from streamtree.stream.drift.detection import (
    BATCH_COLUMNS,
    DRIFT_COLUMNS,
    ERRORS,
    LOSSES,
    ROWS,
    SPROUT,
    SWAP,
    WINS,
)
from streamtree.stream.growth.learner import predict_then_learn
from streamtree.stream.growth.passes import ADAPT, COUNT, MONITOR, NO_ALTERNATIVE, REFIT
from streamtree.stream.growth.splitting import Offspring
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree
from streamtree.stream.leaves.layout import statistics_of
from streamtree.stream.leaves.refitting import forget_spoiled

_ones = lru_cache(maxsize=256)(np.ones)
_BLANK = PackedPredictor()


class _WireOrder(NamedTuple):
    """The order in which summaries list things."""

    keys: list[int]
    slots: np.ndarray  # of those leaves
    drift_places: np.ndarray  # flat places in the tree's `drift_stats`
    pure: dict[int, int]  # the leaves that were too pure to split when last shared, and their classes
    any_blank: bool  # whether some leaf has yet to be sent a predictor


class KeyedTree:
    """A growing tree whose nodes have keys, with the counts of one sensor's own rows in its leaves.

    Its shape changes only by `apply` and `restored`. The leaves of alternatives are among its leaves.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._codec = blueprint.predictors
        self.tree = blueprint.blank_tree()
        self.node_of = {blueprint.root_key: 0}
        self.leaves = {blueprint.root_key: SharedLeaf(-1, b"", _BLANK)}
        self.trunk: Trunk | None = None
        self._on_trial: set[int] = set()  # the keys within alternatives
        self._order: _WireOrder | None = None
        self._new_rows = 0
        self.fruitless_trials = 0  # the alternatives that have been started since the last swap
        self.retired_rows = 0
        self.discarded_rows = 0

    @property
    def leaf_keys(self) -> list[int]:
        return self._wire_order().keys

    def slot_of(self, key: int) -> int:
        return self.tree.child.item(self.node_of[key])

    def is_on_trial(self, key: int) -> bool:
        return key in self._on_trial

    def keys_by_node(self) -> dict[int, int]:
        return {node: key for key, node in self.node_of.items()}

    # Own rows.

    def run(
        self,
        X: np.ndarray,
        y: np.ndarray,
        mode: int,
        weights: np.ndarray | None = None,
        probabilities: np.ndarray = NO_PROBABILITIES,
    ) -> np.ndarray:
        """Predict each row, and then do with it what `mode` says."""
        if not len(y):
            return np.empty_like(y)
        self._new_rows += len(y)
        if not self.tree.settings.adaptive:
            mode &= ~MONITOR
        # A residual needs a prediction, so a regression leaf that has none learns from what it counts.
        if self.tree.layout.regression and self._wire_order().any_blank:
            mode |= ADAPT
        # One node's rows make a worse linear model than the network's, but a better one than none.
        root = self.leaves.get(self._blueprint.root_key)
        is_unshared = root is not None and root.refreshed is None
        if is_unshared and mode & COUNT and mode & ADAPT:
            mode |= REFIT
        # Adapted to one node's rows, naive Bayes would win the hits and then fail on other nodes' rows.
        # A regression leaf must adapt, to size its intervals and to follow a jump in its targets.
        layout = self.tree.layout
        if layout.linear and not (is_unshared or self.tree.settings.adaptive or layout.regression):
            mode &= ~ADAPT
        weights = _ones(len(y)) if weights is None else weights
        return predict_then_learn(self.tree, X, y, weights, self._blueprint.tie_ranks, mode, probabilities)

    def summarise(self, keys: Sequence[int]) -> Summary:
        """After each leaf's rows, the tallies hold each pure leaf's rows of other classes.

        An adaptive tree's then hold the errors that it has made since this was last called.
        """
        tree = self.tree
        drift_places = self._wire_order().drift_places
        errors = tree.drift_stats.take(drift_places)
        if len(drift_places):
            tree.drift_stats[:, :BATCH_COLUMNS] = 0.0
        pure = self._wire_order().pure
        strays = [
            self.rows_in(key) - tree.statistics.item(self.slot_of(key), label) for key, label in pure.items()
        ]
        tallies = np.concatenate([self.leaf_rows(), np.maximum(strays, 0), errors, [self._new_rows]])
        self._new_rows = 0
        return Summary(
            tuple(keys), tallies, tree.statistics.take([self.slot_of(key) for key in keys], axis=0)
        )

    def count_other_tallies(self) -> int:
        """How many lie between the leaves' rows and the new rows."""
        return len(self._wire_order().pure) + len(self._wire_order().drift_places)

    def no_longer_pure(self, tallies: np.ndarray) -> list[int]:
        """The leaves that were too pure to split, and by these tallies are not any more."""
        rows = dict(zip(self.leaf_keys, tallies.tolist(), strict=False))
        strays = zip(self._wire_order().pure, tallies[len(rows) :].tolist(), strict=False)
        least_share = 1 - self.tree.settings.max_share_to_split
        return [key for key, count in strays if count > least_share * rows[key]]

    def pooled_errors(self, tallies: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Each node of the tree, deeper ones first, with the batch of errors that `tallies` hold for it."""
        tree = self.tree
        nodes = list(tree.walk())[::-1]
        batches = np.zeros_like(tree.drift_stats)
        batches.put(
            self._wire_order().drift_places, tallies[len(self.leaves) + len(self._wire_order().pure) : -1]
        )
        summed = [ROWS, ERRORS]
        for node in nodes:
            if not tree.is_leaf(node):
                left = tree.child.item(node)
                batches[node, summed] = batches[left, summed] + batches[left + 1, summed]
        return [(node, batches[node, :BATCH_COLUMNS]) for node in nodes]

    def leaf_rows(self) -> np.ndarray:
        """In the order of `leaf_keys`."""
        # A product is far quicker than NumPy's sum along a short axis.
        n_weights = self._blueprint.n_weights
        return (self.tree.statistics[:, :n_weights] @ _ones(n_weights)).take(self._wire_order().slots)

    def rows_in(self, key: int) -> int:
        return int(sum(self.tree.statistics[self.slot_of(key), : self._blueprint.n_weights].tolist()))

    def account(self) -> RowAccount:
        """An alternative's rows are in the tree itself too, so they count only once it is swapped in."""
        held = sum(self.rows_in(key) for key in self.leaves if key not in self._on_trial)
        return RowAccount(held, self.retired_rows, self.discarded_rows)

    def forget_private_hits(self, key: int, statistics: np.ndarray) -> None:
        """Until a leaf has a shared predictor, hits tell only how each node's own one suits its own rows."""
        if not (self.leaves[key].predictor.weight or self.tree.layout.regression):
            statistics_of(self.tree.layout, statistics).hits[:] = 0.0

    def _wire_order(self) -> _WireOrder:
        if self._order is None:
            keys = sorted(self.leaves)
            slots = self.tree.child[np.fromiter(map(self.node_of.__getitem__, keys), np.intp, len(keys))]
            self._order = _WireOrder(
                keys,
                slots,
                np.array(self._drift_places(), np.intp),
                {} if self.tree.layout.regression else self._pure_leaves(keys),
                any_blank=not all(leaf.predictor.weight for leaf in self.leaves.values()),
            )
        return self._order

    def _pure_leaves(self, keys: Sequence[int]) -> dict[int, int]:
        pure = {}
        for key in keys:
            weights = self.leaves[key].predictor.quarter_weights
            if any(weights) and max(weights) >= self.tree.settings.max_share_to_split * sum(weights):
                pure[key] = weights.index(max(weights))
        return pure

    def _drift_places(self) -> list[int]:
        """A branch's errors are the sum of its leaves', and only a node on trial has wins and losses."""
        tree = self.tree
        if not tree.settings.adaptive:
            return []
        leaves = tree.leaves()
        on_trial = [node for node in tree.walk() if tree.alternative.item(node) != NO_ALTERNATIVE]
        nodes_by_column = {ROWS: leaves, ERRORS: leaves, WINS: on_trial, LOSSES: on_trial}
        return [node * DRIFT_COLUMNS + column for column, nodes in nodes_by_column.items() for node in nodes]

    # Updates.

    def apply(self, changes: Iterable[Change], period: int, base: Version) -> None:
        for change in changes:
            if isinstance(change, Grow):
                self._grow(change, period)
            elif isinstance(change, Refresh):
                self._refresh(change)
            elif isinstance(change, Trunk):
                self._set_trunk(change)
            else:
                self._follow_verdict(change, period, base)

    def _grow(self, change: Grow, period: int) -> None:
        left_key, right_key = child_keys(change.key, change.split)
        if change.key in self._on_trial:
            self._on_trial |= {left_key, right_key}
        else:
            self.retired_rows += self.rows_in(change.key)
        left = self._split(self.node_of[change.key], change.split, change.widths, change.left, change.right)
        del self.leaves[change.key]
        for key, node, predictor in (left_key, left, change.left), (right_key, left + 1, change.right):
            self.node_of[key] = node
            self.leaves[key] = SharedLeaf(period, change.widths, predictor)
        self._order = None

    def _refresh(self, change: Refresh) -> None:
        slot = self.slot_of(change.key)
        self.forget_private_hits(change.key, self.tree.statistics[slot])
        self.leaves[change.key] = replace(self.leaves[change.key], refreshed=change.predictor)
        self.tree.predictors[slot] = self._codec.decode(change.predictor)
        forget_spoiled(self.tree.layout, self.tree.statistics[slot], self.tree.predictors[slot])
        self._order = None

    def _set_trunk(self, trunk: Trunk | None) -> None:
        self.trunk = trunk
        self.tree.trunk[:] = self._codec.decode_trunk(trunk.model) if trunk and trunk.model else 0.0
        if trunk and self.tree.settings.class_weight == BALANCED:
            self.tree.set_class_factors(balancing_factors(np.array(trunk.class_rows, float)))

    def _follow_verdict(self, change: Verdict, period: int, base: Version) -> None:
        tree = self.tree
        node = self.node_of[change.key]
        key_of = self.keys_by_node()
        if change.verdict == SWAP:
            alternative = tree.alternative.item(node)
            self.retired_rows += sum(self.rows_in(key_of[leaf]) for leaf in tree.leaves(node))
            self.retired_rows -= sum(self.rows_in(key_of[leaf]) for leaf in tree.leaves(alternative))
            key_of[node] = key_of[alternative]
            tree.swap(node)
            self.fruitless_trials = 0
            if node == 0:
                # Its rows are of a concept that has gone, so any new trunk is better.
                self._set_trunk(None)
        elif change.verdict == SPROUT:
            self.fruitless_trials += 1
            key = alternative_key(change.key, period, base)
            key_of[self._sprout(node)] = key
            self.leaves[key] = SharedLeaf(period, b"", _BLANK)
        else:
            tree.drop(node)
        self.node_of = {key_of[node]: node for node in tree.walk(alternatives=True)}
        self.leaves = {key: leaf for key, leaf in self.leaves.items() if key in self.node_of}
        self._find_trials()

    def _split(
        self, node: int, split: PackedSplit, widths: bytes, left: PackedPredictor, right: PackedPredictor
    ) -> int:
        predictors = (self._codec.decode(left), self._codec.decode(right))
        offspring = Offspring(
            split.unpacked(), split.importance, predictors, self._codec.decode_widths(widths)
        )
        return self.tree.split(node, offspring)

    def _sprout(self, node: int) -> int:
        return self.tree.sprout(node, self._codec.decode(_BLANK), self._codec.decode_widths(b""))

    def _find_trials(self) -> None:
        in_use = set(self.tree.walk())
        self._on_trial = {key for key, node in self.node_of.items() if node not in in_use}
        self._order = None

    # Over a restart.

    def state(self) -> dict[str, Any]:
        """All but the tree itself. Nodes that a tree grew by itself have no keys."""
        key_of = self.keys_by_node()
        return {
            "in_order": [key_of.get(node) for node in self.tree.walk(alternatives=True)],
            "leaves": [(key, to_builtins(leaf, builtin_types=[bytes])) for key, leaf in self.leaves.items()],
            "trunk": to_builtins(self.trunk, builtin_types=[bytes]),
            "fruitless_trials": self.fruitless_trials,
            "retired_rows": self.retired_rows,
            "discarded_rows": self.discarded_rows,
        }

    def load_state(self, tree: GrowingTree, state: Mapping[str, Any]) -> None:
        self.tree = tree
        keyed_nodes = zip(state["in_order"], tree.walk(alternatives=True), strict=True)
        self.node_of = {key: node for key, node in keyed_nodes if key is not None}
        self.leaves = {key: convert(leaf, SharedLeaf) for key, leaf in state["leaves"]}
        self.trunk = convert(state["trunk"], Trunk | None)
        self.fruitless_trials = state.get("fruitless_trials", 0)
        self.retired_rows = state["retired_rows"]
        self.discarded_rows = state["discarded_rows"]
        self._find_trials()

    # Snapshots.

    def snapshot(self) -> list[SnapshotNode]:
        tree = self.tree
        key_of = self.keys_by_node()
        nodes = []
        for node in tree.walk(alternatives=True):
            split = None
            if not tree.is_leaf(node):
                split = PackedSplit.of(tree.split_at(node), int(tree.importance[node]))
            has_alternative = tree.alternative.item(node) != NO_ALTERNATIVE
            nodes.append(SnapshotNode(key_of[node], has_alternative, split, self.leaves.get(key_of[node])))
        nodes[0] = replace(nodes[0], trunk=self.trunk)
        return nodes

    def restored(self, snapshot: Iterable[SnapshotNode]) -> "KeyedTree":
        """The snapshot's tree, with this one's counts in the leaves that both have."""
        new = KeyedTree(self._blueprint)
        new._build(snapshot)
        new.fruitless_trials = self.fruitless_trials
        new.retired_rows = self.retired_rows
        new.discarded_rows = self.discarded_rows
        for key in self.leaves:
            rows = self.rows_in(key)
            held_before = 0 if key in self._on_trial else rows
            if key in new.leaves:
                new.tree.statistics[new.slot_of(key)] = self.tree.statistics[self.slot_of(key)]
                held_now = 0 if key in new._on_trial else rows
                new.retired_rows += held_before - held_now
            elif key in new.node_of:
                new.retired_rows += held_before
            else:
                new.discarded_rows += held_before
        return new

    def _build(self, snapshot: Iterable[SnapshotNode]) -> None:
        self.node_of = {}
        self.leaves = {}
        waiting = [0]
        for stored in snapshot:
            node = waiting.pop()
            self.node_of[stored.key] = node
            if stored.split is not None:
                left = self._split(node, stored.split, b"", _BLANK, _BLANK)
                waiting += [left + 1, left]
            elif stored.leaf is not None:
                self._plant(stored.key, stored.leaf)
            if stored.trunk is not None:
                self._set_trunk(stored.trunk)
            if stored.has_alternative:
                waiting.append(self._sprout(node))
        self._find_trials()

    def _plant(self, key: int, leaf: SharedLeaf) -> None:
        self.leaves[key] = leaf
        slot = self.slot_of(key)
        self.tree.inherited[slot] = self._codec.decode(leaf.inherited)
        self.tree.predictors[slot] = self._codec.decode(leaf.predictor)
        self.tree.widths_at(self.node_of[key])[:] = self._codec.decode_widths(leaf.widths)
