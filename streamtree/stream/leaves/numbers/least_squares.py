"""A regression leaf's linear model: ridge regression on `linear_sums`, pulled toward an inherited model.

Each term is penalised by its own variance, so features need no scaling. Among many features, most are likely
to be noise. So there the fit is repeated, without the terms that did not stand out from noise, and with more
penalty on those that barely did.

A wide row has no products across its `blocks`. Were each block fitted to the targets, whatever the blocks
have in common would be counted once for each. So each block is fitted to what the other blocks leave of the
targets, by the model that the leaf had when the row came. This is *backfitting*, and it tends to the
least-squares model of all features, in whatever order they come.

The other blocks' part in a prediction is measured from *offsets*, one for each feature, which a wide model
keeps in its second row of slopes. A refit moves them so that each part stays the same at the features' means.
Otherwise a new slope would shift all later targets of the other blocks, which would take that for a trend.
"""

import math

import numpy as np

from streamtree._jit.kernels import hot_kernel, linked_kernel
from streamtree._jit.lanes import LANES, load, store
from streamtree.stream.leaves.counting.blocks import block_of, count_blocks, is_wide
from streamtree.stream.leaves.counting.linear_sums import (
    LinearSums,
    add_multiple,
    dot,
    factorise,
    mean_of,
    move_origin,
    pair,
    solve_lower,
    solve_upper,
    sums_of,
    triangle,
    weight_with_value,
)
from streamtree.stream.leaves.layout import N_COLUMNS, LeafLayout, LinearModel, model_of, starts_of, unsigned
from streamtree.stream.leaves.numbers.regression import MEAN, OWN, TOTAL, WEIGHT
from streamtree.stream.leaves.predicting.linear import varies

# Without an inherited model, the slopes are pulled toward 0 by this many imaginary rows. Each feature adds
# one more, times this power of the model's loss over the mean's, so that noisy targets are fitted with care.
# The power was chosen on Friedman's function, India's air, the stations' weather and engines' lives.
_PRIOR_ROWS = 1.0
_NOISE_POWER = 4
# A gap term's scatter grows by this many rows. Otherwise a gap seen once would decide all rows with it.
_GAP_ROWS = 4.0
# For a wide row, each feature adds that ratio itself, up to this limit. Its refits are damped as if at least
# this share of the rows were new. Both were chosen on made-up rows of up to 640 features, and on MNIST.
_WIDE_ROWS_PER_FEATURE = 0.5
_LEAST_NEW_SHARE = 1 / 6
# Past this many features, a term must explain so many times the noise's variance. A term of pure noise
# explains it once, so the terms that are dropped may together explain little more than that for each.
_FEW_FEATURES = 16
_LEAST_CREDIT = 2.5
_MOST_LOST_A_TERM = 1.2
# The variance of normal noise, over the square of its mean absolute value.
_VARIANCE_PER_SQUARED_LOSS = math.pi / 2


@linked_kernel
def fit_least_squares(
    layout: LeafLayout, vector: np.ndarray, predictor: np.ndarray, inherited: np.ndarray, scratch: np.ndarray
) -> None:
    """Fit a predictor's model to the flat sums in `vector`. Without any rows, it is left as it is.

    The model of the `inherited` predictor counts for as many rows as its weight.
    """
    at = starts_of(layout)
    if vector[at.summed_weights - at.linear_sums + WEIGHT] <= 0.0:
        return
    model = model_of(predictor[at.model :], N_COLUMNS)
    prior = model_of(inherited[at.model :], N_COLUMNS)
    # The trunk has no losses. No block's targets depend on it either, so it needs no damping.
    is_trunk = predictor[WEIGHT] <= 0.0
    own_loss, mean_loss = predictor[at.hits + OWN], predictor[at.hits + MEAN]
    noise = own_loss / mean_loss if own_loss < mean_loss else 1.0
    # Until a model beats the mean, its errors are more its own than the noise's.
    variance = _VARIANCE_PER_SQUARED_LOSS * own_loss**2 if own_loss < mean_loss else 0.0
    if is_wide(at.n_linear):
        ridge_rows = max(prior.weight[0], _PRIOR_ROWS + min(noise, _WIDE_ROWS_PER_FEATURE) * at.n_linear)
        _backfit(vector, at.n_linear, model, prior, ridge_rows, variance, not is_trunk, scratch)
    else:
        noise_rows = noise**_NOISE_POWER * at.n_linear if mean_loss > 0.0 else 0.0
        ridge_rows = max(prior.weight[0], _PRIOR_ROWS + noise_rows)
        _fit_whole(sums_of(vector, N_COLUMNS, at.n_linear), model, prior, ridge_rows, variance, scratch)


