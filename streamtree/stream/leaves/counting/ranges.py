"""Telling a feature's real readings from *wild* ones, such as a fill value of -999 or a spike.

No value is special. A reading is wild because it lies far from the others, as a leaf's histogram shows:

1. The *core* is the central 70% of the weight. The heaviest bin counts only as much as the next, so that a
   fill value is never the core, however common it is.
2. The *bulk* grows outward from the core, bin by bin. It ends at an empty gap that is wider than twice the
   core. In a long tail, such as rainfall's, the gap must be wider: it grows with the square of the tail.
3. The *usual range* is the bulk's central 90%, widened by three times that span on each side.
4. The *fences* lie in those gaps. They lie far outside the range instead if next to no weight is beyond the
   gaps, or if most of some class is, since such readings are what tells that class from the others.

A reading beyond a fence is wild. A linear model takes it as missing, and naive Bayes does not learn it.
A linear model clips the other readings to the usual range. A range or fences of no length set no bounds.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, linked_kernel
from streamtree._jit.lanes import LANES, Lanes, load, sum_of, where
from streamtree.stream.leaves.counting.grids import LARGEST, clipped_lanes
from streamtree.stream.leaves.layout import LeafLayout, Starts

# The share of the weight at each end that the core leaves out, and the least gap in lengths of the core.
_CORE_TAIL_SHARE = 0.15
_GAP_CORES = 2.0
# A fence stands this far into the least gap that would end the bulk.
_FENCE_IN_GAP = 0.75
# Fewer far readings than this do little harm when clipped, and may be the end of a long tail.
_LEAST_WILD_SHARE = 0.005
LEAST_WILD_WEIGHT = 3.0
# The share of the bulk's weight at each end that the usual range is not measured on, and its margin.
_TAIL_SHARE = 0.05
_MARGIN_SPANS = 3.0
# For a normal distribution, the usual range ends this many standard deviations from the mean.
USUAL_DEVIATIONS = 11.5
# The fences are never further outside the usual range than this many times its length.
WILD_LENGTHS = 3.0


class UsualRange(NamedTuple):
    """The range to which a feature's readings are clipped, and the fences beyond which they are wild."""

    low: float
    high: float
    wild_low: float
    wild_high: float


class Histogram(NamedTuple):
    """The bins that a leaf has in use for one numeric feature."""

    edges: np.ndarray  # each bin's upper edge
    counts: np.ndarray  # bins x columns, flattened
    width: float
    n_columns: int
    n_weights: int  # how many of a bin's first columns add up to its weight


@hot_kernel
def histogram_of(layout: LeafLayout, at: Starts, vector: np.ndarray, feature: int) -> Histogram:
    """Return a view of a feature's bins in the statistics `vector`."""
    start = layout.first_bin[feature]
    stop = start + int(vector[at.used + feature])
    return Histogram(
        vector[at.edges + start : at.edges + stop],
        vector[at.counts + start * at.n_classes : at.counts + stop * at.n_classes],
        vector[at.widths + feature],
        at.n_classes,
        1 if layout.regression else at.n_classes,
    )


@hot_kernel
def bin_weight(bins: Histogram, place: int) -> float:
    """Return the weight of the rows in one bin."""
    first = place * bins.n_columns
    weights = load(bins.counts, first, bins.n_weights)
    for column in range(LANES, bins.n_weights, LANES):
        weights += load(bins.counts, first + column, bins.n_weights - column)
    return sum_of(weights)


def usual_range_of(values: np.ndarray) -> UsualRange:
    """Return the usual range and fences of some readings, among which NaN is missing."""
    edges, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return usual_range_of_bins(Histogram(edges.astype(np.float64), counts.astype(np.float64), 0.0, 1, 1))


