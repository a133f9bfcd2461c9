"""How a leaf predicts a number, and what it learns from one row.

A leaf has four *levels*, each of which makes a *guess* at a row: the leaf's mean, its own linear model, the
tree's trunk, and the average of those two models. A level's *loss* is its recent mean absolute error. The
leaf answers with the guess of the level whose loss is least, held within `prediction_bounds`.

A regression leaf reuses the layout of a leaf with two classes. Its two columns hold a WEIGHT and a TOTAL:

| in                         | the TOTAL is of                                                    |
| -------------------------- | ------------------------------------------------------------------ |
| statistics, and their bins | *residuals*: the target less what the leaf's own model had guessed |
| linear sums                | targets, and targets times each term, as least squares needs       |
| a wide row's later blocks  | the same, less the other blocks' part (see `least_squares`)        |
| a predictor                | targets                                                            |
| a predictor's categories   | residuals plus the category's own effect                           |

Residuals lie around 0 whatever the target's offset, and a split on them goes where the model fails.

A wild target must do little harm. So a target is clipped to within a *reach* of the leaf's guesses before it
is learned. A new root has no guesses yet, so it compares its first five targets with each other. After that
it is *settled*.
"""

import math

import numpy as np

from streamtree._jit.kernels import hot_kernel, linked_kernel
from streamtree._jit.lanes import LANES, load, spread, sum_of
from streamtree.stream.leaves.counting.blocks import block_of, count_blocks, is_wide, terms_of_block
from streamtree.stream.leaves.counting.linear_sums import LinearSums, add_multiple, add_row, dot, sums_of
from streamtree.stream.leaves.counting.statistics import NO_BIN
from streamtree.stream.leaves.layout import (
    N_COLUMNS,
    LeafLayout,
    Starts,
    count_categories,
    has_categories,
    unsigned,
)
from streamtree.stream.leaves.predicting.linear import fill_terms
from streamtree.stream.leaves.predicting.predictor import LINEAR, MAJORITY

WEIGHT, TOTAL = range(N_COLUMNS)

# The levels: the leaf's mean, its own model, the average of that and the tree's trunk, and the trunk.
N_LEVELS = 4
MEAN, OWN, BLEND, TRUNK = range(N_LEVELS)
# In place of a classifier's hits, statistics have each level's sum of absolute errors, and then this:
SQUARES = N_LEVELS  # of the residuals
# A predictor has each level's loss, and then these:
REACH = N_LEVELS  # how far from the leaf's guesses a target may lie before it is clipped
TARGETS_TO_COME = REACH + 1  # before the leaf is settled; those so far are kept in the next places
FIRST_TARGETS = TARGETS_TO_COME + 1
N_FIRST_TARGETS = 5
# After each level's guess at a row, `guesses` has the loss of the level that answered.
SCALE = N_LEVELS

# A loss is a mean over about this much of the latest weight.
LOSS_MEMORY = 300.0
# A category's effect is pulled toward 0 by this many imaginary rows.
CATEGORY_ROWS = 20.0
# No guess is further from the leaf's mean than this many times the mean's loss.
MOST_DEVIATIONS = 16.0
# A prediction may lie beyond all the targets that were seen only within this many of those losses.
_TREND_DEVIATIONS = 4.0
# The reach is at least this many losses. It doubles when a target lies beyond it, and otherwise shrinks by
# this factor. So it grows to include anything commoner than one row in twenty, and soon follows a jump.
_REACH_LOSSES = 6.0
_REACH_KEPT = 0.96
# One of the first targets is wild if it is this many median absolute deviations from their median.
_WILD_DEVIATIONS = 50.0


