"""Binning: storing each feature value as one byte.

A numeric feature is cut at up to 254 edges, and a value's bin is the number of edges below it. So a
split after bin b is the test `value <= edges[b]`, and a grown tree needs no bins to predict.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamtree._jit.kernels import hot_kernel, lean_kernel
from streamtree._threads import on_threads, spans
from streamtree.forest.engine.arrays import read_only
from streamtree.forest.engine.sharp_edges import FEWEST_ROWS, sharpen

N_BINS = 256
MISSING_BIN = 255
RARE_BIN = 254  # shared by all category codes from here up
MAX_EDGES = 254

_LOWEST_SHARE = 0.7  # a feature with this share of its rows in bin 0 is `mostly_lowest`
_SHARE_SAMPLE = 128  # rows on which that share is measured
_BLOCK_VALUES = 1 << 17  # the values that one task bins
_TILE_VALUES = 1 << 13  # the values that are transposed at once
_SEARCH_CHUNK = 1024  # binary searches that run in step
_CACHE_BYTES = 1 << 19  # larger data gets a copy in row order


class Edges(NamedTuple):
    """The bin edges of all features. Those of feature f are `values[starts[f] : starts[f + 1]]`."""

    values: np.ndarray
    starts: np.ndarray


class BinnedRows(NamedTuple):
    """A matrix as bins, with the edges that made them.

    Dense: a value's bin is `bins[starts[feature] + row]`.

    Data too large for the cache is followed by a copy in row order, for nodes whose rows lie far apart.
    There the bin is `bins[starts[n_features + feature] + row * n_features]`.

    Sparse: `bins[starts[feature] : starts[feature + 1]]` belong to the same stretch of `rows`.
    """

    n_rows: int
    n_features: int
    bins: np.ndarray  # uint8
    starts: np.ndarray  # uint64
    has_row_copy: bool
    edges: np.ndarray  # float32, feature after feature
    edge_starts: np.ndarray  # int64
    categorical: np.ndarray  # bool
    mostly_lowest: np.ndarray  # bool: numeric, never missing, and in bin 0 for most rows
    is_sparse: bool = False  # if not, the rest are empty
    zero_bins: np.ndarray = np.empty(0, np.uint8)  # for each feature, the bin of the values not stored
    rows: np.ndarray = np.empty(0, np.uint32)
    row_features: np.ndarray = np.empty(0, np.uint32)  # the features stored in each row, as in CSR
    row_starts: np.ndarray = np.empty(0, np.uint64)


def bin_rows(
    X: Any, categorical: Sequence[bool] | np.ndarray | None = None, n_jobs: int | None = 1, y: Any = None
) -> BinnedRows:
    """Bin a dense or sparse matrix, in which NaN is missing and a category is its code.

    Given the rows' class codes `y`, some edges may move to where the class changes sharply.
    """
    kinds = read_only(np.zeros(X.shape[1]) if categorical is None else categorical, bool)
    if kinds.shape != (X.shape[1],):
        raise ValueError(f"{len(kinds)} features are described, and X has {X.shape[1]}")
    labels = None if y is None or X.shape[0] < FEWEST_ROWS else read_only(y, np.uint32)
    if labels is not None and labels.shape != X.shape[:1]:
        raise ValueError("expected a class code for each row")
    if sparse.issparse(X):
        return _bin_sparse(X, kinds, labels)
    return _bin_dense(np.asarray(X), kinds, labels, n_jobs)


def bin_pieces(pieces: Iterable[np.ndarray], edges: Edges, categorical: np.ndarray) -> BinnedRows:
    """Bin dense matrices at given edges, and stack the results. Only one matrix is held at a time."""
    found = list(map(partial(_bins_at, edges, categorical), pieces))
    copies = _room_for_bins(sum(bins.shape[1] for bins in found), len(categorical))
    np.concatenate(found, axis=1, out=copies[0])
    return _dense_rows(copies, edges, categorical)


def _bins_at(edges: Edges, categorical: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Return the bin of each value of X at the given edges, as features x rows."""
    if X.shape[1:] != categorical.shape or len(edges.starts) != len(categorical) + 1:
        raise ValueError("expected edges, and a kind, for each feature of X")
    columns = np.empty(X.shape[::-1], np.float32)
    _transpose(X, columns)
    starts = np.arange(len(columns) + 1) * len(X)
    bins = _find_bins(columns.ravel(), starts, *edges).reshape(columns.shape)
    bins[categorical] = _category_bins(columns[categorical])
    return bins


