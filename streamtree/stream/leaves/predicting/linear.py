"""A classification leaf's linear model: linear discriminant analysis, fitted from `linear_sums`.

It takes the classes to be Gaussians that share one covariance, so correlated sensors are not counted twice,
as they are in naive Bayes. A fitted model is a flat vector with the parts of `LinearModel`. It applies to
readings as they are, with no origin, so two models can be averaged.

For a wide row the covariance is block-diagonal (see `blocks`). Each block is fitted by itself, and their
scores add up.
"""

import math

import numpy as np

from streamtree._jit.kernels import hot_kernel, linked_kernel
from streamtree._jit.lanes import (
    LANES,
    bits_of,
    first_lanes,
    gather,
    load,
    spread,
    store,
    sum_of,
    where,
)
from streamtree.stream.leaves.counting.blocks import FORMER_WIDTH, block_of, count_blocks
from streamtree.stream.leaves.counting.linear_sums import (
    LinearSums,
    add_first_class_products,
    dot,
    factorise,
    mean_of,
    move_origin,
    pair,
    scatter_of,
    solve_lower,
    solve_upper,
    triangle,
)
from streamtree.stream.leaves.counting.ranges import clip_readings
from streamtree.stream.leaves.layout import (
    LeafLayout,
    Starts,
    count_linear,
    model_of,
    numeric_lanes,
    starts_of,
    total_of,
    unsigned,
)

# The covariance is pulled toward its diagonal by this many imaginary rows for each term that varies.
_SHRINKAGE_ROWS_PER_TERM = 0.5
# Each class's mean is pulled toward that of all rows, and each variance toward theirs, by this many.
_PRIOR_ROWS = 1.0
# A gap term's scatter grows by this many rows. Otherwise a gap seen once would decide all rows with it.
_GAP_ROWS = 4.0


@hot_kernel
def fill_terms(
    layout: LeafLayout, at: Starts, predictor: np.ndarray, row: np.ndarray, terms: np.ndarray
) -> bool:
    """Fill in a row's terms, and return whether any reading is missing or wild. A category's are 0."""
    n_features = at.n_linear
    gaps = 0
    for feature in range(0, n_features, LANES):
        count = n_features - feature
        # A layout's spare features lie past the end of the row, and count as missing.
        n_given = max(len(row) - feature, 0)
        values = where(first_lanes(n_given), load(row, feature, n_given), math.nan)
        values = clip_readings(at, predictor, values, feature, count)
        values = where(numeric_lanes(layout, at, feature, count), values, 0.0)
        # Whole lanes are stored, since a load must wait for a store that was made in pieces.
        store(terms, n_features + feature, LANES, 0.0)
        store(terms, feature, LANES, values)
        gaps |= bits_of(values != values)
    for feature in range(0, n_features if gaps else 0, LANES):
        count = n_features - feature
        values = load(terms, feature, count)
        store(terms, feature, count, where(values != values, 0.0, values))
        store(terms, n_features + feature, count, where(values != values, 1.0, 0.0))
    return gaps != 0


@hot_kernel
def linear_scores(
    at: Starts, predictor: np.ndarray, trunk: np.ndarray, terms: np.ndarray, any_gap: bool, label: int
) -> tuple[float, float]:
    """Return a class's log probability, up to a constant, by a leaf's own model and by the trunk."""
    length = 2 * at.n_linear if any_gap else at.n_linear
    # These are the places of `LinearModel`'s intercepts and slopes.
    intercept = 1 + label
    slopes = 1 + at.n_classes + label * 2 * at.n_linear
    own = of_trunk = spread(0.0)
    for term in range(0, length, LANES):
        values = load(terms, term, length - term)
        own += load(predictor, at.model + slopes + term, length - term) * values
        of_trunk += load(trunk, slopes + term, length - term) * values
    own_score = predictor[unsigned(at.model + intercept)] + sum_of(own)
    return own_score, trunk[unsigned(intercept)] + sum_of(of_trunk)


@hot_kernel
def count_modelled(at: Starts, predictor: np.ndarray) -> int:
    """Return how many of a row's first features a leaf's linear model covers. Naive Bayes takes the others.

    That is all of them, unless the model has no slopes beyond `FORMER_WIDTH`, like those of earlier releases.
    """
    if at.n_linear <= FORMER_WIDTH:
        return at.n_linear
    for label in range(at.n_classes - 1, -1, -1):
        first = at.model + 1 + at.n_classes + label * 2 * at.n_linear
        for feature in range(FORMER_WIDTH, at.n_linear):
            if predictor[unsigned(first + feature)] != 0.0:
                return at.n_linear
    return FORMER_WIDTH


@linked_kernel
def fit_discriminant(
    layout: LeafLayout, vector: np.ndarray, predictor: np.ndarray, inherited: np.ndarray, scratch: np.ndarray
) -> None:
    """Fit a predictor's model to the flat sums in `vector`, and blend it with that of the `inherited` one.

    The sums' origins move to their means. Without any rows, the model is left as it is. A class without rows
    gets an intercept and slopes of 0, which is why a new class needs no new fit.
    """
    n_classes = layout.n_classes
    n_features = count_linear(layout)
    weights = block_of(vector, n_classes, n_features, 0)[1].weights
    if weights[-1] <= 0.0:
        return
    model = predictor[starts_of(layout).model :]
    parts = model_of(model, n_classes)
    for label in range(n_classes):
        parts.intercepts[label] = math.log1p(2.0 * weights[label])
    for block in range(count_blocks(n_features)):
        first, sums = block_of(vector, n_classes, n_features, block)
        width = len(sums.origins)
        slopes = scratch[: n_classes * 2 * width]
        _fit_block(sums, parts.intercepts, slopes, scratch[len(slopes) :])
        for row in range(2 * n_classes):
            for feature in range(width):
                parts.slopes[row * n_features + first + feature] = slopes[row * width + feature]
    prior = inherited[starts_of(layout).model :]
    share = _inherited_share(weights, inherited[:n_classes], prior[0])
    # Both models begin with their weight.
    model[0] = weights[-1] + prior[0]
    for index in range(1, len(model)):
        model[index] += share * (prior[index] - model[index])