@hot_kernel
def guess_levels(
    layout: LeafLayout,
    at: Starts,
    predictor: np.ndarray,
    trunk: np.ndarray,
    row: np.ndarray,
    terms: np.ndarray,
    guesses: np.ndarray,
) -> bool:
    """Fill in each level's guess and the row's terms, and return whether any reading is missing.

    Guesses are NaN in a leaf with no rows. If the leaf's own model is blank, the mean replaces it. If the
    trunk is blank, the leaf's own model replaces that.
    """
    mean = predictor[TOTAL] / predictor[WEIGHT]
    own = of_trunk = mean
    any_gap = False
    if layout.linear:
        any_gap = fill_terms(layout, at, predictor, row, terms)
        if predictor[unsigned(at.model)] > 0.0:
            own = _linear_guess(at, predictor[unsigned(at.model) :], terms, any_gap)
        if has_categories(at):
            for feature in range(len(row)):
                place = _category_place(layout, at, feature, row[feature])
                if place >= 0:
                    own += _effect(predictor, place)
        of_trunk = _linear_guess(at, trunk, terms, any_gap) if trunk[0] > 0.0 else own
    bound = MOST_DEVIATIONS * predictor[unsigned(at.hits + MEAN)]
    guesses[MEAN] = mean
    guesses[OWN] = mean + min(max(own - mean, -bound), bound)
    guesses[BLEND] = mean + min(max((own + of_trunk) / 2 - mean, -bound), bound)
    guesses[TRUNK] = mean + min(max(of_trunk - mean, -bound), bound)
    return any_gap


@hot_kernel
def prediction_bounds(least: float, most: float, mean: float, deviation: float) -> tuple[float, float]:
    """Return the bounds on a prediction, given the targets' extremes, mean and mean absolute deviation.

    A linear model can predict anything for an unusual row, so it is held to the targets that were seen.
    A trend must leave those. Its targets are spread evenly, and so end two deviations from their mean,
    whereas noise reaches four or more. So a prediction may always go four deviations from the mean.
    It never takes a sign that no target has had.
    """
    low = min(least, mean - _TREND_DEVIATIONS * deviation)
    high = max(most, mean + _TREND_DEVIATIONS * deviation)
    return max(low, 0.0) if least >= 0.0 else low, min(high, 0.0) if most <= 0.0 else high


@hot_kernel
def leaf_bounds(at: Starts, predictor: np.ndarray) -> tuple[float, float]:
    """Return a leaf's `prediction_bounds`, which are infinite if it does not know its targets' range."""
    least = predictor[unsigned(at.target_range)]
    most = predictor[unsigned(at.target_range + 1)]
    if least == 0.0 and most == 0.0:
        return -math.inf, math.inf
    mean = predictor[TOTAL] / predictor[WEIGHT]
    return prediction_bounds(least, most, mean, predictor[unsigned(at.hits + MEAN)])


def assume_target_range(at: Starts, predictor: np.ndarray) -> None:
    """Give a predictor that was stored without a `target_range` one that changes none of its predictions."""
    if predictor[WEIGHT] > 0.0:
        mean = predictor[TOTAL] / predictor[WEIGHT]
        reach = MOST_DEVIATIONS * predictor[at.hits + MEAN]
        predictor[at.target_range : at.model] = mean - reach, mean + reach


@hot_kernel
def best_level(at: Starts, predictor: np.ndarray, leaf_prediction: int) -> int:
    """Return the level with the least loss, among those that `leaf_prediction` allows."""
    best = OWN if leaf_prediction == LINEAR else MEAN
    if leaf_prediction != MAJORITY:
        for level in range(OWN, N_LEVELS):
            if predictor[unsigned(at.hits + level)] < predictor[unsigned(at.hits + best)]:
                best = level
    return best


@hot_kernel
def _linear_guess(at: Starts, model: np.ndarray, terms: np.ndarray, any_gap: bool) -> float:
    """Apply a flat `LinearModel`, of which a regressor uses the first intercept and row of slopes."""
    return model[1] + dot(model[1 + N_COLUMNS :], terms, 2 * at.n_linear if any_gap else at.n_linear)


@hot_kernel
def _category_place(layout: LeafLayout, at: Starts, feature: int, value: float) -> int:
    """Return where a predictor has the columns of a category, or -1 if the value is no known category."""
    if not 0 <= value < count_categories(layout, feature):
        return -1
    return at.category_counts + (layout.first_category[feature] + int(value)) * N_COLUMNS


@hot_kernel
def _effect(predictor: np.ndarray, place: int) -> float:
    """Return what a category adds to the leaf's own model."""
    return predictor[unsigned(place + TOTAL)] / (predictor[unsigned(place + WEIGHT)] + CATEGORY_ROWS)


@hot_kernel
def is_settled(at: Starts, predictor: np.ndarray) -> bool:
    """Return whether a leaf has met, or inherited, enough targets to recognise a wild one."""
    return (predictor[WEIGHT] > 0.0) & (predictor[unsigned(at.hits + TARGETS_TO_COME)] <= 0.0)