@hot_kernel
def _fit_whole(
    sums: LinearSums,
    model: LinearModel,
    prior: LinearModel,
    ridge_rows: float,
    variance: float,
    scratch: np.ndarray,
) -> None:
    """Centre the terms, fit a change of slopes to the residuals of `prior`, and add that change to it.

    A term that does not vary keeps the prior's slope.
    """
    n_features = len(sums.origins)
    n_terms = 2 * n_features
    weight = sums.weights[-1]
    slopes = model.slopes
    intercept = prior.intercepts[0]
    for feature in range(n_features):
        # With these origins, a missing reading stands for the mean.
        move_origin(sums, feature, mean_of(sums, feature))
        at_origin = prior.slopes[feature] * sums.origins[feature]
        intercept += at_origin
        slopes[feature] = prior.slopes[feature]
        slopes[n_features + feature] = prior.slopes[n_features + feature] - at_origin

    prior_rows = prior.weight[0]
    _fit_change(sums, slopes, ridge_rows, variance, scratch)
    change = scratch[:n_terms]
    totals = sums.totals[N_COLUMNS * n_terms :]
    mean_residual = sums.weights[TOTAL] / weight - intercept - dot(slopes, totals, n_terms) / weight
    intercept += mean_residual * weight / (weight + prior_rows) - dot(change, totals, n_terms) / weight
    for feature in range(n_features):
        slopes[feature] += change[feature]
        at_origin = slopes[feature] * sums.origins[feature]
        intercept -= at_origin
        slopes[n_features + feature] += change[n_features + feature] + at_origin
    model.intercepts[0] = intercept
    model.weight[0] = weight + prior_rows


@hot_kernel
def _backfit(
    vector: np.ndarray,
    n_features: int,
    model: LinearModel,
    prior: LinearModel,
    ridge_rows: float,
    variance: float,
    damped: bool,
    scratch: np.ndarray,
) -> None:
    """Move a wide row's model part of the way toward each block's own fit.

    All blocks may correct the same error, and so overshoot by as many times as there are blocks. The next
    rows undo that, but only if the model is refitted after a small batch. So a large batch gets a short step.
    """
    weights = block_of(vector, N_COLUMNS, n_features, 0)[1].weights
    weight = weights[-1]
    slopes = model.slopes
    for place in range(0 if model.weight[0] > 0.0 else len(slopes)):
        slopes[place] = 0.0
    offsets = slopes[2 * n_features :]
    n_blocks = count_blocks(n_features) - 1
    new_share = 1.0 - (model.weight[0] - prior.weight[0]) / weight
    step = 1.0 / (1.0 + min(max(new_share, _LEAST_NEW_SHARE), 1.0) * (n_blocks - 1) * damped)
    intercept = weights[TOTAL] / weight
    for block in range(1, n_blocks + 1):
        first, sums = block_of(vector, N_COLUMNS, n_features, block)
        width = len(sums.origins)
        start = scratch[: 2 * width]
        change = scratch[2 * width :]
        for term in range(width):
            move_origin(sums, term, mean_of(sums, term))
            start[term] = prior.slopes[first + term]
            start[width + term] = prior.slopes[n_features + first + term] - start[term] * sums.origins[term]
        _fit_change(sums, start, ridge_rows, variance, change)
        for term in range(width):
            value, gap = first + term, n_features + first + term
            origin = sums.origins[term]
            present = weight_with_value(sums, term) / weight
            value_step = step * (prior.slopes[value] + change[term] - slopes[value])
            gap_step = step * (prior.slopes[gap] + change[width + term] + change[term] * origin - slopes[gap])
            slopes[value] += value_step
            slopes[gap] += gap_step
            offsets[value] += present * value_step * origin + (1.0 - present) * gap_step
            intercept -= present * slopes[value] * origin + (1.0 - present) * slopes[gap]
    model.intercepts[0] = intercept
    model.weight[0] = weight + prior.weight[0]


