"""A Hoeffding tree with all that its leaves have learned. `learner` decides how it changes."""

import heapq
from typing import Any

import numpy as np

from streamtree._jit.lanes import LANES
from streamtree.stream.class_weights import BALANCED, balancing_factors
from streamtree.stream.drift.detection import ALARM, DRIFT_COLUMNS, TRIAL_ROWS
from streamtree.stream.growth.passes import ROWS_AHEAD, LearningArrays, PredictionArrays
from streamtree.stream.growth.prediction import predict_numbers, predict_rows
from streamtree.stream.growth.shape import TreeShape
from streamtree.stream.growth.splits.split_search import make_search
from streamtree.stream.growth.splits.splitting import Offspring
from streamtree.stream.growth.trunk import add_to_pool, fit_trunk, pooled_leaves, pooled_sums
from streamtree.stream.growth.upkeep import make_upkeep
from streamtree.stream.leaves.counting.backlog import make_backlog
from streamtree.stream.leaves.counting.blocks import make_terms
from streamtree.stream.leaves.layout import (
    LeafLayout,
    count_features,
    count_linear,
    model_size,
    predictor_size,
    starts_of,
    statistics_size,
)
from streamtree.stream.leaves.numbers.intervals import HISTOGRAM_SIZE
from streamtree.stream.leaves.predicting.predictor import FACTORS, LOG_FACTORS
from streamtree.stream.leaves.relayout import Relayout
from streamtree.stream.settings import Settings
from streamtree.tree.nodes import LEAF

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
# The trunk and the balancing factors are refitted when the rows have grown by this share.
_REVIEW_SHARE = 1 / 8
# An endless stream must not fill the memory with the record of its swaps.
_MOST_SWAPS = 1000


def with_swap(swaps: list[int], n_rows: int) -> list[int]:
    """Return a record of swaps with one more, which was made after `n_rows` rows."""
    return [*swaps, n_rows][-_MOST_SWAPS:]


def end_trial(drift_stats: np.ndarray) -> None:
    """Clear one node's alarm, and all the columns of its trial."""
    drift_stats[ALARM] = 0
    drift_stats[TRIAL_ROWS:] = 0


