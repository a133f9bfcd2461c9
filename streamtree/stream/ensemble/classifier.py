"""The Hoeffding forest that predicts a class."""

from collections.abc import Collection, Hashable

from streamtree.stream.class_weights import ClassWeight
from streamtree.stream.classifier import StreamClassifier
from streamtree.stream.ensemble.estimator import HoeffdingForest


class HoeffdingForestClassifier(HoeffdingForest, StreamClassifier):
    """Hoeffding trees that each learn one stream differently, follow its drift, and vote by recent skill.

    Each tree takes each row a Poisson number of times, and each attempt to split tries a random share of
    the features. When a tree's errors rise, another grows beside it, and replaces it once clearly better.

    One seed gives one forest, whatever the threads and however the rows are cut into calls.

    Args:
        n_models: The number of trees, up to 1,000.
        feature_share: The chance that an attempt to split tries a feature. Leaves predict from all features.
        lambda_value: How many times a tree takes a row, on average. More makes the trees grow sooner.
        grace_period: The weight that a leaf gathers between attempts to split. It counts each time that a
            row is taken.
        max_depth: The most splits on the way to a leaf, or None for no limit.
        split_criterion: `"gini"` or `"info_gain"`.
        delta: How much evidence a split needs: the smaller, the more. A forest asks for less than a tree.
        tau: Once the Hoeffding bound is below this, the best features count as tied. With None, each
            tree splits by the default rule of `HoeffdingTreeClassifier`.
        leaf_prediction: How leaves predict, as for `HoeffdingTreeClassifier`.
        nb_threshold: The weight that a leaf needs before it uses more than its majority class.
        nominal_attributes: The features whose numbers are categories. Text is categorical anyway.
        min_branch_fraction: The least share of a leaf's weight on each side of a split.
        max_share_to_split: A leaf whose commonest class has this share is not split.
        class_weight: How much each class matters, as for `HoeffdingTreeClassifier`.
        adaptive: Whether the trees follow concept drift.
        max_size: The MiB that the leaves of all trees may take. Each tree gets an equal share.
        seed: Chooses the trees' rows and features. The forest is deterministic with None too.
        n_jobs: The number of threads for a batch: None for one, and -1 for all cores.

    Examples:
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
        tau: float | None = 0.05,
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
