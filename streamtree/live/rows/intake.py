"""Turns lines into batches of rows to predict and rows to learn."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamtree._errors import InputError
from streamtree.data.series.present import carried_forward
from streamtree.data.task import Task
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.limits import Complaints
from streamtree.live.rows.decoding import DecodedRows, RowDecoder
from streamtree.live.rows.history import Labelled, Timeline
from streamtree.live.rows.records import Record, RecordReader
from streamtree.live.rows.waiting import WaitingRows

# A batch is predicted before any of it is learned, so it is small.
BATCH_ROWS = 32


class Batch(NamedTuple):
    """Up to `BATCH_ROWS` new rows, and the labels that came with them."""

    ids: list[str | int]
    X: np.ndarray  # the new rows, which are to be predicted before anything here is learned
    labelled: Labelled  # the rows, new or earlier, whose labels are now known
    decoded: DecodedRows  # the new rows as they came
    latest_labels: np.ndarray  # for each new row, the last label that was known when it came, or NaN


class Intake:
    """Applies the fleet's schema, lags and horizon to a node's lines. A bad line is reported and skipped."""

    def __init__(self, fleet: Fleet, index: int, counts: Counter[str]) -> None:
        self._forecast = fleet.file.input.forecast.of_node(fleet.names[index])
        self._n_features = len(fleet.deployment.schema.features)
        self._needs_labels = fleet.deployment.schema.task is not Task.UNSUPERVISED
        self._as_readings = fleet.deployment._as_readings
        self._counts = counts
        self._complaints = Complaints()
        self._records = RecordReader(
            fleet.file.input, [str(name) for name in fleet.readings], self._needs_labels
        )
        self._decoder = RowDecoder(fleet, index, counts)
        self._timeline = Timeline(self._forecast, len(fleet.readings), counts)
        self._latest_label = np.nan
        self.labels_are_late = self._forecast.looks_ahead  # or else from the first row that waits for one
        self.waiting = WaitingRows(self._n_features, counts)

    def take(self, lines: Sequence[bytes]) -> Iterator[Batch]:
        """Yield the rows of these lines in batches. Each is to be learned before the next is asked for."""
        rows = self._decoded(lines)
        for start in range(0, len(rows.ids), BATCH_ROWS):
            yield self._batch(rows.take(slice(start, start + BATCH_ROWS)))

    def state(self) -> dict[str, Any]:
        return self._records.state() | self._timeline.state() | {"waiting": self.waiting.state()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._records.restore(state)
        self._timeline.restore(state)
        self.waiting.restore(state["waiting"])

    def _decoded(self, lines: Sequence[bytes]) -> DecodedRows:
        records: list[Record] = []
        line_of: list[int] = []  # for each record
        errors = []
        for at, line in enumerate(lines):
            try:
                records += self._records.read(line)
            except InputError as error:
                errors.append((at, error))
            line_of += [at] * (len(records) - len(line_of))
        rows, bad_records = self._decoder.decode(records, self._timeline.last_time_s)
        errors += [(line_of[at], error) for at, error in bad_records.items()]
        for at, cause in sorted(errors, key=lambda entry: entry[0]):
            shown = lines[at][:80].decode(errors="replace").rstrip()
            self._complaints.warn(f"line {self._counts['lines'] + at + 1:,}, {shown!r}, is skipped: {cause}")
        self._counts.update(lines=len(lines), bad_lines=len(errors))
        return rows

    def _batch(self, rows: DecodedRows) -> Batch:
        new = rows if rows.has_readings.all() else rows.take(rows.has_readings)
        numbered = enumerate(new.ids.tolist(), self._counts["rows"] + 1)
        ids = [number if row_id is None else row_id for number, row_id in numbered]
        if self._forecast.spans_rows:
            X, is_repeat, labelled = self._timeline.add(new.readings, new.labels, new.time_s)
        else:
            X, is_repeat = self._forecast.with_calendar(new.readings, new.time_s), np.zeros(len(ids), bool)
        if not self._needs_labels:
            labelled = Labelled(X, np.full(len(X), np.nan))
        elif not self._forecast.looks_ahead:
            labelled = self._paired(rows, X, is_repeat)
        self._counts["rows"] += len(ids)
        self._counts["rows_labelled"] += len(labelled.y)
        # They are rounded as in the simulator, so that every protocol learns the same numbers.
        labelled = Labelled(self._as_readings(labelled.X), labelled.y)
        return Batch(ids, self._as_readings(X), labelled, new, self._latest_labels(rows))

    def _latest_labels(self, rows: DecodedRows) -> np.ndarray:
        """Return the last known label at each new row. In a forecast, that is the row's own present value."""
        known = carried_forward(np.append(self._latest_label, rows.labels))
        self._latest_label = known[-1]
        return (known[1:] if self._forecast.looks_ahead else known[:-1])[rows.has_readings]

    def _paired(self, rows: DecodedRows, X: np.ndarray, is_repeat: np.ndarray) -> Labelled:
        """Pair each label with its row: the one on its own line, or the waiting one that has its id."""
        if rows.has_readings.all() and not np.isnan(rows.labels).any():
            return Labelled(X[~is_repeat], rows.labels[~is_repeat])
        new_rows = zip(X, is_repeat, strict=True)
        features = []
        labels = []
        for row_id, has_readings, label in zip(rows.ids, rows.has_readings, rows.labels, strict=True):
            own, repeats = next(new_rows) if has_readings else (self._take_waiting(row_id), False)
            if own is None or repeats:
                continue
            if not np.isnan(label):
                features.append(own)
                labels.append(label)
            elif row_id is not None:
                self.waiting.put(str(row_id), own)
                self.labels_are_late = True
        return Labelled(np.array(features).reshape(-1, self._n_features), np.array(labels, np.float64))

    def _take_waiting(self, row_id: str | int) -> np.ndarray | None:
        if (features := self.waiting.take(str(row_id))) is None:
            self._counts["labels_without_a_row"] += 1
            self._complaints.warn(f"a label is skipped: no row with the id {row_id!r} waits for one")
        return features
