"""The shape of a Hoeffding tree: its splits and alternatives, without what its leaves have learned."""

import copy
import heapq
import math
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from streamtree.stream.drift.detection import DRIFT_COLUMNS
from streamtree.stream.growth.passes import NO_ALTERNATIVE
from streamtree.stream.growth.splits.splitting import Split
from streamtree.stream.leaves.layout import MAX_CATEGORIES, LeafLayout, predictor_size, statistics_size
from streamtree.stream.settings import Settings
from streamtree.tree.nodes import CATEGORICAL, LEAF, MISSING_LEFT, Nodes, pack_categories, unpack_categories

# Two nodes come with each leaf, and their arrays may be half empty.
_NODE_BYTES_PER_LEAF = 4 * (64 + 8 * DRIFT_COLUMNS)
# An adaptive tree stops splitting this far short of `max_size`, so that it can still try alternatives.
_SHARE_FOR_ALTERNATIVES = 0.1


def most_leaves(layout: LeafLayout, settings: Settings) -> int:
    """Return how many leaves of this layout fit in `max_size`, and at least 1."""
    leaf_bytes = 8 * (statistics_size(layout) + 2 * predictor_size(layout)) + _NODE_BYTES_PER_LEAF
    return max(int(min(settings.max_size * 2**20 / leaf_bytes, 2**30)), 1)


