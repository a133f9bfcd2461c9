"""One version of the shared tree: everything that its replicas have in common."""

import hashlib
import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamtree.models.base import Structure
from streamtree.models.messages import Version, encode
from streamtree.models.tree.blueprint import Blueprint
from streamtree.models.tree.changes import (
    Change,
    Grow,
    PackedPredictor,
    PackedSplit,
    Refresh,
    Rest,
    SharedLeaf,
    SnapshotNode,
    Trunk,
    Verdict,
    alternative_key,
    child_keys,
)
from streamtree.models.tree.storage.pool import LeafPool, SharedSlot
from streamtree.stream.class_weights import BALANCED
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
from streamtree.stream.growth.passes import ADAPT, COUNT, MONITOR, NO_ALTERNATIVE, REFIT
from streamtree.stream.growth.shape import TreeShape
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.layout import statistics_of
from streamtree.stream.leaves.predicting.predictor import FACTORS

_BLANK = PackedPredictor()
# With `class_weight`, a class is rare if it weighs at least this many times as much as the lightest.
_RARE_FACTOR = 10
# A leaf is collected at once when its new rows of such a class exceed this share of all that are known.
_NEWS_SHARE = 0.25
# Any class is rare while the model is based on fewer of its rows than this. It is news when they double.
_FEW_ROWS = 8


class WireOrder(NamedTuple):
    """What each of a summary's tallies counts. `KeyedTree.wire_order` describes the order."""

    leaves: np.ndarray  # the nodes of `leaf_keys`
    hit_columns: np.ndarray  # for classes, where each leaf's statistics count its correct predictions
    rare_classes: np.ndarray
    drift_places: np.ndarray  # flat places in a tree's `drift_stats`


