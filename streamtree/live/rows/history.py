"""A node's latest rows, from which come the lags of new rows and the labels of forecasts."""

import hashlib
import logging
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streamtree.data.series.forecast import NO_ROW, Forecast, with_lags
from streamtree.data.series.present import carried_forward
from streamtree.live.limits import Complaints

# After so many late rows in a row, none of which was seen before, the clock is taken to have been set back.
LATE_ROWS_OF_A_NEW_CLOCK = 32

_MOST_CELLS = 2_000_000
_MOST_FINGERPRINTS = 10_000

_log = logging.getLogger("streamtree")


class Labelled(NamedTuple):
    """Rows with their labels. A label is a float: a number, or the code of a class."""

    X: np.ndarray
    y: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Self], n_features: int) -> Self:
        X = np.concatenate([np.empty((0, n_features)), *(part.X for part in parts)])
        return cls(X, np.concatenate([np.empty(0), *(part.y for part in parts)]))


class Timeline:
    """Sorts out the rows whose time is before that of an earlier row, so that they spoil no forecast.

    Such a *late* row is predicted and counted, but gives no lag or label to the rows that came in order. It
    may be one that a logger sends again, which is known by its fingerprint. Or the clock may have been set
    back. So other late rows gather in a second history, which takes over if they keep coming.
    """

    def __init__(self, forecast: Forecast, n_readings: int, counts: Counter[str]) -> None:
        self._forecast = forecast
        self._n_features = len(forecast.feature_names(range(n_readings)))
        self._counts = counts
        self._complaints = Complaints()
        self._history = History(forecast, n_readings)
        self._late = History(forecast, n_readings)
        self._fingerprints: OrderedDict[int, None] = OrderedDict()  # of the latest rows

    @property
    def last_time_s(self) -> float:
        return self._history.last_time_s

    def add(
        self, readings: np.ndarray, targets: np.ndarray, time_s: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Labelled]:
        """Add rows, with the values of their label column and their times.

        Returns:
            The rows with their lags, whether each only repeats an earlier one, and the earlier rows whose
            labels have now become known.
        """
        is_repeat = np.zeros(len(readings), bool)
        X = np.full((len(readings), readings.shape[1] * (1 + self._forecast.lags)), np.nan)
        X = self._forecast.with_calendar(X, time_s)
        X[:, : readings.shape[1]] = readings
        released = []
        start = 0
        while start < len(X):
            rest_s = time_s[start:]
            is_late = np.diff(rest_s, prepend=self._history.last_time_s) < 0
            rows = slice(start, start + max(int(is_late.argmax()) if is_late.any() else len(rest_s), 1))
            are_new = self._note_fingerprints(readings[rows], time_s[rows])
            if not is_late[0]:
                self._late.clear()
                X[rows] = self._history.extend(readings[rows], targets[rows], time_s[rows])
                is_repeat[rows] = self._history.are_repeats()[start - rows.stop :]
            else:
                is_repeat[rows] = not are_new[0]
                self._counts["rows_late"] += 1
                self._complaints.warn("a row's time is before an earlier row's, so it counts as late")
                if are_new[0]:
                    X[rows] = self._add_late(readings[rows], targets[rows], time_s[rows])
            released.append(self._history.release())
            start = rows.stop
        return X, is_repeat, Labelled.joined(released, self._n_features)

    def state(self) -> dict[str, Any]:
        fingerprints = np.array(list(self._fingerprints), np.uint64)
        return {"history": self._history.state(), "late": self._late.state(), "fingerprints": fingerprints}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._history.restore(state["history"])
        self._late.restore(state["late"])
        self._fingerprints = OrderedDict.fromkeys(state["fingerprints"].tolist())

    def _add_late(self, readings: np.ndarray, targets: np.ndarray, time_s: np.ndarray) -> np.ndarray:
        if time_s[0] < self._late.last_time_s:
            self._late.clear()
        X = self._late.extend(readings, targets, time_s)
        if len(self._late) >= LATE_ROWS_OF_A_NEW_CLOCK:
            self._counts["clock_resets"] += 1
            _log.warning("the rows' clock seems to have been set back, so lags and forecasts now follow it")
            self._history, self._late = self._late, self._history
            self._late.clear()
        return X

    def _note_fingerprints(self, readings: np.ndarray, time_s: np.ndarray) -> list[bool]:
        """Remember these rows, and return whether each is new."""
        if self._forecast.interval_s is None:
            return []  # rows without times are never late
        are_new = []
        for row in np.column_stack([time_s, readings]):
            fingerprint = int.from_bytes(hashlib.blake2b(row.tobytes(), digest_size=8).digest())
            are_new.append(fingerprint not in self._fingerprints)
            self._fingerprints[fingerprint] = None
            if len(self._fingerprints) > _MOST_FINGERPRINTS:
                self._fingerprints.popitem(last=False)
        return are_new


class History:
    """Gives each row the lags and the label that `Forecast` would find for it in the node's whole log.

    It keeps only as many rows as that takes. Times must not fall.
    """

    def __init__(self, forecast: Forecast, n_readings: int) -> None:
        self._forecast = forecast
        self._n_readings = n_readings
        self.clear()

    def __len__(self) -> int:
        return len(self._X)

    def clear(self) -> None:
        self._X = np.empty((0, len(self._forecast.feature_names(range(self._n_readings)))))
        self._targets = np.empty(0)  # the value that the label's column had in each row
        self._time_s = np.empty(0)
        self._is_open = np.empty(0, bool)  # whether a row's own label is yet to be found

    @property
    def last_time_s(self) -> float:
        return self._time_s[-1] if len(self._time_s) else -np.inf

    def extend(self, readings: np.ndarray, targets: np.ndarray, time_s: np.ndarray) -> np.ndarray:
        """Add rows, and return them with their lags."""
        n_before = len(self._X)
        self._time_s = np.concatenate([self._time_s, time_s])
        self._targets = np.concatenate([self._targets, targets])
        self._is_open = np.concatenate([self._is_open, np.ones(len(readings), bool)])
        all_readings = np.concatenate([self._X[:, : self._n_readings], readings])
        if self._forecast.present is not None:  # with a horizon, the label's column is the last reading
            all_readings[:, -1] = carried_forward(all_readings[:, -1])
        lag_rows = self._forecast.lag_rows(len(all_readings), None, self._times())
        X = self._forecast.with_calendar(with_lags(all_readings, lag_rows)[n_before:], time_s)
        self._X = np.concatenate([self._X, X])
        return X

    def are_repeats(self) -> np.ndarray:
        """Return for each kept row whether it only repeats an earlier reading."""
        if (time_s := self._times()) is None:
            return np.zeros(len(self), bool)
        return self._forecast.first_rows(time_s) != np.arange(len(self))

    def release(self) -> Labelled:
        """Return the rows whose label has become known, each only once, and forget rows that are too old."""
        n_rows = len(self._X)
        released = Labelled(self._X[:0], self._targets[:0])
        if self._forecast.looks_ahead and n_rows:
            source, known_from = self._forecast.label_rows(n_rows, None, self._times())
            found = self._is_open & (source != NO_ROW) & (known_from < n_rows)
            self._is_open &= ~found
            found &= ~np.isnan(self._targets[source])
            released = Labelled(self._X[found], self._targets[source[found]])
        self._forget_old_rows()
        return released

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
        oldest = self._forecast.oldest_needed(len(self), self._times())
        kept = slice(max(oldest, len(self) - _MOST_CELLS // self._X.shape[1]), None)
        self.restore({name: values[kept] for name, values in self.state().items()})