@hot_kernel
def _fit_change(
    sums: LinearSums, slopes: np.ndarray, ridge_rows: float, variance: float, scratch: np.ndarray
) -> None:
    """Fill the start of `scratch` with the ridge regression of what the `slopes` leave over.

    Many terms are then sifted by the `variance` of the noise, if that is known. But terms that are too weak
    one by one may matter together, so the sifting is undone if it loses more than noise would explain.
    """
    # The gap terms come last, and mostly none varies.
    n_used = 2 * len(sums.origins)
    while n_used and not varies(sums, n_used - 1):
        n_used -= 1
        scratch[n_used] = 0.0
    explained = _solve_ridge(sums, n_used, slopes, ridge_rows, 0.0, scratch)
    if len(sums.origins) > _FEW_FEATURES and variance > 0.0:
        lost = explained - _solve_ridge(sums, n_used, slopes, ridge_rows, _LEAST_CREDIT * variance, scratch)
        if lost > _MOST_LOST_A_TERM * n_used * variance:
            _solve_ridge(sums, n_used, slopes, ridge_rows, 0.0, scratch)


@linked_kernel
def _solve_ridge(
    sums: LinearSums, n_used: int, slopes: np.ndarray, ridge_rows: float, least: float, scratch: np.ndarray
) -> float:
    """Solve for the first `n_used` changes in `scratch`, and return the squared error that they explain.

    Unless `least` is 0, a term is dropped if its part in that was less in the solution that `scratch` holds,
    and is penalised more if it was little more.
    """
    n_terms = 2 * len(sums.origins)
    weight = sums.weights[-1]
    change = scratch[:n_terms]
    scatter = scratch[n_terms:]
    totals = sums.totals[N_COLUMNS * n_terms :]
    left_over = scatter[triangle(n_terms) :]  # each term's product with the residuals of the slopes
    for term in range(n_used):
        row = scatter[unsigned(triangle(term)) :]
        for other in range(0, term + 1, LANES):
            count = term + 1 - other
            products = load(sums.products, triangle(term) + other, count)
            store(row, other, count, products - totals[term] * load(totals, other, count) / weight)
    for term in range(n_used):
        row = scatter[unsigned(triangle(term)) :]
        left = sums.totals[TOTAL * n_terms + term] - sums.weights[TOTAL] / weight * totals[term]
        for other in range(term + 1):
            left -= row[other] * slopes[other]
        left_over[term] = left
        add_multiple(left_over, 0, -slopes[term], row, term)
    for term in range(n_used):
        left = left_over[term]
        kept = 1.0 - least / max(abs(change[term] * left), least) if least > 0.0 else 1.0
        change[term] = left
        diagonal = scatter[pair(term, term)] * (1.0 + ridge_rows / weight)
        diagonal += _GAP_ROWS * (term >= len(sums.origins))
        scatter[pair(term, term)] = diagonal / kept if kept > 0.0 and varies(sums, term) else 0.0
    factorise(scatter, n_used)
    solve_lower(scatter, n_used, change, len(change))
    explained = dot(change, change, n_used)
    solve_upper(scatter, n_used, change, len(change))
    return explained
