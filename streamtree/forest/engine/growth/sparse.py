"""Counting features that are mostly zero, at a cost that depends only on their other values.

Only the rows outside the bin of zero are *picked* and counted. That bin then gets the rest of the node's
totals. This serves sparse matrices, and dense features that are mostly in their lowest bin.
"""

import numpy as np

from streamtree._jit.intrinsics import WORD_BITS, nonzero_bits, trailing_zeros
from streamtree._jit.kernels import hot_kernel
from streamtree.forest.engine.bins import N_BINS, BinnedRows, count_below
from streamtree.forest.engine.growth.cuts import Parent
from streamtree.forest.engine.growth.histograms import CLASS_STRIDE, Columns, Histograms
from streamtree.forest.engine.growth.workspace import Workspace

# Measured costs, in units of reading one stored value in order.
_SEARCH_COST = 12
_FEATURE_COST = 300
_SMALL_POOL = 64


@hot_kernel
def find_entries(work: Workspace, data: BinnedRows, feature: int, samples: np.ndarray, owner: int) -> int:
    """List where in a sparse column the samples' values are, and return how many there are."""
    rows = data.rows[data.starts[feature] : data.starts[feature + 1]]
    count = 0
    # Read the whole column if it is short, and otherwise search it for each sample.
    if len(rows) <= _SEARCH_COST * len(samples):
        for entry in range(len(rows)):
            work.entries[np.uint64(count)] = entry
            count += work.sparse.owners[rows[entry]] == owner
    else:
        for at in range(len(samples)):
            entry = count_below(rows[:-1], samples[at].row)
            work.entries[np.uint64(count)] = entry
            count += rows[entry] == samples[at].row
    return count


@hot_kernel
def pick_stored(work: Workspace, data: BinnedRows, feature: int, node: np.record) -> int:
    """Pick the node's rows that store a sparse feature. Each one's `row` becomes its place in the column."""
    count = find_entries(work, data, feature, work.samples[node.start : node.end], node.owner)
    for at in range(count):
        picked = work.picked[at]
        row = data.rows[data.starts[feature] + work.entries[at]]
        picked.row = work.entries[at]
        picked.class_start = work.labels[row] * CLASS_STRIDE
        picked.weight = work.bag[row]
    return count


@hot_kernel
def pick_above_lowest(work: Workspace, columns: Columns, samples: np.ndarray) -> int:
    """Pick the samples that are outside bin 0 in any of up to four dense features."""
    bins = columns.bins
    (first, second, third, fourth) = columns.starts
    for at in range(len(samples)):
        row = samples[at].row
        work.flags[at] = bins[first + row] | bins[second + row] | bins[third + row] | bins[fourth + row]
    count = 0
    for base in range(0, len(samples), WORD_BITS):
        # The last word reaches past the samples, to flags that an earlier node left.
        stale = np.uint64(max(base + WORD_BITS - len(samples), 0))
        bits: np.uint64 = nonzero_bits(work.flags, base) << stale >> stale
        while bits:
            picked = work.picked[np.uint64(count)]
            sample = samples[np.uint64(base + trailing_zeros(bits))]
            picked.row = sample.row
            picked.class_start = sample.class_start
            picked.weight = sample.weight
            bits &= bits - np.uint64(1)
            count += 1
    return count


@hot_kernel
def add_zeros(histograms: Histograms, zero_bin: int, picked: np.ndarray, parent: Parent) -> None:
    """Give the first lane's bin of zero all that the node holds beyond the picked samples."""
    for k in range(len(parent.class_starts)):
        histograms.weights[parent.class_starts[k] + zero_bin] += parent.totals[k]
    for at in range(len(picked)):
        histograms.weights[picked[at].class_start + zero_bin] -= picked[at].weight
    histograms.occupied[zero_bin] = 1
    if len(histograms.sizes):
        histograms.sizes[zero_bin] += parent.n_rows - len(picked)


@hot_kernel
def mark_sides(work: Workspace, data: BinnedRows, feature: int, samples: np.ndarray, owner: int) -> None:
    """Write each row's side into `work.goes_left`, from the side of its bin in a sparse feature."""
    sides = work.goes_left
    zeros_side = work.goes_left[data.zero_bins[feature]]
    for at in range(len(samples)):
        sides[N_BINS + samples[at].row] = zeros_side
    for at in range(find_entries(work, data, feature, samples, owner)):
        entry = data.starts[feature] + work.entries[at]
        sides[N_BINS + data.rows[entry]] = sides[data.bins[entry]]


@hot_kernel
def narrow_pool(work: Workspace, data: BinnedRows, node: np.record, max_features: int) -> None:
    """Give a small node a pool of just the features that its rows store, if that saves time."""
    if node.pool_end - node.pool_start < _SMALL_POOL:
        return
    n_stored = (node.end - node.start) * len(data.rows) / data.n_rows
    n_tried = max(max_features / data.n_features, 1 / (n_stored + 1)) * (node.pool_end - node.pool_start)
    if n_stored > _FEATURE_COST * n_tried or node.pool_end + data.n_features >= len(work.pool):
        return
    listed_at = work.sparse.listed_at
    end = node.pool_end
    for at in range(node.start, node.end):
        row = work.samples[at].row
        for feature in data.row_features[data.row_starts[row] : data.row_starts[row + 1]]:
            work.pool[np.uint64(end)] = feature
            end += listed_at[feature] != node.index
            listed_at[feature] = node.index
    node.pool_start = node.pool_end
    node.pool_end = end
