"""Class histograms of binned features, for the rows of one node.

Most nodes hold a handful of rows. So nothing here visits every bin or every class: a histogram is
read, and wiped, only at its occupied bins and at the classes present in the node.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from streamtree.tree.bins import MISSING_BIN, N_BINS, BinnedRows
from streamtree.tree.steps import step

# One pass over the rows fills this many features' histograms, whose additions then overlap in the processor.
LANES = 4
# The padding keeps the same bin of different classes out of one cache set.
CLASS_STRIDE = LANES * N_BINS + 8

# `cell` is the row's class times CLASS_STRIDE.
SAMPLE = np.dtype([("row", np.uint32), ("cell", np.uint32), ("weight", np.float64)], align=True)


class Histograms(NamedTuple):
    """A *slot* is `lane * N_BINS + bin`. All is zero between uses."""

    weights: np.ndarray  # float64, at a class's cell + slot
    sizes: np.ndarray  # uint32, rows at each slot


def empty_histograms(n_classes: int) -> Histograms:
    return Histograms(np.zeros(n_classes * CLASS_STRIDE), np.zeros(LANES * N_BINS, np.uint32))


@step
def add(histograms: Histograms, slot: int, cell: int, weight: float) -> None:
    histograms.weights[np.uint64(cell) + np.uint64(slot)] += weight
    histograms.sizes[np.uint64(slot)] += np.uint32(1)


@step
def fill_dense(histograms: Histograms, data: BinnedRows, samples: np.ndarray, features: np.ndarray) -> None:
    """Count the samples into one lane for each of up to four features."""
    bins, starts, lanes = data.bins, data.starts, len(features)
    first, second = starts[features[0]], starts[features[min(1, lanes - 1)]]
    third, fourth = starts[features[min(2, lanes - 1)]], starts[features[lanes - 1]]
    for at in range(len(samples)):
        row = samples[at].row * np.uint64(data.row_stride)
        cell, weight = samples[at].cell, samples[at].weight
        add(histograms, bins[first + row], cell, weight)
        if lanes > 1:
            add(histograms, bins[second + row] + N_BINS, cell, weight)
        if lanes > 2:
            add(histograms, bins[third + row] + 2 * N_BINS, cell, weight)
        if lanes > 3:
            add(histograms, bins[fourth + row] + 3 * N_BINS, cell, weight)


@step
def list_occupied(sizes: np.ndarray, lane: int, n_bins: int, slots: np.ndarray) -> int:
    """Write the lane's occupied slots in order, the missing values' last, and return their number."""
    count = 0
    for base in range(lane * N_BINS, lane * N_BINS + n_bins, 32):
        occupied = np.uint32(0)
        for offset in range(32):
            occupied = np.uint32(occupied | np.uint32(sizes[np.uint64(base + offset)] != 0) << offset)
        while occupied:
            slots[np.uint64(count)] = base + _trailing_zeros(occupied)
            occupied = np.uint32(occupied & (occupied - 1))
            count += 1
    missing = lane * N_BINS + MISSING_BIN
    if n_bins <= N_BINS - 32 and sizes[missing]:
        slots[count] = missing
        count += 1
    return count


@step
def wipe(histograms: Histograms, slots: np.ndarray, cells: np.ndarray) -> None:
    for slot in slots:
        histograms.sizes[slot] = 0
        for cell in cells:
            histograms.weights[np.uint64(cell) + slot] = 0.0


@intrinsic
def _trailing_zeros(typing_context: Any, word: Any = None) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(types.boolean, False).type(0))

    return word(word), generate
