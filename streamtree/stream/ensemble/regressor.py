"""The Hoeffding forest that predicts a number."""

from collections.abc import Collection, Hashable

from streamtree.stream.ensemble.estimator import HoeffdingForest
from streamtree.stream.regressor import StreamRegressor


class HoeffdingForestRegressor(HoeffdingForest, StreamRegressor):
    """A forest like `HoeffdingForestClassifier`, of trees like `HoeffdingTreeRegressor`.

    It predicts the mean of its trees' numbers, weighted by their recent skill, and calibrates its intervals
    on its own errors.

    Args:
        n_models: The number of trees, up to 1,000.
        feature_share: The chance that an attempt to split tries a feature. Leaves predict from all features.
        lambda_value: How many times a tree takes a row, on average. More makes the trees grow sooner.
        grace_period: The weight that a leaf gathers between attempts to split. It counts each time that a
            row is taken.
        max_depth: The most splits on the way to a leaf, or None for no limit.
        delta: How much evidence a split needs: the smaller, the more. A forest asks for less than a tree.
        tau: Features count as tied once their gains are known to within this share of the best.
        leaf_prediction: How leaves predict, as for `HoeffdingTreeRegressor`.
        nominal_attributes: The features whose numbers are categories. Text is categorical anyway.
        min_branch_fraction: The least share of a leaf's weight on each side of a split.
        adaptive: Whether the trees follow concept drift.
        max_size: The MiB that the leaves of all trees may take. Each tree gets an equal share.
        seed: Chooses the trees' rows and features. The forest is deterministic with None too.
        n_jobs: The number of threads for a batch: None for one, and -1 for all cores.

    Examples:
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> X = rng.random((5000, 2))
        >>> y = 20 * np.abs(X[:, 0] - 0.5) + 3 * X[:, 1] + rng.normal(0, 0.6, 5000)
        >>> forest = HoeffdingForestRegressor(seed=1)
        >>> predicted = forest.prequential(X, y)
        >>> round(forest.predict_one({0: 0.25, 1: 2 / 3}))
        7
    """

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
