"""A leaf's statistics: a histogram of the classes for each feature. Rows and other leaves add to them.

A categorical feature has a bin for each category, and a numeric one has the bins of `grids`. The bins
come out the same in whatever order rows are counted and leaves are added.
"""

import math

import numpy as np

from streamtree._kernel import hot_kernel, linked_kernel
from streamtree.stream.leaves.grids import (
    bin_for,
    bin_holds,
    clipped,
    coarsen,
    count_edges_below,
    in_bin,
    likely_place,
)
from streamtree.stream.leaves.layout import (
    LeafLayout,
    Starts,
    count_categories,
    count_features,
    has_categories,
    starts_of,
    statistics_of,
    unsigned,
)
from streamtree.stream.leaves.linear_sums import add_sums

# In place of a bin: the value is counted in none, or its bin has yet to be made.
_MISSING = -1
_NEW = -2


@hot_kernel
def count_row(
    layout: LeafLayout,
    at: Starts,
    vector: np.ndarray,
    row: np.ndarray,
    label: int,
    weight: float,
    bins: np.ndarray,
) -> None:
    """Add a row to the statistics in `vector`. `bins` is scratch space."""
    # Finding all bins before writing to any lets the processor overlap the searches.
    any_new = _find_bins(layout, at, vector, row, bins)
    vector[unsigned(label)] += weight
    if any_new:
        for feature in range(len(row)):
            if bins[feature] == _NEW:
                bins[feature] = bin_for(layout, vector, feature, clipped(row[feature]))
    for feature in range(len(row)):
        if bins[feature] >= 0:
            vector[unsigned(at.counts + bins[feature] * layout.n_classes + label)] += weight


@hot_kernel
def _find_bins(layout: LeafLayout, at: Starts, vector: np.ndarray, row: np.ndarray, bins: np.ndarray) -> bool:
    """Fill in each value's bin, and say whether any is `_NEW`. A category's bin is marked as used."""
    any_categorical = has_categories(at)
    any_new = False
    for feature in range(len(row)):
        value = row[feature]
        start = layout.first_bin[feature]
        used = vector[unsigned(at.used + feature)]
        room = count_categories(layout, feature) if any_categorical else 0
        if room:
            bins[feature] = _MISSING
            if 0 <= value < room:
                bins[feature] = start + int(value)
                vector[unsigned(at.used + feature)] = max(used, value + 1)
            continue
        width = vector[unsigned(at.widths + feature)]
        first_edge = at.edges + start
        n_bins = int(used)
        # Guess the bin, and search only if the guess is wrong.
        place = likely_place(vector, first_edge, n_bins, width, value)
        if not (place < unsigned(n_bins) and in_bin(value, vector[unsigned(first_edge) + place], width)):
            place = unsigned(count_edges_below(vector, first_edge, n_bins, value))
            if not (place < unsigned(n_bins) and in_bin(value, vector[unsigned(first_edge) + place], width)):
                bins[feature] = _MISSING if math.isnan(value) else _NEW
                any_new |= not math.isnan(value)
                continue
        bins[feature] = unsigned(start) + place
    return any_new


@linked_kernel
def add_scaled(layout: LeafLayout, vector: np.ndarray, other: np.ndarray, factor: float) -> None:
    """`vector += factor * other` for two leaves' statistics, on the finest grids that hold both."""
    at = starts_of(layout)
    add_sums(vector[at.linear_sums :], other[at.linear_sums :], factor, at.n_classes, at.n_linear)
    # If the grids (edges, widths, used) are the same, all before them just adds up.
    if _are_equal(vector[at.edges : at.linear_sums], other[at.edges :]):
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
    for index in range(len(target)):
        target[index] += factor * added[index]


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
            target = bin_for(layout, vector, feature, edge)
        for label in range(n_classes):
            ours.counts[target * n_classes + label] += factor * theirs.counts[source * n_classes + label]


@hot_kernel
def _are_equal(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether `theirs` starts with all of `ours`. With no early exit, the loop runs on vector units."""
    differences = 0
    for index in range(len(ours)):
        differences += ours[index] != theirs[index]
    return differences == 0


@hot_kernel
def _align(layout: LeafLayout, vector: np.ndarray, other: np.ndarray, feature: int) -> bool:
    """Make our grid at least as coarse as theirs, and say whether their bins are our first ones."""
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
