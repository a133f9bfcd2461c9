"""A node's latest rows, from which come its lags, and the labels of a forecast."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streamtree.data.forecast import NO_ROW, Forecast, with_lags

_MOST_CELLS = 2_000_000


class Labelled(NamedTuple):
    """Rows with their labels: classes' codes or numbers, as floats."""

    X: np.ndarray
    y: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Self], n_features: int) -> Self:
        X = np.concatenate([np.empty((0, n_features)), *(part.X for part in parts)])
        return cls(X, np.concatenate([np.empty(0), *(part.y for part in parts)]))


class History:
    """Gives each row the lags and the label that `Forecast` would find for it in the node's whole log.

    It keeps only as many rows as that takes. Times must not fall; after one that does, call `clear`.
    """

    def __init__(self, forecast: Forecast, n_readings: int) -> None:
        self._forecast = forecast
        self._n_readings = n_readings
        self.clear()

    def clear(self) -> None:
        self._X = np.empty((0, self._n_readings * (1 + self._forecast.lags)))
        self._targets = np.empty(0)  # the value that the label's column had in each row
        self._time_s = np.empty(0)
        self._is_open = np.empty(0, bool)  # whether a row's own label is yet to be found

    @property
    def last_time_s(self) -> float:
        return self._time_s[-1] if len(self._time_s) else -np.inf

    def extend(self, readings: np.ndarray, targets: np.ndarray, time_s: np.ndarray) -> np.ndarray:
        """Add rows, and return them with their lags."""
        self._forget_old_rows()
        n_before = len(self._X)
        self._time_s = np.concatenate([self._time_s, time_s])
        self._targets = np.concatenate([self._targets, targets])
        self._is_open = np.concatenate([self._is_open, np.ones(len(readings), bool)])
        all_readings = np.concatenate([self._X[:, : self._n_readings], readings])
        lag_rows = self._forecast.lag_rows(len(all_readings), None, self._times())
        X = with_lags(all_readings, lag_rows)[n_before:]
        self._X = np.concatenate([self._X, X])
        return X

    def release(self) -> Labelled:
        """The rows whose value one horizon later has become known. Each is given once."""
        n_rows = len(self._X)
        source, known_from = self._forecast.label_rows(n_rows, None, self._times())
        found = self._is_open & (source != NO_ROW) & (known_from < n_rows)
        self._is_open &= ~found
        found &= ~np.isnan(self._targets[source])
        return Labelled(self._X[found], self._targets[source[found]])

    def state(self) -> dict[str, Any]:
        return {"X": self._X, "targets": self._targets, "time_s": self._time_s, "is_open": self._is_open}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._X = state["X"]
        self._targets = state["targets"]
        self._time_s = state["time_s"]
        self._is_open = state["is_open"]

    def _times(self) -> np.ndarray | None:
        return None if self._forecast.interval_s is None else self._time_s

    def _forget_old_rows(self) -> None:
        forecast = self._forecast
        n_kept = max(forecast.lags, forecast.horizon_rows or 0)
        if forecast.interval_s is not None:
            reach_s = max(forecast.lags * forecast.interval_s, forecast.horizon_s or 0) + forecast.interval_s
            n_kept = max(n_kept, int((self._time_s >= self.last_time_s - reach_s).sum()))
        kept = slice(max(len(self._X) - min(n_kept, _MOST_CELLS // self._X.shape[1]), 0), None)
        self.restore({name: values[kept] for name, values in self.state().items()})