class KeyedTree:
    """A tree whose nodes have keys. It holds each leaf's predictor as it was sent, and no node's own rows.

    It is immutable, and `after` returns the next version. Its leaves include those of alternative subtrees.
    For a leaf, `shape.child` holds the number of its shared slot in the pool.
    """

    def __init__(self, blueprint: Blueprint, pool: LeafPool, snapshot: Iterable[SnapshotNode] = ()) -> None:
        """Build the tree of a checked snapshot, or else the single blank leaf with which all nodes start."""
        self.blueprint = blueprint
        self.shape = TreeShape(blueprint.layout, blueprint.settings)
        self.node_of: dict[int, int] = {}
        self.leaves: dict[int, SharedLeaf] = {}
        self.trunk: Trunk | None = None
        self._pool = pool
        self._slots: dict[int, SharedSlot] = {}
        self._build(snapshot or [SnapshotNode(blueprint.root_key, False, None, SharedLeaf(-1, b"", _BLANK))])

    def after(self, changes: Iterable[Change], period: int, base: Version) -> "KeyedTree":
        """Return the version that an update's changes lead to."""
        new = object.__new__(KeyedTree)
        new.blueprint = self.blueprint
        new.shape = self.shape.copy_of_shape()
        new.node_of = dict(self.node_of)
        new.leaves = dict(self.leaves)
        new.trunk = self.trunk
        new._pool = self._pool
        new._slots = dict(self._slots)
        for change in changes:
            if isinstance(change, Grow):
                new._grow(change, period)
            elif isinstance(change, Refresh):
                new._plant(change.key, replace(new.leaves[change.key], refreshed=change.predictor))
            elif isinstance(change, Trunk):
                new.trunk = change
            elif isinstance(change, Rest):
                leaf = new.leaves[change.key]
                born = leaf.born if change.is_resting else period
                new.leaves[change.key] = replace(leaf, born=born, is_resting=change.is_resting)
            else:
                new._follow_verdict(change, period, base)
        return new

    # Keys.

    @cached_property
    def leaf_keys(self) -> list[int]:
        return sorted(self.leaves)

    @cached_property
    def resting(self) -> set[int]:
        """The leaves whose statistics are not collected, for lack of room (see `room`)."""
        return {key for key, leaf in self.leaves.items() if leaf.is_resting}

    def keys_by_node(self) -> dict[int, int]:
        return {node: key for key, node in self.node_of.items()}

    def is_on_trial(self, key: int) -> bool:
        """Return whether a key lies within an alternative subtree."""
        return key in self._on_trial

    @cached_property
    def _on_trial(self) -> set[int]:
        if not self.shape.settings.adaptive:
            return set()
        in_use = set(self.shape.walk())
        return {key for key, node in self.node_of.items() if node not in in_use}

    @cached_property
    def structure(self) -> Structure:
        return structure_of(self.shape)

    # Learning.

    @cached_property
    def template(self) -> GrowingTree:
        """A tree with this version's trunk and class weights, and no leaves. Replicas build views on it."""
        tree = self.blueprint.blank_tree(self.trunk)
        if self.trunk and self.trunk.model:
            tree.trunk[:] = self.blueprint.predictors.decode_trunk(self.trunk.model)
        return tree

    def mode_for(self, wanted: int) -> int:
        """Return the flags for a learning pass, given the flags that the protocol wants."""
        layout = self.shape.layout
        adaptive = self.shape.settings.adaptive
        mode = wanted if adaptive else wanted & ~MONITOR
        # A residual needs a prediction, so a regression leaf without a predictor must adapt to any row.
        if layout.regression and self._has_blank_leaf:
            mode |= ADAPT
        # Until the root has a shared predictor, each node fits a linear model to its own rows.
        root = self.leaves.get(self.blueprint.root_key)
        is_unshared = root is not None and root.refreshed is None
        if is_unshared and mode & COUNT and mode & ADAPT:
            mode |= REFIT
        # Linear leaves do not adapt. Naive Bayes would, and so would look best here and fail on other nodes'
        # rows.
        # But a regression leaf must, to size its intervals and to follow a jump in its targets.
        if layout.linear and not (is_unshared or adaptive or layout.regression):
            mode &= ~ADAPT
        return mode

    @cached_property
    def _has_blank_leaf(self) -> bool:
        return not all(leaf.predictor.weight for leaf in self.leaves.values())

    def has_private_hits(self, key: int) -> bool:
        """Return whether a leaf has no shared predictor yet. Its hits then only score each node's own."""
        return not (self.leaves[key].predictor.weight or self.shape.layout.regression)

    def forget_private_hits(self, key: int, statistics: np.ndarray) -> None:
        """Zero the hits in a leaf's statistics if they say nothing about a shared predictor."""
        if self.has_private_hits(key):
            statistics_of(self.shape.layout, statistics).hits[:] = 0.0

    # Tallies.

    @cached_property
    def wire_order(self) -> WireOrder:
        """The layout of the tallies.

        1. The rows in each leaf.
        2. For classes, how many of each leaf's rows it predicted wrongly (see `hit_weights`).
        3. Each leaf's rows of each *rare* class: one that is new to the model, or has a great weight.
        4. In an adaptive tree, the errors since the last summary.
        5. The rows since the last summary.
        """
        leaves = map(self.node_of.__getitem__, self.leaf_keys)
        parts = leaves, self._hit_columns(), self._rare_classes(), self._drift_places()
        return WireOrder._make(np.fromiter(part, np.intp) for part in parts)

    @cached_property
    def n_tallies(self) -> int:
        leaves, hit_columns, rare_classes, drift_places = map(len, self.wire_order)
        return leaves + hit_columns + leaves * rare_classes + drift_places + 1

    def errors(self, tallies: np.ndarray) -> np.ndarray:
        """Return the tallies of each leaf's wrong predictions. In regression they are zeros."""
        n_leaves = len(self.leaves)
        return np.zeros(n_leaves) if self.shape.layout.regression else tallies[n_leaves : 2 * n_leaves]

    @cached_property
    def hit_weights(self) -> np.ndarray:
        """For each leaf, what a row of each class adds to its hits, and last what its average row adds.

        Hits are counted with `class_weight`. So a leaf's errors are the weight that it has missed, over that
        of its average row. Their share of its rows is then its weighted error rate.
        """
        weights = np.ones((len(self.leaves), self.shape.layout.n_classes + 1))
        for place, key in enumerate(self.leaf_keys if self.shape.settings.class_weight else ()):
            if (known := self.leaves[key].predictor).hits and known.weight:
                factors = self.template.class_factors[FACTORS]
                weights[place] = *factors, np.average(factors, weights=known.quarter_weights)
        return weights

    @cached_property
    def usual_error_rates(self) -> np.ndarray:
        """The share of the rows behind each leaf's shared predictor that were predicted wrongly."""
        return np.clip([self.leaves[key].predictor.error_rate for key in self.leaf_keys], 1e-9, 1 - 1e-9)

    @cached_property
    def known_rows(self) -> float:
        """The number of rows that this version is based on."""
        in_leaves = sum(leaf.predictor.weight for leaf in self.leaves.values())
        return max(in_leaves, sum(self.trunk.class_rows) if self.trunk else 0)

    def rare_rows(self, tallies: np.ndarray) -> np.ndarray:
        """Return the tallies of the rare classes, with a row for each leaf."""
        shape = len(self.leaves), len(self.wire_order.rare_classes)
        start = len(self.leaves) + len(self.wire_order.hit_columns)
        return tallies[start : start + math.prod(shape)].reshape(shape)

    @cached_property
    def rare_news_rows(self) -> np.ndarray:
        """For each rare class, the number of new rows beyond which they are news."""
        rare = self.wire_order.rare_classes
        return np.where(self.is_heavy[rare], _NEWS_SHARE, 1.0) * self._class_rows_in_leaves[rare]

    def has_rare_news(self, key: int, rare_rows: np.ndarray) -> bool:
        """Return whether a leaf has counted many rows of a rare class that its shared predictor lacks.

        These few rows are most of the evidence on that class, however full the leaf is.
        """
        if not len(rare_rows):
            return False
        leaf = self.leaves[key]
        known = self._rare_weights(leaf.predictor)
        new_rows = rare_rows + self._rare_weights(leaf.inherited) - known
        # A leaf never predicts a class that it has not met, so there even one row is news.
        return bool((new_rows > np.maximum(self.rare_news_rows * (known > 0), 0.5)).any())

    def _rare_weights(self, predictor: PackedPredictor) -> np.ndarray:
        weights = predictor.quarter_weights or np.zeros(self.shape.layout.n_classes)
        return np.take(weights, self.wire_order.rare_classes) / 4

    @cached_property
    def _class_rows_in_leaves(self) -> np.ndarray:
        known = [leaf.predictor.quarter_weights for leaf in self.leaves.values() if leaf.predictor.weight]
        return np.sum(known, axis=0) / 4 if known else np.zeros(self.shape.layout.n_classes)

    @cached_property
    def is_heavy(self) -> np.ndarray:
        """Whether each class weighs far more than the lightest. Balanced weights go by the trunk's rows."""
        if self.trunk and self.shape.settings.class_weight == BALANCED:
            rows = np.maximum(self.trunk.class_rows, 1)
            return _RARE_FACTOR * rows <= rows.max()
        factors = self.blueprint.class_factors
        return factors >= _RARE_FACTOR * factors.min()

    def _rare_classes(self) -> Iterable[int]:
        if self.shape.layout.regression:
            return ()
        known = np.maximum(self._class_rows_in_leaves, self.trunk.class_rows if self.trunk else 0)
        return np.flatnonzero(self.is_heavy | (known < _FEW_ROWS))

    def pooled_errors(self, tallies: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Return each node of the tree, deepest first, with its batch of errors from `tallies`."""
        shape = self.shape
        order = self.wire_order
        nodes = list(shape.walk())[::-1]
        batches = np.zeros((len(shape.child), DRIFT_COLUMNS))
        batches.put(order.drift_places, tallies[-1 - len(order.drift_places) : -1])
        summed = [ROWS, ERRORS]
        for node in nodes:
            if not shape.is_leaf(node):
                left = shape.child.item(node)
                batches[node, summed] = batches[left, summed] + batches[left + 1, summed]
        return [(node, batches[node, :BATCH_COLUMNS]) for node in nodes]

    def _hit_columns(self) -> Iterable[int]:
        """Yield where each leaf's statistics count the hits of its best level (see `predictor`).

        A leaf that only predicts its commonest class counts no hits, but that class's rows are just those.
        """
        for key in () if self.shape.layout.regression else self.leaf_keys:
            known = self.leaves[key].predictor
            counts = known.hits or known.quarter_weights
            best = max(range(len(counts)), key=lambda place: (counts[place], place), default=0)
            yield best + (self.shape.layout.n_classes if known.hits else 0)

    def _drift_places(self) -> list[int]:
        """Return the flat positions in `drift_stats` that must be sent.

        A branch's errors are the sum of its leaves', and only a node with an alternative has wins and losses.
        """
        shape = self.shape
        if not shape.settings.adaptive:
            return []
        leaves = shape.leaves()
        on_trial = [node for node in shape.walk() if shape.alternative.item(node) != NO_ALTERNATIVE]
        nodes_by_column = {ROWS: leaves, ERRORS: leaves, WINS: on_trial, LOSSES: on_trial}
        return [node * DRIFT_COLUMNS + column for column, nodes in nodes_by_column.items() for node in nodes]

    # The edits that make a new version.

    def _grow(self, change: Grow, period: int) -> None:
        left_key, right_key = child_keys(change.key, change.split)
        left = self.shape.branch(self.node_of[change.key], change.split.unpacked(), change.split.importance)
        del self.leaves[change.key], self._slots[change.key]
        for key, node, predictor in (left_key, left, change.left), (right_key, left + 1, change.right):
            self.node_of[key] = node
            self._plant(key, SharedLeaf(period, change.widths, predictor))

    def _follow_verdict(self, change: Verdict, period: int, base: Version) -> None:
        shape = self.shape
        node = self.node_of[change.key]
        key_of = self.keys_by_node()
        if change.verdict == SWAP:
            key_of[node] = key_of[shape.alternative.item(node)]
            shape.swap(node)
            if node == 0:
                # The trunk was fitted to the old concept, so any new one is better.
                self.trunk = None
        elif change.verdict == SPROUT:
            key = alternative_key(change.key, period, base)
            self.node_of[key] = shape.start_alternative(node)
            key_of[self.node_of[key]] = key
            self._plant(key, SharedLeaf(period, b"", _BLANK))
        else:
            shape.drop(node)
        self.node_of = {key_of[node]: node for node in shape.walk(alternatives=True)}
        for key in self.leaves.keys() - self.node_of.keys():
            del self.leaves[key], self._slots[key]

    def _plant(self, key: int, leaf: SharedLeaf) -> None:
        """Set a leaf, and give it a shared slot that holds its decoded predictor."""
        codec = self.blueprint.predictors
        self.leaves[key] = leaf
        self._slots[key] = self._pool.share(codec.decode(leaf.predictor), codec.decode_widths(leaf.widths))
        self.shape.child[self.node_of[key]] = self._slots[key].number

    # Snapshots.

    def snapshot(self) -> list[SnapshotNode]:
        """Return the tree's nodes in preorder, as a snapshot holds them."""
        key_of = self.keys_by_node()
        keys = [key_of[node] for node in self.shape.walk(alternatives=True)]
        return snapshot_of(self.shape, keys, self.leaves, self.trunk)

    def _build(self, snapshot: Iterable[SnapshotNode]) -> None:
        waiting = [0]
        for stored in snapshot:
            node = waiting.pop()
            self.node_of[stored.key] = node
            if stored.split is not None:
                left = self.shape.branch(node, stored.split.unpacked(), stored.split.importance)
                waiting += [left + 1, left]
            elif stored.leaf is not None:
                self._plant(stored.key, stored.leaf)
            if stored.trunk is not None:
                self.trunk = stored.trunk
            if stored.has_alternative:
                waiting.append(self.shape.start_alternative(node))


def structure_of(shape: TreeShape) -> Structure:
    """Return a digest of a tree's splits, and its number of leaves."""
    splits = shape.structure()
    return Structure(hashlib.blake2b(encode(splits)).digest(), splits.count(None))


def snapshot_of(
    shape: TreeShape, keys: Iterable[int], leaves: dict[int, SharedLeaf], trunk: Trunk | None
) -> list[SnapshotNode]:
    """Return a tree's nodes in preorder. `keys` are those of all nodes, in the order of `shape.walk`."""
    nodes = []
    for key, node in zip(keys, shape.walk(alternatives=True), strict=True):
        split = None
        if not shape.is_leaf(node):
            split = PackedSplit.of(shape.split_at(node), int(shape.importance[node]))
        has_alternative = shape.alternative.item(node) != NO_ALTERNATIVE
        nodes.append(SnapshotNode(key, has_alternative, split, leaves.get(key)))
    nodes[0] = replace(nodes[0], trunk=trunk)
    return nodes
