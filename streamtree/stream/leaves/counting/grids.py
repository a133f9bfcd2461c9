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
from streamtree._jit.lanes import (
    LANES,
    Lanes,
    bits_of,
    first_lanes,
    greatest,
    load,
    rounded_up,
    store,
    where,
)
from streamtree.stream.leaves.layout import (
    MAX_BINS,
    LeafLayout,
    Starts,
    Statistics,
    starts_of,
    statistics_of,
    unsigned,
)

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
    below = 0
    for place in range(0, MAX_BINS, LANES):
        below |= bits_of(load(vector, first + place, LANES) < value) << place
    return min(trailing_zeros(unsigned(below + 1)), used)  # unused edges come last


@hot_kernel
def bin_for(layout: LeafLayout, at: Starts, vector: np.ndarray, feature: int, value: float) -> int:
    """Return a value's bin. If that is new it is added, and the grid is coarsened until it fits."""
    start = layout.first_bin[unsigned(feature)]
    edges = at.edges + start
    used = int(vector[unsigned(at.used + feature)])
    width = vector[unsigned(at.widths + feature)]
    place = count_edges_below(vector, edges, used, value)
    if (place < used) & in_bin(value, vector[unsigned(edges + place)], width):
        return start + place

    counts = at.counts + start * at.n_classes
    _open_up(vector, edges + place, edges + used, 1)
    _open_up(vector, counts + place * at.n_classes, counts + used * at.n_classes, at.n_classes)
    vector[unsigned(edges + place)] = _edge_above(value, width)
    vector[unsigned(at.used + feature)] = used + 1
    if used < MAX_BINS:
        return start + place

    while vector[at.used + feature] > MAX_BINS:
        coarsen(layout, vector, feature, _next_width(vector, edges, vector[at.widths + feature]))
    return start + count_edges_below(vector, edges, int(vector[at.used + feature]), value)


@linked_kernel
def coarsen(layout: LeafLayout, vector: np.ndarray, feature: int, width: float) -> None:
    """Move a feature to a wider grid, adding up the bins that fall together."""
    at = starts_of(layout)
    start = layout.first_bin[feature]
    target = start - 1
    latest = math.nan
    for source in range(start, start + int(vector[at.used + feature])):
        edge = _edge_above(vector[unsigned(at.edges + source)], width)
        target += edge != latest
        latest = edge
        vector[unsigned(at.edges + source)] = 0.0
        vector[unsigned(at.edges + target)] = edge
        for label in range(at.n_classes):
            count = vector[unsigned(at.counts + source * at.n_classes + label)]
            vector[unsigned(at.counts + source * at.n_classes + label)] = 0.0
            vector[unsigned(at.counts + target * at.n_classes + label)] += count
    vector[at.widths + feature] = width
    vector[at.used + feature] = target + 1 - start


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
def _open_up(vector: np.ndarray, start: int, stop: int, distance: int) -> None:
    """Move `vector[start:stop]` up by `distance` places, and leave zeros in the space that this opens."""
    # A store in pieces would branch unpredictably, so the lanes that are not moved get what they had.
    for top in range(stop, start, -LANES):
        first = max(top - LANES, 0)
        is_moved = first_lanes(top - first) & ~first_lanes(start - first)
        kept = load(vector, first + distance, LANES)
        store(vector, first + distance, LANES, where(is_moved, load(vector, first, LANES), kept))
    for place in range(start, start + distance):
        vector[unsigned(place)] = 0.0


@hot_kernel
def _next_width(vector: np.ndarray, edges: int, width: float) -> float:
    """Return the next width to try for an overfull grid. A width below the least distance joins no bins."""
    nearest = math.inf
    for place in range(edges, edges + MAX_BINS, LANES):
        nearest = min(nearest, -greatest(load(vector, place, LANES) - load(vector, place + 1, LANES)))
    if nearest < 4.0 * width:
        return 2.0 * width
    return max(2.0 ** np.floor(math.log2(nearest)), FINEST_WIDTH)


@hot_kernel
def _edge_above(value: float, width: float) -> float:
    """Return the upper edge of a value's bin."""
    edge = np.ceil(value / width) * width if width > 0.0 else value
    # A tiny quotient rounds to zero. Adding zero turns -0.0 into 0.0, so that equal grids have equal bits.
    return edge + (width if edge < value else 0.0)


@hot_kernel
def edges_above(values: Lanes, widths: Lanes) -> Lanes:
    """Do as `_edge_above` does, in each lane."""
    edges = where(widths > 0.0, rounded_up(values / widths) * widths, values)
    return edges + where(edges < values, widths, 0.0)