class GrowingTree(TreeShape):
    """A `TreeShape` with the arrays in which its leaves learn.

    Each leaf has a *slot*, which is its row in those arrays, and is kept in `child`. Freed slots are reused
    lowest first. An edit may replace any array, and `prediction_arrays` and `learning_arrays` too, so hold
    none of them across one. Predicting uses scratch space, so only one thread may use a tree at a time.
    """

    _node_arrays = (*TreeShape._node_arrays, "weight_until_check", "drift_stats")

    def __init__(self, layout: LeafLayout, settings: Settings) -> None:
        # An entry for each node.
        self.weight_until_check = np.full(2, float(settings.grace_period))
        self.drift_stats = np.zeros((2, DRIFT_COLUMNS))
        # A row for each slot.
        self.statistics = np.zeros((1, statistics_size(layout)))
        self.predictors = np.zeros((1, predictor_size(layout)))
        # Each leaf's first predictor, kept apart so that merging leaves counts it once.
        self.inherited = np.zeros_like(self.predictors)
        # The linear sums of the leaves that have split, and the model fitted to all leaves' sums.
        self.retired = pooled_sums(layout, [])
        self.trunk = np.zeros(model_size(layout))
        self.class_factors = np.array([np.ones(layout.n_classes), np.zeros(layout.n_classes)])
        self.weight_until_review = np.array([0.0 if settings.class_weight == BALANCED else np.inf])
        self.error_ratios = np.zeros(HISTOGRAM_SIZE if layout.regression else 0)
        self.n_rows = 0  # that it has been given to learn
        self.swaps: list[int] = []  # `n_rows` at each of the latest swaps
        self.free_slots: list[int] = []  # a heap
        super().__init__(layout, settings)

    def bind(self) -> None:
        """Rebuild the kernels' arguments. Call it after replacing an array or a setting."""
        settings = self.settings
        self.search = make_search(
            self.layout, settings.criterion, settings.min_branch_fraction, settings.feature_share
        )
        self.upkeep = make_upkeep(self.search, settings)
        self._backlog = make_backlog(self.layout)
        at = starts_of(self.layout)
        self._widths = slice(at.widths, at.used)
        self._linear_sums = slice(at.linear_sums, None)
        super().bind()

    def change_settings(self, settings: Settings) -> None:
        """Go on with other settings, which must have the same kind of leaves."""
        if not settings.adaptive:
            for node in list(self.walk()):
                self.drop(node)
        has_other_weights = settings.class_weight != self.settings.class_weight
        self.settings = settings
        self.bind()
        if has_other_weights:
            self.review()

    def _bind_arrays(self) -> None:
        super()._bind_arrays()
        self.prediction_arrays = PredictionArrays(
            nodes=self.nodes,
            layout=self.layout,
            leaf_prediction=self.settings.leaf_code,
            nb_threshold=float(self.settings.nb_threshold),
            predictors=self.predictors,
            trunk=self.trunk,
            class_factors=self.class_factors,
            evidence=np.zeros((self.layout.n_classes, LANES)),
            terms=make_terms(count_linear(self.layout)),
            scratch=np.zeros(max(self.layout.n_classes, LANES)),
            adaptive=self.settings.adaptive,
            trial_depth=float(self.settings.trial_depth),
            alternative=self.alternative,
            drift_stats=self.drift_stats,
        )
        # A row can leave pending a review, and two things for its leaf. Each node on its path may add a
        # verdict, and two things for its alternative's leaf.
        most_pending = 3 + 3 * len(self.feature)
        self.learning_arrays = LearningArrays(
            caution=float(self.settings.caution),
            grace_period=float(self.settings.grace_period),
            statistics=self.statistics,
            inherited=self.inherited,
            weight_until_review=self.weight_until_review,
            weight_until_check=self.weight_until_check,
            error_ratios=self.error_ratios,
            pending=np.zeros((most_pending, 2), np.int32),
            backlog=self._backlog,
            edges=np.zeros(count_features(self.layout) + LANES),
            bins=np.zeros(count_features(self.layout), np.int64),
            leaves=np.zeros(ROWS_AHEAD, np.int64),
        )

    def over(self, shape: TreeShape, **arrays: np.ndarray) -> "GrowingTree":
        """Return a view of this tree that has another shape and other arrays. Nothing is copied.

        The view may predict and learn. It must not be reshaped while others hold any of its arrays.
        """
        view = object.__new__(GrowingTree)
        vars(view).update(vars(self) | vars(shape) | arrays)
        view._bind_arrays()
        return view

    def predict(self, X: np.ndarray, probabilities: np.ndarray = NO_PROBABILITIES) -> np.ndarray:
        """Return each row's class code, or -1 if its leaf knows no class.

        Unless `probabilities` is empty, its row is filled in for each prediction. A regression tree returns
        numbers, or NaN where a leaf has no rows, and fills one column with their usual errors.
        """
        predicted: np.ndarray = np.empty(len(X), self.settings.task.label_dtype)
        predict = predict_numbers if self.layout.regression else predict_rows
        predict(self.prediction_arrays, X, predicted, probabilities)
        return predicted

    def set_class_factors(self, factors: np.ndarray) -> None:
        """Set how much each of the first classes matters. The other classes get 1."""
        self.class_factors[FACTORS] = 1.0
        self.class_factors[FACTORS, : len(factors)] = factors
        self.class_factors[LOG_FACTORS] = np.log(self.class_factors[FACTORS])

    def retire(self, sums: np.ndarray) -> None:
        """Keep the linear sums of a leaf that is about to split, since the trunk still needs them."""
        add_to_pool(self.layout, self.retired, sums)

    def linear_sums_at(self, leaf: int) -> np.ndarray:
        """Return a view of a leaf's linear sums."""
        return self.statistics[self.child.item(leaf), self._linear_sums]

    def review(self) -> None:
        """Refit what is fitted to all the rows: the trunk, and the factors that balance the classes."""
        pooled = pooled_leaves(self.layout, self.nodes, self.statistics, self.retired)
        at = starts_of(self.layout)
        weights = pooled[at.summed_weights - at.linear_sums :][: at.n_classes + 1]
        has_trunk = self.layout.linear and not self.is_leaf(0)
        is_balanced = self.settings.class_weight == BALANCED
        self.trunk[:] = fit_trunk(self.layout, pooled) if has_trunk else 0.0
        if is_balanced:
            self.set_class_factors(balancing_factors(weights[:-1]))
        self.weight_until_review[0] = _REVIEW_SHARE * weights[-1] if has_trunk or is_balanced else np.inf

    def split(self, leaf: int, offspring: Offspring) -> int:
        """Give a leaf two children, and return the left one."""
        left = self.branch(leaf, offspring.split, offspring.importance)
        for side, predictor in enumerate(offspring.predictors):
            self._plant(left + side, predictor, offspring.widths)
        return left

    def sprout(self, node: int, predictor: np.ndarray, widths: np.ndarray) -> int:
        """Start an alternative at a node, in place of any that it has, and return its one leaf."""
        leaf = self.start_alternative(node)
        self._plant(leaf, predictor, widths)
        return leaf

    def drop(self, node: int) -> None:
        """Discard a node's alternative, if it has one, and end its trial."""
        super().drop(node)
        end_trial(self.drift_stats[node])

    def swap(self, node: int) -> None:
        """Put a node's alternative in its place."""
        self.swaps = with_swap(self.swaps, self.n_rows)
        super().swap(node)

    def collapse(self, node: int) -> None:
        """Undo a split whose children are leaves. The node takes the left one's slot."""
        left = self.child.item(node)
        self._release_leaf(left + 1)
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
        """Prepare a fork: empty the statistics, count all that leaves know as inherited, and stop checks."""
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

    def _plant(self, leaf: int, predictor: np.ndarray, widths: np.ndarray) -> None:
        """Give a new leaf a slot of its own, with no rows counted."""
        if not self.free_slots:
            held = len(self.statistics)
            # Near the limit the arrays go straight to it, which spares a last copy of nearly all leaves.
            self.reserve(2 * held if 4 * held <= self._most_slots else max(self._most_slots, held + 1))
        slot = heapq.heappop(self.free_slots)
        self.child[leaf] = slot
        self.weight_until_check[leaf] = self.settings.grace_period
        self.drift_stats[leaf] = 0.0
        self.statistics[slot] = 0.0
        self.widths_at(leaf)[:] = widths
        self.predictors[slot] = self.inherited[slot] = predictor

    def _release_leaf(self, leaf: int) -> None:
        super()._release_leaf(leaf)
        heapq.heappush(self.free_slots, self.child.item(leaf))

    def widths_at(self, leaf: int) -> np.ndarray:
        """Return a view of a leaf's bin width for each feature."""
        return self.statistics[self.child.item(leaf), self._widths]

    def __getstate__(self) -> dict[str, Any]:
        kept = (
            *self._node_arrays,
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
