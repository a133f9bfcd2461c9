"""Where each number of a leaf lies.

A leaf is two flat vectors of floats. Its *statistics* count its own rows; they choose its split, and two
leaves' statistics can be added. Its *predictor* holds all that it predicts with, including what it inherited
from its parent. Flat vectors are cheap to copy, store and send. The functions here give names to their parts,
and work both in kernels and in Python.
"""

from collections.abc import Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from streamtree._jit.kernels import chosen_by_types, hot_kernel
from streamtree._jit.lanes import Flags, first_lanes, load
from streamtree.data.task import Task
from streamtree.stream.leaves.counting.blocks import block_of, blocks_size, is_wide, rounded_up
from streamtree.stream.leaves.counting.linear_sums import LinearSums

MAX_BINS = 32  # the most that a numeric feature has
MAX_CATEGORIES = 1024  # later categories can be predicted, but no split names them

# A leaf has several ways to predict, which are its *levels* (see `predictor`). The first ones raise the
# naive Bayes likelihood to these powers. The power 0 gives the majority class.
TRUST = (0.0, 0.125, 0.25, 0.5, 1.0)
N_TRUSTS = len(TRUST)
# The other levels use a linear model: the leaf's own, or in the last one the tree's trunk. They add these
# powers of the likelihood of the categorical features, which a linear model leaves out.
LINEAR_TRUST = (1.0, 0.25, 0.25)
N_LEVELS = N_TRUSTS + len(LINEAR_TRUST)
TRUNK_LEVEL = N_LEVELS - 1

# A regression leaf has two columns in place of classes, and this many scores in place of hits.
N_COLUMNS = 2
_N_REGRESSION_SCORES = 11

# Code that runs for every row indexes through this, which spares it Numba's test for a negative index.
unsigned = np.uint64


class LeafLayout(NamedTuple):
    """The room that every leaf of a tree has for classes, features and categories. It is never changed."""

    n_classes: int
    first_bin: np.ndarray  # where each feature's bins start, and then their total number
    first_category: np.ndarray  # the same, counting only the bins of categorical features
    linear: bool  # whether leaves have linear models
    regression: bool  # the task as a flag, since kernels cannot take a `Task`

    @property
    def task(self) -> Task:
        """What the leaves predict."""
        return Task.of(self.regression)


class Statistics(NamedTuple):
    """Views of the parts of a statistics vector, in order. The field names are keys in model files."""

    class_weights: np.ndarray
    hits: np.ndarray  # for each level, the weight of the rows that it predicted correctly
    counts: np.ndarray  # bins x classes; a row whose value is missing is in none of that feature's bins
    edges: np.ndarray  # each numeric bin's upper edge, ascending within a feature
    widths: np.ndarray  # each feature's bin width: a power of two, or 0 while each bin holds one exact value
    used: np.ndarray  # each feature's number of bins in use
    target_range: np.ndarray  # in regression, the least and the greatest target; both 0 if unknown
    linear_sums: np.ndarray  # `LinearSums` for each of the `blocks`; without linear models, for no features


class PredictorSums(NamedTuple):
    """The start of a predictor: all that it has learned or inherited. The names are keys in model files."""

    class_weights: np.ndarray
    hits: np.ndarray
    seen: np.ndarray  # the weight of values that were not missing; classes x features, as are the next two
    means: np.ndarray
    squares: np.ndarray  # sums of squared distances from the mean
    category_counts: np.ndarray  # categories x classes


class BayesTerms(NamedTuple):
    """The middle of a predictor: its summary in a form that is quick to predict from. Also keys in files."""

    weight_until_stale: np.ndarray  # one number: the weight still to come before these are rebuilt
    log_priors: np.ndarray
    centres: np.ndarray  # classes x features, as are the next two
    half_precisions: np.ndarray  # 1 / (2 variance)
    log_scales: np.ndarray  # the log of a class's standard deviation over the leaf's
    category_logs: np.ndarray  # categories x classes


class Fitted(NamedTuple):
    """The end of a predictor, which is fitted to the leaf's statistics. Also keys in files."""

    growth_until_refit: np.ndarray  # one number: the sum of the classes' relative growth until a refit
    lows: np.ndarray  # of each feature's usual range
    highs: np.ndarray
    wild_lows: np.ndarray  # each feature's fences (see `ranges`)
    wild_highs: np.ndarray
    target_range: np.ndarray  # as in `Statistics`, but with the targets of the leaf's ancestors too
    model: np.ndarray  # the parts of `LinearModel`


class LinearModel(NamedTuple):
    """Views of the parts of a linear model, in order."""

    weight: np.ndarray  # one number: the weight of the rows that it was fitted to, or 0 if it is blank
    intercepts: np.ndarray
    slopes: np.ndarray  # classes x terms; for their second row in regression, see `least_squares`