def _bin_dense(
    X: np.ndarray, categorical: np.ndarray, labels: np.ndarray | None, n_jobs: int | None
) -> BinnedRows:
    n_rows, n_features = X.shape
    copies = _room_for_bins(n_rows, n_features)

    def bin_block(block: slice) -> tuple[np.ndarray, np.ndarray]:
        """Write the bins of some columns. Return their edges, and how many edges each column has."""
        columns = np.empty((block.stop - block.start, n_rows), np.float32)
        _transpose(X[:, block], columns)
        starts = np.arange(len(columns) + 1) * n_rows
        edges, edge_starts = _find_edges(np.sort(columns).ravel(), starts, n_rows)
        found = _find_bins(columns.ravel(), starts, edges, edge_starts).reshape(columns.shape)
        if labels is not None:
            for column in np.flatnonzero((np.diff(edge_starts) == MAX_EDGES) & ~categorical[block]):
                _sharpen_column(edges[edge_starts[column] :], columns[column], found[column], labels)
        if categorical[block].any():
            found[categorical[block]] = _category_bins(columns[categorical[block]])
        copies[0, block] = found
        return edges, np.diff(edge_starts)

    # Sixteen columns fill a cache line of each row, so a block takes that many while memory allows.
    fewest_columns = min(16, 64 * _BLOCK_VALUES // n_rows)
    blocks = spans(n_features, max(_BLOCK_VALUES // n_rows, fewest_columns))
    edges, counts = map(np.concatenate, zip(*on_threads(bin_block, blocks, n_jobs), strict=True))
    return _dense_rows(copies, Edges(edges, np.cumulative_sum(counts, include_initial=True)), categorical)


def _room_for_bins(n_rows: int, n_features: int) -> np.ndarray:
    """Allocate copies x features x rows. Large data gets a second copy, for the bins in row order."""
    has_row_copy = _CACHE_BYTES < n_rows * n_features < 2**32
    return np.empty((2 if has_row_copy else 1, n_features, n_rows), np.uint8)


def _dense_rows(copies: np.ndarray, edges: Edges, categorical: np.ndarray) -> BinnedRows:
    """Build `BinnedRows` from bins that were written to the first of `copies`, and fill any second copy."""
    bins = copies[0]
    n_features, n_rows = bins.shape
    has_row_copy = len(copies) == 2
    if has_row_copy:
        _transpose(bins, copies[1].reshape(n_rows, n_features))
    starts = np.append(np.arange(n_features) * n_rows, bins.size + np.arange(n_features))
    return BinnedRows(
        n_rows,
        n_features,
        bins=copies.ravel(),
        starts=starts.astype(np.uint64),
        has_row_copy=has_row_copy,
        edges=edges.values,
        edge_starts=edges.starts,
        categorical=categorical,
        mostly_lowest=_mostly_lowest(bins) & ~categorical,
    )


def _sharpen_column(edges: np.ndarray, values: np.ndarray, bins: np.ndarray, labels: np.ndarray) -> None:
    """Sharpen the first MAX_EDGES of `edges`, and bring the column's `bins` up to date."""
    own = edges[:MAX_EDGES]
    if sharpen(own, values, bins, labels):
        bins[:] = _find_bins(values, np.array([0, len(values)]), own, np.array([0, MAX_EDGES]))


def _transpose(source: np.ndarray, target: np.ndarray) -> None:
    """Transpose `source` into `target` in tiles that fit the cache, which is several times as fast."""
    for across in spans(source.shape[1], _TILE_VALUES // min(len(source), 64)):
        for down in spans(len(source), _TILE_VALUES // (across.stop - across.start)):
            target[across, down] = source[down, across].T


def _category_bins(codes: np.ndarray) -> np.ndarray:
    """Return the bin of each category code. Unseen and rare categories share one bin."""
    has_own_bin = (codes >= 0) & (codes < RARE_BIN)
    return np.where(np.isnan(codes), MISSING_BIN, np.where(has_own_bin, codes, RARE_BIN))


def _mostly_lowest(bins: np.ndarray) -> np.ndarray:
    """Return, for each row of features x rows, whether the feature is mostly in bin 0 and never missing."""
    share = (bins[:, :: bins.shape[1] // _SHARE_SAMPLE + 1] == 0).mean(axis=1)
    return (share >= _LOWEST_SHARE) & (bins.max(axis=1) != MISSING_BIN)


def _bin_sparse(X: Any, categorical: np.ndarray, labels: np.ndarray | None) -> BinnedRows:
    if categorical.any():
        raise ValueError("a sparse matrix cannot have categorical features")
    n_rows, n_features = X.shape
    by_row = sparse.csr_array(X, dtype=np.float32)
    columns = by_row.tocsc()
    columns.sum_duplicates()
    columns.eliminate_zeros()
    starts = columns.indptr.astype(np.int64)
    edges, edge_starts = _find_edges(_sorted_in_columns(columns.data, starts), starts, n_rows)
    bins = _find_bins(columns.data, starts, edges, edge_starts)
    if labels is not None:
        for column in np.flatnonzero((np.diff(edge_starts) == MAX_EDGES) & (np.diff(starts) >= FEWEST_ROWS)):
            stored = slice(starts[column], starts[column + 1])
            own_labels = read_only(labels[columns.indices[stored]])
            _sharpen_column(edges[edge_starts[column] :], columns.data[stored], bins[stored], own_labels)
    zero_bins = _find_bins(np.zeros(n_features, np.float32), np.arange(n_features + 1), edges, edge_starts)
    has_missing = np.zeros(n_features, bool)
    has_missing[by_row.indices[np.isnan(by_row.data)]] = True
    return BinnedRows(
        n_rows,
        n_features,
        bins=bins,
        starts=starts.astype(np.uint64),
        has_row_copy=False,
        edges=edges,
        edge_starts=edge_starts,
        categorical=categorical,
        mostly_lowest=(zero_bins == 0) & ~has_missing,
        is_sparse=True,
        zero_bins=zero_bins,
        rows=columns.indices.astype(np.uint32),
        row_features=by_row.indices.astype(np.uint32),
        row_starts=by_row.indptr.astype(np.uint64),
    )


def _sorted_in_columns(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Sort the stored values within each column of a CSC matrix.

    Sorting (column, value) pairs that are packed into integers is several times as fast as `lexsort`.
    """

    def flip(bits: np.ndarray) -> np.ndarray:
        # Makes a float's bits sort as the float does, and is its own inverse.
        return bits ^ ((bits >> 31) & 0x7FFFFFFF)

    keys = np.repeat(np.arange(len(starts) - 1) << 32, np.diff(starts))
    keys += flip(values.view(np.int32))
    keys.sort()
    return flip(keys.astype(np.int32)).view(np.float32)


def _find_edges(ordered: np.ndarray, starts: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges of columns whose values are sorted, and where each column's edges start.

    A column with fewer than `n_rows` values is sparse, and has zeros for the rest.
    """
    lengths = np.diff(starts)
    edges = np.empty(np.minimum(lengths, MAX_EDGES).sum(), np.float32)
    edge_starts = np.zeros(len(starts), np.int64)
    room = lengths.max() + 1
    distinct = _Distinct(np.empty(room, np.float32), np.empty(room + 1, np.int64))
    _cut_columns(read_only(ordered), starts, n_rows, distinct, edges, edge_starts)
    return edges[: edge_starts[-1]].copy(), edge_starts


def _find_bins(
    values: np.ndarray, starts: np.ndarray, edges: np.ndarray, edge_starts: np.ndarray
) -> np.ndarray:
    """Return the bin of each value. Column i is `values[starts[i] : starts[i + 1]]`."""
    bins = np.empty(len(values), np.uint8)
    _search_columns(read_only(values), starts, edges, edge_starts, bins)
    return bins


class _Distinct(NamedTuple):
    """A column's distinct values in order, and how many rows lie below each."""

    values: np.ndarray
    below: np.ndarray


@lean_kernel
def _cut_columns(
    ordered: np.ndarray,
    starts: np.ndarray,
    n_rows: int,
    distinct: _Distinct,
    edges: np.ndarray,
    edge_starts: np.ndarray,
) -> None:
    """Fill `edges` and `edge_starts` for `_find_edges`."""
    for column in range(len(starts) - 1):
        stored = ordered[starts[column] : starts[column + 1]]
        n_distinct = _find_distinct(stored, n_rows - len(stored), distinct)
        edge_starts[column + 1] = edge_starts[column] + _cut(
            distinct, n_distinct, edges[edge_starts[column] :]
        )


@hot_kernel
def _find_distinct(ordered: np.ndarray, n_zeros: int, distinct: _Distinct) -> int:
    """Fill `distinct` from a sorted column and the zeros that it leaves out, and return the count."""
    values, below = distinct
    n_distinct = seen = 0
    last = np.float32(np.nan)
    for value in ordered:
        if n_zeros > 0 and value > 0:
            values[n_distinct] = 0.0
            below[n_distinct] = seen
            n_distinct += 1
            seen += n_zeros
            n_zeros = 0
        if not math.isnan(value):
            values[n_distinct] = value
            below[n_distinct] = seen
            n_distinct += value != last
            seen += 1
            last = value
    if n_zeros > 0:
        values[n_distinct] = 0.0
        below[n_distinct] = seen
        n_distinct += 1
        seen += n_zeros
    below[n_distinct] = seen
    return n_distinct


@hot_kernel
def _cut(distinct: _Distinct, n_distinct: int, edges: np.ndarray) -> int:
    """Write one column's edges, and return their number.

    Each distinct value gets its own bin if there are few enough, and otherwise the edges are quantiles. Those
    are evenly spaced in angle, as in a t-digest, so bins are finest in the tails, where rare classes tend to
    be. A value that is common enough to fill a bin gets one to itself.
    """
    values, below = distinct
    total = below[n_distinct]
    n_edges = bin_start = 0
    target = 0.0
    for at in range(1, n_distinct):
        room = MAX_EDGES - n_edges
        fills_a_bin = below[at + 1] - below[at] >= target - bin_start
        if room > 0 and (n_distinct - at <= room or below[at] >= target or fills_a_bin):
            low = values[at - 1]
            high = values[at]
            middle = np.float32((np.float64(low) + high) / 2)
            edges[n_edges] = middle if middle < high else low
            n_edges += 1
            bin_start = below[at]
            if n_distinct - at > room:
                angle = math.acos(1 - 2 * bin_start / total)
                target = total * (1 - math.cos(angle + (math.pi - angle) / room)) / 2
    return n_edges


@lean_kernel
def _search_columns(
    values: np.ndarray, starts: np.ndarray, edges: np.ndarray, edge_starts: np.ndarray, bins: np.ndarray
) -> None:
    """Fill `bins` for `_find_bins`."""
    for column in range(len(starts) - 1):
        own_edges = edges[edge_starts[column] : edge_starts[column + 1]]
        for start in range(starts[column], starts[column + 1], _SEARCH_CHUNK):
            end = min(start + _SEARCH_CHUNK, starts[column + 1])
            _search(own_edges, values[start:end], bins[start:end])


@hot_kernel
def _search(edges: np.ndarray, values: np.ndarray, bins: np.ndarray) -> None:
    """Find each value's bin. The binary searches advance together, so the processor can overlap them."""
    for at in range(len(values)):
        bins[at] = 0
    size = len(edges) + 1
    while size > 1:
        half = size >> 1
        probes = edges[half - 1 :]
        for at in range(len(values)):
            # Multiply, because the compiler would turn a conditional into a branch.
            bins[at] += np.uint8(np.float32(probes[bins[at]] < values[at]) * np.float32(half))
        size -= half
    for at in range(len(values)):
        bins[at] = MISSING_BIN if math.isnan(values[at]) else bins[at]


@hot_kernel
def count_below(ordered: np.ndarray, value: float) -> int:
    """Return how many of the sorted values lie below `value`, by a binary search without branches."""
    low = 0
    size = len(ordered)
    if size == 0:
        return 0
    while size > 1:
        half = size >> 1
        low += half & -int(ordered[np.uint64(low + half - 1)] < value)
        size -= half
    return low + (ordered[np.uint64(low)] < value)
