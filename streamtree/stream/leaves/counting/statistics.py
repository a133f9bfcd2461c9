"""A leaf's statistics: a histogram of the classes for each feature. Rows and other leaves add to them.

A categorical feature has a bin for each category, and a numeric one has the bins of `grids`. The bins
come out the same in whatever order rows are counted and leaves are added, with one exception. Spikes of many
sizes would each take a bin and leave too few for the real readings, so they are made to share a few.
"""

import math

import numpy as np

from streamtree._jit.intrinsics import prefetch, trailing_zeros
from streamtree._jit.kernels import hot_kernel, linked_kernel
from streamtree._jit.lanes import LANES, bits_of, first_lanes, load, spread, store, sum_of, where
from streamtree.stream.leaves.counting.blocks import add_blocks
from streamtree.stream.leaves.counting.grids import (
    bin_for,
    bin_holds,
    clipped,
    coarsen,
    edges_above,
    merge_bins,
)
from streamtree.stream.leaves.counting.linear_sums import add_multiple
from streamtree.stream.leaves.counting.ranges import bin_weight, histogram_of, is_wild_bin, usual_range
from streamtree.stream.leaves.layout import (
    MAX_BINS,
    LeafLayout,
    Starts,
    count_categories,
    count_features,
    has_categories,
    starts_of,
    statistics_of,
    unsigned,
)

# In place of the bin of a missing reading.
NO_BIN = -1
# Wild readings may take this many of a feature's bins.
_MOST_WILD_BINS = 6
# Until a grid is full, its wild bins are looked for only if it has gaps of this many bins.
_WIDE_GAP_BINS = 64


@hot_kernel
def fill_edges(at: Starts, vector: np.ndarray, row: np.ndarray, edges: np.ndarray) -> None:
    """Fill `edges` with the upper edge of each reading's bin, on the grids of the statistics `vector`.

    `edges` must have `LANES` places to spare.
    """
    for first in range(0, len(row), LANES):
        values = load(row, first, len(row) - first)
        widths = load(vector, at.widths + first, len(row) - first)
        store(edges, first, LANES, edges_above(values, widths))


@hot_kernel
def find_bins(
    layout: LeafLayout, at: Starts, vector: np.ndarray, row: np.ndarray, edges: np.ndarray, bins: np.ndarray
) -> None:
    """Fill `bins` with where each reading's bin starts in the statistics `vector`, which gains any new ones.

    `edges` are from `fill_edges`. The bins are fetched into the cache, so it pays to count in them later.
    """
    for feature in range(len(row)):
        bin_index = _find_bin(layout, at, vector, row, edges, feature)
        bins[feature] = NO_BIN if bin_index == NO_BIN else at.counts + bin_index * at.n_classes
        prefetch(vector, bins[feature])


@hot_kernel
def _find_bin(
    layout: LeafLayout, at: Starts, vector: np.ndarray, row: np.ndarray, edges: np.ndarray, feature: int
) -> int:
    start = layout.first_bin[feature]
    used = int(vector[unsigned(at.used + feature)])
    room = count_categories(layout, feature) if has_categories(at) else 0
    if room:
        if not 0 <= row[feature] < room:
            return NO_BIN
        vector[unsigned(at.used + feature)] = max(used, row[feature] + 1)
        return start + int(row[feature])
    # Comparing all edges has no branch to mispredict, and so beats a binary search. Unused ones come last.
    matches = bits_of(load(vector, at.edges + start, LANES) == edges[feature])
    if used > LANES:
        for place in range(LANES, MAX_BINS, LANES):
            matches |= bits_of(load(vector, at.edges + start + place, LANES) == edges[feature]) << place
    place = trailing_zeros(unsigned(matches))
    if place < used:
        return start + place
    return NO_BIN if math.isnan(row[feature]) else _add_bin(layout, vector, feature, clipped(row[feature]))


@linked_kernel
def _add_bin(layout: LeafLayout, vector: np.ndarray, feature: int, value: float) -> int:
    """Return the bin for a value that had none. Two wild bins may merge to make room for it."""
    at = starts_of(layout)
    used = int(vector[unsigned(at.used + feature)])
    width = vector[unsigned(at.widths + feature)]
    # The fences take long to find, so first count the gaps that scattered spikes would leave.
    least_gap = width * (1 if used == MAX_BINS else _WIDE_GAP_BINS)
    edges = at.edges + layout.first_bin[unsigned(feature)]
    gaps = spread(0.0)
    for place in range(0, MAX_BINS, LANES):
        steps = load(vector, edges + place + 1, LANES) - load(vector, edges + place, LANES)
        gaps += where((steps > least_gap) & first_lanes(used - 1 - place), 1.0, 0.0)
    if width > 0.0 and sum_of(gaps) > _MOST_WILD_BINS:
        bins = histogram_of(layout, at, vector, feature)
        _, _, wild_low, wild_high = usual_range(bins)
        n_wild = source = target = 0
        least = math.inf
        for place in range(len(bins.edges)):
            weight = bin_weight(bins, place)
            # Differences between two leaves' statistics have negative counts, and no bulk to go by.
            n_wild -= MAX_BINS * (weight < 0.0)
            if is_wild_bin(bins, place, wild_low, wild_high):
                n_wild += 1
                inward = place + 1 if bins.edges[place] < wild_low else place - 1
                if weight < least and is_wild_bin(bins, inward, wild_low, wild_high):
                    least, source, target = weight, place, inward
        if n_wild > _MOST_WILD_BINS:
            merge_bins(layout, vector, feature, source, target)
    return bin_for(layout, at, vector, feature, value)


