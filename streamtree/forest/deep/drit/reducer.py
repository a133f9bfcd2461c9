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
from streamtree.forest.deep.blocks import Blocks, blocks_in_memory, blocks_in_parquet
from streamtree.forest.deep.drit.components import Projection, centre_of, dense_columns, fit_projection
from streamtree.forest.deep.drit.information import (
    bin_codes,
    complementarity,
    information_gains,
    quantile_edges,
)
from streamtree.forest.inputs import TableReader, read_labels
from streamtree.forest.parquet import names_parquet, open_table
from streamtree.tree.validation import require, require_array

_SHARE = number(lambda value: 0 < value <= 1, "a number in (0, 1]")


class DRITReducer(TransformerMixin, Stage):
    """Keeps the features that tell most about the label, and replaces them by principal components.

    The output is the components of each cluster in turn, and then the codes of any categorical features,
    which pass through.

    Parameters
    ----------
    max_features, gain_share
        Keep the fewest features that hold this share of the information gain, and at most this many.
    n_clusters
        The most clusters of features. By default, the square root of the number kept.
    variance
        The share of each cluster's standardised variance that its components hold.
    executor, n_jobs
        A `LocalExecutor` or a `distributed.Client` to fit on. By default, `n_jobs` local threads.

    Attributes
    ----------
    gains_, clusters_
        For each input feature, its information gain in bits, and its cluster or -1 if it has none.

    Examples
    --------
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
        """`X` may also be a Parquet file, folder or Arrow data set of any size; `y` then names its label."""
        reader = TableReader()
        executor = self._executor()
        if not names_parquet(X):
            X = reader.fit(X)
            _, labels = read_labels(y, X.shape[0])
            return self._fit(X, labels, reader, executor)
        self._check_parameters()
        return self._fit_blocks(blocks_in_parquet(open_table(X), y, reader, executor), reader, executor)

    def transform(self, X: Any) -> np.ndarray:
        """The rows' components, and then their categorical codes, as float32."""
        return self._transform(self._read(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The name of each column of the output."""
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
        """How many components the output has, over all clusters."""
        check_is_fitted(self)
        return len(self._projection.offsets)

    def _fit(self, X: Any, y: np.ndarray, reader: TableReader, executor: Any) -> Self:
        self._check_parameters()
        return self._fit_blocks(blocks_in_memory(X, y), reader, executor)

    def _fit_blocks(self, rows: Blocks, reader: TableReader, executor: Any) -> Self:
        """DRIT's three steps.

        1. Keep the numeric features of most information gain, measured on all rows.
        2. Cluster them by complementarity, measured on the sample.
        3. Find each cluster's principal components, on all rows.
        """
        edges = quantile_edges(rows.sample)
        gains = information_gains(rows.blocks, edges, rows.class_sizes, executor)
        kept = self._strongest(gains, np.flatnonzero(~reader.categorical))
        clusters = self._cluster(rows.sample[:, kept], rows.sample_labels, edges[kept])
        centre = centre_of(rows.sample, kept)
        self._projection = fit_projection(rows.blocks, kept, centre, clusters, self.variance, executor)
        self.gains_ = gains
        self.clusters_ = np.full(len(gains), -1)
        self.clusters_[kept] = clusters
        self._adopt_reader(reader)
        return self

    def _strongest(self, gains: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """The fewest candidates that hold `gain_share` of their gain, up to `max_features`, sorted."""
        ranked = candidates[np.argsort(-gains[candidates], kind="stable")]
        held = np.cumsum(gains[ranked])
        enough = np.searchsorted(held, self.gain_share * held.max(initial=0.0)) + 1
        return np.sort(ranked[: min(enough, self.max_features)])

    def _cluster(self, X: Any, y: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Each feature's cluster, from 0. Features that add little to each other fall together."""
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
