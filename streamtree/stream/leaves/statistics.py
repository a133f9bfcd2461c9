"""Leaf statistics that need no ranges and merge in any order.

A numeric feature is counted on the finest power-of-two grid on which its values occupy at most
`MAX_BINS` cells. That grid depends only on the set of values, and a coarser cell is a union of
finer ones, so sums come out the same in every order. A wild reading takes just one cell.
"""

import math

import numpy as np

from streamtree._kernel import hot_kernel, lean_kernel
from streamtree.stream.leaves.layout import (
    MAX_BINS,
    LeafLayout,
    Starts,
    Statistics,
    count_categories,
    count_features,
    statistics_of,
    unsigned,
)

# Values count as if they were within these bounds, so that no square or quotient overflows.
LARGEST = 1e100
FINEST_WIDTH = 2.0**-400
_MISSING, _NEW = -1, -2


@hot_kernel
def count_row(
    layout: LeafLayout,
    at: Starts,
    vector: np.ndarray,
    row: np.ndarray,
    label: int,
    weight: float,
    cells: np.ndarray,
) -> None:
    """`cells` is scratch space. Finding all cells before writing to any lets the searches overlap."""
    any_new = _find_cells(layout, at, vector, row, cells)
    vector[unsigned(label)] += weight
    if any_new:
        for feature in range(len(row)):
            if cells[feature] == _NEW:
                value = min(max(row[feature], -LARGEST), LARGEST)
                cells[feature] = _cell_for(layout, vector, feature, value)
    for feature in range(len(row)):
        if cells[feature] >= 0:
            vector[unsigned(at.counts + cells[feature] * layout.n_classes + label)] += weight


@hot_kernel
def _find_cells(
    layout: LeafLayout, at: Starts, vector: np.ndarray, row: np.ndarray, cells: np.ndarray
) -> bool:
    """Fill in each value's cell, and say whether any is `_NEW`."""
    any_categorical, any_new = at.category_counts < at.weight_until_stale, False
    for feature in range(len(row)):
        value, start = row[feature], layout.first_bin[feature]
        used = vector[unsigned(at.used + feature)]
        room = count_categories(layout, feature) if any_categorical else 0
        if room:
            cells[feature] = _MISSING
            if 0 <= value < room:
                cells[feature], vector[unsigned(at.used + feature)] = start + int(value), max(used, value + 1)
            continue
        width, edges = vector[unsigned(at.widths + feature)], at.edges + start
        place = _likely_place(vector, edges, int(used), width, value)
        if not (place < unsigned(int(used)) and _inside(value, vector[unsigned(edges) + place], width)):
            place = unsigned(_edges_below(vector, edges, int(used), value))
            if not (place < unsigned(int(used)) and _inside(value, vector[unsigned(edges) + place], width)):
                cells[feature] = _MISSING if math.isnan(value) else _NEW
                any_new |= not math.isnan(value)
                continue
        cells[feature] = unsigned(start) + place
    return any_new


@lean_kernel
def add_scaled(layout: LeafLayout, vector: np.ndarray, other: np.ndarray, factor: float) -> None:
    """`vector += factor * other`, on the finest grids that hold both."""
    ours, theirs = statistics_of(layout, vector), statistics_of(layout, other)
    n_classes = layout.n_classes
    head, n_counts = n_classes + len(ours.hits), len(ours.counts)
    same_grids = _are_equal(vector[head + n_counts :], other[head + n_counts :])
    for at in range(head + n_counts if same_grids else head):
        vector[at] += factor * other[at]
    if same_grids:
        return
    for feature in range(count_features(layout)):
        start, n_cells = layout.first_bin[feature], int(theirs.used[feature])
        if count_categories(layout, feature):
            ours.used[feature] = max(ours.used[feature], n_cells)
        elif not _align(layout, vector, other, feature):
            cell = start
            for source in range(start, start + n_cells):
                edge = theirs.edges[source]
                while cell < start + ours.used[feature] and ours.edges[cell] < edge:
                    cell += 1
                if not _holds(ours, start, feature, cell, edge):
                    cell = _cell_for(layout, vector, feature, edge)
                for label in range(n_classes):
                    ours.counts[cell * n_classes + label] += (
                        factor * theirs.counts[source * n_classes + label]
                    )
            continue
        target = ours.counts[start * n_classes : (start + n_cells) * n_classes]
        added = theirs.counts[start * n_classes :]
        for at in range(len(target)):
            target[at] += factor * added[at]


@hot_kernel
def _are_equal(ours: np.ndarray, theirs: np.ndarray) -> bool:
    differences = 0
    for at in range(len(ours)):
        differences += ours[at] != theirs[at]
    return differences == 0


