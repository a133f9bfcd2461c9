"""From runs' outcomes to two tables: every run, and the means over seeds with their intervals."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import stdtrit

from streamtree.protocol.registry import find_protocol, name_of
from streamtree.sim.sweeps.grid import Grid, as_text
from streamtree.sim.sweeps.worker import Outcome

CONFIDENCE = 0.95

Record = dict[str, Any]


class Interval(NamedTuple):
    """A mean and the ends of its confidence interval, each None if there are too few values."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None


def tabulate(grid: Grid, outcomes: Mapping[str, Outcome]) -> tuple[pa.Table, pa.Table]:
    """The table of means, and that of runs. A run that failed has rows too, with its error and no figures."""
    groups = _by_point_and_protocol(grid, outcomes)
    runs = [(point, record) for (point, _), records in groups.items() for record in records]
    columns = dict.fromkeys(name for _, record in runs for name in record)
    measures = [name for name in columns if name not in ("protocol", "seed", "error")]
    means = [(point, _means(records, measures)) for (point, _), records in groups.items()]
    with_bounds = [name + end for name in measures for end in ("", "_low", "_high")]
    return (
        _table(grid, means, {"seeds": pa.int64(), "failed": pa.int64()}, with_bounds),
        _table(grid, runs, {"seed": pa.int64(), "error": pa.string()}, measures),
    )


def _by_point_and_protocol(
    grid: Grid, outcomes: Mapping[str, Outcome]
) -> dict[tuple[int, str], list[Record]]:
    """A record for each seed, under its point and protocol, in the order of the points."""
    groups = defaultdict(list)
    for run in sorted(grid.runs, key=lambda run: run.point):
        outcome = outcomes[run.key]
        if isinstance(outcome, str):
            names = dict.fromkeys(name_of(find_protocol(name)) for name in run.scenario.protocols)
            outcome = [{"protocol": name, "error": outcome} for name in names]
        for record in outcome:
            groups[run.point, record["protocol"]].append({"seed": run.scenario.seed, "error": None} | record)
    return groups


def interval(values: Sequence[float]) -> Interval:
    """The mean, and Student's t interval around it. One value has no interval, and none has no mean."""
    if not values:
        return Interval()
    if len(values) == 1:
        return Interval(mean=values[0])
    mean = float(np.mean(values))
    standard_error = np.std(values, ddof=1) / np.sqrt(len(values))
    t = stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2)
    half_width = float(t * standard_error)
    return Interval(mean, mean - half_width, mean + half_width)


def _means(rows: list[Record], measures: list[str]) -> Record:
    """The record of one point and protocol, from those of its seeds."""
    failed = sum(row["error"] is not None for row in rows)
    record = {"protocol": rows[0]["protocol"], "seeds": len(rows) - failed, "failed": failed}
    for name in measures:
        values = [row[name] for row in rows if row.get(name) is not None]
        mean, low, high = interval(values)
        record |= {name: mean, f"{name}_low": low, f"{name}_high": high}
    return record


def _table(
    grid: Grid, rows: list[tuple[int, Record]], fields: dict[str, pa.DataType], figures: list[str]
) -> pa.Table:
    """A table of (point, record) rows. Its columns are the swept keys, `protocol`, `fields`, `figures`."""
    points, records = zip(*rows, strict=True)
    schema = pa.schema({"protocol": pa.string()} | fields | dict.fromkeys(figures, pa.float64()))
    table = pa.Table.from_pylist(list(records), schema)
    for place, key in enumerate(grid.keys):
        values = [point[place] for point in grid.points]
        table = table.add_column(place, key, _setting_column(values).take(list(points)))
    return table


def _setting_column(values: Sequence[Any]) -> pa.Array:
    """Numbers stay numbers and flags stay flags. Lists, tables and mixtures become text."""
    kinds = set(map(type, values))
    return pa.array(values if kinds <= {int, float} or kinds == {bool} else map(as_text, values))
