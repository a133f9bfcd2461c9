"""Building predictors from statistics: for the children of a split, and for rows counted on other nodes.

A predictor's *summary* is its `PredictorSums`. The functions here hand a regression leaf over to
`numbers.summaries`.
"""

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, linked_kernel
from streamtree.stream.leaves.counting.blocks import each_block
from streamtree.stream.leaves.counting.grids import Side
from streamtree.stream.leaves.counting.ranges import histogram_of, usual_range
from streamtree.stream.leaves.layout import (
    LeafLayout,
    count_categories,
    count_features,
    model_of,
    predictor_size,
    starts_of,
    summary_of,
    terms_of,
    total_of,
)
from streamtree.stream.leaves.numbers import summaries as regression_summaries
from streamtree.stream.leaves.predicting.naive_bayes import build_terms, pooled, summarise_feature
from streamtree.stream.leaves.predicting.refitting import refit

# What a leaf inherits weighs at most this many rows for each class, so that its own rows soon prevail.
_INHERITED_ROWS = 100.0
# An inherited linear model weighs at most this many rows for each feature.
_INHERITED_ROWS_PER_FEATURE = 20.0


def inheritance(layout: LeafLayout, vector: np.ndarray, left: Side, right: Side) -> tuple[np.ndarray, ...]:
    """Return the two children's first predictors, from their parent's statistics.

    The histograms show only how the split feature differs on each side. Within a class, the other features
    are taken to be distributed as in the parent.
    """
    if layout.regression:
        return tuple(regression_summaries.inheritance(layout, vector, side) for side in (left, right))
    predictors = np.zeros((3, predictor_size(layout)))
    narrowed = vector[: starts_of(layout).linear_sums].copy()
    _inherit(layout, vector, (left, right), predictors, narrowed, np.empty(layout.n_classes))
    return predictors[0], predictors[1]


def hand_down(layout: LeafLayout, parent: np.ndarray, child: np.ndarray) -> None:
    """Give a child its parent's usual ranges and linear model, which hold on either side of a split."""
    if layout.regression:
        regression_summaries.hand_down(layout, parent, child)
        return
    at = starts_of(layout)
    child[at.growth_until_refit :] = parent[at.growth_until_refit :]
    child[at.model] = min(parent[at.model], _INHERITED_ROWS_PER_FEATURE * max(at.n_linear, 1))


def predictor_from(
    layout: LeafLayout, vector: np.ndarray, inherited: np.ndarray, former: np.ndarray | None = None
) -> np.ndarray:
    """Return the predictor of a leaf that began with `inherited`, and has counted the statistics `vector`.

    Linear sums that wild readings have spoiled are dropped from `vector`. Until they have built up again,
    a regressor keeps the linear model of its `former` predictor, and a classifier goes by its Gaussians.
    """
    had_sums = features_with_sums(layout, vector)
    if layout.regression:
        predictor = regression_summaries.predictor_from(layout, vector, inherited, former)
    else:
        summary = np.zeros(predictor_size(layout))
        _summarise(layout, vector, vector, summary, 0, count_features(layout))
        predictor = refitted(layout, vector, combined(layout, (inherited, 1.0), (summary, 1.0)), inherited)
    lost = np.flatnonzero(had_sums & ~features_with_sums(layout, vector))
    model = slice(starts_of(layout).model, None)
    if len(lost) and not layout.regression:
        _take_slopes_from_gaussians(layout, predictor, lost)
    elif len(lost) and former is not None and former[model].any():
        predictor[model] = former[model]
    return predictor


def features_with_sums(layout: LeafLayout, vector: np.ndarray) -> np.ndarray:
    """Return a flag for each feature of the linear model: whether the linear sums hold readings of it."""
    at = starts_of(layout)
    blocks = each_block(vector[at.linear_sums :], at.n_classes, at.n_linear)
    return np.concatenate([s.totals[len(s.totals) - len(s.origins) :] < s.weights[-1] for _, s in blocks])


def _take_slopes_from_gaussians(layout: LeafLayout, predictor: np.ndarray, features: np.ndarray) -> None:
    """Give these features the slopes that they would have if they were independent of the others."""
    terms = terms_of(layout, predictor)
    shares = predictor[: layout.n_classes] / predictor[: layout.n_classes].sum()
    centres = terms.centres.reshape(layout.n_classes, -1)[:, features]
    precision = 2 * shares @ terms.half_precisions.reshape(layout.n_classes, -1)[:, features]
    overall = shares @ centres
    slopes = (centres - overall) * precision
    at_midpoints = slopes * (centres + overall) / 2
    model = model_of(predictor[starts_of(layout).model :], layout.n_classes)
    value_slopes, gap_terms = model.slopes.reshape(layout.n_classes, 2, -1).swapaxes(0, 1)
    model.intercepts[:] += (value_slopes[:, features] * overall - at_midpoints).sum(axis=1)
    value_slopes[:, features] = slopes
    gap_terms[:, features] = at_midpoints


def refitted(
    layout: LeafLayout, vector: np.ndarray, predictor: np.ndarray, inherited: np.ndarray
) -> np.ndarray:
    """Fit a predictor's ranges and linear model to the statistics in `vector`, and return it."""
    refit(layout, vector, predictor, inherited)
    if not layout.regression:
        _build_terms(layout, predictor)
    return predictor