class TreeShape:
    """A binary tree in flat arrays, with the edits that change it. Others decide which to make.

    Node 0 is the root. Nodes come in pairs: a left child has an even number, and its sibling the next.
    Freed pairs are reused lowest first, so the same edits always give the same numbers.

    An edit may replace any array, so hold none across one.
    """

    # The arrays that have an entry for each node. The first four are also in `Nodes`.
    _node_arrays: ClassVar[tuple[str, ...]] = (
        "feature",
        "threshold",
        "rule",
        "child",
        "depth",
        "importance",
        "alternative",
    )

    def __init__(self, layout: LeafLayout, settings: Settings) -> None:
        self.layout = layout
        self.settings = settings
        self.feature = np.full(2, LEAF, np.int32)
        self.threshold = np.zeros(2)
        self.rule = np.zeros(2, np.uint8)
        self.child = np.zeros(2, np.int32)
        self.depth = np.zeros(2, np.int32)
        self.importance = np.zeros(2)
        self.alternative = np.full(2, NO_ALTERNATIVE, np.int32)
        # The sets of all categorical splits, end to end.
        self.category_sets = np.zeros(0, np.uint32)
        self.free_pairs: list[int] = []  # a heap of the left nodes of free pairs
        self.bind()

    def bind(self) -> None:
        """Recompute all that follows from the arrays and settings. Call it after replacing one of them."""
        self._most_slots = most_leaves(self.layout, self.settings)
        held_back = math.ceil(_SHARE_FOR_ALTERNATIVES * self._most_slots) if self.settings.adaptive else 0
        self._most_slots_for_splits = self._most_slots - held_back
        self._n_leaves: int | None = None
        self._n_slots = len(self.leaves(alternatives=True))
        self._bind_arrays()

    def _bind_arrays(self) -> None:
        self.nodes = Nodes(self.feature, self.threshold, self.rule, self.child, self.category_sets)

    def copy_of_shape(self) -> Self:
        """Return a copy that can be reshaped without changing this tree."""
        twin = copy.copy(self)
        for name in (*self._node_arrays, "free_pairs"):
            setattr(twin, name, getattr(self, name).copy())
        twin._bind_arrays()
        return twin

    # Reading.

    def is_leaf(self, node: int) -> bool:
        return self.feature.item(node) == LEAF

    def walk(self, root: int = 0, *, alternatives: bool = False) -> Iterator[int]:
        """Yield the nodes, each before its alternative, its left subtree and its right subtree."""
        waiting = [root]
        while waiting:
            node = waiting.pop()
            yield node
            if not self.is_leaf(node):
                waiting += [self.child.item(node) + 1, self.child.item(node)]
            if alternatives and self.alternative[node] != NO_ALTERNATIVE:
                waiting.append(self.alternative.item(node))

    def leaves(self, root: int = 0, *, alternatives: bool = False) -> list[int]:
        """Return the leaves, in the order of `walk`."""
        return [node for node in self.walk(root, alternatives=alternatives) if self.is_leaf(node)]

    def split_at(self, node: int) -> Split:
        """Return the test at a branch."""
        feature = self.feature.item(node)
        threshold = self.threshold.item(node)
        missing_left = bool(self.rule[node] & MISSING_LEFT)
        if self.rule[node] & CATEGORICAL:
            categories = unpack_categories(self.category_sets, int(threshold))
            return Split(feature, 0.0, tuple(categories), missing_left)
        return Split(feature, threshold, (), missing_left)

    def structure(self) -> tuple[Split | None, ...]:
        """Return a value that is equal for two trees exactly when they have the same splits."""
        return tuple(None if self.is_leaf(node) else self.split_at(node) for node in self.walk())

    @property
    def n_slots(self) -> int:
        """The number of leaves, including those of alternatives."""
        return self._n_slots

    @property
    def n_leaves(self) -> int:
        """The number of leaves, without those of alternatives."""
        if not self.settings.adaptive:
            return self.n_slots
        if self._n_leaves is None:
            self._n_leaves = len(self.leaves())
        return self._n_leaves

    def has_room(self, node: int, more_leaves: int = 1) -> bool:
        """Return whether the limits on depth and memory allow a split at a node."""
        if self.settings.max_depth is not None and self.depth.item(node) >= self.settings.max_depth:
            return False
        return self.n_slots + more_leaves <= self._most_slots_for_splits

    def can_sprout(self, node: int) -> bool:
        """Return whether the limits allow a new alternative at a node. Replacing one needs no more room."""
        if self.depth.item(node) > self.settings.trial_depth:
            return False
        return self.alternative.item(node) != NO_ALTERNATIVE or self.n_slots < self._most_slots

    # Edits.

    def branch(self, leaf: int, split: Split, importance: float) -> int:
        """Give a leaf two children, and return the left one."""
        left = self._take_pair()
        self._release_leaf(leaf)
        for child in left, left + 1:
            self._make_leaf(child, self.depth.item(leaf) + 1)
        self.child[leaf] = left
        self.importance[leaf] = importance
        self.set_split(leaf, split)
        self._n_leaves = None
        return left

    def set_split(self, node: int, split: Split) -> None:
        """Write a branch's test, and leave its children as they are."""
        self.feature[node] = split.feature
        self.threshold[node] = split.threshold
        self.rule[node] = MISSING_LEFT * split.missing_left + CATEGORICAL * bool(split.categories)
        if split.categories:
            self.threshold[node] = len(self.category_sets)
            self.category_sets = np.concatenate([self.category_sets, pack_categories(split.categories)])
            self._bind_arrays()

    def start_alternative(self, node: int) -> int:
        """Start an alternative at a node, in place of any that it has, and return its one leaf."""
        self.drop(node)
        leaf = self._take_pair()
        self._make_leaf(leaf, self.depth.item(node))
        self.alternative[node] = leaf
        return leaf

    def drop(self, node: int) -> None:
        """Discard a node's alternative, if it has one."""
        if (root := self.alternative.item(node)) != NO_ALTERNATIVE:
            self._release_below(root)
            heapq.heappush(self.free_pairs, root)
            self.alternative[node] = NO_ALTERNATIVE
            self._repack_categories()

    def swap(self, node: int) -> None:
        """Put a node's alternative in its place."""
        root = self.alternative.item(node)
        self.alternative[node] = NO_ALTERNATIVE
        self._release_below(node)
        for name in self._node_arrays:
            array = getattr(self, name)
            array[node] = array[root]
        heapq.heappush(self.free_pairs, root)
        self._n_leaves = None
        self._repack_categories()

    def _make_leaf(self, node: int, depth: int) -> None:
        self.feature[node] = LEAF
        self.depth[node] = depth
        self.alternative[node] = NO_ALTERNATIVE
        self._n_slots += 1

    def _release_leaf(self, leaf: int) -> None:
        self._n_slots -= 1

    def _take_pair(self) -> int:
        """Return the left node of a free pair, lengthening the arrays if there is none."""
        if not self.free_pairs:
            held = len(self.feature)
            self.free_pairs = list(range(held, 2 * held, 2))
            self._lengthen(self._node_arrays, held)
        return heapq.heappop(self.free_pairs)

    def _release_below(self, root: int) -> None:
        """Free every leaf and pair of nodes below a node, but not the node's own pair."""
        for node in list(self.walk(root, alternatives=True)):
            if self.is_leaf(node):
                self._release_leaf(node)
            else:
                heapq.heappush(self.free_pairs, self.child.item(node))
            if self.alternative[node] != NO_ALTERNATIVE:
                heapq.heappush(self.free_pairs, self.alternative.item(node))

    def _lengthen(self, names: Sequence[str], extra: int) -> None:
        for name in names:
            array = getattr(self, name)
            longer = np.zeros((len(array) + extra, *array.shape[1:]), array.dtype)
            longer[: len(array)] = array
            setattr(self, name, longer)
        self._bind_arrays()

    def _repack_categories(self) -> None:
        """Drop the category sets of removed splits, which would pile up on an endless stream."""
        if len(self.category_sets) > len(self.feature) * (1 + MAX_CATEGORIES // 32):
            branches = [node for node in self.walk(alternatives=True) if not self.is_leaf(node)]
            splits = {node: self.split_at(node) for node in branches if self.rule[node] & CATEGORICAL}
            self.category_sets = np.zeros(0, np.uint32)
            self._bind_arrays()
            for node, split in splits.items():
                self.set_split(node, split)
