"""Bringing a predictor up to date with its leaf's statistics: its usual ranges, and its linear model."""

import math

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel, linked_kernel
from streamtree.data.task import Task
from streamtree.stream.by_target import by_target
from streamtree.stream.leaves.counting.blocks import block_width, count_blocks
from streamtree.stream.leaves.counting.linear_sums import (
    forget_feature,
    mean_of,
    pair,
    triangle,
    weight_with_value,
)
from streamtree.stream.leaves.counting.ranges import (
    LEAST_WILD_WEIGHT,
    Histogram,
    are_fences_tight,
    has_wild_bins,
    histogram_of,
    range_of_all,
    usual_range,
    weigh_wild,
)
from streamtree.stream.leaves.counting.statistics import join_ranges
from streamtree.stream.leaves.layout import (
    LeafLayout,
    Starts,
    count_categories,
    count_features,
    count_linear,
    count_weights,
    linear_sums_of,
    starts_of,
    total_of,
)
from streamtree.stream.leaves.numbers.least_squares import fit_least_squares
from streamtree.stream.leaves.predicting.linear import fit_discriminant
from streamtree.stream.leaves.predicting.naive_bayes import summarise_feature

# A feature's bins give its range once they hold this weight.
_LEAST_WEIGHT = 20.0
# Until they hold this weight, a leaf may just not have met the wild readings that its parent did.
_WEIGHT_TO_MEET_WILD = 200.0
# A usual range is *stretched* if more than this share of wild readings would make it this much longer.
_STRETCHING_SHARE = 0.05
_STRETCH = 2.0
# Linear sums may keep this share of wild readings, if those do not show in the variance.
_HARMLESS_SHARE = 0.01
# A leaf is refitted when its classes have grown by this share on average. So a new class is soon fitted.
_GROWTH = 0.2
# A leaf that has inherited a predictor can wait until they have grown by this share.
_GROWTH_IF_INHERITED = 0.6


def make_fit_scratch(layout: LeafLayout) -> np.ndarray:
    """Return scratch space for fitting a block: a triangle of its terms, and rows of them for the classes."""
    n_terms = 2 * block_width(count_linear(layout))
    return np.empty(triangle(n_terms) + (layout.n_classes + 1) * n_terms)


def refit(layout: LeafLayout, vector: np.ndarray, predictor: np.ndarray, inherited: np.ndarray) -> None:
    """Call `refit_leaf` from Python."""
    compiled, no_targets = _REFIT_LEAF[layout.regression]
    compiled(no_targets, layout, vector, predictor, inherited, make_fit_scratch(layout))