def combined(layout: LeafLayout, *weighted: tuple[np.ndarray, float]) -> np.ndarray:
    """Return the weighted sum of some predictors' summaries, with the first one's `Fitted` part."""
    predictor = np.zeros(predictor_size(layout))
    fitted = slice(starts_of(layout).growth_until_refit, None)
    first, _ = weighted[0]
    predictor[fitted] = first[fitted]
    for other, factor in weighted:
        _add_summary(layout, predictor, other, np.full(layout.n_classes, float(factor)), float(factor))
    _build_terms(layout, predictor)
    return predictor


@fixed_types
@linked_kernel
def _inherit(
    layout: LeafLayout,
    vector: np.ndarray,
    sides: tuple[Side, Side],
    predictors: np.ndarray,
    narrowed: np.ndarray,
    class_factors: np.ndarray,
) -> None:
    """Fill a blank predictor for each side, with a third as scratch. `narrowed` is a copy of `vector`."""
    summary = predictors[2]
    summarise(layout, vector, vector, summary, 0, count_features(layout))
    for child in range(2):
        side = sides[child]
        hits_factor = _narrow(layout, vector, side, narrowed, class_factors)
        summarise(layout, narrowed, vector, summary, side.feature, side.feature + 1)
        add_summary(layout, predictors[child], summary, class_factors, hits_factor)
        build_terms(layout, predictors[child])


@hot_kernel
def _narrow(
    layout: LeafLayout, vector: np.ndarray, side: Side, narrowed: np.ndarray, class_factors: np.ndarray
) -> float:
    """Give `narrowed` only one side's counts of the split feature, and work out how much that side inherits.

    Fill `class_factors` with the share of each class that it inherits, and return its share of the hits.
    """
    n_classes = layout.n_classes
    first = starts_of(layout).counts + layout.first_bin[side.feature] * n_classes
    weight = 0.0
    n_present = 0
    for label in range(n_classes):
        total = vector[label]
        # Missing values are in no bin, so their side has the total less the other side's bins.
        inside = total if side.with_missing else 0.0
        for place in range(len(side.bins)):
            sign = int(side.bins[place]) - int(side.with_missing)
            inside += sign * vector[first + place * n_classes + label]
        share = inside / total if inside > 1e-9 * total > 0.0 else 0.0
        class_factors[label] = share
        weight += share * total
        n_present += share > 0.0
        # The split feature's own counts are known for this side, so undo the scaling that follows.
        for place in range(len(side.bins)):
            index = first + place * n_classes + label
            narrowed[index] = vector[index] * (side.bins[place] / share if share else 0.0)
    discount = min(1.0, _INHERITED_ROWS * n_present / weight)
    for label in range(n_classes):
        class_factors[label] *= discount
    return weight / total_of(vector[:n_classes]) * discount


@linked_kernel
def summarise(
    layout: LeafLayout, vector: np.ndarray, whole: np.ndarray, predictor: np.ndarray, first: int, stop: int
) -> None:
    """Fill a predictor's summary of some features from statistics. The `whole` leaf's say what is wild."""
    at = starts_of(layout)
    n_classes = layout.n_classes
    # Both vectors begin with the class weights and the hits.
    for index in range(at.counts):
        predictor[index] = vector[index]
    for feature in range(first, stop):
        source = at.counts + layout.first_bin[feature] * n_classes
        target = at.category_counts + layout.first_category[feature] * n_classes
        for index in range(count_categories(layout, feature) * n_classes):
            predictor[target + index] = vector[source + index]
        if not count_categories(layout, feature):
            usual = usual_range(histogram_of(layout, at, whole, feature))
            summarise_feature(layout, vector, predictor, feature, usual.wild_low, usual.wild_high)


@linked_kernel
def add_summary(
    layout: LeafLayout,
    predictor: np.ndarray,
    other: np.ndarray,
    class_factors: np.ndarray,
    hits_factor: float,
) -> None:
    """Add another predictor's summary, with each class and the hits weighted by their factors."""
    ours = summary_of(layout, predictor)
    theirs = summary_of(layout, other)
    n_classes = layout.n_classes
    n_features = count_features(layout)
    for level in range(len(ours.hits)):
        ours.hits[level] += hits_factor * theirs.hits[level]
    for label in range(n_classes):
        factor = class_factors[label]
        ours.class_weights[label] += factor * theirs.class_weights[label]
        for gaussian in range(label * n_features, (label + 1) * n_features):
            ours.seen[gaussian], ours.means[gaussian], ours.squares[gaussian] = pooled(
                ours.seen[gaussian],
                ours.means[gaussian],
                ours.squares[gaussian],
                factor * theirs.seen[gaussian],
                theirs.means[gaussian],
                factor * theirs.squares[gaussian],
            )
        for index in range(label, len(ours.category_counts), n_classes):
            ours.category_counts[index] += factor * theirs.category_counts[index]


# The same, for Python to call.
_summarise = fixed_types(summarise)
_add_summary = fixed_types(add_summary)
_build_terms = fixed_types(build_terms)
