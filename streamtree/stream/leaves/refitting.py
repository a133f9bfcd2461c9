"""Bringing a predictor up to date with its leaf's statistics: its usual ranges, and its linear model."""

from typing import NamedTuple

import numpy as np

from streamtree._kernel import fixed_types, hot_kernel, lean_kernel, linked_kernel
from streamtree.stream.leaves.layout import (
    LeafLayout,
    Starts,
    count_categories,
    count_features,
    count_linear,
    count_weights,
    starts_of,
    total_of,
)
from streamtree.stream.leaves.least_squares import fit_least_squares, solve_least_squares
from streamtree.stream.leaves.linear import fit_model, solve_discriminant
from streamtree.stream.leaves.linear_sums import (
    forget_feature,
    scatter_of,
    sums_of,
    triangle,
    weight_with_value,
)
from streamtree.stream.leaves.naive_bayes import summarise_feature
from streamtree.stream.leaves.ranges import TAIL_SHARE, bins_of, is_wild, usual_range

# A feature's bins give its range once they hold this weight.
_LEAST_WEIGHT = 20.0
# A leaf is refitted when its classes have grown by this share on average. So a new class is soon fitted.
_GROWTH = 0.2
# A leaf that has inherited a predictor can wait longer.
_GROWTH_OF_HEIR = 0.6


class FitScratch(NamedTuple):
    """Room for fitting a linear model: a triangle of its terms' products, and a number for each term."""

    matrix: np.ndarray
    vector: np.ndarray


def make_fit_scratch(layout: LeafLayout) -> FitScratch:
    n_terms = 2 * count_linear(layout)
    return FitScratch(np.empty(triangle(n_terms)), np.empty(n_terms))


def refit(layout: LeafLayout, vector: np.ndarray, predictor: np.ndarray, inherited: np.ndarray) -> None:
    """Refit a predictor to the statistics in `vector`. The steps:

    1. Take each feature's usual range from its bins.
    2. Mend what a wild reading spoiled before there was a range to keep it out.
    3. Fit the linear model to the leaf's own rows, and blend it with the inherited one.
    """
    refit_leaf = _refit_numbers if layout.regression else _refit_classes
    refit_leaf(layout, vector, predictor, inherited, make_fit_scratch(layout))


@linked_kernel
def refit_classes(
    layout: LeafLayout, vector: np.ndarray, predictor: np.ndarray, inherited: np.ndarray, scratch: FitScratch
) -> None:
    """`refit` for a classifier's leaf. The kinds are apart, so that only the one in use is compiled."""
    _fit_ranges(layout, vector, predictor, inherited)
    if layout.linear:
        forget_spoiled(layout, vector, predictor)
        at = starts_of(layout)
        sums = vector[at.linear_sums :]
        prior = inherited[at.model :]
        solve_discriminant(sums, at.n_classes, at.n_linear, predictor[at.model :], prior, scratch.matrix)


@linked_kernel
def refit_numbers(
    layout: LeafLayout, vector: np.ndarray, predictor: np.ndarray, inherited: np.ndarray, scratch: FitScratch
) -> None:
    """`refit` for a regression leaf."""
    _fit_ranges(layout, vector, predictor, inherited)
    if layout.linear:
        forget_spoiled(layout, vector, predictor)
        at = starts_of(layout)
        sums = vector[at.linear_sums :]
        prior = inherited[at.model :]
        solve_least_squares(sums, at.n_linear, predictor[at.model :], prior, scratch.matrix, scratch.vector)


_refit_classes = fixed_types(refit_classes)
_refit_numbers = fixed_types(refit_numbers)


def fit_linear(layout: LeafLayout, sums: np.ndarray, model: np.ndarray, prior: np.ndarray) -> None:
    """Fit the kind of linear model that the layout has: by least squares, or a discriminant."""
    if layout.regression:
        fit_least_squares(sums, count_linear(layout), model, prior)
    else:
        fit_model(sums, layout.n_classes, count_linear(layout), model, prior)


@lean_kernel
def _fit_ranges(layout: LeafLayout, vector: np.ndarray, predictor: np.ndarray, inherited: np.ndarray) -> None:
    """A Gaussian that spreads more than its range allows is made anew from the bins."""
    at = starts_of(layout)
    n_features = count_features(layout)
    growth = _GROWTH_OF_HEIR if total_of(inherited[: count_weights(layout)]) > 0.0 else _GROWTH
    predictor[at.growth_until_refit] = 0.0
    for label in range(count_weights(layout)):
        predictor[at.growth_until_refit] += growth * (predictor[label] > 0.0)
    for feature in range(n_features):
        edges, counts, width = bins_of(layout, at, vector, feature)
        weights = counts[:: layout.n_classes // count_weights(layout)]
        if count_categories(layout, feature) or total_of(weights) < _LEAST_WEIGHT:
            continue
        low, high = usual_range(edges, weights, width)
        if low == high or (layout.regression and _are_few_wild(at, predictor, feature, edges, weights)):
            continue
        predictor[at.lows + feature] = low
        predictor[at.highs + feature] = high
        most_variance = (high - low) ** 2 / 4
        spoiled = False
        for gaussian in range(feature, layout.n_classes * n_features, n_features):
            spoiled |= predictor[at.squares + gaussian] > most_variance * predictor[at.seen + gaussian]
        if spoiled:
            summarise_feature(layout, at, vector, predictor, feature)
            predictor[at.weight_until_stale] = 0.0


@hot_kernel
def _are_few_wild(
    at: Starts, predictor: np.ndarray, feature: int, edges: np.ndarray, weights: np.ndarray
) -> bool:
    """Whether a minority of readings is wild by the range so far, and enough of them to stretch a new one.

    A split by residuals tends to gather a feature's wild readings on one side.
    """
    wild = 0.0
    for place in range(len(edges)):
        wild += weights[place] * is_wild(
            edges[place], predictor[at.lows + feature], predictor[at.highs + feature]
        )
    return TAIL_SHARE <= wild / total_of(weights) < 0.5


@lean_kernel
def forget_spoiled(layout: LeafLayout, vector: np.ndarray, predictor: np.ndarray) -> None:
    """Start afresh the linear sums of each feature that spreads more than its usual range allows."""
    at = starts_of(layout)
    sums = sums_of(vector[at.linear_sums :], at.n_classes, at.n_linear)
    for feature in range(at.n_linear):
        most_variance = (predictor[at.highs + feature] - predictor[at.lows + feature]) ** 2 / 4
        weight = weight_with_value(sums, feature)
        if most_variance > 0.0 and weight > 0.0 and scatter_of(sums, feature) > most_variance * weight:
            forget_feature(sums, feature)
