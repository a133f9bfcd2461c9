"""A linear model: the linear discriminant of a row's terms, fitted from `linear_sums`.

It takes the classes to be Gaussians with one covariance, so correlated sensors are not counted twice.
A model is a flat vector with the parts of `LinearModel`. It needs no origins, so two can be averaged.
"""

import math

import numpy as np

from streamtree._kernel import (
    fixed_types,
    hot_kernel,
    linked_kernel,
    summing_kernel,
)
from streamtree.stream.leaves.layout import LeafLayout, Starts, count_categories, model_of, unsigned
from streamtree.stream.leaves.linear_sums import (
    LinearSums,
    add_class_products,
    dot,
    factorise,
    mean_of,
    move_origin,
    pair,
    scatter_of,
    solve,
    sums_of,
    triangle,
)
from streamtree.stream.leaves.ranges import tamed

# The covariance is pulled toward its diagonal by this many imaginary rows for each term that varies.
_SHRINKAGE_ROWS_A_TERM = 0.5
# Each class's mean is pulled toward that of all rows, and each variance toward theirs, by so many rows.
_PRIOR_ROWS = 1.0
# A gap term's scatter grows by so many rows, or a gap that came once would decide every row that has it.
_GAP_ROWS = 4.0


@hot_kernel
def fill_terms(
    layout: LeafLayout, at: Starts, predictor: np.ndarray, row: np.ndarray, terms: np.ndarray
) -> bool:
    """Fill in a row's terms, with no origin, and say whether it has a gap. A category's terms are 0."""
    n_features = at.n_linear
    any_gap = False
    for feature in range(n_features):
        value = 0.0
        if not count_categories(layout, feature):
            low = predictor[unsigned(at.lows + feature)]
            value = tamed(row[feature], low, predictor[unsigned(at.highs + feature)])
        is_gap = math.isnan(value)
        terms[feature] = 0.0 if is_gap else value
        terms[unsigned(n_features + feature)] = is_gap
        any_gap |= is_gap
    return any_gap


@summing_kernel
def linear_scores(
    model: np.ndarray,
    trunk: np.ndarray,
    terms: np.ndarray,
    any_gap: bool,
    out: np.ndarray,
    trunk_out: np.ndarray,
) -> None:
    """Each class's log probability up to a constant, by two models. One loop for both is the quicker."""
    n_classes = len(out)
    length = len(terms) if any_gap else len(terms) >> 1
    for label in range(n_classes):
        # These are the places of `LinearModel`'s intercepts and slopes.
        score = model[unsigned(1 + label)]
        trunk_score = trunk[unsigned(1 + label)]
        first = 1 + n_classes + label * len(terms)
        for term in range(length):
            score += model[unsigned(first + term)] * terms[term]
            trunk_score += trunk[unsigned(first + term)] * terms[term]
        out[label] = score
        trunk_out[label] = trunk_score


def fit_model(
    sums: np.ndarray, n_classes: int, n_features: int, model: np.ndarray, prior: np.ndarray
) -> None:
    """Fit `model` to flat sums, and blend it with `prior` by their weights. The origins move to the means.

    A class without rows gets an intercept and slopes of 0, which is why a new class needs no new fit.
    Without any rows, the model is left as it is.
    """
    _fit(sums, n_classes, n_features, model, prior, np.empty(triangle(2 * n_features)))


@linked_kernel
def solve_discriminant(
    vector: np.ndarray,
    n_classes: int,
    n_features: int,
    model: np.ndarray,
    prior: np.ndarray,
    factor: np.ndarray,
) -> None:
    sums = sums_of(vector, n_classes, n_features)
    n_terms = 2 * n_features
    weight = sums.weights[-1]
    if weight <= 0.0:
        return
    # With these origins, a missing reading stands for the mean.
    for feature in range(n_features):
        move_origin(sums, feature, mean_of(sums, feature))
    rows = _factorise_scatter(sums, factor)
    parts = model_of(model, n_classes)
    overall = sums.totals[n_classes * n_terms :]
    for label in range(n_classes):
        own_weight = sums.weights[label]
        slopes = parts.slopes[label * n_terms : (label + 1) * n_terms]
        for term in range(n_terms):
            excess = sums.totals[label * n_terms + term] - own_weight / weight * overall[term]
            slopes[term] = rows * excess / (own_weight + _PRIOR_ROWS)
        distance = solve(factor, slopes) / rows
        intercept = math.log1p(2.0 * own_weight) - distance / 2.0 - dot(slopes, overall, n_terms) / weight
        for feature in range(n_features):
            at_origin = slopes[feature] * sums.origins[feature]
            intercept -= at_origin
            slopes[n_features + feature] += at_origin
        parts.intercepts[label] = intercept
    # Both models begin with their weight.
    model[0] = weight + prior[0]
    share = prior[0] / model[0]
    for index in range(1, len(model)):
        model[index] += share * (prior[index] - model[index])


@hot_kernel
def _factorise_scatter(sums: LinearSums, factor: np.ndarray) -> float:
    """Factorise the shrunk scatter within classes, and return the rows that it stands for."""
    n_features = len(sums.origins)
    weight = sums.weights[-1]
    for index in range(triangle(2 * n_features)):
        factor[index] = sums.products[index]
    add_class_products(sums, -1.0, factor)
    extra_rows = 0.0
    for term in range(2 * n_features):
        extra_rows += _SHRINKAGE_ROWS_A_TERM * varies(sums, term)
    for term in range(2 * n_features):
        diagonal = max(factor[pair(term, term)], 0.0) * (1.0 + extra_rows / weight)
        diagonal += _PRIOR_ROWS * scatter_of(sums, term) / weight + _GAP_ROWS * (term >= n_features)
        factor[pair(term, term)] = diagonal if varies(sums, term) else 0.0
    factorise(factor, 2 * n_features)
    return weight + extra_rows + _PRIOR_ROWS


@hot_kernel
def varies(sums: LinearSums, term: int) -> bool:
    """Whether a term's spread is more than rounding error."""
    least = 1e-24 * sums.origins[term] ** 2 + 1e-250 if term < len(sums.origins) else 1e-9
    return scatter_of(sums, term) > least * sums.weights[-1]


# The same fit, for Python to call.
_fit = fixed_types(solve_discriminant)
