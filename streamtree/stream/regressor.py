"""The methods of every regressor here, and the Hoeffding tree that predicts a number."""

import math
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
from river import base

from streamtree.data.columns import is_missing
from streamtree.data.rows import Rows
from streamtree.data.series.present import FULL_TRUST_ROWS, PresentValue
from streamtree.data.steps import LogSteps, present_value_of
from streamtree.stream.estimator import StreamEstimator
from streamtree.stream.frames import as_frame, as_series
from streamtree.stream.inputs import checked_target, checked_targets, count_rows
from streamtree.stream.leaves.numbers.intervals import half_widths
from streamtree.stream.settings import RegressionSettings, Settings
from streamtree.stream.tree_estimator import HoeffdingTree


class StreamRegressor(StreamEstimator, base.MiniBatchRegressor):
    """A `StreamEstimator` that predicts a number. Until it has learned it predicts 0, as river's do.

    One that has learned a forecast, from `evaluate` or a network, holds trees that predict the label's
    change (see `data.series.present`). Its methods still take and return the label itself.
    """

    _settings_class = RegressionSettings
    _log_steps: LogSteps | None = None

    def learn_one(self, x: dict[Any, Any], y: Any, *, w: float = 1.0) -> None:
        try:
            self._lock.acquire()
            if self._log_steps is None or (start := present_value_of(self)) is None:
                self._model.learn_one(x, y, w)
            else:
                [change] = start.changes(np.array([checked_target(y)]), _present_in_dict(start, x)).tolist()
                self._model.learn_one(x, change, w)
                self._count_learned(start, 1)
        finally:
            self._lock.release()

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        self._learn_batch(X, y, w)

    def predict_one(self, x: dict[Any, Any]) -> float:
        """Predict one row's target.

        Args:
            x: The features by name. An unknown feature is ignored.

        Returns:
            The predicted number, or 0 if nothing has been learned yet.
        """
        try:
            self._lock.acquire()
            predicted = self._model.predict_one(x)
        finally:
            self._lock.release()
        if self._log_steps is not None and (start := present_value_of(self)) is not None:
            return start.forecasts(np.array([predicted]), start.or_usual(_present_in_dict(start, x))).item()
        return 0.0 if math.isnan(predicted) else predicted

    def predict_many(self, X: Any) -> Any:
        """Predict each row's target.

        Args:
            X: A batch of rows, as for `learn_many`.

        Returns:
            An array of numbers, or a series if `X` is a pandas frame.
        """
        with self._lock:
            predicted = self._predict(self._model.encode(X))
        return as_series(np.nan_to_num(predicted, copy=False), X)

    def predict_interval_one(self, x: dict[Any, Any], coverage: float = 0.9) -> tuple[float, float]:
        """Predict an interval for one row's target, calibrated on the last thousand or two errors.

        Args:
            x: The features by name.
            coverage: The share of rows whose interval should hold the target.

        Returns:
            The lower and the upper end. They are infinite while there are too few errors to tell.
        """
        with self._lock:
            [[lower, upper]] = self._intervals(self._model.encode_one(x), coverage).tolist()
        return lower, upper

    def predict_interval_many(self, X: Any, coverage: float = 0.9) -> Any:
        """Predict an interval for each row's target, as `predict_interval_one` does.

        Args:
            X: A batch of rows, as for `learn_many`.
            coverage: The share of rows whose interval should hold the target.

        Returns:
            An array of two columns. For a pandas or polars frame it is such a frame, with the columns
            `lower` and `upper`.
        """
        with self._lock:
            return as_frame(self._intervals(self._model.encode(X), coverage), ["lower", "upper"], X)

    def prequential(self, X: Any, y: Any, w: Any = None) -> np.ndarray:
        """Predict each row and then learn it, in compiled code.

        Args:
            X: A batch of rows, as for `learn_many`.
            y: A target for each row.
            w: One weight for all rows, or one for each. By default it is 1.

        Returns:
            The predicted numbers.
        """
        return np.nan_to_num(self._learn_batch(X, y, w), copy=False)

    def _predict(self, X: np.ndarray, *scales: np.ndarray) -> np.ndarray:
        """Predict encoded rows, with NaN for no prediction."""
        predicted = self._model.predict(X, *scales)
        if (start := present_value_of(self)) is None:
            return predicted
        return start.forecasts(predicted, start.or_usual(self._present_in(start, X)))

    def _learn_batch(self, X: Any, y: Any, w: Any) -> np.ndarray:
        """Predict each row and then learn it. A row that could not be predicted gets NaN."""
        with self._lock:
            start = present_value_of(self)
            if start is None or count_rows(X) != len(y := checked_targets(y)):
                return self._model.learn_batch(X, y, w)
            if isinstance(X, Rows):
                present = X.X[:, X.schema.features.index(start.feature)]
            else:
                present = self._present_in(start, self._model.encode(X))
            changes = self._model.learn_batch(X, start.changes(y, present), w)
            self._count_learned(start, len(y))
        return start.forecasts(changes, start.or_usual(present), np.arange(len(y)))

    def _present_in(self, start: PresentValue, X: np.ndarray) -> np.ndarray:
        """Return the present values of encoded rows."""
        position = self._model.features.positions.get(start.feature)
        return np.full(len(X), np.nan) if position is None else X[:, position]

    def _count_learned(self, start: PresentValue, n_rows: int) -> None:
        if self._log_steps is not None and start.learned_rows < FULL_TRUST_ROWS:
            self._log_steps = self._log_steps.with_present(start.after(n_rows))

    def _intervals(self, X: np.ndarray, coverage: float) -> np.ndarray:
        scales = np.empty((len(X), 1))
        centres = np.nan_to_num(self._predict(X, scales))
        reach = half_widths(self._model.error_ratios, scales[:, 0], coverage)
        return np.column_stack([centres - reach, centres + reach])

    def _prequential_rows(self, rows: Rows) -> np.ndarray:
        return self._learn_batch(rows, rows.y, None)


