"""Leaf statistics that need no ranges and merge in any order.

A numeric feature is counted on the finest power-of-two grid on which its values occupy at most
`MAX_CELLS` cells. That grid depends only on the set of values, and a coarser cell is a union of
finer ones, so sums come out the same in every order. A wild reading takes just one cell.
"""

import math

import numpy as np

from streamtree._kernel import fixed_types, hot_kernel, lean_kernel
from streamtree.stream.layout import (
    MAX_CELLS,
    Layout,
    Statistics,
    count_categories,
    count_features,
    statistics_of,
)

# Values count as if they were within these bounds, so that no square or quotient overflows.
LARGEST = 1e100
FINEST_WIDTH = 2.0**-400


@hot_kernel
def count_row(layout: Layout, vector: np.ndarray, row: np.ndarray, label: int, weight: float) -> None:
    statistics = statistics_of(layout, vector)
    statistics.class_weights[label] += weight
    for feature in range(len(row)):
        value = row[feature]
        if math.isnan(value):
            continue
        start = layout.first_cell[feature]
        room = count_categories(layout, feature)
        if room:
            if 0 <= value < room:
                statistics.counts[(start + int(value)) * layout.n_classes + label] += weight
                statistics.used[feature] = max(statistics.used[feature], value + 1)
            continue
        value = min(max(value, -LARGEST), LARGEST)
        cell = _likely_cell(statistics, start, feature, value)
        if not _holds(statistics, start, feature, cell, value):
            cell = _cell_for(layout, vector, feature, value)
        statistics.counts[cell * layout.n_classes + label] += weight


@fixed_types
@lean_kernel
def add_scaled(layout: Layout, vector: np.ndarray, other: np.ndarray, factor: float) -> None:
    """`vector += factor * other`, on the finest grids that hold both."""
    ours, theirs = statistics_of(layout, vector), statistics_of(layout, other)
    n_classes = layout.n_classes
    for at in range(n_classes + len(ours.hits)):
        vector[at] += factor * other[at]
    for feature in range(count_features(layout)):
        start, n_cells = layout.first_cell[feature], int(theirs.used[feature])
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
def _align(layout: Layout, vector: np.ndarray, other: np.ndarray, feature: int) -> bool:
    """Make our grid at least as coarse as theirs, and say whether their cells are our first ones."""
    ours, theirs = statistics_of(layout, vector), statistics_of(layout, other)
    if ours.widths[feature] < theirs.widths[feature]:
        _regrid(layout, vector, feature, theirs.widths[feature])
    start, n_cells = layout.first_cell[feature], int(theirs.used[feature])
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
def _first_edge_from(statistics: Statistics, start: int, feature: int, value: float) -> int:
    # Counting has no branch to mispredict, and so beats a binary search.
    edges, below = statistics.edges[start : start + int(statistics.used[feature])], 0
    for cell in range(len(edges)):
        below += edges[cell] < value
    return start + below


@hot_kernel
def _likely_cell(statistics: Statistics, start: int, feature: int, value: float) -> int:
    """The value's cell, unless there is a gap in the grid between it and the middle."""
    width = statistics.widths[feature]
    if width == 0.0:
        return _first_edge_from(statistics, start, feature, value)
    middle = int(statistics.used[feature]) >> 1
    steps = np.ceil((value - statistics.edges[start + middle]) / width)
    return start + int(min(max(middle + steps, 0.0), float(MAX_CELLS)))


@hot_kernel
def _holds(statistics: Statistics, start: int, feature: int, cell: int, value: float) -> bool:
    edge = statistics.edges[cell]
    inside = (edge == value) | ((edge - statistics.widths[feature] < value) & (value < edge))
    return inside & (cell < start + statistics.used[feature])


@hot_kernel
def edge_above(value: float, width: float) -> float:
    # Adding zero turns -0.0 into 0.0, so that equal grids are equal bit for bit.
    return (np.ceil(value / width) * width if width > 0.0 else value) + 0.0


@lean_kernel
def _cell_for(layout: Layout, vector: np.ndarray, feature: int, value: float) -> int:
    """A value's cell. If that is new it is added, and the grid is coarsened until it fits."""
    statistics = statistics_of(layout, vector)
    start, n_classes = layout.first_cell[feature], layout.n_classes
    opened = _first_edge_from(statistics, start, feature, value)
    if _holds(statistics, start, feature, opened, value):
        return opened
    for cell in range(start + int(statistics.used[feature]), opened, -1):
        statistics.edges[cell] = statistics.edges[cell - 1]
        for at in range(cell * n_classes, (cell + 1) * n_classes):
            statistics.counts[at] = statistics.counts[at - n_classes]
            statistics.counts[at - n_classes] = 0.0
    statistics.edges[opened] = edge_above(value, statistics.widths[feature])
    statistics.used[feature] += 1
    while statistics.used[feature] > MAX_CELLS:
        # No two cells can join at a width below the least distance between them.
        nearest = np.inf
        for cell in range(start, start + MAX_CELLS):
            nearest = min(nearest, statistics.edges[cell + 1] - statistics.edges[cell])
        width = 2.0 ** np.floor(math.log2(nearest))
        _regrid(layout, vector, feature, max(width, 2.0 * statistics.widths[feature], FINEST_WIDTH))
    return _first_edge_from(statistics, start, feature, value)


@lean_kernel
def _regrid(layout: Layout, vector: np.ndarray, feature: int, width: float) -> None:
    statistics = statistics_of(layout, vector)
    start, n_classes = layout.first_cell[feature], layout.n_classes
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