@hot_kernel
def clipped_target(at: Starts, predictor: np.ndarray, guesses: np.ndarray, target: float) -> float:
    """Return the target, clipped to within the reach of the leaf's guesses."""
    reach = max(predictor[unsigned(at.hits + REACH)], _REACH_LOSSES * guesses[SCALE])
    if not (reach > 0.0 and is_settled(at, predictor)):
        return target
    low = min(guesses[MEAN], guesses[OWN]) - reach
    high = max(guesses[MEAN], guesses[OWN]) + reach
    return min(max(target, low), high)


@hot_kernel
def count_target(
    layout: LeafLayout,
    at: Starts,
    vector: np.ndarray,
    predictor: np.ndarray,
    guesses: np.ndarray,
    row: np.ndarray,
    bins: np.ndarray,
    target: float,
    weight: float,
) -> None:
    """Add a row to the bins and losses of the statistics in `vector`. `bins` are from `find_bins`."""
    vector[WEIGHT] += weight
    settled = is_settled(at, predictor)
    residual = target - guesses[OWN] if settled else 0.0
    if settled:
        vector[TOTAL] += weight * residual
        vector[unsigned(at.hits + SQUARES)] += weight * residual * residual
        for level in range(N_LEVELS):
            vector[unsigned(at.hits + level)] += weight * abs(target - guesses[level])
    any_effects = settled and layout.linear and has_categories(at)
    for feature in range(len(row)):
        if bins[feature] != NO_BIN:
            # A category's bin includes its effect, so that the effect can be recovered from the bin alone.
            place = _category_place(layout, at, feature, row[feature]) if any_effects else -1
            left_over = residual + _effect(predictor, place) if place >= 0 else residual
            vector[unsigned(bins[feature] + WEIGHT)] += weight
            vector[unsigned(bins[feature] + TOTAL)] += weight * left_over


@hot_kernel
def add_to_sums(
    at: Starts,
    vector: np.ndarray,
    predictor: np.ndarray,
    terms: np.ndarray,
    any_gap: bool,
    target: float,
    weight: float,
) -> None:
    """Add a row's terms to the linear sums of the statistics in `vector`."""
    flat = vector[unsigned(at.linear_sums) :]
    if is_wide(at.n_linear):
        bound = MOST_DEVIATIONS * predictor[at.hits + MEAN] * (predictor[at.model] > 0.0)
        slopes = predictor[at.model + 1 + N_COLUMNS :]
        _add_to_blocks(flat, at.n_linear, slopes, bound, terms, target, weight)
    else:
        _add_to_block(sums_of(flat, N_COLUMNS, at.n_linear), terms, any_gap, target, weight)


@linked_kernel
def _add_to_blocks(
    flat: np.ndarray,
    n_features: int,
    slopes: np.ndarray,
    bound: float,
    terms: np.ndarray,
    target: float,
    weight: float,
) -> None:
    """Add a wide row to each block, with what the other blocks' `slopes` explain taken off its target.

    That part is held within `bound`, as a guess is, so that one odd row cannot spoil the sums.
    """
    whole = _part_of_guess(slopes, terms, n_features, 0, n_features)
    for block in range(count_blocks(n_features)):
        first, sums = block_of(flat, N_COLUMNS, n_features, block)
        width = len(sums.origins)
        others = whole - _part_of_guess(slopes, terms, n_features, first, width) if block else 0.0
        own_terms, any_gap = terms_of_block(terms, n_features, first, width)
        _add_to_block(sums, own_terms, any_gap, target - min(max(others, -bound), bound), weight)


@hot_kernel
def _part_of_guess(slopes: np.ndarray, terms: np.ndarray, n_features: int, first: int, width: int) -> float:
    """Return what some features add to a wide model's guess, measured from their offsets."""
    part = spread(0.0)
    for value in range(first, first + width, LANES):
        count = first + width - value
        gap = n_features + value
        part += load(slopes, value, count) * load(terms, value, count) - load(slopes, gap + n_features, count)
        part += load(slopes, gap, count) * load(terms, gap, count)
    return sum_of(part)


