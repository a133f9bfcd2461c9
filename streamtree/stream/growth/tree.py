"""A Hoeffding tree's arrays, and the edits to its shape. It decides nothing."""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamtree.stream.class_weights import BALANCED, balancing_factors
from streamtree.stream.drift.detection import ALARM, DRIFT_COLUMNS, TRIAL_ROWS
from streamtree.stream.growth.passes import (
    NO_ALTERNATIVE,
    ROWS_AHEAD,
    LearningArrays,
    PredictionArrays,
    predict_numbers,
    predict_rows,
)
from streamtree.stream.growth.split_search import make_search
from streamtree.stream.growth.splitting import Offspring, Split
from streamtree.stream.growth.trunk import fit_trunk, pooled_sums
from streamtree.stream.leaves.intervals import HISTOGRAM_SIZE
from streamtree.stream.leaves.layout import (
    MAX_CATEGORIES,
    LeafLayout,
    count_features,
    count_linear,
    model_size,
    predictor_size,
    starts_of,
    statistics_size,
)
from streamtree.stream.leaves.linear_sums import sums_of
from streamtree.stream.leaves.predictor import EVIDENCE_ROWS, FACTORS, LOG_FACTORS
from streamtree.stream.leaves.refitting import make_fit_scratch
from streamtree.stream.leaves.regression import SCALE
from streamtree.stream.leaves.relayout import Relayout
from streamtree.stream.settings import Settings
from streamtree.tree.nodes import CATEGORICAL, LEAF, MISSING_LEFT, Nodes, pack_categories, unpack_categories

_NODE_ARRAYS = (
    "feature",
    "threshold",
    "rule",
    "child",
    "depth",
    "importance",
    "weight_until_check",
    "alternative",
    "drift_stats",
)
_LEAF_ARRAYS = ("statistics", "predictors", "inherited")
_WHOLE_TREE_ARRAYS = (
    "category_sets",
    "retired",
    "trunk",
    "class_factors",
    "weight_until_review",
    "error_ratios",
)
NO_PROBABILITIES = np.empty((0, 0))
# Two nodes come with each leaf, and their arrays may be half empty.
_NODE_BYTES_PER_LEAF = 4 * (64 + 8 * DRIFT_COLUMNS)
# An adaptive tree stops splitting this far short of `max_size`, so that it can still try alternatives.
_SHARE_FOR_ALTERNATIVES = 0.1
# What stands on all the rows is refitted when they have grown by this share.
_REVIEW_SHARE = 1 / 8
# An endless stream must not fill the memory with the record of its swaps.
_MOST_SWAPS = 1000


def most_leaves(layout: LeafLayout, settings: Settings) -> int:
    """How many leaves of this layout fit in `max_size`. It is at least 1."""
    leaf_bytes = 8 * (statistics_size(layout) + 2 * predictor_size(layout)) + _NODE_BYTES_PER_LEAF
    return max(int(min(settings.max_size * 2**20 / leaf_bytes, 2**30)), 1)


