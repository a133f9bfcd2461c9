"""Standardised principal components within each cluster of features, as a MapReduce job."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import linalg, sparse

from streamtree._threads import spans
from streamtree.shuffle.run import map_reduce

_VALUES_AT_ONCE = 2**20


class Projection(NamedTuple):
    """The map `(X[:, features] - centre) @ weights - offsets`. A missing value counts as the centre."""

    features: np.ndarray
    centre: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray

    def apply(self, X: Any) -> np.ndarray:
        """Return rows x components, as finite float32."""
        projected = np.empty((X.shape[0], len(self.offsets)), np.float32)
        limit = np.finfo(np.float32).max
        for rows in _row_slices(X, self.features):
            scores = _centred(X[rows], self.features, self.centre) @ self.weights - self.offsets
            projected[rows] = scores.clip(-limit, limit)
        return projected


def centre_of(sample: Any, features: np.ndarray) -> np.ndarray:
    """Return the features' means in a sample. Sums around them lose no digits to a large offset."""
    values = dense_columns(sample, features)
    return np.nansum(values, axis=0, dtype=np.float64) / np.maximum((~np.isnan(values)).sum(axis=0), 1)


def fit_projection(
    parts: Sequence[Any],
    features: np.ndarray,
    centre: np.ndarray,
    clusters: np.ndarray,
    variance: float,
    executor: Any,
) -> Projection:
    """Find the components. Mappers emit each cluster's moments, and reducers add and decompose them."""
    if not len(features):
        return Projection(features, centre, np.empty((0, 0)), np.empty(0))
    mapper = partial(_moments, features, centre, clusters)
    table = map_reduce(parts, mapper, partial(_components, variance), key="cluster", executor=executor).table
    components = table.sort_by("cluster").to_pylist()
    weights = np.zeros((len(features), len(components)))
    for column, component in zip(weights.T, components, strict=True):
        column[clusters == component["cluster"]] = component["weights"]
    return Projection(features, centre, weights, np.array([component["offset"] for component in components]))


def dense_columns(X: Any, features: np.ndarray) -> np.ndarray:
    """Return some columns of a dense or sparse matrix, as a dense array."""
    return X[:, features].toarray() if sparse.issparse(X) else X[:, features]


def _row_slices(X: Any, features: np.ndarray) -> list[slice]:
    return spans(X.shape[0], _VALUES_AT_ONCE // max(1, len(features)))


def _centred(X: Any, features: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the `features` of X less their `centre`, with 0 for a missing value."""
    values = dense_columns(X, features) - centre
    values[np.isnan(values)] = 0.0
    return values


def _moments(features: np.ndarray, centre: np.ndarray, clusters: np.ndarray, part: Any) -> Iterator[pa.Table]:
    """Map each batch of a part to a record for each cluster: its row count, sums and cross products."""
    members = [np.flatnonzero(clusters == cluster) for cluster in range(clusters.max() + 1)]
    for X, _ in part.batches():
        moments = [np.zeros((len(chosen) + 1, len(chosen) + 1)) for chosen in members]
        for rows in _row_slices(X, features):
            values = _centred(X[rows], features, centre)
            for chosen, total in zip(members, moments, strict=True):
                # With a column of ones, one product holds the count, the sums and the cross products.
                padded = np.column_stack([np.ones(len(values)), values[:, chosen]])
                total += padded.T @ padded
        yield pa.table({"cluster": range(len(members)), "moments": [total.ravel() for total in moments]})


def _components(variance: float, records: pa.Table) -> pa.Table:
    """Reduce the clusters' moments to one record for each component that is kept."""
    owners = records["cluster"].to_numpy()
    flat_moments = records["moments"].to_numpy()
    found = []
    for cluster in np.unique(owners):
        moments = flat_moments[owners == cluster].sum()
        n_rows = moments[0]
        moments = moments.reshape(math.isqrt(len(moments)), -1) / n_rows
        # The first row and column are those of the ones.
        means = moments[0, 1:]
        covariance = moments[1:, 1:] - np.outer(means, means)
        for weights in _leading_axes(covariance, variance):
            found.append({"cluster": cluster, "weights": weights, "offset": means @ weights})
    return pa.Table.from_pylist(found)


def _leading_axes(covariance: np.ndarray, variance: float) -> np.ndarray:
    """Return the fewest eigenvectors of the correlation matrix that hold the share `variance`.

    They are divided by the standard deviations, so that they apply to unstandardised features.
    """
    spread = np.sqrt(covariance.diagonal().clip(0.0))
    spread[spread == 0.0] = 1.0
    sizes, axes = linalg.eigh(covariance / np.outer(spread, spread))
    held = np.cumsum(sizes[::-1].clip(0.0))
    n_kept = np.searchsorted(held, (variance - 1e-9) * held[-1]) + 1
    axes = axes.T[::-1][:n_kept]  # `eigh` lists the smallest first
    # An eigenvector's sign is arbitrary. The rounding keeps noise from choosing among equal loadings.
    largest = np.abs(axes).round(6).argmax(axis=1)
    return axes * np.sign(axes[np.arange(len(axes)), largest])[:, None] / spread
