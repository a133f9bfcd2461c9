"""Finding each feature's best binary split in a regression leaf: the one that removes most variance.

A gain is a share of the variance of the leaf's residuals. With linear leaves, it is the variance that a
separate line on each side explains, less what one line through both sides does. So no split is spent on a
trend that the linear model follows anyway, and a bent curve is cut at its bend.
"""

from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel
from streamtree.stream.growth.splits.split_search import (
    GAIN_STEPS,
    Search,
    insert_in_order,
    is_tried,
    mark_left,
)
from streamtree.stream.leaves.counting.ranges import Histogram, histogram_of, is_wild_bin, usual_range
from streamtree.stream.leaves.layout import N_COLUMNS, count_categories, count_features, starts_of
from streamtree.stream.leaves.numbers.regression import SQUARES, TOTAL, WEIGHT

# A side needs about this many rows, or a few large residuals would draw every split to the edge.
_LEAST_SIDE_ROWS = 10.0
# A standard deviation below this share of the mean target is rounding error.
_ROUNDING = 1e-12


class _Moments(NamedTuple):
    """Weighted sums over some rows, of a position x along a feature, and of the residual r."""

    weight: float
    x: float
    xx: float
    r: float
    xr: float


@lean_kernel
def search_variance(search: Search, vector: np.ndarray) -> tuple[float, float]:
    """Fill in the search's findings, and return the two best features' gains, each at least 0."""
    layout = search.layout
    at = starts_of(layout)
    weight = vector[WEIGHT]
    squares = vector[at.hits + SQUARES] - vector[TOTAL] ** 2 / weight
    total_of_targets = vector[at.summed_weights + TOTAL]
    if not squares > (_ROUNDING * total_of_targets) ** 2 / weight:
        return 0.0, 0.0
    least_side = max(search.least_share * weight, min(_LEAST_SIDE_ROWS, weight / 4))
    best = runner_up = 0.0
    for feature in range(count_features(layout)):
        search.gains[feature] = 0.0
        if not is_tried(search, feature, weight):
            continue
        histogram = histogram_of(layout, at, vector, feature)
        edges, bins = histogram.edges, histogram.counts
        categorical = count_categories(layout, feature) > 0
        if categorical:
            n_ordered = _order_categories(search, bins)
        else:
            n_ordered = len(edges)
            _place_bins(search, histogram, feature < at.n_linear)
        # Categories' totals include their effects and the leaf's does not, so the missing rows' is unknown.
        total = np.nan if categorical and layout.linear else vector[TOTAL]
        explained, n_left, missing_left = _best_cut(search, weight, total, bins, n_ordered, least_side)
        # Sorting categories by their own residuals finds about this much gain in pure noise.
        gain = explained / squares - categorical * max(n_ordered - 2, 0) / weight
        gain = np.rint(gain * GAIN_STEPS) / GAIN_STEPS
        if gain > 0.0:
            start = layout.first_bin[feature]
            search.gains[feature] = gain
            search.missing_left[feature] = missing_left
            mark_left(search.bin_left[start : start + len(edges)], search.order[:n_left])
        runner_up = max(runner_up, min(best, search.gains[feature]))
        best = max(best, search.gains[feature])
    return best, runner_up


# The same search, for Python to call.
search_variance_splits = fixed_types(search_variance)


@hot_kernel
def _place_bins(search: Search, bins: Histogram, has_slope: bool) -> None:
    """Put a numeric feature's bins in `search.order`, and their positions in `search.shares`.

    Positions are measured from their mean, where missing and wild values lie. Without a slope, all are 0.
    """
    low, high, wild_low, wild_high = usual_range(bins)
    weight = total = 0.0
    for place in range(len(bins.edges)):
        search.order[place] = place
        search.shares[place] = np.nan
        if has_slope and low < high and not is_wild_bin(bins, place, wild_low, wild_high):
            search.shares[place] = (min(max(bins.edges[place], low), high) - low) / (high - low)
            weight += bins.counts[place * N_COLUMNS + WEIGHT]
            total += bins.counts[place * N_COLUMNS + WEIGHT] * search.shares[place]
    for place in range(len(bins.edges)):
        has_position = weight > 0.0 and not np.isnan(search.shares[place])
        search.shares[place] = search.shares[place] - total / weight if has_position else 0.0


@hot_kernel
def _order_categories(search: Search, bins: np.ndarray) -> int:
    """Sort the occupied bins into `search.order` by their mean, and return their number.

    The best split is a cut in that order. Categories have no positions, so `search.shares` ends as zeros.
    """
    occupied = 0
    for category in range(len(bins) // N_COLUMNS):
        weight = bins[category * N_COLUMNS + WEIGHT]
        if weight > 0.0:
            insert_in_order(search, occupied, category, bins[category * N_COLUMNS + TOTAL] / weight)
            occupied += 1
    for place in range(occupied):
        search.shares[place] = 0.0
    return occupied


@hot_kernel
def _best_cut(
    search: Search, weight: float, total: float, bins: np.ndarray, n_ordered: int, least_side: float
) -> tuple[float, int, bool]:
    """Return the best cut's explained squares, how many ordered bins go left, and whether gaps do."""
    nothing = _Moments(0.0, 0.0, 0.0, 0.0, 0.0)
    present = nothing
    for place in range(n_ordered):
        present = _plus(present, _of_bin(search, bins, place), 1.0)
    missing = _Moments(weight - present.weight, 0.0, 0.0, 0.0 if np.isnan(total) else total - present.r, 0.0)
    any_missing = missing.weight > 1e-9 * weight
    whole = _plus(present, missing, 1.0) if any_missing else present
    unsplit = _explained(whole)
    best = 0.0
    best_n_left = 0
    best_missing_left = False
    scanned = nothing
    for place in range(n_ordered):
        scanned = _plus(scanned, _of_bin(search, bins, place), 1.0)
        for with_missing in range(2 if any_missing else 1):
            left = _plus(scanned, missing, float(with_missing))
            right = _plus(whole, left, -1.0)
            if min(left.weight, right.weight) < least_side:
                continue
            explained = _explained(left) + _explained(right) - unsplit
            if explained > best * (1 + 1e-9):
                best = explained
                best_n_left = place + 1
                # If no value has been missing yet, missing values will go to the heavier side.
                best_missing_left = with_missing == 1 if any_missing else left.weight > right.weight
    return best, best_n_left, best_missing_left


@hot_kernel
def _of_bin(search: Search, bins: np.ndarray, place: int) -> _Moments:
    weight = bins[search.order[place] * N_COLUMNS + WEIGHT]
    total = bins[search.order[place] * N_COLUMNS + TOTAL]
    x = search.shares[place]
    return _Moments(weight, weight * x, weight * x * x, total, total * x)


@hot_kernel
def _plus(one: _Moments, other: _Moments, factor: float) -> _Moments:
    return _Moments(
        one.weight + factor * other.weight,
        one.x + factor * other.x,
        one.xx + factor * other.xx,
        one.r + factor * other.r,
        one.xr + factor * other.xr,
    )


@hot_kernel
def _explained(rows: _Moments) -> float:
    """Return by how much the rows' mean and least-squares line reduce their sum of squared residuals."""
    mean_x = rows.x / rows.weight
    scatter = rows.xx - mean_x * rows.x
    cross = rows.xr - mean_x * rows.r
    by_slope = cross * cross / scatter if scatter > 1e-9 * rows.weight else 0.0
    return rows.r * rows.r / rows.weight + by_slope
