"""The Hoeffding forest as a river regressor."""

import math
from collections.abc import Collection, Hashable
from typing import Any

from streamtree.stream.ensemble.encoded import EncodedRegressionForest
from streamtree.stream.ensemble.estimator import HoeffdingForest
from streamtree.stream.regressor import StreamRegressor
from streamtree.stream.settings import RegressionSettings


class HoeffdingForestRegressor(HoeffdingForest, StreamRegressor):
    """A forest like `HoeffdingForestClassifier`, of trees like `HoeffdingTreeRegressor`.

    It predicts the mean of its trees' numbers, weighted by their recent skill, and calibrates its intervals
    on its own errors. Before it has learned, it predicts 0.

    Parameters
    ----------
    n_models, feature_share, lambda_value, adaptive, max_size, seed, n_jobs
        As for `HoeffdingForestClassifier`.
    grace_period, max_depth, delta, tau, leaf_prediction, nominal_attributes, min_branch_fraction
        As for `HoeffdingTreeRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((5000, 2))
    >>> y = 20 * np.abs(X[:, 0] - 0.5) + 3 * X[:, 1] + rng.normal(0, 0.6, 5000)
    >>> forest = HoeffdingForestRegressor(seed=1)
    >>> predicted = forest.prequential(X, y)
    >>> round(forest.predict_one({0: 0.25, 1: 2 / 3}))
    7
    """

    _tree_settings = RegressionSettings
    _encoded = EncodedRegressionForest
    _model: EncodedRegressionForest

    def __init__(
        self,
        n_models: int = 10,
        *,
        feature_share: float = 0.5,
        lambda_value: float = 1.0,
        grace_period: int = 200,
        max_depth: int | None = None,
        delta: float = 1e-4,
        tau: float = 0.15,
        leaf_prediction: str = "auto",
        nominal_attributes: Collection[Hashable] | None = None,
        min_branch_fraction: float = 0.05,
        adaptive: bool = True,
        max_size: float = 100.0,
        seed: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_models = n_models
        self.feature_share = feature_share
        self.lambda_value = lambda_value
        self.grace_period = grace_period
        self.max_depth = max_depth
        self.delta = delta
        self.tau = tau
        self.leaf_prediction = leaf_prediction
        self.nominal_attributes = nominal_attributes
        self.min_branch_fraction = min_branch_fraction
        self.adaptive = adaptive
        self.max_size = max_size
        self.seed = seed
        self.n_jobs = n_jobs
        self._plant()

    def predict_one(self, x: dict[Any, Any]) -> float:
        """The number for a row."""
        predicted = self._model.predict(self._model.encode_one(x)).item()
        return 0.0 if math.isnan(predicted) else predicted
