"""From cells' outcomes to two tables: every run, and the means over seeds with their intervals."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import stdtrit

from streamtree.protocol.registry import find_protocol, name_of
from streamtree.sim.sweeps.grid import Grid, as_text
from streamtree.sim.sweeps.worker import Outcome

CONFIDENCE = 0.95

Record = dict[str, Any]


def tabulate(grid: Grid, outcomes: Mapping[str, Outcome]) -> tuple[pa.Table, pa.Table]:
    """The means, and the runs. A cell that failed has its rows too, with the error and no figures."""
    groups: dict[tuple[int, str], list[Record]] = defaultdict(list)
    for cell in sorted(grid.cells, key=lambda cell: cell.point):
        outcome = outcomes[cell.key]
        if isinstance(outcome, str):
            names = dict.fromkeys(name_of(find_protocol(name)) for name in cell.scenario.protocols)
            outcome = [{"protocol": name, "error": outcome} for name in names]
        for row in outcome:
            groups[cell.point, row["protocol"]].append({"seed": cell.scenario.seed, "error": None} | row)

    columns = dict.fromkeys(name for rows in groups.values() for row in rows for name in row)
    measures = [name for name in columns if name not in ("protocol", "seed", "error")]
    means = [(point, _means(rows, measures)) for (point, _), rows in groups.items()]
    runs = [(point, row) for (point, _), rows in groups.items() for row in rows]
    bounds = [name + end for name in measures for end in ("", "_low", "_high")]
    return (
        _table(grid, means, {"seeds": pa.int64(), "failed": pa.int64()}, bounds),
        _table(grid, runs, {"seed": pa.int64(), "error": pa.string()}, measures),
    )


def interval(values: Sequence[float]) -> tuple[float | None, float | None, float | None]:
    """The mean, and Student's t interval around it. One value has no interval."""
    if len(values) < 2:
        return values[0] if values else None, None, None
    mean, error = float(np.mean(values)), np.std(values, ddof=1) / np.sqrt(len(values))
    half = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2) * error) if error else 0.0
    return mean, mean - half, mean + half


def _means(rows: list[Record], measures: list[str]) -> Record:
    failed = sum(row["error"] is not None for row in rows)
    record = {"protocol": rows[0]["protocol"], "seeds": len(rows) - failed, "failed": failed}
    for name in measures:
        values = [row[name] for row in rows if row.get(name) is not None]
        record[name], record[f"{name}_low"], record[f"{name}_high"] = interval(values)
    return record


def _table(
    grid: Grid, rows: list[tuple[int, Record]], fields: dict[str, pa.DataType], figures: list[str]
) -> pa.Table:
    points, records = zip(*rows, strict=True)
    schema = pa.schema({"protocol": pa.string()} | fields | dict.fromkeys(figures, pa.float64()))
    table = pa.Table.from_pylist(list(records), schema)
    for place, (key, values) in enumerate(zip(grid.keys, zip(*grid.points, strict=True), strict=True)):
        table = table.add_column(place, key, _setting_column(values).take(list(points)))
    return table


def _setting_column(values: Sequence[Any]) -> pa.Array:
    """Numbers stay numbers and flags stay flags. Lists, tables and mixtures become text."""
    kinds = set(map(type, values))
    return pa.array(values if kinds <= {int, float} or kinds == {bool} else map(as_text, values))
