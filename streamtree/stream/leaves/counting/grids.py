"""The bins of a numeric feature's histogram, which need no range in advance.

A feature is counted on the finest grid, with a power of two as its width, on which its values occupy at most
`MAX_BINS` bins. When a new value would need one more, the width is doubled. Only occupied bins are kept, in
ascending order, so a far reading takes just one. A bin holds the values in (edge - width, edge]. A grid
starts at width 0, where each bin holds one exact value.

The grid depends only on the set of values, and a coarser bin is a union of finer ones. That is why statistics
add up to the same bins in any order.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamtree._jit.intrinsics import trailing_zeros
from streamtree._jit.kernels import hot_kernel, linked_kernel
from streamtree._jit.lanes import LANES, Lanes, bits_of, gather, load, rounded_up, store, where
from streamtree.stream.leaves.layout import MAX_BINS, LeafLayout, Statistics, statistics_of, unsigned

# Values count as if they were within these bounds, so that no square or quotient overflows.
LARGEST = 1e100
FINEST_WIDTH = 2.0**-400


class Side(NamedTuple):
    """The rows that a split sends to one child."""

    feature: int
    bins: np.ndarray  # a flag for each of the feature's bins in use
    with_missing: bool


@hot_kernel
def clipped(value: float) -> float:
    return min(max(value, -LARGEST), LARGEST)


@hot_kernel
def clipped_lanes(values: Lanes, lows: Lanes, highs: Lanes) -> Lanes:
    """Clip each lane to its bounds. NaN stays NaN."""
    return where(values < lows, lows, where(values > highs, highs, values))


@hot_kernel
def in_bin(value: float | Lanes, edge: float | Lanes, width: float | Lanes) -> Any:
    """Return whether a value is in the bin with this edge and width; for lanes, a flag for each."""
    return (edge == value) | ((edge - width < value) & (value < edge))


@hot_kernel
def bin_holds(statistics: Statistics, start: int, feature: int, bin_index: int, value: float) -> bool:
    """Return whether a bin is in use and holds a value. `start` is the feature's first bin."""
    in_use = bin_index < start + statistics.used[feature]
    return in_use & in_bin(value, statistics.edges[bin_index], statistics.widths[feature])


@hot_kernel
def count_edges_below(vector: np.ndarray, first: int, used: int, value: float) -> int:
    """Return the place of a value's bin: how many of the `used` edges from `vector[first]` are below it."""
    # Comparing all has no branch to mispredict, and so beats a binary search. Unused edges come last.
    below = 0
    for place in range(0, MAX_BINS, LANES):
        below |= bits_of(load(vector, first + place, LANES) < value) << place
    return min(trailing_zeros(unsigned(below + 1)), used)


@hot_kernel
def likely_places(vector: np.ndarray, firsts: Lanes, used: Lanes, widths: Lanes, values: Lanes) -> Lanes:
    """Guess `count_edges_below` quickly for several features. A guess may be out of range, or NaN.

    It is right for a feature of two values, and for a grid with no empty bin between its middle and the
    value.
    """
    is_whole = widths == 0.0
    middles = where(is_whole, 0.0, rounded_up((used - 1.0) * 0.5))
    edges = gather(vector, firsts + middles, used > 0.0)
    return where(is_whole, where(edges < values, 1.0, 0.0), middles + rounded_up((values - edges) / widths))


@linked_kernel
def bin_for(layout: LeafLayout, vector: np.ndarray, feature: int, value: float) -> int:
    """Return a value's bin. If that is new it is added, and the grid is coarsened until it fits."""
    statistics = statistics_of(layout, vector)
    start = layout.first_bin[feature]
    used = int(statistics.used[feature])
    bin_index = start + count_edges_below(statistics.edges, start, used, value)
    if bin_holds(statistics, start, feature, bin_index, value):
        return bin_index

    _insert_bin(statistics, layout.n_classes, bin_index, start + used)
    statistics.edges[bin_index] = _edge_above(value, statistics.widths[feature])
    statistics.used[feature] += 1
    if used < MAX_BINS:
        return bin_index

    while statistics.used[feature] > MAX_BINS:
        coarsen(layout, vector, feature, _next_width(statistics, start, feature))
    return start + count_edges_below(statistics.edges, start, int(statistics.used[feature]), value)


@linked_kernel
def coarsen(layout: LeafLayout, vector: np.ndarray, feature: int, width: float) -> None:
    """Move a feature to a wider grid, adding up the bins that fall together."""
    statistics = statistics_of(layout, vector)
    counts = statistics.counts
    start = layout.first_bin[feature]
    n_classes = layout.n_classes
    target = start - 1
    for source in range(start, start + int(statistics.used[feature])):
        edge = _edge_above(statistics.edges[source], width)
        statistics.edges[source] = 0.0
        if target < start or statistics.edges[target] != edge:
            target += 1
        statistics.edges[target] = edge
        if target < source:
            for label in range(n_classes):
                counts[target * n_classes + label] += counts[source * n_classes + label]
                counts[source * n_classes + label] = 0.0
    statistics.widths[feature] = width
    statistics.used[feature] = target + 1 - start


@hot_kernel
def merge_bins(layout: LeafLayout, vector: np.ndarray, feature: int, source: int, target: int) -> None:
    """Add the counts of one of a feature's bins to another of them, and remove the first."""
    statistics = statistics_of(layout, vector)
    n_classes = layout.n_classes
    start = layout.first_bin[feature]
    edges = statistics.edges[start:]
    counts = statistics.counts[start * n_classes :]
    for label in range(n_classes):
        counts[target * n_classes + label] += counts[source * n_classes + label]
    # The spare bin after the last one is always empty, so this also clears the last.
    for place in range(source, int(statistics.used[feature])):
        edges[place] = edges[place + 1]
        for label in range(n_classes):
            counts[place * n_classes + label] = counts[(place + 1) * n_classes + label]
    statistics.used[feature] -= 1


@hot_kernel
def _insert_bin(statistics: Statistics, n_classes: int, bin_index: int, stop: int) -> None:
    """Move the bins from `bin_index` to just before `stop` up by one, and leave an empty bin there."""
    _move_up(statistics.edges, bin_index, stop, 1)
    _move_up(statistics.counts, bin_index * n_classes, stop * n_classes, n_classes)
    for label in range(n_classes):
        statistics.counts[bin_index * n_classes + label] = 0.0


@hot_kernel
def _move_up(numbers: np.ndarray, start: int, stop: int, distance: int) -> None:
    """Move `numbers[start:stop]` up by `distance` places."""
    while stop > start:
        count = min(stop - start, LANES)
        stop -= count
        store(numbers, stop + distance, count, load(numbers, stop, count))


@hot_kernel
def _next_width(statistics: Statistics, start: int, feature: int) -> float:
    """Return the next width to try for an overfull grid. A width below the least distance joins no bins."""
    nearest = np.inf
    for bin_index in range(start, start + MAX_BINS):
        nearest = min(nearest, statistics.edges[bin_index + 1] - statistics.edges[bin_index])
    width = 2.0 ** np.floor(math.log2(nearest))
    return max(width, 2.0 * statistics.widths[feature], FINEST_WIDTH)


@hot_kernel
def _edge_above(value: float, width: float) -> float:
    """Return the upper edge of a value's bin."""
    edge = np.ceil(value / width) * width if width > 0.0 else value
    # A tiny quotient rounds to zero. Adding zero turns -0.0 into 0.0, so that equal grids have equal bits.
    return edge + (width if edge < value else 0.0)
