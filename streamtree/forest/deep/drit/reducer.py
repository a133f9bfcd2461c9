"""DRIT as a scikit-learn transformer."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from scipy.cluster import hierarchy
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from streamtree._parameters import NONE, Allowed, number, whole
from streamtree.forest.deep.base import Stage
from streamtree.forest.deep.blocks.source import Source, source_in_memory, source_in_parquet
from streamtree.forest.deep.drit.components import Projection, centre_of, dense_columns, fit_projection
from streamtree.forest.deep.drit.information import (
    bin_codes,
    complementarity,
    information_gains,
    quantile_edges,
)
from streamtree.forest.inputs import TableReader, read_labels
from streamtree.forest.parquet import names_parquet
from streamtree.tree.validation import require, require_array

_SHARE = number(lambda value: 0 < value <= 1, "a number in (0, 1]")


class DRITReducer(TransformerMixin, Stage):
    """Keeps the features that tell most about the label, and replaces them by principal components.

    The kept features are clustered by their redundancy, and each cluster gets its own components. Categorical
    features pass through as codes, and a missing number counts as the mean.

    Args:
        max_features: The most features to keep.
        gain_share: Keep the fewest features that hold this share of all information gain.
        n_clusters: The most clusters of features. By default it is the square root of the number kept.
        variance: The share of each cluster's standardised variance that its components must hold.
        executor: A `LocalExecutor` or a `distributed.Client` to fit on. By default, local threads.
        n_jobs: The number of local threads. None is one, and -1 is one for each core.

    Attributes:
        gains_: The information gain of each input feature, in bits.
        clusters_: The cluster of each input feature, or -1 if it is in none.

    Examples:
        >>> x, noise = np.linspace(1, 2, 200), np.tile([3, 4], 100)
        >>> drit = DRITReducer(n_clusters=1).fit(np.column_stack([x, noise, 10 * x]), x > 1.5)
        >>> drit.kept_features_.tolist(), drit.n_components_
        ([0, 2], 1)
    """

    _allowed: ClassVar[dict[str, Allowed]] = {
        "max_features": whole(1),
        "gain_share": _SHARE,
        "n_clusters": whole(1) | NONE,
        "variance": _SHARE,
    }

    def __init__(
        self,
        *,
        max_features: int = 512,
        gain_share: float = 0.99,
        n_clusters: int | None = None,
        variance: float = 0.95,
        executor: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.max_features = max_features
        self.gain_share = gain_share
        self.n_clusters = n_clusters
        self.variance = variance
        self.executor = executor
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Choose the features, cluster them, and find the components.

        Args:
            X: An array, a sparse matrix, a data frame or an Arrow table. It may also be a Parquet file, a
                folder or an Arrow data set, which is read in batches and so may be larger than memory.
            y: A label for each row. With Parquet files, it is the name of the label's column.

        Returns:
            The fitted reducer.
        """
        self._check_parameters()
        reader = TableReader()
        executor = self._executor()
        if names_parquet(X):
            return self._fit(source_in_parquet(X, y, reader, executor), reader, executor)
        X = reader.fit(X)
        _, labels = read_labels(y, X.shape[0])
        return self._fit(source_in_memory(X, labels), reader, executor)

    def transform(self, X: Any) -> np.ndarray:
        """Compute the components of new rows.

        Args:
            X: Rows with the columns that the model was fitted on. Named columns are matched by name.

        Returns:
            A float32 array with each cluster's components in turn, and then any categorical features' codes.
        """
        return self._transform(self._read(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of the output.

        Args:
            input_features: The input's names. By default, those seen in `fit`.

        Returns:
            An array of names: "component0" and so on, and then those of the categorical features.
        """
        check_is_fitted(self)
        names = self._input_names(input_features)
        components = [f"component{number}" for number in range(self.n_components_)]
        return np.array(components + [names[at] for at in np.flatnonzero(self._reader.categorical)], object)

    @property
    def kept_features_(self) -> np.ndarray:
        """The positions of the input features that the output depends on."""
        check_is_fitted(self)
        return np.union1d(self._projection.features, np.flatnonzero(self._reader.categorical))

    @property
    def n_components_(self) -> int:
        """The number of components in the output, over all clusters."""
        check_is_fitted(self)
        return len(self._projection.offsets)

    def _fit(self, rows: Source, reader: TableReader, executor: Any) -> Self:
        """Run DRIT's three steps on rows that `reader` has encoded. Only the clustering uses the sample."""
        edges = quantile_edges(rows.sample)
        gains = information_gains(rows.parts, edges, rows.class_sizes, executor)
        kept = self._strongest(gains, np.flatnonzero(~reader.categorical))
        clusters = self._cluster(rows.sample[:, kept], rows.sample_labels, edges[kept])
        centre = centre_of(rows.sample, kept)
        self._projection = fit_projection(rows.parts, kept, centre, clusters, self.variance, executor)
        self.gains_ = gains
        self.clusters_ = np.full(len(gains), -1)
        self.clusters_[kept] = clusters
        self._adopt_reader(reader)
        return self

    def _strongest(self, gains: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return, sorted, the fewest candidates that hold `gain_share` of the gain, up to `max_features`."""
        ranked = candidates[np.argsort(-gains[candidates], kind="stable")]
        held = np.cumsum(gains[ranked])
        enough = np.searchsorted(held, self.gain_share * held.max(initial=0.0)) + 1
        return np.sort(ranked[: min(enough, self.max_features)])

    def _cluster(self, X: Any, y: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Return each feature's cluster, from 0. Features that add little to each other share a cluster."""
        n_clusters = self.n_clusters or math.ceil(math.sqrt(len(edges)))
        if min(n_clusters, len(edges)) < 2:
            return np.zeros(len(edges), np.int64)
        merges = hierarchy.linkage(complementarity(bin_codes(X, edges), y), method="average")
        return hierarchy.fcluster(merges, n_clusters, criterion="maxclust").astype(np.int64) - 1

    def _transform(self, X: Any) -> np.ndarray:
        components = self._projection.apply(X)
        passed = np.flatnonzero(self._reader.categorical)
        return np.hstack([components, dense_columns(X, passed)]) if len(passed) else components

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _fitted_state(self) -> dict[str, Any]:
        return {"gains": self.gains_, "clusters": self.clusters_, "projection": self._projection._asdict()}

    def _restore(self, fitted: dict[str, Any], reader: TableReader) -> None:
        self.gains_ = require_array(fitted["gains"], "gains", np.float64, reader.n_features)
        self.clusters_ = require_array(fitted["clusters"], "clusters", np.int64, reader.n_features)
        self._projection = features, centre, weights, offsets = Projection(**fitted["projection"])
        require_array(features, "features", np.int64, None)
        require(np.array_equal(features, np.flatnonzero(self.clusters_ >= 0)), "the features kept")
        require_array(centre, "centre", np.float64, len(features))
        require_array(offsets, "offsets", np.float64, None)
        require_array(weights, "weights", np.float64, len(features), len(offsets))
