"""From lines to what a node is asked: rows to predict, and rows to learn."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from streamtree._errors import InputError
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.limits import Complaints
from streamtree.live.rows.decoding import Row, RowDecoder
from streamtree.live.rows.history import Labelled, Timeline
from streamtree.live.rows.records import Record, RecordReader
from streamtree.live.rows.waiting import WaitingRows

# A batch is predicted before any of it is learned, so it is small.
BATCH_ROWS = 32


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
        self._decoders = {
            is_json: RowDecoder(fleet, index, counts, is_json=is_json) for is_json in (False, True)
        }
        self._timeline = Timeline(self._forecast, self._n_readings, counts)
        self.labels_are_late = self._forecast.looks_ahead  # or else from the first row that waits for one
        self.waiting = WaitingRows(self._n_features, counts)

    def take(self, lines: Sequence[bytes]) -> Iterator[Batch]:
        """Yield the rows of these lines in batches. Each is to be learned before the next is asked for."""
        rows = self._decoded(lines)
        for start in range(0, len(rows), BATCH_ROWS):
            yield self._batch(rows[start : start + BATCH_ROWS])

    def state(self) -> dict[str, Any]:
        return self._records.state() | self._timeline.state() | {"waiting": self.waiting.state()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._records.restore(state)
        self._timeline.restore(state)
        self.waiting.restore(state["waiting"])

    def _decoded(self, lines: Sequence[bytes]) -> list[Row]:
        numbered: list[tuple[int, bytes, Record]] = []
        for number, line in enumerate(lines, self._counts["lines"] + 1):
            try:
                numbered += [(number, line, record) for record in self._records.read(line)]
            except InputError as error:
                self._skip(number, line, error)
        self._counts["lines"] += len(lines)
        rows = []
        for is_json, group in groupby(numbered, lambda entry: entry[2].is_json):
            numbers, texts, records = zip(*group, strict=True)
            for number, line, row in zip(
                numbers, texts, self._decoders[is_json].decode(records), strict=True
            ):
                if row is None:
                    self._counts["rows_of_other_nodes"] += 1
                elif isinstance(row, InputError):
                    self._skip(number, line, row)
                else:
                    rows.append(row)
        return rows

    def _skip(self, number: int, line: bytes, error: InputError) -> None:
        self._counts["bad_lines"] += 1
        shown = line[:80].decode(errors="replace").rstrip()
        self._complaints.warn(f"line {number:,}, {shown!r}, is skipped: {error}")

    def _batch(self, rows: list[Row]) -> Batch:
        new = [row for row in rows if row.readings is not None]
        first_number = self._counts["rows"] + 1
        self._counts["rows"] += len(new)
        ids = [number if row.id is None else row.id for number, row in enumerate(new, first_number)]
        X = np.array([row.readings for row in new], np.float64).reshape(-1, self._n_readings)
        if self._forecast.lags or self._forecast.looks_ahead:
            targets = np.array([row.label for row in new], np.float64)
            X, labelled = self._timeline.add(X, targets, np.array([row.time_s for row in new], np.float64))
        if not self._forecast.looks_ahead:
            labelled = self._paired(rows, X)
        self._counts["rows_labelled"] += len(labelled.y)
        # As in the simulator, so that every protocol learns the same numbers.
        return Batch(ids, self._as_readings(X), labelled._replace(X=self._as_readings(labelled.X)))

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