@linked_kernel
def usual_range(bins: Histogram) -> UsualRange:
    """Return a histogram's usual range and fences. All are 0 if nearly all of its weight is in one bin."""
    edges = bins.edges
    total = heaviest = second = 0.0
    for place in range(len(edges)):
        weight = bin_weight(bins, place)
        total += weight
        second = max(second, min(heaviest, weight))
        heaviest = max(heaviest, weight)
    core_first, core_last = _central(
        bins, 0, len(edges) - 1, total - heaviest + second, _CORE_TAIL_SHARE, second
    )
    if core_first >= core_last or not second > 0.0:
        return UsualRange(0.0, 0.0, 0.0, 0.0)
    first, last, bulk_weight = 0, len(edges) - 1, total
    gap_below = gap_above = _GAP_CORES * (edges[core_last] - edges[core_first] + bins.width)
    # Mostly neither tail is long enough to hold a gap.
    if max(edges[core_first] - edges[first], edges[last] - edges[core_last]) - bins.width > gap_below:
        first, gap_below = _end_of_bulk(bins, core_first, core_last, -1)
        last, gap_above = _end_of_bulk(bins, core_last, core_first, 1)
        for place in range(len(edges)):
            if not first <= place <= last:
                bulk_weight -= bin_weight(bins, place)
    any_wild = total - bulk_weight >= _LEAST_WILD_SHARE * total
    if not any_wild:
        first, last, bulk_weight = 0, len(edges) - 1, total

    lowest, highest = _central(bins, first, last, bulk_weight, _TAIL_SHARE, math.inf)
    low, high = edges[lowest], edges[highest]
    if low >= high:
        if not any_wild:
            return UsualRange(0.0, 0.0, 0.0, 0.0)
        low, high = edges[first], edges[last]
    margin = _MARGIN_SPANS * (high - low + bins.width)
    low, high = low - bins.width - margin, high + margin
    wild_low, wild_high = widest_fences(low, high)
    if any_wild and total - bulk_weight >= LEAST_WILD_WEIGHT and not _has_class_outside(bins, first, last):
        wild_low = max(wild_low, edges[first] - bins.width - _FENCE_IN_GAP * gap_below)
        wild_high = min(wild_high, edges[last] + _FENCE_IN_GAP * gap_above)
    return UsualRange(low, high, wild_low, wild_high)


# The same, for Python to call.
usual_range_of_bins = fixed_types(usual_range)


@hot_kernel
def range_of_all(bins: Histogram) -> UsualRange:
    """Return a usual range that is measured on all the bins, and the widest fences. It is 0 for one bin."""
    if len(bins.edges) < 2:
        return UsualRange(0.0, 0.0, 0.0, 0.0)
    bottom, top = bins.edges[0] - bins.width, bins.edges[-1]
    low, high = bottom - _MARGIN_SPANS * (top - bottom), top + _MARGIN_SPANS * (top - bottom)
    wild_low, wild_high = widest_fences(low, high)
    return UsualRange(low, high, wild_low, wild_high)


@hot_kernel
def widest_fences(low: Any, high: Any) -> tuple[Any, Any]:
    """Return the fences for a usual range, or for arrays of them, where no wild readings have been seen."""
    reach = WILD_LENGTHS * (high - low)
    return low - reach, high + reach


@hot_kernel
def are_fences_tight(at: Starts, predictor: np.ndarray, feature: int | np.ndarray) -> Any:
    """Return whether a feature's fences were set by wild readings, and so are far from the widest."""
    length = predictor[at.wild_highs + feature] - predictor[at.wild_lows + feature]
    usual_length = predictor[at.highs + feature] - predictor[at.lows + feature]
    return (length > 0.0) & (length < WILD_LENGTHS * usual_length)


@hot_kernel
def _central(
    bins: Histogram, first: int, last: int, total: float, tail_share: float, cap: float
) -> tuple[int, int]:
    """Narrow the bins from `first` to `last` by a share of their `total` at each end; return the new ends.

    No bin counts for more than `cap`.
    """
    low, high = first, last
    below = 0.0
    while low < last:
        below += min(bin_weight(bins, low), cap)
        if below > tail_share * total:
            break
        low += 1
    below = total
    while high > first:
        below -= min(bin_weight(bins, high), cap)
        if below < (1.0 - tail_share) * total:
            break
        high -= 1
    return low, high