def _present_in_dict(start: PresentValue, x: dict[Any, Any]) -> np.ndarray:
    value = x.get(start.feature)
    return np.array([np.nan if is_missing(value) else checked_target(value)])


class HoeffdingTreeRegressor(HoeffdingTree, StreamRegressor):
    """A tree that learns to predict a number from a stream, with a linear model in each leaf.

    Each time a leaf has gathered `grace_period` more weight, it finds for every feature the split that
    removes most of the variance of its residuals. It splits once the Hoeffding bound shows that the best
    feature leads or ties, and its gain is more than noise would give.

    Features may be numbers, categories or missing, and need no scaling. A reading far from all the others
    counts as missing, and such a target is clipped. Predictions stay near the targets that were learned.

    Args:
        grace_period: The weight that a leaf gathers between attempts to split.
        max_depth: The most splits on the way to a leaf, or None for no limit.
        delta: How much evidence a split needs: the smaller, the more. It is not the chance of a wrong split.
        tau: Features count as tied once their gains are known to within this share of the best.
        leaf_prediction: `"mean"`, `"linear"` for least squares, or `"auto"` for whichever has lately been
            nearer in each leaf. River's `"model"` and `"adaptive"` mean the last two.
        nominal_attributes: The features whose numbers are categories. Text is categorical anyway.
        adaptive: Whether to follow concept drift, as `HoeffdingAdaptiveTreeClassifier` does.
        min_branch_fraction: The least share of a leaf's weight on each side of a split.
        max_size: The MiB that leaves may take. At the limit the tree stops growing, and its leaves go on
            learning.
        seed: Chooses among equally good features. The tree is deterministic with None too.

    Examples:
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
        self._plant()

    def _tree_settings(self, arguments: dict[str, Any]) -> list[Settings]:
        return [RegressionSettings(**arguments)]

    def _describe_prediction(self, x: dict[Any, Any]) -> str:
        return f"{self.predict_one(x):.6g}"