@hot_kernel
def _align(layout: LeafLayout, vector: np.ndarray, other: np.ndarray, feature: int) -> bool:
    """Make our grid at least as coarse as theirs, and say whether their cells are our first ones."""
    ours, theirs = statistics_of(layout, vector), statistics_of(layout, other)
    if ours.widths[feature] < theirs.widths[feature]:
        _regrid(layout, vector, feature, theirs.widths[feature])
    start, n_cells = layout.first_bin[feature], int(theirs.used[feature])
    our_edges, their_edges = ours.edges[start : start + n_cells], theirs.edges[start:]
    if ours.used[feature] == 0 and ours.widths[feature] == theirs.widths[feature]:
        ours.used[feature] = n_cells
        for cell in range(n_cells):
            our_edges[cell] = their_edges[cell]
    differences = int(ours.used[feature] < n_cells)
    for cell in range(len(our_edges)):
        differences += our_edges[cell] != their_edges[cell]
    return differences == 0


@hot_kernel
def _edges_below(vector: np.ndarray, first: int, used: int, value: float) -> int:
    # Counting has no branch to mispredict, and so beats a binary search.
    below = 0
    for place in range(used):
        below += vector[unsigned(first + place)] < value
    return below


@hot_kernel
def _likely_place(vector: np.ndarray, first: int, used: int, width: float, value: float) -> np.uint64:
    """Right for a feature of two values, and for a grid with no gap between the value and its middle."""
    if width == 0.0:
        return unsigned(vector[unsigned(first)] < value)
    middle = used >> 1
    steps = np.ceil((value - vector[unsigned(first + middle)]) / width)
    return unsigned(middle + int(steps) if abs(steps) < MAX_BINS else 0)


@hot_kernel
def _inside(value: float, edge: float, width: float) -> bool:
    return (edge == value) | ((edge - width < value) & (value < edge))


@hot_kernel
def _holds(statistics: Statistics, start: int, feature: int, cell: int, value: float) -> bool:
    in_use = cell < start + statistics.used[feature]
    return in_use & _inside(value, statistics.edges[cell], statistics.widths[feature])


@hot_kernel
def edge_above(value: float, width: float) -> float:
    edge = np.ceil(value / width) * width if width > 0.0 else value
    # A tiny quotient rounds to zero. Adding zero turns -0.0 into 0.0, so that equal grids have equal bits.
    return edge + (width if edge < value else 0.0)


@lean_kernel
def _cell_for(layout: LeafLayout, vector: np.ndarray, feature: int, value: float) -> int:
    """A value's cell. If that is new it is added, and the grid is coarsened until it fits."""
    statistics = statistics_of(layout, vector)
    start, n_classes = layout.first_bin[feature], layout.n_classes
    used = int(statistics.used[feature])
    opened = start + _edges_below(statistics.edges, start, used, value)
    if _holds(statistics, start, feature, opened, value):
        return opened
    for cell in range(start + used, opened, -1):
        statistics.edges[unsigned(cell)] = statistics.edges[unsigned(cell - 1)]
    for at in range((start + used) * n_classes - 1, opened * n_classes - 1, -1):
        statistics.counts[unsigned(at + n_classes)] = statistics.counts[unsigned(at)]
    for label in range(n_classes):
        statistics.counts[opened * n_classes + label] = 0.0
    statistics.edges[opened] = edge_above(value, statistics.widths[feature])
    statistics.used[feature] += 1
    if used < MAX_BINS:
        return opened
    while statistics.used[feature] > MAX_BINS:
        # No two cells can join at a width below the least distance between them.
        nearest = np.inf
        for cell in range(start, start + MAX_BINS):
            nearest = min(nearest, statistics.edges[cell + 1] - statistics.edges[cell])
        width = 2.0 ** np.floor(math.log2(nearest))
        _regrid(layout, vector, feature, max(width, 2.0 * statistics.widths[feature], FINEST_WIDTH))
    return start + _edges_below(statistics.edges, start, int(statistics.used[feature]), value)


@lean_kernel
def _regrid(layout: LeafLayout, vector: np.ndarray, feature: int, width: float) -> None:
    statistics = statistics_of(layout, vector)
    start, n_classes = layout.first_bin[feature], layout.n_classes
    last = start - 1
    for cell in range(start, start + int(statistics.used[feature])):
        edge = edge_above(statistics.edges[cell], width)
        statistics.edges[cell] = 0.0
        if last < start or statistics.edges[last] != edge:
            last += 1
        statistics.edges[last] = edge
        if last < cell:
            for label in range(n_classes):
                statistics.counts[last * n_classes + label] += statistics.counts[cell * n_classes + label]
                statistics.counts[cell * n_classes + label] = 0.0
    statistics.widths[feature] = width
    statistics.used[feature] = last + 1 - start
