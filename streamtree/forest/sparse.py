"""A node's view of sparse data, at a cost that follows the stored values and not the shape."""

import numpy as np

from streamtree.forest.cuts import Parent
from streamtree.forest.workspace import SparseScratch, Workspace
from streamtree.tree.bins import N_BINS, BinnedRows, count_below
from streamtree.tree.histograms import CLASS_STRIDE, add
from streamtree.tree.steps import step

# Measured costs, in units of reading one stored value in order.
_SEARCH_COST = 12
_FEATURE_COST = 48
_SMALL_POOL = 64


@step
def find_entries(
    data: BinnedRows, feature: int, samples: np.ndarray, owner: int, scratch: SparseScratch
) -> int:
    """List where the samples' values of a feature are stored, and return how many there are."""
    start, end = data.starts[feature], data.starts[feature + 1]
    entries, count = scratch.entries, 0
    if end - start <= _SEARCH_COST * len(samples):
        for entry in range(start, end):
            entries[np.uint64(count)] = entry
            count += scratch.owners[data.rows[entry]] == owner
    else:
        for at in range(len(samples)):
            entry = start + np.uint64(count_below(data.rows[start : end - np.uint64(1)], samples[at].row))
            entries[np.uint64(count)] = entry
            count += data.rows[entry] == samples[at].row
    return count


@step
def fill_sparse(work: Workspace, data: BinnedRows, feature: int, node: np.record, parent: Parent) -> bool:
    """Count the node's values into the first lane, and say whether it stores any. The rest are zeros."""
    n_entries = find_entries(data, feature, work.samples[node.start : node.end], node.owner, work.sparse)
    if n_entries == 0:
        return False
    histograms, zero = work.scan.histograms, data.zero_bins[feature]
    for k in range(len(parent.cells)):
        histograms.weights[parent.cells[k] + zero] = parent.totals[k]
    histograms.sizes[zero] = parent.n_rows - n_entries
    for entry in work.sparse.entries[:n_entries]:
        row = data.rows[entry]
        cell = work.labels[row] * np.uint64(CLASS_STRIDE)
        add(histograms, data.bins[entry], cell, work.bag[row])
        histograms.weights[cell + zero] -= work.bag[row]
    return True


@step
def mark_sides(work: Workspace, data: BinnedRows, feature: int, samples: np.ndarray, owner: int) -> None:
    """From the side of each bin, note the side of each row."""
    sides, zeros_side = work.goes_left, work.goes_left[data.zero_bins[feature]]
    for at in range(len(samples)):
        sides[N_BINS + samples[at].row] = zeros_side
    for entry in work.sparse.entries[: find_entries(data, feature, samples, owner, work.sparse)]:
        sides[N_BINS + data.rows[entry]] = sides[data.bins[entry]]


@step
def narrow_pool(work: Workspace, data: BinnedRows, node: np.record, max_features: int) -> None:
    """Give a small node a pool of just the features that its rows store, if that saves time."""
    if node.pool_end - node.pool_start < _SMALL_POOL:
        return
    n_stored = (node.end - node.start) * len(data.rows) / data.n_rows
    n_tried = max(max_features / data.n_features, 1 / (n_stored + 1)) * (node.pool_end - node.pool_start)
    if n_stored > _FEATURE_COST * n_tried or node.pool_end + data.n_features >= len(work.pool):
        return
    listed_at, end = work.sparse.listed_at, node.pool_end
    for at in range(node.start, node.end):
        row = work.samples[at].row
        for feature in data.row_features[data.row_starts[row] : data.row_starts[row + 1]]:
            work.pool[np.uint64(end)] = feature
            end += listed_at[feature] != node.index
            listed_at[feature] = node.index
    node.pool_start, node.pool_end = node.pool_end, end