class Starts(NamedTuple):
    """The index at which each part above starts. Code that runs for every row uses these, and not views."""

    # Both vectors begin with this many class weights, and then the hits.
    n_classes: int
    hits: int
    n_linear: int  # the features that a linear model takes
    # In the statistics:
    counts: int
    edges: int
    widths: int
    used: int
    counted_range: int  # its `target_range`
    linear_sums: int
    summed_weights: int  # the `weights` of their first block
    # In the predictor:
    seen: int
    means: int
    squares: int
    category_counts: int
    weight_until_stale: int
    log_priors: int
    centres: int
    half_precisions: int
    log_scales: int
    category_logs: int
    growth_until_refit: int
    lows: int
    highs: int
    wild_lows: int
    wild_highs: int
    target_range: int
    model: int


def make_layout(
    n_classes: int, categories: Sequence[Sized | None], linear: bool, task: Task = Task.CLASSIFICATION
) -> LeafLayout:
    """Return the layout for a schema. `categories` has an entry for each feature, None if it is numeric."""
    return layout_of(n_classes, [category_room(known) for known in categories], linear, task)


def roomy_layout(
    n_classes: int, categories: Sequence[Sized | None], linear: bool, task: Task = Task.CLASSIFICATION
) -> LeafLayout:
    """Return a layout with spare labels and features if those are many, so new ones seldom move leaves."""
    n_spare = rounded_up(len(categories)) - len(categories) if len(categories) > 64 else 0
    class_room = rounded_up(n_classes) if n_classes > 32 else n_classes
    return make_layout(class_room, [*categories, *[None] * n_spare], linear, task)


def layout_of(
    n_classes: int, rooms: Sequence[int], linear: bool, task: Task = Task.CLASSIFICATION
) -> LeafLayout:
    """Return the layout with exactly this room for each feature's categories, 0 if it is numeric."""
    room = np.array([0, *rooms], np.int64)
    # A numeric feature has one bin to spare, which it fills just before its grid is coarsened.
    bins = np.where(room, room, MAX_BINS + 1)
    regression = task is Task.REGRESSION
    n_columns = N_COLUMNS if regression else max(n_classes, 1)
    return LeafLayout(n_columns, bins.cumsum() - bins[0], room.cumsum(), linear, regression)


def category_room(known: Sized | None) -> int:
    """Return the room for a feature's categories: a power of two, so that new ones seldom move leaves."""
    if known is None:
        return 0
    return min(1 << max(len(known) - 1, 1).bit_length(), MAX_CATEGORIES)


@hot_kernel
def count_features(layout: LeafLayout) -> int:
    return len(layout.first_bin) - 1


@hot_kernel
def count_categories(layout: LeafLayout, feature: int) -> int:
    """Return the room for a feature's categories, which is 0 if the feature is numeric."""
    return layout.first_category[feature + 1] - layout.first_category[feature]


@hot_kernel
def count_linear(layout: LeafLayout) -> int:
    """Return how many features a linear model takes. Categorical ones among them are left at zero."""
    return count_features(layout) if layout.linear else 0


@hot_kernel
def count_levels(layout: LeafLayout) -> int:
    """Return the length of a leaf's `hits`."""
    if layout.regression:
        return _N_REGRESSION_SCORES
    return N_LEVELS if layout.linear else N_TRUSTS


@hot_kernel
def count_weights(layout: LeafLayout) -> int:
    """Return how many of the first columns of a leaf, or of a bin, add up to its weight."""
    return 1 if layout.regression else layout.n_classes


def starts_of(layout: LeafLayout) -> Starts:
    """Return where each part starts. Python asks often, so the answer for the latest layout is cached."""
    known, starts = _latest_starts[0]
    if known is not layout:
        starts = _work_out_starts(layout)
        _latest_starts[0] = (layout, starts)
    return starts


_latest_starts: list[tuple[Any, Any]] = [(None, None)]
chosen_by_types(starts_of, lambda *types: _work_out_starts)


def _work_out_starts(layout: LeafLayout) -> Starts:
    n_classes = layout.n_classes
    n_features = count_features(layout)
    n_bins = int(layout.first_bin[-1])
    head = n_classes + count_levels(layout)
    block = n_classes * n_features
    edges = head + n_bins * n_classes
    category_block = int(layout.first_category[-1]) * n_classes
    stale = head + 3 * block + category_block
    centres = stale + 1 + n_classes
    lows = centres + 3 * block + category_block + 1
    range_size = 2 if layout.regression else 0
    n_linear = count_linear(layout)
    linear_sums = edges + n_bins + 2 * n_features + range_size
    n_origins = 0 if is_wide(n_linear) else n_linear  # of the first block
    return Starts(
        n_classes=n_classes,
        hits=n_classes,
        n_linear=n_linear,
        counts=head,
        edges=edges,
        widths=edges + n_bins,
        used=edges + n_bins + n_features,
        counted_range=edges + n_bins + 2 * n_features,
        linear_sums=linear_sums,
        summed_weights=linear_sums + n_origins,
        seen=head,
        means=head + block,
        squares=head + 2 * block,
        category_counts=head + 3 * block,
        weight_until_stale=stale,
        log_priors=stale + 1,
        centres=centres,
        half_precisions=centres + block,
        log_scales=centres + 2 * block,
        category_logs=centres + 3 * block,
        growth_until_refit=lows - 1,
        lows=lows,
        highs=lows + n_features,
        wild_lows=lows + 2 * n_features,
        wild_highs=lows + 3 * n_features,
        target_range=lows + 4 * n_features,
        model=lows + 4 * n_features + range_size,
    )


