"""A node's copy of the common tree, with the counts of its own rows in the leaves."""

import hashlib
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamtree.protocol.deployment import Deployment
from streamtree.protocol.messages import (
    Grow,
    Leaf,
    Place,
    Predictor,
    Refresh,
    Snapshot,
    Test,
    Update,
    Verdict,
    Version,
    encode,
)
from streamtree.protocol.sums import Sums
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
from streamtree.stream.growth.passes import MONITOR, NO_ALTERNATIVE, learn_rows
from streamtree.stream.growth.splitting import Offspring
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.layout import statistics_of

ROOT_KEY = 0
_ones = lru_cache(maxsize=256)(np.ones)


@lru_cache(maxsize=256)
def child_keys(key: int, test: Test) -> tuple[int, int]:
    path = encode((key, test.feature, test.threshold, test.missing_left, test.categories))
    return _hash(path + b"<"), _hash(path + b">")


def version_after(version: Version, update: Update) -> Version:
    if not update.changes:
        return version
    return Version(version.rows + update.rows, version.revision + 1, zlib.crc32(encode(update)))


def _hash(path: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(path, digest_size=8).digest())


class _Order(NamedTuple):
    """The order in which messages list things."""

    keys: list[int]
    slots: np.ndarray
    watched: np.ndarray  # flat places in the tree's `drift_stats`


