"""From lines to what a node is asked: rows to predict, and rows to learn."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamtree._errors import InputError
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.limits import Complaints
from streamtree.live.rows.decoding import Row, RowDecoder
from streamtree.live.rows.history import History, Labelled
from streamtree.live.rows.records import RecordReader
from streamtree.live.rows.waiting import WaitingRows


class Batch(NamedTuple):
    """What some lines have brought."""

    ids: list[str | int]
    X: np.ndarray  # the new rows, which are to be predicted before anything here is learned
    labelled: Labelled  # those of them, and of earlier rows, whose labels are now known


class Intake:
    """Applies the fleet's schema, lags and horizon to a node's lines. A bad line is reported and skipped."""

    def __init__(self, fleet: Fleet, index: int, counts: Counter[str]) -> None:
        self._forecast = fleet.file.input.forecast
        self._n_readings = len(fleet.readings)
        self._n_features = len(fleet.deployment.schema.features)
        self._as_readings = fleet.deployment._as_readings
        self._counts = counts
        self._complaints = Complaints()
        self._records = RecordReader(fleet.file.input, [str(name) for name in fleet.readings])
        self._decoder = RowDecoder(fleet, index, counts)
        self._history = History(self._forecast, self._n_readings)
        self.labels_are_late = self._forecast.looks_ahead  # or else from the first row that waits for one
        self.waiting = WaitingRows(self._n_features, counts)

    def take(self, lines: Sequence[bytes]) -> Batch:
        rows = [row for line in lines if (row := self._decoded(line)) is not None]
        new = [row for row in rows if row.readings is not None]
        first_number = self._counts["rows"] + 1
        self._counts["rows"] += len(new)
        ids = [number if row.id is None else row.id for number, row in enumerate(new, first_number)]
        X, released = self._with_history(new)
        if self._forecast.looks_ahead:
            labelled = Labelled.joined(released, self._n_features)
        else:
            labelled = self._paired(rows, X)
        self._counts["rows_labelled"] += len(labelled.y)
        # As in the simulator, so that every protocol learns the same numbers.
        return Batch(ids, self._as_readings(X), labelled._replace(X=self._as_readings(labelled.X)))

    def state(self) -> dict[str, Any]:
        return {
            "columns": self._records.columns,
            "separator": self._records.separator,
            "history": self._history.state(),
            "waiting": self.waiting.state(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._records.columns = state["columns"]
        self._records.separator = state["separator"]
        self._history.restore(state["history"])
        self.waiting.restore(state["waiting"])

    def _decoded(self, line: bytes) -> Row | None:
        self._counts["lines"] += 1
        try:
            if (record := self._records.read(line)) is None:
                return None
            if self._decoder.is_another_nodes(record):
                self._counts["rows_of_other_nodes"] += 1
                return None
            return self._decoder.decode(record)
        except InputError as error:
            self._counts["bad_lines"] += 1
            shown = line[:80].decode(errors="replace").rstrip()
            self._complaints.warn(f"line {self._counts['lines']:,}, {shown!r}, is skipped: {error}")
            return None

    def _with_history(self, rows: list[Row]) -> tuple[np.ndarray, list[Labelled]]:
        """The rows' features, and what they release of a forecast's labels."""
        readings = np.array([row.readings for row in rows], np.float64).reshape(-1, self._n_readings)
        if not self._forecast.lags and not self._forecast.looks_ahead:
            return readings, []
        targets = np.array([row.label for row in rows], np.float64)
        time_s = np.array([row.time_s for row in rows], np.float64)
        falls = np.flatnonzero(np.diff(time_s, prepend=self._history.last_time_s) < 0)
        lagged = [np.empty((0, self._n_features))]
        released = []
        for stretch, span in enumerate(np.split(np.arange(len(rows)), falls)):
            if stretch:
                self._complaints.warn("the rows' time has gone back, so lags and forecasts start afresh")
                self._history.clear()
            if len(span):
                lagged.append(self._history.extend(readings[span], targets[span], time_s[span]))
                if self._forecast.looks_ahead:
                    released.append(self._history.release())
        return np.concatenate(lagged), released

    def _paired(self, rows: list[Row], X: np.ndarray) -> Labelled:
        """Each label with its row: the one on its own line, or the waiting one that has its id."""
        new_features = iter(X)
        features = []
        labels = []
        for row in rows:
            own = self._waiting_for(row) if row.readings is None else next(new_features)
            if own is not None and not math.isnan(row.label):
                features.append(own)
                labels.append(row.label)
            elif own is not None and row.id is not None:
                self.waiting.put(str(row.id), own)
                self.labels_are_late = True
        return Labelled(np.array(features).reshape(-1, self._n_features), np.array(labels, np.float64))

    def _waiting_for(self, label: Row) -> np.ndarray | None:
        if (features := self.waiting.take(str(label.id))) is None:
            self._counts["labels_without_a_row"] += 1
            self._complaints.warn(f"a label is skipped: no row with the id {label.id!r} waits for one")
        return features
