"""A regression leaf's linear model: ridge regression on `linear_sums`, pulled toward an inherited model.

Each term is penalised by its own variance, so features need no scaling.
"""

import numpy as np

from streamtree._jit.kernels import linked_kernel
from streamtree.stream.leaves.counting.linear_sums import (
    dot,
    factorise,
    mean_of,
    move_origin,
    pair,
    solve_lower,
    solve_upper,
    sums_of,
)
from streamtree.stream.leaves.layout import N_COLUMNS, LeafLayout, count_linear, model_of
from streamtree.stream.leaves.numbers.regression import TOTAL
from streamtree.stream.leaves.predicting.linear import varies

# Without an inherited model, the slopes are pulled toward 0 by this many imaginary rows.
_PRIOR_ROWS = 1.0
# A gap term's scatter grows by this many rows. Otherwise a gap seen once would decide all rows with it.
_GAP_ROWS = 4.0


@linked_kernel
def fit_least_squares(
    layout: LeafLayout, vector: np.ndarray, model: np.ndarray, prior: np.ndarray, scratch: np.ndarray
) -> None:
    """Fit `model` to the flat sums in `vector`. Without any rows, it is left as it is.

    This centres the terms, fits a change of slopes to the residuals of `prior`, and adds that change to it.
    `prior` counts for as many rows as its weight. A term that does not vary keeps the prior's slope.
    """
    n_features = count_linear(layout)
    sums = sums_of(vector, N_COLUMNS, n_features)
    n_terms = 2 * n_features
    change = scratch[:n_terms]
    scatter = scratch[n_terms:]
    weight = sums.weights[-1]
    if weight <= 0.0:
        return
    parts = model_of(model, N_COLUMNS)
    inherited = model_of(prior, N_COLUMNS)
    slopes = parts.slopes
    intercept = inherited.intercepts[0]
    for feature in range(n_features):
        # With these origins, a missing reading stands for the mean.
        move_origin(sums, feature, mean_of(sums, feature))
        at_origin = inherited.slopes[feature] * sums.origins[feature]
        intercept += at_origin
        slopes[feature] = inherited.slopes[feature]
        slopes[n_features + feature] = inherited.slopes[n_features + feature] - at_origin

    totals = sums.totals[N_COLUMNS * n_terms :]
    mean = sums.weights[TOTAL] / weight
    for term in range(n_terms):
        change[term] = sums.totals[TOTAL * n_terms + term] - mean * totals[term]
        for other in range(n_terms):
            entry = sums.products[pair(term, other)] - totals[term] * totals[other] / weight
            scatter[pair(term, other)] = entry
            change[term] -= entry * slopes[other]
    prior_rows = inherited.weight[0]
    for term in range(n_terms):
        diagonal = scatter[pair(term, term)] * (1.0 + max(prior_rows, _PRIOR_ROWS) / weight)
        diagonal += _GAP_ROWS * (term >= n_features)
        scatter[pair(term, term)] = diagonal if varies(sums, term) else 0.0
    factorise(scatter, n_terms)
    solve_lower(scatter, n_terms, change, len(change))
    solve_upper(scatter, n_terms, change, len(change))

    mean_residual = mean - intercept - dot(slopes, totals, n_terms) / weight
    intercept += mean_residual * weight / (weight + prior_rows) - dot(change, totals, n_terms) / weight
    for feature in range(n_features):
        slopes[feature] += change[feature]
        at_origin = slopes[feature] * sums.origins[feature]
        intercept -= at_origin
        slopes[n_features + feature] += change[n_features + feature] + at_origin
    parts.intercepts[0] = intercept
    parts.weight[0] = weight + prior_rows