class Replica:
    """It changes only by updates and snapshots, so replicas of one version have the same tree."""

    def __init__(self, deployment: Deployment, tree: GrowingTree) -> None:
        self._deployment, self._codec = deployment, deployment.predictors
        self.tree, self.version = tree, Version()
        self.node_of = {ROOT_KEY: 0}
        self.leaves = {ROOT_KEY: Leaf(-1, b"", Predictor())}  # those of alternatives too
        self._on_trial: set[int] = set()
        self._order: _Order | None = None
        self._fresh_rows = 0
        # Own rows that are no longer in a leaf: it was split or swapped, or a rival tree won.
        self.retired_rows = self.discarded_rows = 0

    @property
    def leaf_keys(self) -> list[int]:
        return self._ordered().keys

    def run(self, X: np.ndarray, y: np.ndarray, mode: int) -> np.ndarray:
        predicted = np.empty(len(y), np.int32)
        if len(y):
            self._fresh_rows += len(y)
            mode &= ~0 if self.tree.settings.adaptive else ~MONITOR
            learn_rows(
                self.tree.prediction_arrays, self.tree.learning_arrays, X, y, _ones(len(y)), predicted, mode
            )
        return predicted

    def take_sums(self, keys: Sequence[int]) -> Sums:
        """Tallies, and the statistics of some leaves.

        The tallies are every leaf's rows, and then the errors and the rows since this was last called.
        """
        tree, watched = self.tree, self._ordered().watched
        errors = np.empty(0)
        if len(watched):
            errors, tree.drift_stats[:, :BATCH_COLUMNS] = tree.drift_stats.take(watched), 0.0
        tallies, self._fresh_rows = np.concatenate([self.leaf_rows(), errors, [self._fresh_rows]]), 0
        return Sums(tallies, tree.statistics.take([self.slot_of(key) for key in keys], axis=0))

    def leaf_rows(self) -> np.ndarray:
        # A product is far quicker than NumPy's sum along a short axis.
        n_classes = self.tree.layout.n_classes
        return (self.tree.statistics[:, :n_classes] @ _ones(n_classes)).take(self._ordered().slots)

    def batches_in(self, tallies: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Each node of the tree with its pooled errors, deeper ones first."""
        tree, nodes = self.tree, list(self.tree.walk())[::-1]
        batches = np.zeros_like(tree.drift_stats)
        batches.put(self._ordered().watched, tallies[len(self.leaves) : -1])
        for node in nodes:
            if not tree.is_leaf(node):
                left = tree.child.item(node)
                batches[node, :WINS] = batches[left, :WINS] + batches[left + 1, :WINS]
        return [(node, batches[node, :BATCH_COLUMNS]) for node in nodes]

    def slot_of(self, key: int) -> int:
        return self.tree.child.item(self.node_of[key])

    def rows_in(self, key: int) -> int:
        return int(sum(self.tree.statistics[self.slot_of(key), : self.tree.layout.n_classes].tolist()))

    def forget_private_hits(self, key: int, statistics: np.ndarray) -> None:
        """Until a leaf has a shared predictor, hits tell only how each node's own one suits its own rows."""
        if not self.leaves[key].shared_weight:
            statistics_of(self.tree.layout, statistics).hits[:] = 0.0

    def live_rows(self) -> int:
        return sum(self.rows_in(key) for key in self.leaves if key not in self._on_trial)

    def apply(self, update: Update) -> None:
        for change in update.changes:
            if isinstance(change, Grow):
                self._grow(change, update.period)
            elif isinstance(change, Refresh):
                self._refresh(change)
            else:
                self._follow(change, update.period)
        self.version = version_after(self.version, update)

    def snapshot(self) -> Snapshot:
        tree, key_of, places = self.tree, self.keys_by_node(), []
        for node in tree.walk(alternatives=True):
            test = None
            if not tree.is_leaf(node):
                split, importance = tree.split_at(node), int(tree.importance[node])
                test = Test(split.feature, split.threshold, split.missing_left, importance, split.categories)
            has_alternative = tree.alternative.item(node) != NO_ALTERNATIVE
            places.append(Place(key_of[node], has_alternative, test, self.leaves.get(key_of[node])))
        return Snapshot(self.version, tuple(places))

    def restored(self, snapshot: Snapshot) -> "Replica":
        """A replica of another tree, which keeps this one's counts in the leaves that both have."""
        new = Replica(self._deployment, GrowingTree(self.tree.layout, self.tree.settings))
        new._build(snapshot)
        new.retired_rows, new.discarded_rows = self.retired_rows, self.discarded_rows
        for key in self.leaves:
            rows, was_live = self.rows_in(key), key not in self._on_trial
            if key in new.leaves:
                new.tree.statistics[new.slot_of(key)] = self.tree.statistics[self.slot_of(key)]
                new.retired_rows += rows * (was_live - (key not in new._on_trial))
            elif key in new.node_of:
                new.retired_rows += rows * was_live
            else:
                new.discarded_rows += rows * was_live
        return new

    def keys_by_node(self) -> dict[int, int]:
        return {node: key for key, node in self.node_of.items()}

    def _ordered(self) -> _Order:
        if self._order is None:
            keys = sorted(self.leaves)
            slots = self.tree.child[np.fromiter(map(self.node_of.__getitem__, keys), np.intp, len(keys))]
            self._order = _Order(keys, slots, np.array(self._watched(), np.intp))
        return self._order

    def _watched(self) -> list[int]:
        """A branch's errors are the sum of its leaves', and only a node on trial has wins and losses."""
        tree = self.tree
        if not tree.settings.adaptive:
            return []
        leaves, tried = tree.leaves(), [n for n in tree.walk() if tree.alternative.item(n) != NO_ALTERNATIVE]
        columns = (ROWS, leaves), (ERRORS, leaves), (WINS, tried), (LOSSES, tried)
        return [node * DRIFT_COLUMNS + column for column, nodes in columns for node in nodes]

    def _grow(self, change: Grow, period: int) -> None:
        keys, predictors = child_keys(change.key, change.test), (change.left, change.right)
        if change.key in self._on_trial:
            self._on_trial.update(keys)
        else:
            self.retired_rows += self.rows_in(change.key)
        left = self._split(self.node_of[change.key], change.test, change.widths, *predictors)
        del self.leaves[change.key]
        for side, key in enumerate(keys):
            self.node_of[key], self.leaves[key] = left + side, Leaf(period, change.widths, predictors[side])
        self._order = None

    def _refresh(self, change: Refresh) -> None:
        slot = self.slot_of(change.key)
        self.forget_private_hits(change.key, self.tree.statistics[slot])
        self.leaves[change.key] = replace(self.leaves[change.key], refreshed=change.predictor)
        self.tree.predictors[slot] = self._codec.decode(change.predictor)

    def _split(self, node: int, test: Test, widths: bytes, left: Predictor, right: Predictor) -> int:
        predictors = self._codec.decode(left), self._codec.decode(right)
        offspring = Offspring(test.split, test.importance, predictors, self._codec.decode_widths(widths))
        return self.tree.split(node, offspring)

    def _sprout(self, node: int) -> int:
        return self.tree.sprout(node, self._codec.decode(Predictor()), self._codec.decode_widths(b""))

    def _follow(self, change: Verdict, period: int) -> None:
        tree, node, key_of = self.tree, self.node_of[change.key], self.keys_by_node()
        if change.verdict == SWAP:
            rival = tree.alternative.item(node)
            for root, sign in (node, 1), (rival, -1):
                self.retired_rows += sign * sum(self.rows_in(key_of[leaf]) for leaf in tree.leaves(root))
            key_of[node] = key_of[rival]
            tree.swap(node)
        elif change.verdict == SPROUT:
            key = key_of[self._sprout(node)] = _hash(encode((change.key, period, self.version)))
            self.leaves[key] = Leaf(period, b"", Predictor())
        else:
            tree.drop(node)
        self.node_of = {key_of[node]: node for node in tree.walk(alternatives=True)}
        self.leaves = {key: leaf for key, leaf in self.leaves.items() if key in self.node_of}
        self._find_trials()

    def _build(self, snapshot: Snapshot) -> None:
        tree, waiting = self.tree, [0]
        self.version, self.node_of, self.leaves = snapshot.version, {}, {}
        for place in snapshot.places:
            node = self.node_of[place.key] = waiting.pop()
            if place.test is not None:
                left = self._split(node, place.test, b"", Predictor(), Predictor())
                waiting += [left + 1, left]
            elif (leaf := place.leaf) is not None:
                self.leaves[place.key], slot = leaf, tree.child[node]
                tree.inherited[slot] = self._codec.decode(leaf.inherited)
                tree.predictors[slot] = self._codec.decode(leaf.refreshed or leaf.inherited)
                tree.widths_at(node)[:] = self._codec.decode_widths(leaf.widths)
            if place.has_alternative:
                waiting.append(self._sprout(node))
        self._find_trials()

    def _find_trials(self) -> None:
        in_use = set(self.tree.walk())
        self._on_trial = {key for key, node in self.node_of.items() if node not in in_use}
        self._order = None