@linked_kernel
def refit_leaf(
    y: np.ndarray,
    layout: LeafLayout,
    vector: np.ndarray,
    predictor: np.ndarray,
    inherited: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Refit a predictor to the statistics in `vector`. Only the type of `y` is used, to choose the task.

    1. Take each feature's usual range and fences from its bins.
    2. Undo the effect of wild readings that were learned before there were fences to keep them out.
    3. Fit the linear model to the leaf's own rows, and blend it with the inherited one.
    """
    _fit_ranges(layout, vector, predictor, inherited)
    if layout.linear:
        forget_spoiled(layout, vector, predictor)
        at = starts_of(layout)
        _solve(y, layout, vector[at.linear_sums :], predictor, inherited, scratch)


_REFIT_LEAF = {flag: (fixed_types(refit_leaf), Task.of(flag).no_labels(0)) for flag in (False, True)}
_solve = by_target(
    lambda y, layout, sums, own, parent, scratch: fit_discriminant(layout, sums, own, parent, scratch),
    lambda y, layout, sums, own, parent, scratch: fit_least_squares(layout, sums, own, parent, scratch),
)


@lean_kernel
def _fit_ranges(layout: LeafLayout, vector: np.ndarray, predictor: np.ndarray, inherited: np.ndarray) -> None:
    """Schedule the next refit, set each feature's range, and rebuild the Gaussians that are spoiled.

    A Gaussian is spoiled if it is wider than readings within the fences could make it.
    """
    at = starts_of(layout)
    n_features = count_features(layout)
    growth = _GROWTH_IF_INHERITED if total_of(inherited[: count_weights(layout)]) > 0.0 else _GROWTH
    predictor[at.growth_until_refit] = 0.0
    for label in range(count_weights(layout)):
        predictor[at.growth_until_refit] += growth * (predictor[label] > 0.0)
    if layout.regression:
        join_ranges(predictor, at.target_range, vector, at.counted_range)
    for feature in range(n_features):
        if count_categories(layout, feature):
            continue
        bins = histogram_of(layout, at, vector, feature)
        _fit_range(layout, at, predictor, inherited, feature, bins)
        most_variance = _most_variance(at, predictor, feature, bins)
        spoiled = False
        for gaussian in range(feature, layout.n_classes * n_features, n_features):
            spoiled |= predictor[at.squares + gaussian] > most_variance * predictor[at.seen + gaussian]
        if spoiled:
            wild_low = predictor[at.wild_lows + feature]
            summarise_feature(
                layout, vector, predictor, feature, wild_low, predictor[at.wild_highs + feature]
            )
            predictor[at.weight_until_stale] = 0.0


@hot_kernel
def _fit_range(
    layout: LeafLayout,
    at: Starts,
    predictor: np.ndarray,
    inherited: np.ndarray,
    feature: int,
    bins: Histogram,
) -> None:
    """Set one feature's usual range and fences from its bins, unless those that it has are better."""
    old_low = predictor[at.wild_lows + feature]
    old_high = predictor[at.wild_highs + feature]
    wild_weight, weight, _ = weigh_wild(bins, old_low, old_high)
    if weight < _LEAST_WEIGHT:
        return
    low, high, wild_low, wild_high = usual_range(bins)
    if low == high and layout.regression and not are_fences_tight(at, predictor, feature):
        # The slope of a feature that seldom varies rests on a few rows, and must not be followed far.
        low, high, wild_low, wild_high = range_of_all(bins)
    if low == high:
        return
    # Many wild readings stretch the range. They are let in once they are the majority, since the feature
    # has then changed; but not if the parent had wild readings, since its split may have gathered them here.
    old_length = predictor[at.highs + feature] - predictor[at.lows + feature]
    is_stretched = wild_weight > _STRETCHING_SHARE * weight and high - low > _STRETCH * old_length
    if is_stretched and (wild_weight < weight / 2 or are_fences_tight(at, inherited, feature)):
        return
    if wild_weight < LEAST_WILD_WEIGHT and weight < _WEIGHT_TO_MEET_WILD and old_low < old_high:
        wild_low = max(wild_low, old_low)
        wild_high = min(wild_high, old_high)
    predictor[at.lows + feature] = low
    predictor[at.highs + feature] = high
    predictor[at.wild_lows + feature] = wild_low
    predictor[at.wild_highs + feature] = wild_high


@hot_kernel
def _most_variance(at: Starts, predictor: np.ndarray, feature: int, bins: Histogram) -> float:
    """Return a variance that a feature's readings exceed only if wild ones are among them."""
    wild_low = predictor[at.wild_lows + feature]
    wild_high = predictor[at.wild_highs + feature]
    length = predictor[at.highs + feature] - predictor[at.lows + feature]
    most = length**2 / 4 if length > 0.0 else math.inf
    if not has_wild_bins(bins, wild_low, wild_high):
        return most
    wild_weight, _, tame_length = weigh_wild(bins, wild_low, wild_high)
    # A quarter of the square is the true limit, and the rest allows for rounding.
    return min(most, tame_length**2 / 3) if wild_weight > 0.0 and tame_length > 0.0 else most


@lean_kernel
def forget_spoiled(layout: LeafLayout, vector: np.ndarray, predictor: np.ndarray) -> None:
    """Restart the linear sums of each feature whose wild readings were added before it had fences."""
    at = starts_of(layout)
    for block in range(count_blocks(at.n_linear)):
        first, sums = linear_sums_of(layout, vector, block)
        for term in range(len(sums.origins)):
            feature = first + term
            weight = weight_with_value(sums, term)
            if weight > 0.0 and not count_categories(layout, feature):
                bins = histogram_of(layout, at, vector, feature)
                wild_low = predictor[at.wild_lows + feature]
                wild_high = predictor[at.wild_highs + feature]
                offset = mean_of(sums, term) - sums.origins[term]
                variance = sums.products[pair(term, term)] / weight - offset**2
                is_spoiled = variance > _most_variance(at, predictor, feature, bins)
                if has_wild_bins(bins, wild_low, wild_high):
                    wild_weight, all_weight, _ = weigh_wild(bins, wild_low, wild_high)
                    let_in = min(weight - (all_weight - wild_weight), wild_weight)
                    is_spoiled |= let_in > max(_HARMLESS_SHARE * weight, wild_weight / 4)
                if is_spoiled:
                    forget_feature(sums, term)