@hot_kernel
def _end_of_bulk(bins: Histogram, start: int, other_end: int, step: int) -> tuple[int, float]:
    """Walk outward from one end of the core. Return the bulk's last bin, and the least gap that ends it."""
    edges = bins.edges
    gap_at_core = least_gap = _GAP_CORES * (abs(edges[start] - edges[other_end]) + bins.width)
    end = start
    for place in range(start + step, len(edges) if step > 0 else -1, step):
        if bin_weight(bins, place) > 0.0:
            if abs(edges[place] - edges[end]) - bins.width > least_gap:
                break
            end = place
            way_back = abs(edges[end] - edges[other_end]) + bins.width
            least_gap = max(gap_at_core, way_back * (way_back / gap_at_core))
    return end, least_gap


@hot_kernel
def _has_class_outside(bins: Histogram, first: int, last: int) -> bool:
    """Return whether two thirds of some class's weight lie outside the bins from `first` to `last`."""
    for label in range(bins.n_weights if bins.n_weights > 1 else 0):
        excess = 0.0
        for place in range(len(bins.edges)):
            weight = bins.counts[place * bins.n_columns + label]
            excess += -2.0 * weight if first <= place <= last else weight
        if excess >= LEAST_WILD_WEIGHT:
            return True
    return False


@hot_kernel
def is_wild(value: float | Lanes, wild_low: float | Lanes, wild_high: float | Lanes) -> Any:
    """Return whether a reading lies beyond the fences; for lanes, a flag for each."""
    return (wild_low < wild_high) & ((value < wild_low) | (value > wild_high))


@hot_kernel
def is_wild_bin(bins: Histogram, place: int | slice, wild_low: float, wild_high: float) -> Any:
    """Return whether all of a bin lies beyond the fences; for a slice of bins, a flag for each."""
    edge = bins.edges[place]
    return (wild_low < wild_high) & ((edge < wild_low) | (edge - bins.width > wild_high))


@hot_kernel
def has_wild_bins(bins: Histogram, wild_low: float, wild_high: float) -> bool:
    """Return whether any bin lies beyond the fences. If one does, so does the first or the last."""
    last = len(bins.edges) - 1
    if last < 0:
        return False
    return is_wild_bin(bins, 0, wild_low, wild_high) | is_wild_bin(bins, last, wild_low, wild_high)


@linked_kernel
def weigh_wild(bins: Histogram, wild_low: float, wild_high: float) -> tuple[float, float, float]:
    """Return the weight of the wild bins, the weight of all bins, and the length that the others span."""
    wild = total = 0.0
    bottom = math.inf
    top = -math.inf
    for place in range(len(bins.edges)):
        weight = bin_weight(bins, place)
        total += weight
        if is_wild_bin(bins, place, wild_low, wild_high):
            wild += weight
        else:
            bottom = min(bottom, bins.edges[place] - bins.width)
            top = bins.edges[place]
    return wild, total, max(top - bottom, 0.0)


@hot_kernel
def clip_readings(at: Starts, predictor: np.ndarray, values: Lanes, first: int, count: int) -> Lanes:
    """Clip the readings of some features to a leaf's usual ranges, and make the wild ones NaN."""
    lows = load(predictor, at.lows + first, count)
    highs = load(predictor, at.highs + first, count)
    bounded = lows < highs
    within = clipped_lanes(values, where(bounded, lows, -LARGEST), where(bounded, highs, LARGEST))
    wild_lows = load(predictor, at.wild_lows + first, count)
    wild_highs = load(predictor, at.wild_highs + first, count)
    return where(is_wild(values, wild_lows, wild_highs), math.nan, within)
