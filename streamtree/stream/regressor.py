"""The Hoeffding tree as a river regressor."""

import math
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
from river import base

from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.data.rows import Rows, Schema
from streamtree.stream.drift.record import drifts_among
from streamtree.stream.encoded_regression_tree import EncodedRegressionTree
from streamtree.stream.estimator import HoeffdingTree, check_arguments, pandas_of
from streamtree.stream.freezing import freeze_tree
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.layout import make_layout
from streamtree.stream.settings import REGRESSION_SETTING_NAMES, RegressionSettings
from streamtree.tree.frozen import FrozenModel


class StreamRegressor(base.MiniBatchRegressor):
    """How a tree and a forest alike take rows, and give numbers."""

    _model: EncodedRegressionTree

    def learn_one(self, x: dict[Any, Any], y: Any, *, w: float = 1.0) -> None:
        """Learn one row, a dict of features, with the target `y` and the weight `w`."""
        self._model.learn_one(x, y, w)

    def predict_interval_one(self, x: dict[Any, Any], coverage: float = 0.9) -> tuple[float, float]:
        """The ends of an interval that holds the target in about this share of rows.

        It is calibrated on the last thousand or two errors, and is infinite while there are too few.
        """
        packed, _ = self._model.dicts.read(x)
        [[lower, upper]] = self._model.intervals(np.frombuffer(packed)[None].copy(), coverage).tolist()
        return lower, upper

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn an array, a data frame or an Arrow table, just as `learn_one` would row by row."""
        self._model.learn_batch(X, y, w)

    def prequential(self, X: Any, y: Any, w: Any = None) -> np.ndarray:
        """Predict each row and then learn it, and return the predictions."""
        return np.nan_to_num(self._model.learn_batch(X, y, w), copy=False)

    def predict_many(self, X: Any) -> Any:
        """An array of numbers, or a series for a pandas frame."""
        predicted = np.nan_to_num(self._model.predict(self._model.encode(X)), copy=False)
        pandas = pandas_of(X)
        return predicted if pandas is None else pandas.Series(predicted, X.index)

    def predict_interval_many(self, X: Any, coverage: float = 0.9) -> Any:
        """`predict_interval_one` for each row: an array of two columns, or a frame for a pandas frame."""
        ends = self._model.intervals(self._model.encode(X), coverage)
        pandas = pandas_of(X)
        return ends if pandas is None else pandas.DataFrame(ends, X.index, ["lower", "upper"])

    def _prequential_rows(self, rows: Rows) -> np.ndarray:
        """Test-then-train. A row that could not be predicted gets NaN."""
        return self._model.learn_batch(rows, rows.y, None)


class HoeffdingTreeRegressor(HoeffdingTree, StreamRegressor):
    """A tree that learns to predict a number from a stream, with a linear model in each leaf.

    Each time a leaf has gathered `grace_period` more weight, it finds for every feature the split that
    removes most of the variance that the leaf's own predictions leave. It splits once the Hoeffding bound
    shows the best feature to lead or to tie, and its gain is more than noise would give.

    Features need no scaling. They may be numbers, categories or missing, and new ones may come at any time.
    A wild reading counts as missing, and a wild target is pulled in. Before it has learned, it predicts 0.

    Parameters
    ----------
    grace_period
        The weight that a leaf gathers between attempts to split.
    max_depth
        The most splits on the way to a leaf, or None.
    delta
        How much evidence a split needs: the smaller, the more. It is not the chance of a wrong split.
    tau
        Features count as tied once their gains are known to within this share of the best.
    leaf_prediction
        "mean", "linear" (least squares), or "auto": whichever has lately been nearer in that leaf.
        River's "model" and "adaptive" mean the last two.
    nominal_attributes
        Features whose numbers are categories. Text is categorical without being named here.
    adaptive
        Follow concept drift: where errors rise, grow another subtree, and swap when that is better.
    min_branch_fraction
        The least share of a leaf's weight on each side of a split.
    max_size
        The MiB that leaves may take. At the limit the tree stops growing, and its leaves go on learning.
    seed
        Chooses among equally good features. The tree is deterministic with None too.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((5000, 2))
    >>> y = 20 * np.abs(X[:, 0] - 0.5) + 3 * X[:, 1] + rng.normal(0, 0.6, 5000)
    >>> tree = HoeffdingTreeRegressor()
    >>> predicted = tree.prequential(X, y)
    >>> round(tree.predict_one({0: 0.25, 1: 2 / 3}))
    7
    >>> [round(end) for end in tree.predict_interval_one({0: 0.25, 1: 2 / 3}, coverage=0.9)]
    [6, 8]
    """

    _setting_names = REGRESSION_SETTING_NAMES
    _model: EncodedRegressionTree

    def __init__(
        self,
        grace_period: int = 200,
        max_depth: int | None = None,
        delta: float = 1e-7,
        tau: float = 0.15,
        leaf_prediction: str = "auto",
        nominal_attributes: Collection[Hashable] | None = None,
        *,
        adaptive: bool = False,
        min_branch_fraction: float = 0.05,
        max_size: float = 100.0,
        seed: int | None = None,
    ) -> None:
        check_arguments(nominal_attributes, seed)
        self.grace_period = grace_period
        self.max_depth = max_depth
        self.delta = delta
        self.tau = tau
        self.leaf_prediction = leaf_prediction
        self.nominal_attributes = nominal_attributes
        self.adaptive = adaptive
        self.min_branch_fraction = min_branch_fraction
        self.max_size = max_size
        self.seed = seed
        settings = self._settings()
        tree = GrowingTree(make_layout(0, [], settings.linear, regression=True), settings)
        self._model = EncodedRegressionTree(tree, FeatureEncoder(nominal_attributes), LabelEncoder(), seed)

    def predict_one(self, x: dict[Any, Any]) -> float:
        """The number for a row."""
        predicted = self._model.predict_one(x)
        return 0.0 if math.isnan(predicted) else predicted

    @property
    def drifts(self) -> list[int]:
        """With `adaptive`, for each drift that the tree has met, the rows learned when it was sure."""
        return drifts_among([self._tree.swaps])

    def debug_one(self, x: dict[Any, Any]) -> str:
        """Explain a prediction: the conditions that the row meets, and then the number."""
        return "\n".join([*self._trace(x), f"{self.predict_one(x):.6g}"])

    def _freeze(self) -> FrozenModel:
        return freeze_tree(self._tree, Schema.of(self._features, regression=True))

    def _settings(self) -> RegressionSettings:
        return RegressionSettings(**{name: getattr(self, name) for name in REGRESSION_SETTING_NAMES})
