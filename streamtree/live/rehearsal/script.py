"""The lines that each node is given in each period of a rehearsal."""

from typing import Any

import msgspec
import numpy as np

from streamtree.data.series.forecast import Forecast
from streamtree.data.task import Task
from streamtree.live.fleet.file import InputSettings
from streamtree.sim.world import World


class Script:
    """Writes a world's rows as JSON lines, dealt as the simulator deals them.

    A row's id is its place in the stream. The rows have their lags already, and a forecast's labels come
    late, by their ids.
    """

    def __init__(self, world: World) -> None:
        self._world = world
        self._features = [str(name) for name in world.rows.schema.features]
        forecast = Forecast(present=world.present)
        self.columns = InputSettings(label=self._unused("label"), id=self._unused("id"), forecast=forecast)

    def lines(self, period: int, node: int) -> bytes:
        """Return the lines that one node gets in one period."""
        timetable = self._world.timetable
        turns = timetable.turns(period, node)
        records = []
        for row, has_label in zip(turns.rows.tolist(), turns.has_label.tolist(), strict=True):
            if timetable.labels_are_prompt:
                records.append(self._readings(row) | self._label(row))
            else:
                records.append(self._label(row) if has_label else self._readings(row))
        return msgspec.json.Encoder().encode_lines(records)

    def _readings(self, row: int) -> dict[str, Any]:
        rows = self._world.rows
        record: dict[str, Any] = {self.columns.id: row}
        for name, known, value in zip(
            self._features, rows.schema.categories, rows.X[row].tolist(), strict=True
        ):
            # "?" rather than null, which in every column would make the line a late label.
            record[name] = "?" if np.isnan(value) else value if known is None else known[int(value)]
        return record

    def _label(self, row: int) -> dict[str, Any]:
        rows = self._world.rows
        label = rows.y[row].item()
        if rows.schema.task is Task.CLASSIFICATION:
            label = rows.schema.classes[label] if label >= 0 else None
        elif rows.schema.task is Task.UNSUPERVISED:
            label = None
        return {self.columns.id: row, self.columns.label: label}

    def _unused(self, name: str) -> str:
        """Return `name`, changed if necessary so that no feature has it."""
        while name in self._features:
            name += "'"
        return name