@hot_kernel
def _add_to_block(sums: LinearSums, terms: np.ndarray, any_gap: bool, target: float, weight: float) -> None:
    add_row(sums, terms, WEIGHT, weight, any_gap)
    sums.weights[TOTAL] += weight * target
    n_terms = 2 * len(sums.origins)
    length = n_terms if any_gap else len(sums.origins)
    add_multiple(sums.totals, TOTAL * n_terms, weight * target, terms, length)


@hot_kernel
def adapt_to_target(
    layout: LeafLayout,
    at: Starts,
    predictor: np.ndarray,
    guesses: np.ndarray,
    row: np.ndarray,
    target: float,
    was_out_of_reach: bool,
    weight: float,
) -> None:
    """Add a row to a settled predictor. Its linear model waits for the next refit."""
    predictor[WEIGHT] += weight
    predictor[TOTAL] += weight * target
    step = weight / min(predictor[WEIGHT], LOSS_MEMORY + weight)
    for level in range(N_LEVELS):
        loss = predictor[unsigned(at.hits + level)]
        predictor[unsigned(at.hits + level)] = loss + step * (abs(target - guesses[level]) - loss)
    reach = max(predictor[unsigned(at.hits + REACH)], _REACH_LOSSES * guesses[SCALE])
    predictor[unsigned(at.hits + REACH)] = reach * (2.0 if was_out_of_reach else _REACH_KEPT)
    if layout.linear and has_categories(at):
        for feature in range(len(row)):
            place = _category_place(layout, at, feature, row[feature])
            if place >= 0:
                left_over = target - guesses[OWN] + _effect(predictor, place)
                predictor[unsigned(place + WEIGHT)] += weight
                predictor[unsigned(place + TOTAL)] += weight * left_over


@hot_kernel
def take_first_target(at: Starts, predictor: np.ndarray, target: float, weight: float) -> bool:
    """Add a row to a predictor that is not settled, and return whether a first target has proved wild.

    The last of the first targets settles the predictor, and gives it a loss. If any of them was wild, their
    median replaces their mean.
    """
    scores = predictor[at.hits : at.seen]
    if predictor[WEIGHT] <= 0.0:
        scores[TARGETS_TO_COME] = N_FIRST_TARGETS
    predictor[WEIGHT] += weight
    predictor[TOTAL] += weight * target
    first = scores[FIRST_TARGETS : FIRST_TARGETS + N_FIRST_TARGETS]
    for place in range(1, N_FIRST_TARGETS):
        first[place - 1] = first[place]
    first[N_FIRST_TARGETS - 1] = target
    scores[TARGETS_TO_COME] -= 1.0
    if scores[TARGETS_TO_COME] > 0.0:
        return False

    median = _median(first)
    farthest = mean_distance = 0.0
    for place in range(N_FIRST_TARGETS):
        first[place] = abs(first[place] - median)
        farthest = max(farthest, first[place])
        mean_distance += first[place] / N_FIRST_TARGETS
    middle_distance = _median(first)
    any_wild = farthest > _WILD_DEVIATIONS * middle_distance > 0.0
    if any_wild:
        predictor[TOTAL] = predictor[WEIGHT] * median
    for level in range(N_LEVELS):
        scores[level] = middle_distance if any_wild else mean_distance
    return any_wild


@hot_kernel
def forget_targets(at: Starts, vector: np.ndarray, predictor: np.ndarray) -> None:
    """Make the linear sums what they would have been if every target had been the predictor's mean."""
    for block in range(count_blocks(at.n_linear)):
        _, sums = block_of(vector[unsigned(at.linear_sums) :], N_COLUMNS, at.n_linear, block)
        mean = predictor[TOTAL] / predictor[WEIGHT]
        n_terms = 2 * len(sums.origins)
        sums.weights[TOTAL] = mean * sums.weights[WEIGHT]
        for term in range(n_terms):
            sums.totals[TOTAL * n_terms + term] = mean * sums.totals[term]
    predictor[at.model] = 0.0  # blank until the next refit


@hot_kernel
def _median(values: np.ndarray) -> float:
    """Return the lower median of a few values, without allocating."""
    median = math.inf
    for one in range(len(values)):
        at_most = 0
        for other in range(len(values)):
            at_most += values[other] <= values[one]
        if 2 * at_most >= len(values):
            median = min(median, values[one])
    return median
