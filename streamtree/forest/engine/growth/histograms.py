"""Class histograms of binned features, for the rows of one node.

Most nodes hold a handful of rows. So nothing here visits every bin or every class: a histogram is
read, and wiped, only at its occupied bins and at the classes present in the node. Where even those
outnumber the rows, each bin holds a *chain* of its rows in place of their sums.
"""

from typing import NamedTuple

import numpy as np

from streamtree._jit.intrinsics import WORD_BITS, nonzero_bits, prefetch, trailing_zeros
from streamtree._jit.kernels import hot_kernel
from streamtree.forest.engine.bins import N_BINS, BinnedRows

# One pass over the rows fills this many features' histograms. A *slot* is `lane * N_BINS + bin`.
LANES = 4
N_SLOTS = LANES * N_BINS
# After its slots each class has spare room, which also keeps different classes out of one cache set.
CLASS_STRIDE = N_SLOTS + 8
LONGEST_CHAIN = 2048
_ROWS_AHEAD = 32
_CACHED_BYTES = 1 << 23

# A row of a tree's bag. `row` is its offset in a column. `class_start` is its class times CLASS_STRIDE,
# which is where that class's slots start in `Histograms.weights`.
SAMPLE = np.dtype([("row", np.uint32), ("class_start", np.uint32), ("weight", np.float64)], align=True)


class Histograms(NamedTuple):
    """The histograms of up to LANES features. All but `links` are zero at every slot between uses."""

    occupied: np.ndarray  # uint8, 1 at each slot that has a row
    weights: np.ndarray  # float64, at class_start + slot
    sizes: np.ndarray  # uint32, the rows at each slot; empty where no rule needs them
    heads: np.ndarray  # uint32, each slot's last sample, counted from 1
    links: np.ndarray  # uint32, samples x lanes: the sample before it in its slot


def empty_histograms(n_classes: int, count_rows: bool) -> Histograms:
    """Allocate zeroed histograms. With `count_rows`, they count rows as well as adding up weights."""
    return Histograms(
        np.zeros(N_SLOTS, np.uint8),
        np.zeros(n_classes * CLASS_STRIDE),
        np.zeros(N_SLOTS * count_rows, np.uint32),
        np.zeros(N_SLOTS, np.uint32),
        np.empty((LONGEST_CHAIN + 1) * LANES, np.uint32),
    )


class Columns(NamedTuple):
    """Where to find up to four features: a sample's bin is `bins[starts[lane] + sample.row]`."""

    bins: np.ndarray
    starts: tuple[int, int, int, int]
    lanes: int
    scattered: bool


@hot_kernel
def columns_of(data: BinnedRows, features: np.ndarray, by_row: bool) -> Columns:
    """Locate the features' bins, in the copy by rows or by columns. Unused lanes repeat the last feature."""
    starts = data.starts[data.n_features * by_row :]
    last = len(features) - 1
    second = features[np.uint64(min(1, last))]
    third = features[np.uint64(min(2, last))]
    own_starts = starts[features[0]], starts[second], starts[third], starts[features[last]]
    return Columns(data.bins, own_starts, last + 1, is_scattered(data, by_row))


@hot_kernel
def is_scattered(data: BinnedRows, by_row: bool) -> bool:
    """Return whether a node's rows lie far apart in data too large for the cache, so need prefetching."""
    return bool(by_row) and len(data.bins) > _CACHED_BYTES


@hot_kernel
def fetch_ahead(bins: np.ndarray, start: int, samples: np.ndarray, at: int) -> None:
    """Prefetch the bin of a sample that comes a little after sample `at`."""
    prefetch(bins, start + samples[np.uint64(min(at + _ROWS_AHEAD, len(samples) - 1))].row)


@hot_kernel
def fill(histograms: Histograms, columns: Columns, samples: np.ndarray, chained: bool) -> None:
    """Count the samples into one lane for each feature."""
    bins, (first, second, third, fourth), lanes, scattered = columns
    # The lanes are written out, as an inner loop over them would cost more than their work.
    if chained:
        for at in range(len(samples)):
            row = samples[at].row
            _link(histograms, 0, bins[first + row], at)
            if lanes > 1:
                _link(histograms, 1, bins[second + row], at)
            if lanes > 2:
                _link(histograms, 2, bins[third + row], at)
            if lanes > 3:
                _link(histograms, 3, bins[fourth + row], at)
        return
    for at in range(len(samples)):
        if scattered:
            fetch_ahead(bins, first, samples, at)
            fetch_ahead(bins, second, samples, at)
        row = samples[at].row
        class_start = samples[at].class_start
        weight = samples[at].weight
        _add(histograms, 0, bins[first + row], class_start, weight)
        if lanes > 1:
            _add(histograms, 1, bins[second + row], class_start, weight)
        if lanes > 2:
            _add(histograms, 2, bins[third + row], class_start, weight)
        if lanes > 3:
            _add(histograms, 3, bins[fourth + row], class_start, weight)
    for lane in range(lanes if len(histograms.sizes) else 0):
        for at in range(len(samples)):
            histograms.sizes[lane * N_BINS + bins[columns.starts[lane] + samples[at].row]] += 1


@hot_kernel
def _add(histograms: Histograms, lane: int, bin_: int, class_start: int, weight: float) -> None:
    slot = np.uint64(lane * N_BINS + bin_)
    histograms.weights[class_start + slot] += weight
    histograms.occupied[slot] = 1


@hot_kernel
def _link(histograms: Histograms, lane: int, bin_: int, at: int) -> None:
    """Put sample number `at` at the head of its slot's chain."""
    slot = np.uint64(lane * N_BINS + bin_)
    histograms.links[np.uint64((at + 1) * LANES + lane)] = histograms.heads[slot]
    histograms.heads[slot] = at + 1
    histograms.occupied[slot] = 1


@hot_kernel
def list_occupied(histograms: Histograms, lane: int, slots: np.ndarray) -> int:
    """Write the lane's occupied slots in order, with that of missing values last. Return their number."""
    count = 0
    for base in range(lane * N_BINS, (lane + 1) * N_BINS, WORD_BITS):
        bits: np.uint64 = nonzero_bits(histograms.occupied, base)
        while bits:
            slots[np.uint64(count)] = base + trailing_zeros(bits)
            bits &= bits - np.uint64(1)
            count += 1
    return count


@hot_kernel
def wipe(histograms: Histograms, slots: np.ndarray, class_starts: np.ndarray, chained: bool) -> None:
    """Reset the listed slots to zero, for the classes that were counted."""
    for at in range(len(slots)):
        slot = slots[at]
        histograms.occupied[slot] = histograms.heads[slot] = 0
    for k in range(0 if chained else len(class_starts)):
        for at in range(len(slots)):
            histograms.weights[class_starts[k] + np.uint64(slots[at])] = 0.0
    for at in range(len(slots) if len(histograms.sizes) else 0):
        histograms.sizes[slots[at]] = 0