@hot_kernel
def has_categories(at: Starts) -> bool:
    """Return whether any feature is categorical."""
    return at.category_counts < at.weight_until_stale


@hot_kernel
def numeric_lanes(layout: LeafLayout, at: Starts, feature: int, count: int) -> Flags:
    """Return a flag for each of `count` features from this one on, which is set if it is numeric."""
    if not has_categories(at):
        return first_lanes(count)
    starts = load(layout.first_category, feature, count)
    return first_lanes(count) & (load(layout.first_category, feature + 1, count) == starts)


@hot_kernel
def statistics_of(layout: LeafLayout, vector: np.ndarray) -> Statistics:
    """Return views of the parts of a statistics vector, or of a matrix with a column for each leaf."""
    at = starts_of(layout)
    return Statistics(
        vector[: at.hits],
        vector[at.hits : at.counts],
        vector[at.counts : at.edges],
        vector[at.edges : at.widths],
        vector[at.widths : at.used],
        vector[at.used : at.counted_range],
        vector[at.counted_range : at.linear_sums],
        vector[at.linear_sums :],
    )


@hot_kernel
def linear_sums_of(layout: LeafLayout, vector: np.ndarray, block: int) -> tuple[int, LinearSums]:
    """Return a block's first feature, and views of its linear sums in a statistics vector."""
    at = starts_of(layout)
    return block_of(vector[at.linear_sums :], at.n_classes, at.n_linear, block)


@hot_kernel
def summary_of(layout: LeafLayout, vector: np.ndarray) -> PredictorSums:
    """Return views of the sums at the start of a predictor."""
    at = starts_of(layout)
    return PredictorSums(
        vector[: at.hits],
        vector[at.hits : at.seen],
        vector[at.seen : at.means],
        vector[at.means : at.squares],
        vector[at.squares : at.category_counts],
        vector[at.category_counts : at.weight_until_stale],
    )


@hot_kernel
def terms_of(layout: LeafLayout, vector: np.ndarray) -> BayesTerms:
    """Return views of the naive Bayes terms in a predictor."""
    at = starts_of(layout)
    return BayesTerms(
        vector[at.weight_until_stale : at.log_priors],
        vector[at.log_priors : at.centres],
        vector[at.centres : at.half_precisions],
        vector[at.half_precisions : at.log_scales],
        vector[at.log_scales : at.category_logs],
        vector[at.category_logs : at.growth_until_refit],
    )


def fitted_of(layout: LeafLayout, vector: np.ndarray) -> Fitted:
    """Return views of the fitted parts at the end of a predictor."""
    at = starts_of(layout)
    return Fitted(
        vector[at.growth_until_refit : at.lows],
        vector[at.lows : at.highs],
        vector[at.highs : at.wild_lows],
        vector[at.wild_lows : at.wild_highs],
        vector[at.wild_highs : at.target_range],
        vector[at.target_range : at.model],
        vector[at.model :],
    )


@hot_kernel
def model_of(model: np.ndarray, n_classes: int) -> LinearModel:
    """Return views of the parts of a flat linear model."""
    return LinearModel(model[:1], model[1 : 1 + n_classes], model[1 + n_classes :])


@hot_kernel
def total_of(weights: np.ndarray) -> float:
    """Add up weights strictly in order, so that the result is the same on every processor."""
    total = 0.0
    for index in range(len(weights)):
        total += weights[index]
    return total


def statistics_size(layout: LeafLayout) -> int:
    """Return the length of a statistics vector."""
    at = starts_of(layout)
    return at.linear_sums + blocks_size(at.n_classes, at.n_linear)


def summary_size(layout: LeafLayout) -> int:
    """Return the length of the `PredictorSums` at the start of a predictor."""
    return starts_of(layout).weight_until_stale


def model_size(layout: LeafLayout) -> int:
    """Return the length of a linear model."""
    return 1 + layout.n_classes * (1 + 2 * starts_of(layout).n_linear)


def predictor_size(layout: LeafLayout) -> int:
    """Return the length of a predictor."""
    return starts_of(layout).model + model_size(layout)
