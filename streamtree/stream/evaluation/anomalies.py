"""Score-then-learn evaluation of any river anomaly detector, with each node watched by itself."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamtree.data.anomalies import RANKINGS, mean_of_known, ranking_by_node
from streamtree.data.rows import Rows
from streamtree.data.steps import remember_steps
from streamtree.stream.anomalies.detector import AnomalyDetector, Findings


@dataclass(frozen=True)
class Detection:
    """What a detector found in a log. Only our own raises alarms and blames columns."""

    rows: Rows
    found: Findings
    seconds: float

    @classmethod
    def by_ours(cls, detector: AnomalyDetector, rows: Rows) -> Self:
        """Have the detector score and learn all rows."""
        AnomalyDetector().prequential(np.zeros((1, 1)))  # so that loading the kernel is not timed
        names = np.fromiter(rows.node_names or (), object)
        started = perf_counter()
        found = detector.findings(rows, None if rows.node is None else names[rows.node])
        remember_steps(detector, rows.steps)
        return cls(rows, found, perf_counter() - started)

    @classmethod
    def by_other(cls, detector: Any, rows: Rows, dicts: Iterable[dict[Hashable, Any]]) -> Self:
        """Run any river detector row by row. It watches the first node, and a clone each of the others."""
        detectors = [detector, *(detector.clone() for _ in (rows.node_names or ())[1:])]
        scores = np.empty(len(rows))
        started = perf_counter()
        for row, (x, node) in enumerate(zip(dicts, _nodes_of(rows).tolist(), strict=True)):
            scores[row] = detectors[node].score_one(x)
            detectors[node].learn_one(x)
        found = Findings(scores, np.zeros(len(rows), bool), np.full(len(rows), None))
        return cls(rows, found, perf_counter() - started)

    @property
    def node(self) -> np.ndarray:
        return _nodes_of(self.rows)

    @cached_property
    def by_node(self) -> list[dict[str, Any]]:
        """For each node, its rows, its alarms, the column that was blamed most often, and its rankings."""
        names = self.rows.node_names or (None,)
        rankings = ranking_by_node(self.rows.is_anomaly, self.found.scores, self.node, len(names))
        blamed: list[Counter[str]] = [Counter() for _ in names]
        for row in np.flatnonzero(self.found.alarms).tolist():
            blamed[self.node[row]][str(self.found.blamed[row])] += 1
        n_rows = np.bincount(self.node, minlength=len(names)).tolist()
        return [
            {
                "node": None if name is None else str(name),
                "rows": n_rows[at],
                "alarms": blamed[at].total(),
                "most_blamed": max(blamed[at], key=blamed[at].__getitem__, default=None),
                **{key: rankings[key][at] for key in RANKINGS},
            }
            for at, name in enumerate(names)
        ]

    def table(self, window: int) -> pa.Table:
        """Return a row for each window. Only the last has the rankings, and the metadata has `nodes`."""
        n_rows = len(self.rows)
        starts = np.arange(0, n_rows, window)
        ends = np.append(starts[1:], n_rows)
        alarms = np.add.reduceat(self.found.alarms.astype(np.int64), starts)
        finals = {key: mean_of_known([node[key] for node in self.by_node]) for key in RANKINGS}
        finals["rows_per_s"] = n_rows / self.seconds
        columns = {
            "rows": ends,
            "alarms": alarms.cumsum(),
            "alarm_rate": alarms.cumsum() / ends,
            "window_alarm_rate": alarms / (ends - starts),
            **{
                key: pa.array([None] * (len(ends) - 1) + [last], pa.float64()) for key, last in finals.items()
            },
        }
        return pa.table(columns, metadata={"nodes": json.dumps(self.by_node)})

    def row_table(self) -> pa.Table:
        """Return each row's node, score, alarm and most blamed column, in the order of time."""
        names = pa.array([node["node"] for node in self.by_node], pa.string())
        blamed = pa.array([None if name is None else str(name) for name in self.found.blamed], pa.string())
        found = {"score": self.found.scores, "alarm": self.found.alarms, "blamed": blamed}
        return pa.table({"row": np.arange(len(self.rows)), "node": names.take(self.node), **found})


def _nodes_of(rows: Rows) -> np.ndarray:
    return np.zeros(len(rows), np.int32) if rows.node is None else rows.node
