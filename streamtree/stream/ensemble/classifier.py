"""The Hoeffding forest as a river classifier."""

from collections.abc import Collection, Hashable
from typing import Any

from streamtree.stream.class_weights import ClassWeight
from streamtree.stream.classifier import StreamClassifier
from streamtree.stream.ensemble.encoded import EncodedForest
from streamtree.stream.ensemble.estimator import HoeffdingForest
from streamtree.stream.settings import Settings


class HoeffdingForestClassifier(HoeffdingForest, StreamClassifier):
    """Hoeffding trees that learn one stream in different ways, follow its drift, and vote by recent skill.

    Each tree takes each row a Poisson number of times, and each attempt to split tries a random share of
    the features. When a tree's errors rise, another grows beside it, and replaces it once clearly better.

    One seed gives one forest, whatever the threads and however the rows are cut into calls. It takes all
    the rows that `HoeffdingTreeClassifier` does.

    Parameters
    ----------
    n_models
        The number of trees.
    feature_share
        The chance that an attempt to split tries a feature. Leaves predict from all features.
    lambda_value
        How many times a tree takes a row, on average. `grace_period` counts each of those times.
    grace_period, max_depth, split_criterion, delta, tau, leaf_prediction, nominal_attributes, class_weight
        As for `HoeffdingTreeClassifier`. By default the trees split sooner than that does.
    nb_threshold, min_branch_fraction, max_share_to_split
        Likewise.
    adaptive
        Whether trees follow drift.
    max_size
        The MiB that the leaves of all trees may take. Each tree gets an equal share.
    seed
        Chooses the trees' rows and features. The forest is deterministic with None too.
    n_jobs
        The threads for batches of rows: None for one, and -1 for all cores.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).random((6000, 3))
    >>> y = (X[:, 0] > 0.5) ^ (np.arange(6000) >= 3000)  # the rule turns round halfway
    >>> forest = HoeffdingForestClassifier(seed=1)
    >>> predicted = forest.prequential(X, y)
    >>> forest.predict_one({0: 0.9, 1: 0.2, 2: 0.4})
    False
    >>> [round(row, -3) for row in forest.drifts]
    [3000]
    """

    _tree_settings = Settings
    _encoded = EncodedForest
    _model: EncodedForest

    def __init__(
        self,
        n_models: int = 10,
        *,
        feature_share: float = 0.5,
        lambda_value: float = 3.0,
        grace_period: int = 300,
        max_depth: int | None = None,
        split_criterion: str = "gini",
        delta: float = 1e-4,
        tau: float = 0.05,
        leaf_prediction: str = "auto",
        nb_threshold: int = 0,
        nominal_attributes: Collection[Hashable] | None = None,
        min_branch_fraction: float = 0.01,
        max_share_to_split: float = 0.99,
        class_weight: ClassWeight = None,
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
        self.split_criterion = split_criterion
        self.delta = delta
        self.tau = tau
        self.leaf_prediction = leaf_prediction
        self.nb_threshold = nb_threshold
        self.nominal_attributes = nominal_attributes
        self.min_branch_fraction = min_branch_fraction
        self.max_share_to_split = max_share_to_split
        self.class_weight = class_weight
        self.adaptive = adaptive
        self.max_size = max_size
        self.seed = seed
        self.n_jobs = n_jobs
        self._plant()

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> Any:
        """The likeliest label for a row, or None if nothing has been learned yet."""
        code = self._model.predict(self._model.encode_one(x)).item()
        return self._model.labels.classes[code] if code >= 0 else None
