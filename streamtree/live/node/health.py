"""Watches whether a node's rows still come, and whether its predictions are still good.

A prediction is scored when its label arrives, beside two baselines that ignore the readings: the latest label
that was known when the row came, and the commonest or the mean of the recent labels. An error is 0 or 1 for a
class, and the absolute difference for a number.

The latest errors are compared over windows of several lengths, so that a collapse shows within a few rows,
and a small loss within a few hundred. The thresholds are ordinary significance levels, and were not tuned.
"""

import math
import statistics
import time
from collections import OrderedDict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamtree.data.task import Task
from streamtree.live.rows.intake import Batch
from streamtree.live.rows.waiting import MOST_WAITING_ROWS

# The share of labels that an interval should hold.
COVERAGE = 0.9

_KEPT_ROWS = 1_000
_WINDOWS = (320, 160, 80, 40, 20, 10)
# A difference counts if it is this many standard errors, and the errors differ by this factor. Drift needs
# more evidence, as errors come in runs.
_BEHIND_SCORE = 3.0
_DRIFT_SCORE = 4.0
_LEAST_RATIO = 1.1
# An input is silent after so many periods, and so many of its usual gaps between rows.
_SILENT_PERIODS = 5
_SILENT_GAPS = 3
_KEPT_GAPS = 9

_LABEL, _MODEL, _LATEST, _TYPICAL = range(4)


class Scores:
    """The latest labels of one node, each with what the model and the baselines had predicted."""

    def __init__(self, task: Task) -> None:
        self._has_classes = task is Task.CLASSIFICATION
        self._scored = np.empty((0, 4))
        # The predictions of rows that wait for a label, by a hash of the row. A restart forgets them.
        self._awaited: OrderedDict[int, list[float]] = OrderedDict()

    def add(self, batch: Batch, predicted: np.ndarray, labels_are_late: bool) -> None:
        """Note the predictions for a batch's new rows, NaN for none, and score its labels."""
        guesses = np.column_stack([predicted, batch.latest_labels, np.full(len(predicted), self._typical())])
        X, y = batch.labelled
        if labels_are_late or len(y) != len(guesses):
            self._awaited.update(zip((hash(row.tobytes()) for row in batch.X), guesses.tolist(), strict=True))
            found = [self._awaited.pop(hash(row.tobytes()), [math.nan] * 3) for row in X]
            guesses = np.reshape(found, (len(y), 3))
            while len(self._awaited) > MOST_WAITING_ROWS * labels_are_late:
                self._awaited.popitem(last=False)
        scored = np.column_stack([y, guesses])
        self._scored = np.concatenate([self._scored, scored[~np.isnan(scored[:, _MODEL])]])[-_KEPT_ROWS:]

    def half_width(self) -> float | None:
        """Return the distance within which `COVERAGE` of labels should lie, or None while too few are known.

        It is the conformal quantile of the recent absolute errors.
        """
        errors = np.abs(self._scored[:, _MODEL] - self._scored[:, _LABEL])[-_WINDOWS[0] :]
        place = math.ceil(COVERAGE * (len(errors) + 1)) - 1
        return np.partition(errors, place).item(place) if place < len(errors) else None

    def status(self) -> dict[str, Any]:
        """Return the recent errors, the baseline that is clearly better if any is, and whether they rose.

        If a baseline is better, the errors are those of the longest window that shows it.
        """
        errors = self._errors()
        if not len(errors):
            return {"errors": None, "behind": None, "drift": False}
        names = ("model", "repeat", "majority" if self._has_classes else "mean")
        findings = (
            (window, names[baseline])
            for window in _WINDOWS
            for baseline in (1, 2)
            if _is_worse(errors[-window:, 0], errors[-window:, baseline])
        )
        window, better = next(findings, (_WINDOWS[0], None))
        means = dict(zip(names, errors[-window:].mean(axis=0).tolist(), strict=True))
        return {
            "errors": {"rows": len(errors[-window:])} | means,
            "behind": better,
            "drift": any(_has_risen(errors[:-window, 0], errors[-window:, 0]) for window in _WINDOWS),
        }

    def state(self) -> np.ndarray:
        return self._scored

    def restore(self, state: np.ndarray) -> None:
        self._scored = state

    def _typical(self) -> float:
        labels = self._scored[-_WINDOWS[0] :, _LABEL]
        if not len(labels):
            return math.nan
        return float(np.bincount(labels.astype(int)).argmax() if self._has_classes else labels.mean())

    def _errors(self) -> np.ndarray:
        """Return a column of errors for the model and each baseline, of the rows that all three predicted."""
        scored = self._scored[~np.isnan(self._scored).any(axis=1)]
        distances = np.abs(scored[:, _MODEL:] - scored[:, [_LABEL]])
        return np.sign(distances) if self._has_classes else distances


def _is_worse(errors: np.ndarray, others: np.ndarray) -> bool:
    """Test paired errors. For classes, this is McNemar's test."""
    excess = errors - others
    is_large = errors.sum() > _LEAST_RATIO * others.sum()
    return bool(is_large and excess.sum() > _BEHIND_SCORE * np.linalg.norm(excess))


def _has_risen(earlier: np.ndarray, recent: np.ndarray) -> bool:
    """Test the means of two samples, with their pooled variance."""
    if len(earlier) < len(recent):
        return False
    standard_error = np.append(earlier, recent).std() * math.sqrt(1 / len(earlier) + 1 / len(recent))
    return bool(recent.mean() > _LEAST_RATIO * earlier.mean() + _DRIFT_SCORE * standard_error)


class Arrivals:
    """Learns how often a node's rows come, in order to tell when they have stopped."""

    def __init__(self, period_s: float) -> None:
        self.last_s: float | None = None  # by the wall clock, so that it outlasts a restart
        self._period_s = period_s
        self._gaps_s: deque[float] = deque(maxlen=_KEPT_GAPS)
        self._quiet_since_s: float | None = None  # by the monotonic clock, as is the next
        self._gap_began_s: float | None = None

    def start_waiting(self) -> None:
        """Expect rows from now on, although none may have come yet."""
        self._quiet_since_s = time.monotonic()

    def note_row(self) -> None:
        self.last_s = time.time()
        now_s = self._quiet_since_s = time.monotonic()
        # Rows that come within one period count as one arrival, so a burst does not shorten the usual gap.
        if self._gap_began_s is None:
            self._gap_began_s = now_s
        elif now_s - self._gap_began_s >= self._period_s:
            self._gaps_s.append(now_s - self._gap_began_s)
            self._gap_began_s = now_s

    def silence_s(self) -> float | None:
        """Return for how long no row has come, if that is unusually long."""
        if self._quiet_since_s is None:
            return None
        usual_s = statistics.median_low(self._gaps_s or [0.0])
        quiet_s = time.monotonic() - self._quiet_since_s
        return quiet_s if quiet_s > max(_SILENT_PERIODS * self._period_s, _SILENT_GAPS * usual_s) else None

    def state(self) -> dict[str, Any]:
        return {"last_s": self.last_s, "gaps_s": list(self._gaps_s)}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.last_s = state["last_s"]
        self._gaps_s.extend(state["gaps_s"])