class GrowingTree:
    """A binary tree in flat arrays, which kernels learn in and these methods reshape.

    Node 0 is the root. Nodes come in pairs: a left child has an even number, and its sibling the next.
    Each leaf has a *slot*, its row in the leaf arrays, and keeps that in `child`. Freed pairs and slots
    are reused lowest first, so the same edits always give the same numbers.

    An edit may replace any array, so hold none across one, nor `prediction_arrays` or `learning_arrays`.
    """

    def __init__(self, layout: LeafLayout, settings: Settings) -> None:
        self.layout = layout
        self.settings = settings
        # An entry for each node. The first four arrays are those of `Nodes`.
        self.feature = np.full(2, LEAF, np.int32)
        self.threshold = np.zeros(2)
        self.rule = np.zeros(2, np.uint8)
        self.child = np.zeros(2, np.int32)
        self.depth = np.zeros(2, np.int32)
        self.importance = np.zeros(2)
        self.weight_until_check = np.full(2, float(settings.grace_period))
        self.alternative = np.full(2, NO_ALTERNATIVE, np.int32)
        self.drift_stats = np.zeros((2, DRIFT_COLUMNS))
        # The sets of all categorical splits, end to end.
        self.category_sets = np.zeros(0, np.uint32)
        # A row for each slot.
        self.statistics = np.zeros((1, statistics_size(layout)))
        self.predictors = np.zeros((1, predictor_size(layout)))
        # Each leaf's first predictor, kept apart so that merging leaves counts it once.
        self.inherited = np.zeros_like(self.predictors)
        # The linear sums of the leaves that have split, and the model of those and the present leaves'.
        self.retired = pooled_sums(layout, [])
        self.trunk = np.zeros(model_size(layout))
        self.class_factors = np.array([np.ones(layout.n_classes), np.zeros(layout.n_classes)])
        self.weight_until_review = np.array([0.0 if settings.class_weight == BALANCED else np.inf])
        self.error_ratios = np.zeros(HISTOGRAM_SIZE if layout.regression else 0)
        self.n_rows = 0  # that passes have gone over
        self.swaps: list[int] = []  # `n_rows` at each of the latest swaps
        # Heaps of what is not in use. A pair goes by its left node.
        self.free_pairs: list[int] = []
        self.free_slots: list[int] = []
        self.bind()

    def bind(self) -> None:
        """Gather the kernels' arguments anew, after an array or a setting was replaced."""
        settings = self.settings
        self.search = make_search(
            self.layout, settings.criterion, settings.min_branch_fraction, settings.feature_share
        )
        self.fit_scratch = make_fit_scratch(self.layout)
        at = starts_of(self.layout)
        self._widths = slice(at.widths, at.used)
        self._linear_sums = slice(at.linear_sums, None)
        self._most_slots = most_leaves(self.layout, self.settings)
        held_back = math.ceil(_SHARE_FOR_ALTERNATIVES * self._most_slots) if self.settings.adaptive else 0
        self._most_slots_for_splits = self._most_slots - held_back
        self._n_leaves: int | None = None
        self._bind_arrays()

    def _bind_arrays(self) -> None:
        self.nodes = Nodes(self.feature, self.threshold, self.rule, self.child, self.category_sets)
        self.prediction_arrays = PredictionArrays(
            nodes=self.nodes,
            layout=self.layout,
            leaf_prediction=self.settings.leaf_code,
            nb_threshold=float(self.settings.nb_threshold),
            predictors=self.predictors,
            trunk=self.trunk,
            class_factors=self.class_factors,
            evidence=np.zeros(
                (EVIDENCE_ROWS, SCALE + 1 if self.layout.regression else self.layout.n_classes)
            ),
            terms=np.zeros(2 * count_linear(self.layout)),
            adaptive=self.settings.adaptive,
            trial_depth=float(self.settings.trial_depth),
            alternative=self.alternative,
            drift_stats=self.drift_stats,
        )
        # A row can leave pending a review, and two things for its leaf. Each node on its path may add a
        # verdict, and two things for its alternative's leaf.
        most_pending = 3 + 3 * len(self.feature)
        self.learning_arrays = LearningArrays(
            statistics=self.statistics,
            weight_until_review=self.weight_until_review,
            weight_until_check=self.weight_until_check,
            error_ratios=self.error_ratios,
            pending=np.zeros((most_pending, 2), np.int32),
            bins=np.zeros(count_features(self.layout), np.int64),
            leaves=np.zeros(ROWS_AHEAD, np.int64),
        )

    def is_leaf(self, node: int) -> bool:
        return self.feature.item(node) == LEAF

    def walk(self, root: int = 0, *, alternatives: bool = False) -> Iterator[int]:
        """Nodes, each before its alternative, its left subtree and its right one."""
        waiting = [root]
        while waiting:
            node = waiting.pop()
            yield node
            if not self.is_leaf(node):
                waiting += [self.child.item(node) + 1, self.child.item(node)]
            if alternatives and self.alternative[node] != NO_ALTERNATIVE:
                waiting.append(self.alternative.item(node))

    def leaves(self, root: int = 0, *, alternatives: bool = False) -> list[int]:
        """The leaves, in the order of `walk`."""
        return [node for node in self.walk(root, alternatives=alternatives) if self.is_leaf(node)]

    def split_at(self, node: int) -> Split:
        """The test at a branch."""
        feature = self.feature.item(node)
        threshold = self.threshold.item(node)
        missing_left = bool(self.rule[node] & MISSING_LEFT)
        if self.rule[node] & CATEGORICAL:
            categories = unpack_categories(self.category_sets, int(threshold))
            return Split(feature, 0.0, tuple(categories), missing_left)
        return Split(feature, threshold, (), missing_left)

    def structure(self) -> tuple[Split | None, ...]:
        """Equal for two trees just when they part the rows by the same splits."""
        return tuple(None if self.is_leaf(node) else self.split_at(node) for node in self.walk())

    def predict(self, X: np.ndarray, probabilities: np.ndarray = NO_PROBABILITIES) -> np.ndarray:
        """Class codes, -1 where a leaf knows no class. The other rows of `probabilities` are filled in.

        A regression tree gives numbers, NaN where a leaf has no rows, and fills one column with their scales.
        """
        predicted = np.empty(len(X), np.float64 if self.layout.regression else np.int32)
        # With scratch space of its own, several threads can predict at once.
        arrays = self.prediction_arrays
        arrays = arrays._replace(evidence=np.zeros_like(arrays.evidence), terms=np.zeros_like(arrays.terms))
        (predict_numbers if self.layout.regression else predict_rows)(arrays, X, predicted, probabilities)
        return predicted

    @property
    def n_slots(self) -> int:
        """The leaves, with those of alternatives."""
        return len(self.statistics) - len(self.free_slots)

    @property
    def n_leaves(self) -> int:
        """The leaves of the tree itself. Only a change of shape makes them be counted again."""
        if not self.settings.adaptive:
            return self.n_slots
        if self._n_leaves is None:
            self._n_leaves = len(self.leaves())
        return self._n_leaves

    def has_room(self, node: int, more_leaves: int = 1) -> bool:
        """Whether the limits on depth and memory allow a split at a node."""
        if self.settings.max_depth is not None and self.depth.item(node) >= self.settings.max_depth:
            return False
        return self.n_slots + more_leaves <= self._most_slots_for_splits

    def can_sprout(self, node: int) -> bool:
        """Whether the limits allow a new alternative at a node. One that it replaces makes room."""
        if self.depth.item(node) > self.settings.trial_depth:
            return False
        return self.alternative.item(node) != NO_ALTERNATIVE or self.n_slots < self._most_slots

    def set_class_factors(self, factors: np.ndarray) -> None:
        """Say how much each of the first classes matters. The others get 1."""
        self.class_factors[FACTORS] = 1.0
        self.class_factors[FACTORS, : len(factors)] = factors
        self.class_factors[LOG_FACTORS] = np.log(self.class_factors[FACTORS])

    def retire(self, sums: np.ndarray) -> None:
        """Keep for the trunk the linear sums of rows that are in no leaf any more."""
        self.retired = pooled_sums(self.layout, [self.retired, sums])

    def linear_sums_at(self, leaf: int) -> np.ndarray:
        """A view of a leaf's linear sums."""
        return self.statistics[self.child.item(leaf), self._linear_sums]

    def review(self) -> None:
        """Refit what stands on all the rows: the trunk, and the factors that balance the classes."""
        pooled = pooled_sums(self.layout, [self.retired, *map(self.linear_sums_at, self.leaves())])
        weights = sums_of(pooled, self.layout.n_classes, count_linear(self.layout)).weights
        has_trunk = self.layout.linear and not self.is_leaf(0)
        is_balanced = self.settings.class_weight == BALANCED
        self.trunk[:] = fit_trunk(self.layout, pooled) if has_trunk else 0.0
        if is_balanced:
            self.set_class_factors(balancing_factors(weights[:-1]))
        self.weight_until_review[0] = _REVIEW_SHARE * weights[-1] if has_trunk or is_balanced else np.inf

    def split(self, leaf: int, offspring: Offspring) -> int:
        """Give a leaf two children, and return the left one."""
        left = self._take_pair()
        heapq.heappush(self.free_slots, self.child.item(leaf))
        for side, predictor in enumerate(offspring.predictors):
            self._plant(left + side, self.depth.item(leaf) + 1, predictor, offspring.widths)
        self.child[leaf] = left
        self.importance[leaf] = offspring.importance
        self.set_split(leaf, offspring.split)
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

    def sprout(self, node: int, predictor: np.ndarray, widths: np.ndarray) -> int:
        """Start an alternative at a node, in place of any that it has, and return its one leaf."""
        self.drop(node)
        leaf = self._take_pair()
        self._plant(leaf, self.depth.item(node), predictor, widths)
        self.alternative[node] = leaf
        return leaf

    def drop(self, node: int) -> None:
        """Discard a node's alternative, if it has one, and end its trial."""
        if (root := self.alternative.item(node)) != NO_ALTERNATIVE:
            self._release_below(root)
            heapq.heappush(self.free_pairs, root)
            self.alternative[node] = NO_ALTERNATIVE
            self._repack_categories()
        self.drift_stats[node, ALARM] = 0.0
        self.drift_stats[node, TRIAL_ROWS:] = 0.0  # all the columns of the trial

    def swap(self, node: int) -> None:
        """Put a node's alternative in its place."""
        self.swaps = [*self.swaps, self.n_rows][-_MOST_SWAPS:]
        root = self.alternative.item(node)
        self.alternative[node] = NO_ALTERNATIVE
        self._release_below(node)
        for name in _NODE_ARRAYS:
            array = getattr(self, name)
            array[node] = array[root]
        heapq.heappush(self.free_pairs, root)
        self._n_leaves = None
        self._repack_categories()

    def collapse(self, node: int) -> None:
        """Undo a split whose children are leaves. The node takes the left one's slot."""
        left = self.child.item(node)
        heapq.heappush(self.free_slots, self.child.item(left + 1))
        heapq.heappush(self.free_pairs, left)
        self.feature[node] = LEAF
        self.child[node] = self.child[left]
        self.weight_until_check[node] = self.weight_until_check[left]
        self._n_leaves = None

    def reserve(self, n_slots: int) -> None:
        """Lengthen the leaf arrays to at least so many slots."""
        if (held := len(self.statistics)) < n_slots:
            self.free_slots += range(held, n_slots)
            self._lengthen(_LEAF_ARRAYS, n_slots - held)

    def release_spare_slots(self) -> None:
        """Shorten the leaf arrays to the slots in use, which are renumbered."""
        leaves = self.leaves(alternatives=True)
        for name in _LEAF_ARRAYS:
            setattr(self, name, getattr(self, name)[self.child[leaves]])
        self.child[leaves] = np.arange(len(leaves))
        self.free_slots = []
        self._bind_arrays()

    def forget_counts(self) -> None:
        """Empty the statistics, take all that the leaves know as inherited, and stop checking for splits."""
        for leaf in self.leaves(alternatives=True):
            widths = self.widths_at(leaf).copy()
            self.statistics[self.child[leaf]] = 0.0
            self.widths_at(leaf)[:] = widths
        self.inherited[:] = self.predictors
        self.retired[:] = 0.0
        self.weight_until_check[:] = np.inf

    def relayout(self, move: Relayout) -> None:
        """Move every leaf to a new layout."""
        self.layout = move.new
        self.statistics = move.statistics(self.statistics)
        self.predictors = move.predictors(self.predictors)
        self.inherited = move.predictors(self.inherited)
        [self.retired] = move.linear_sums(self.retired[None])
        [self.trunk] = move.models(self.trunk[None])
        factors = self.class_factors[FACTORS, : len(move.classes)]
        self.class_factors = np.zeros((2, self.layout.n_classes))
        self.set_class_factors(factors)
        self.bind()

    def _plant(self, node: int, depth: int, predictor: np.ndarray, widths: np.ndarray) -> None:
        """Make a node a new leaf, with a slot of its own and no rows counted."""
        if not self.free_slots:
            held = len(self.statistics)
            self.reserve(max(min(2 * held, self._most_slots), held + 1))
        slot = heapq.heappop(self.free_slots)
        self.feature[node] = LEAF
        self.child[node] = slot
        self.depth[node] = depth
        self.alternative[node] = NO_ALTERNATIVE
        self.weight_until_check[node] = self.settings.grace_period
        self.drift_stats[node] = 0.0
        self.statistics[slot] = 0.0
        self.widths_at(node)[:] = widths
        self.predictors[slot] = self.inherited[slot] = predictor

    def widths_at(self, leaf: int) -> np.ndarray:
        """A view of a leaf's bin width for each feature."""
        return self.statistics[self.child.item(leaf), self._widths]

    def _take_pair(self) -> int:
        if not self.free_pairs:
            held = len(self.feature)
            self.free_pairs = list(range(held, 2 * held, 2))
            self._lengthen(_NODE_ARRAYS, held)
        return heapq.heappop(self.free_pairs)

    def _release_below(self, root: int) -> None:
        """Free every slot and pair that hangs from a node, but not the pair that it is in."""
        for node in list(self.walk(root, alternatives=True)):
            heapq.heappush(self.free_slots if self.is_leaf(node) else self.free_pairs, self.child.item(node))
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
        """Forget the sets of splits that are gone, which an endless stream would pile up."""
        if len(self.category_sets) > len(self.feature) * (1 + MAX_CATEGORIES // 32):
            branches = [node for node in self.walk(alternatives=True) if not self.is_leaf(node)]
            splits = {node: self.split_at(node) for node in branches if self.rule[node] & CATEGORICAL}
            self.category_sets = np.zeros(0, np.uint32)
            self._bind_arrays()
            for node, split in splits.items():
                self.set_split(node, split)

    def __getstate__(self) -> dict[str, Any]:
        kept = (
            *_NODE_ARRAYS,
            *_LEAF_ARRAYS,
            *_WHOLE_TREE_ARRAYS,
            "layout",
            "settings",
            "free_pairs",
            "free_slots",
            "n_rows",
            "swaps",
        )
        return {name: getattr(self, name) for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Arrays that were memory-mapped, or sent between processes, may come back read-only.
        for name, value in state.items():
            if isinstance(value, np.ndarray):
                value = np.require(np.asarray(value), requirements=["C_CONTIGUOUS", "ALIGNED", "WRITEABLE"])
            setattr(self, name, value)
        layout = self.layout
        self.layout = layout._replace(
            first_bin=np.array(layout.first_bin), first_category=np.array(layout.first_category)
        )
        self.bind()
