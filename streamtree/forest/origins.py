"""Keeping the detail of a column whose values are large and close together, such as a Unix time.

The trees read float32, which holds about seven digits, so 1,700,000,001 and 1,700,000,009 would be one
number. Such a column gets an *origin*: one of its typical values, which is subtracted in float64 from every
row that the model ever reads. Other columns have none, and are read as they are.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from streamtree.tree.frozen import FrozenTree
from streamtree.tree.nodes import CATEGORICAL, LEAF

Origins = dict[int, float]
"""The origin of each column that has one, by the column's position."""

_SAMPLE_ROWS = 1000
# A column gets an origin if without one it keeps under this share of the distinct values that it would keep.
_LEAST_KEPT_SHARE = 0.75
# Subtracting an origin fills a sparse column, so only columns that store this share of the rows are tried.
_LEAST_STORED_SHARE = 0.05
_LARGEST = float(np.finfo(np.float32).max)


def find_origins(X: Any) -> Origins:
    """Return the origins that a dense or CSR matrix needs. Each is the median of a column's distinct values.

    >>> find_origins(np.array([[0.1, 1.7e9 + 1], [0.2, 1.7e9 + 5], [0.3, 1.7e9 + 9]]))
    {1: 1700000005.0}
    """
    if np.can_cast(X.dtype, np.float32):
        return {}
    n_rows, n_columns = X.shape
    sample = X[np.random.default_rng(0).choice(n_rows, min(n_rows, _SAMPLE_ROWS), replace=False)]
    columns = np.arange(n_columns)
    if sparse.issparse(X):
        n_stored = np.bincount(sample.indices, minlength=n_columns)
        columns = columns[n_stored >= _LEAST_STORED_SHARE * sample.shape[0]]
        sample = sample[:, columns].toarray()
    is_rounded = (_rounded(sample) != sample).any(axis=0)
    columns = columns[is_rounded]
    sample = np.sort(sample.T[is_rounded])
    n_kept = _count_distinct(_rounded(sample))
    origins = {}
    for at in np.flatnonzero(n_kept < _LEAST_KEPT_SHARE * _count_distinct(sample)):
        distinct = np.unique(sample[at][~np.isnan(sample[at])])
        origin = distinct[len(distinct) // 2]
        if n_kept[at] < _LEAST_KEPT_SHARE * _count_distinct(_rounded(distinct - origin)):
            origins[int(columns[at])] = float(origin)
    return origins


def as_float32(X: Any, origins: Origins) -> Any:
    """Return a dense or CSR matrix as float32, with each origin subtracted from its column first."""
    if X.dtype == np.float32 and not origins:
        return X
    columns = list(origins)
    if not sparse.issparse(X):
        rows = X.astype(np.float32)
        rows[:, columns] = _rounded(X[:, columns] - np.array(list(origins.values())))
        return rows
    if origins:
        one_row = sparse.csr_array((list(origins.values()), columns, [0, len(columns)]), (1, X.shape[1]))
        X = X - one_row[np.zeros(X.shape[0], np.intp)]
    # `astype` would sort the caller's matrix in place, while another thread may be reading it.
    return sparse.csr_array((_rounded(X.data), X.indices, X.indptr), X.shape)


def in_input_units(tree: FrozenTree, origins: Origins) -> FrozenTree:
    """Return the tree with the origins added to its thresholds, so that it reads the user's own values."""
    if not origins:
        return tree
    nodes = tree.nodes
    numeric = (nodes.feature != LEAF) & (nodes.rule & CATEGORICAL == 0)
    thresholds = nodes.threshold.astype(np.float64)
    # Widening by way of the shortest digits keeps a threshold of 4.35 from becoming 4.3499999.
    thresholds[numeric] = nodes.threshold[numeric].astype(np.float32).astype(str).astype(np.float64)
    for column, origin in origins.items():
        thresholds[numeric & (nodes.feature == column)] += origin
    return replace(tree, nodes=nodes._replace(threshold=thresholds), dtype=np.float64, needs_float64=True)


def _rounded(values: np.ndarray) -> np.ndarray:
    return values.clip(-_LARGEST, _LARGEST).astype(np.float32)


def _count_distinct(ordered: np.ndarray) -> np.ndarray:
    """Count the distinct values along the last axis, which is sorted. NaN is no value."""
    return 1 + (ordered[..., 1:] > ordered[..., :-1]).sum(axis=-1)
