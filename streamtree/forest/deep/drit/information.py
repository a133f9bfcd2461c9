"""The information that features hold about the label, in bits: singly, as a MapReduce job, and in pairs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.special import xlogy

from streamtree._jit.kernels import kernel
from streamtree.forest.deep.blocks.source import random_rows
from streamtree.shuffle.run import map_reduce
from streamtree.tree.criteria import ENTROPY, purity_term

# Zero has a bin of its own, so only the stored entries of sparse rows need counting. The other values get
# few bins, because a pair of features has that number squared, and each of those cells needs enough rows.
_ZERO, _MISSING, _FIRST_QUANTILE = range(3)
_QUANTILES = 8
_BINS = _FIRST_QUANTILE + _QUANTILES
_EDGE_ROWS = 2000


def quantile_edges(sample: Any) -> np.ndarray:
    """Return, for each feature, the edges that cut its non-zero values into equally full bins."""
    _, features, values = _entries(sample[random_rows(sample.shape[0], _EDGE_ROWS)])
    known = ~np.isnan(values)
    features = features[known]
    values = values[known]
    values = np.append(values[np.lexsort((values, features))], np.float32(np.inf))
    sizes = np.bincount(features, minlength=sample.shape[1])[:, None]
    starts = np.cumsum(sizes, axis=0) - sizes
    ranks = starts + (sizes - 1) * np.arange(1, _QUANTILES) // _QUANTILES
    edges = values[np.where(sizes > 0, ranks, -1)]
    # A value that fills several bins gets one to itself, or all smaller values would be lumped with it.
    repeated = edges[:, :-1] == edges[:, 1:]
    edges[:, :-1][repeated] = np.nextafter(edges[:, :-1][repeated], np.float32(-np.inf))
    return edges


def bin_codes(X: Any, edges: np.ndarray) -> np.ndarray:
    """Return the bin of each value of a few features, as features x rows."""
    rows, features, values = _entries(X)
    codes = np.full(X.shape[::-1], _ZERO, np.uint8)
    codes[features, rows] = _bins_of(features, values, edges)
    return codes


def information_gains(
    parts: Sequence[Any], edges: np.ndarray, class_sizes: np.ndarray, executor: Any
) -> np.ndarray:
    """Return I(feature; label) for each feature. Mappers count rows, and reducers sum them by feature."""
    reducer = partial(_gains_of_counts, class_sizes)
    table = map_reduce(parts, _count_rows, reducer, key="feature", shared=[edges], executor=executor).table
    gains = np.zeros(len(edges))
    if table.num_rows:
        gains[table["feature"].to_numpy()] = table["gain"].to_numpy()
    return gains


def complementarity(codes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the paper's FC for each pair of features, in SciPy's condensed order.

    FC(a, b) is I(a; Y | b) + I(b; Y | a), divided by its sum over all pairs. It is small if a and b are
    redundant.
    """
    _, labels, class_sizes = np.unique(y, return_inverse=True, return_counts=True)
    left_over = _label_entropy_given_pairs(codes, labels.astype(np.int32), len(class_sizes))
    first, second = np.triu_indices(len(codes), 1)
    alone = left_over.diagonal()
    # I(a; Y | b) = H(Y | b) - H(Y | a, b)
    pairs = np.maximum(alone[first] + alone[second] - 2 * left_over[first, second], 0.0)
    return pairs / (pairs.sum() or 1.0)


def _entries(X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, the feature and the value of each entry that is not zero."""
    entries = sparse.coo_array(X)
    stored = entries.data != 0
    return entries.row[stored], entries.col[stored], entries.data[stored]


def _bins_of(features: np.ndarray, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    bins = np.full(len(values), _FIRST_QUANTILE, np.uint8)
    for edge in edges.T:
        bins += values > edge[features]
    bins[np.isnan(values)] = _MISSING
    return bins


def _count_rows(part: Any, edges: np.ndarray) -> Iterator[pa.Table]:
    """Map a part to its count of rows for each (feature, bin, label), leaving out the bin of zero."""
    for X, y in part.batches():
        rows, features, values = _entries(X)
        entries = pa.table({"feature": features, "bin": _bins_of(features, values, edges), "label": y[rows]})
        counted = entries.group_by(entries.column_names, use_threads=False).aggregate([([], "count_all")])
        yield counted.rename_columns({"count_all": "rows"})


def _gains_of_counts(class_sizes: np.ndarray, records: pa.Table) -> pa.Table:
    """Reduce counts to each feature's information gain, from their totals by bin and by class."""

    def totals(*key: str) -> list[np.ndarray]:
        summed = records.group_by(list(key), use_threads=False).aggregate([("rows", "sum")])
        summed = summed.sort_by([(name, "ascending") for name in key])
        return [summed[name].to_numpy() for name in (*key, "rows_sum")]

    def sum_by_feature(owners: np.ndarray, terms: np.ndarray) -> np.ndarray:
        return np.bincount(np.searchsorted(features, owners), terms, len(features))

    n_rows = class_sizes.sum()
    features, stored = totals("feature")
    owners, _, _, in_both = totals("feature", "bin", "label")
    bits = sum_by_feature(owners, _n_log_n(in_both))
    owners, _, in_bin = totals("feature", "bin")
    bits -= sum_by_feature(owners, _n_log_n(in_bin)) + _n_log_n(n_rows - stored)
    # The zero bin holds what is left of each class. A class with no entry at all cancels out of the sum.
    owners, labels, in_class = totals("feature", "label")
    bits += sum_by_feature(owners, _n_log_n(class_sizes[labels] - in_class) - _n_log_n(class_sizes[labels]))
    gains = (bits + _n_log_n(n_rows)) / n_rows
    return pa.table({"feature": features, "gain": np.where(gains > 1e-12, gains, 0.0)})


def _n_log_n(counts: np.ndarray) -> np.ndarray:
    return xlogy(counts, counts) / np.log(2)


@kernel
def _label_entropy_given_pairs(codes: np.ndarray, y: np.ndarray, n_classes: int) -> np.ndarray:
    """Return H(Y | a, b) for each pair of features, in the upper triangle. The diagonal is H(Y | a)."""
    n_features, n_rows = codes.shape
    terms = np.empty(n_rows + 1)
    for count in range(n_rows + 1):
        terms[count] = purity_term(float(count), ENTROPY)
    entropies = np.zeros((n_features, n_features))
    counts = np.zeros((_BINS, _BINS, n_classes), np.uint32)
    for a in range(n_features):
        for b in range(a, n_features):
            for row in range(n_rows):
                counts[codes[a, row], codes[b, row], np.uint32(y[row])] += 1
            entropies[a, b] = _drain(counts, terms) / n_rows
    return entropies


@kernel
def _drain(counts: np.ndarray, terms: np.ndarray) -> float:
    """Return the label's entropy given both bins, times the number of rows, and reset `counts` to zero."""
    bits = 0.0
    for first in range(_BINS):
        for second in range(_BINS):
            in_both = 0
            for label in range(counts.shape[2]):
                in_both += counts[first, second, label]
                bits -= terms[counts[first, second, label]]
                counts[first, second, label] = 0
            bits += terms[in_both]
    return bits