@hot_kernel
def _inherited_share(weights: np.ndarray, inherited_weights: np.ndarray, model_weight: float) -> float:
    """Return the share that an inherited model gets, beside one that is fitted to rows of these `weights`.

    Each of those rows votes by the two models' weights in its class. So rows of a class that the parent
    never met overrule the parent's model at once, however many rows that was fitted to.
    """
    all_inherited = total_of(inherited_weights)
    share = 0.0
    for label in range(len(inherited_weights) if all_inherited > 0.0 else 0):
        known = model_weight * inherited_weights[label] / all_inherited
        if weights[label] > 0.0:
            share += weights[label] / weights[-1] * known / (known + weights[label])
    return share


@hot_kernel
def _fit_block(sums: LinearSums, intercepts: np.ndarray, slopes: np.ndarray, scratch: np.ndarray) -> None:
    """Fill in one block's `slopes`, and add its part to the `intercepts`."""
    n_classes = len(intercepts)
    n_features = len(sums.origins)
    n_terms = 2 * n_features
    weight = sums.weights[-1]
    # With these origins, a missing reading stands for the mean.
    for feature in range(n_features):
        move_origin(sums, feature, mean_of(sums, feature))
    # Only the terms that vary are solved for, and few gap terms do. Until the end, each class's row of
    # `slopes` has just those.
    n_used = 0
    for term in range(n_terms):
        scratch[n_used] = term
        n_used += varies(sums, term)
    used, factor = scratch[:n_used], scratch[n_terms:]
    for label in range(n_classes):
        _pick_terms(sums.totals, label * n_terms, used, n_used, slopes, label * n_terms)
    rows = _factorise_scatter(sums, used, slopes, factor)
    overall = sums.totals[n_classes * n_terms :]
    for label in range(n_classes):
        own_weight = sums.weights[label]
        for place in range(n_used):
            excess = slopes[label * n_terms + place] - own_weight / weight * overall[int(used[place])]
            slopes[label * n_terms + place] = rows * excess / (own_weight + _PRIOR_ROWS)
    solve_lower(factor, n_used, slopes, n_terms)
    for label in range(n_classes):
        halfway = slopes[label * n_terms :]
        intercepts[label] -= dot(halfway, halfway, n_used) / rows / 2.0
    solve_upper(factor, n_used, slopes, n_terms)
    for label in range(n_classes):
        of_class = slopes[label * n_terms :]
        place = n_used - 1
        for term in range(n_terms - 1, -1, -1):
            is_used = place >= 0 and used[place] == term
            of_class[term] = of_class[place] if is_used else 0.0
            place -= is_used
        intercepts[label] -= dot(of_class, overall, n_terms) / weight
        for feature in range(n_features):
            at_origin = of_class[feature] * sums.origins[feature]
            intercepts[label] -= at_origin
            of_class[n_features + feature] += at_origin


@hot_kernel
def _pick_terms(
    source: np.ndarray, first: int, terms: np.ndarray, count: int, target: np.ndarray, start: int
) -> None:
    """Do `target[start : start + count] = source[first + terms[:count]]`."""
    for place in range(0, count, LANES):
        picked = gather(source, first + load(terms, place, count - place), first_lanes(count - place))
        store(target, start + place, count - place, picked)


@hot_kernel
def _factorise_scatter(sums: LinearSums, used: np.ndarray, totals: np.ndarray, factor: np.ndarray) -> float:
    """Factorise the shrunk scatter within classes of the `used` terms, and return its number of rows.

    `totals` has each class's totals of just those terms.
    """
    weight = sums.weights[-1]
    for place in range(len(used)):
        _pick_terms(sums.products, triangle(int(used[place])), used, place + 1, factor, triangle(place))
    add_first_class_products(LinearSums(sums.origins, sums.weights, totals, factor), len(used), -1.0, factor)
    extra_rows = _SHRINKAGE_ROWS_PER_TERM * len(used)
    for place in range(len(used)):
        term = int(used[place])
        diagonal = max(factor[pair(place, place)], 0.0) * (1.0 + extra_rows / weight)
        diagonal += _PRIOR_ROWS * scatter_of(sums, term) / weight + _GAP_ROWS * (term >= len(sums.origins))
        factor[pair(place, place)] = diagonal
    factorise(factor, len(used))
    return weight + extra_rows + _PRIOR_ROWS


@hot_kernel
def varies(sums: LinearSums, term: int) -> bool:
    """Return whether a term's spread is more than rounding error."""
    least = 1e-28 * sums.origins[term] ** 2 + 1e-250 if term < len(sums.origins) else 1e-9
    return scatter_of(sums, term) > least * sums.weights[-1]