@hot_kernel
def widen_range(vector: np.ndarray, start: int, least: float, most: float) -> None:
    """Widen the `target_range` at `vector[start]` to include these targets."""
    is_blank = vector[start] == 0.0 and vector[start + 1] == 0.0
    vector[start] = least if is_blank else min(vector[start], least)
    vector[start + 1] = most if is_blank else max(vector[start + 1], most)


@hot_kernel
def join_ranges(vector: np.ndarray, start: int, other: np.ndarray, other_start: int) -> None:
    """Widen one `target_range` to include another, unless that is blank."""
    if other[other_start] != 0.0 or other[other_start + 1] != 0.0:
        widen_range(vector, start, other[other_start], other[other_start + 1])


@linked_kernel
def add_scaled(layout: LeafLayout, vector: np.ndarray, other: np.ndarray, factor: float) -> None:
    """Add `factor` times another leaf's statistics to `vector`, on the finest grids that hold both."""
    at = starts_of(layout)
    add_blocks(vector[at.linear_sums :], other[at.linear_sums :], factor, at.n_classes, at.n_linear)
    if layout.regression:
        join_ranges(vector, at.counted_range, other, at.counted_range)
    # If the grids (edges, widths, used) are the same, all before them just adds up.
    if _are_equal(vector[at.edges : at.counted_range], other[at.edges :]):
        _add_each(vector[: at.edges], other, factor)
        return
    _add_each(vector[: at.counts], other, factor)
    ours = statistics_of(layout, vector)
    theirs = statistics_of(layout, other)
    for feature in range(count_features(layout)):
        n_bins = int(theirs.used[feature])
        if count_categories(layout, feature):
            ours.used[feature] = max(ours.used[feature], n_bins)
        elif not _align(layout, vector, other, feature):
            _add_bin_by_bin(layout, vector, other, feature, factor)
            continue
        first = layout.first_bin[feature] * layout.n_classes
        _add_each(ours.counts[first : first + n_bins * layout.n_classes], theirs.counts[first:], factor)


@hot_kernel
def _add_each(target: np.ndarray, added: np.ndarray, factor: float) -> None:
    add_multiple(target, 0, factor, added, len(target))


@hot_kernel
def _add_bin_by_bin(
    layout: LeafLayout, vector: np.ndarray, other: np.ndarray, feature: int, factor: float
) -> None:
    """Add each of their bins to the one of ours that holds its edge, which is made if need be."""
    ours = statistics_of(layout, vector)
    theirs = statistics_of(layout, other)
    n_classes = layout.n_classes
    start = layout.first_bin[feature]
    target = start
    for source in range(start, start + int(theirs.used[feature])):
        edge = theirs.edges[source]
        while target < start + ours.used[feature] and ours.edges[target] < edge:
            target += 1
        if not bin_holds(ours, start, feature, target, edge):
            target = _add_bin(layout, vector, feature, edge)
        for label in range(n_classes):
            ours.counts[target * n_classes + label] += factor * theirs.counts[source * n_classes + label]


@hot_kernel
def _are_equal(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Return whether `theirs` starts with all of `ours`."""
    differences = 0
    for index in range(0, len(ours), LANES):
        differences |= bits_of(load(ours, index, len(ours) - index) != load(theirs, index, len(ours) - index))
    return differences == 0


@hot_kernel
def _align(layout: LeafLayout, vector: np.ndarray, other: np.ndarray, feature: int) -> bool:
    """Make our grid at least as coarse as theirs, and return whether their bins are our first ones."""
    ours = statistics_of(layout, vector)
    theirs = statistics_of(layout, other)
    if ours.widths[feature] < theirs.widths[feature]:
        coarsen(layout, vector, feature, theirs.widths[feature])
    start = layout.first_bin[feature]
    n_bins = int(theirs.used[feature])
    our_edges = ours.edges[start : start + n_bins]
    their_edges = theirs.edges[start:]
    if ours.used[feature] == 0 and ours.widths[feature] == theirs.widths[feature]:
        ours.used[feature] = n_bins
        for place in range(n_bins):
            our_edges[place] = their_edges[place]
    return (ours.used[feature] >= n_bins) & _are_equal(our_edges, their_edges)
