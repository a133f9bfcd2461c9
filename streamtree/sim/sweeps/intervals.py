"""Turn the runs' outcomes into two tables: every run, and the means over seeds with 95% intervals.

Over seeds, an interval is Student's t around the mean. A file's rows are the same for every seed, so its
scores also get an interval from `results.blocks`, and the two half-widths are added as squares.

Protocols share their seeds and blocks, so two intervals may overlap although one protocol always leads. Each
score therefore also has a paired *gap* to the best protocol that copes with its radio and batteries.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import stdtrit

from streamtree.protocol.registry import find_protocol, name_of
from streamtree.sim.results.blocks import CONFIDENCE, RATES, half_width, resampled
from streamtree.sim.results.choice import is_error, overloaded
from streamtree.sim.sweeps.grid import Grid, as_text
from streamtree.sim.sweeps.worker import BLOCKS, Outcome

Record = dict[str, Any]

_ENDS = ("", "_low", "_high")  # the suffixes of the three columns of an `Interval`


class Interval(NamedTuple):
    """A mean and the ends of its confidence interval, each None if there are too few values."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None


def tabulate(grid: Grid, outcomes: Mapping[str, Outcome]) -> tuple[pa.Table, pa.Table]:
    """Return the table of means and the table of runs. A failed run has its error, and no figures."""
    groups = _by_point_and_protocol(grid, outcomes)
    runs = [(point, record) for (point, _), records in groups.items() for record in records]
    columns = dict.fromkeys(name for _, record in runs for name in record)
    measures = [name for name in columns if name not in ("protocol", "seed", "error", BLOCKS)]
    by_point: dict[int, list[list[Record]]] = defaultdict(list)
    for (point, _), records in groups.items():
        by_point[point].append(records)
    means = [(point, row) for point, seeds in by_point.items() for row in _compared(seeds, measures)]
    gaps = [f"{name}_gap" for name in RATES if name in measures]
    with_bounds = [name + end for name in measures + gaps for end in _ENDS]
    return (
        _table(grid, means, dict.fromkeys(["seeds", "failed", BLOCKS], pa.int64()), with_bounds),
        _table(grid, runs, {"seed": pa.int64(), "error": pa.string()}, measures),
    )


def _by_point_and_protocol(
    grid: Grid, outcomes: Mapping[str, Outcome]
) -> dict[tuple[int, str], list[Record]]:
    """Group the runs' records, one for each seed, by point and protocol, in the order of the points."""
    groups = defaultdict(list)
    for run in sorted(grid.runs, key=lambda run: run.point):
        outcome = outcomes[run.key]
        if isinstance(outcome, str):
            names = dict.fromkeys(name_of(find_protocol(name)) for name in run.scenario.protocols)
            records = [{"protocol": name, "error": outcome} for name in names]
        else:
            records = outcome.figures
        for record in records:
            groups[run.point, record["protocol"]].append({"seed": run.scenario.seed, "error": None} | record)
    return groups


def interval(values: Sequence[float], by_time: float | None = None) -> Interval:
    """Return the mean with Student's t interval. One value has no interval, and no values have no mean.

    `by_time` is the half-width that the blocks of time give. It is added as an independent error.
    """
    if not values:
        return Interval()
    mean = float(np.mean(values))
    half_widths = [] if by_time is None else [by_time]
    if len(values) > 1:
        standard_error = np.std(values, ddof=1) / np.sqrt(len(values))
        half_widths.append(float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2) * standard_error))
    if not half_widths:
        return Interval(mean)
    return Interval(mean, mean - math.hypot(*half_widths), mean + math.hypot(*half_widths))


def _compared(protocols: list[list[Record]], measures: list[str]) -> list[Record]:
    """Return one point's row for each protocol: its means, and its gaps to the best that copes."""
    rows = [_means(seeds, measures) for seeds in protocols]
    for name in RATES:
        scored = [place for place, row in enumerate(rows) if row.get(name) is not None]
        coping = [place for place in scored if not overloaded(rows[place])] or scored
        best = (min if is_error(name) else max)(coping, key=lambda place: rows[place][name], default=0)
        for place in scored:
            gap = Interval(0.0) if place == best else _gap(protocols[place], protocols[best], name)
            rows[place] |= _columns(f"{name}_gap", gap)
    return rows


def _means(seeds: list[Record], measures: list[str]) -> Record:
    """Average the seeds' records of one point and protocol."""
    failed = sum(seed["error"] is not None for seed in seeds)
    record = {"protocol": seeds[0]["protocol"], "seeds": len(seeds) - failed, "failed": failed}
    for name in measures:
        known = [seed for seed in seeds if seed.get(name) is not None]
        by_time = None
        if (counts := _block_counts(known, name)) is not None:
            record[BLOCKS] = counts.shape[1]
            by_time = half_width(resampled(counts), counts.shape[1])
        record |= _columns(name, interval([seed[name] for seed in known], by_time))
    return record


def _gap(ours: list[Record], theirs: list[Record], name: str) -> Interval:
    """Return the difference between two protocols in one score, paired by seed and by block."""
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if None not in (a.get(name), b.get(name))]
    our_counts = _block_counts([a for a, _ in pairs], name)
    their_counts = _block_counts([b for _, b in pairs], name)
    by_time = None
    if our_counts is not None and their_counts is not None:
        by_time = half_width(resampled(our_counts) - resampled(their_counts), our_counts.shape[1])
    return interval([a[name] - b[name] for a, b in pairs], by_time)


def _block_counts(seeds: list[Record], name: str) -> np.ndarray | None:
    """Sum a score's counts by block over the seeds that have the most blocks. None if no seed has any."""
    counts = [np.array(found) for seed in seeds if (found := seed.get(BLOCKS, {}).get(name))]
    if not counts:
        return None
    shape = max(found.shape for found in counts)
    return np.sum([found for found in counts if found.shape == shape], axis=0)


def _columns(name: str, values: Interval) -> Record:
    return {name + end: value for end, value in zip(_ENDS, values, strict=True)}


def _table(
    grid: Grid, rows: list[tuple[int, Record]], fields: dict[str, pa.DataType], figures: list[str]
) -> pa.Table:
    """Make a table of (point, record) rows, with the swept keys, `protocol`, `fields` and `figures`."""
    points, records = zip(*rows, strict=True)
    schema = pa.schema({"protocol": pa.string()} | fields | dict.fromkeys(figures, pa.float64()))
    table = pa.Table.from_pylist(list(records), schema)
    for place, key in enumerate(grid.keys):
        values = [point[place] for point in grid.points]
        table = table.add_column(place, key, _setting_column(values).take(list(points)))
    return table


def _setting_column(values: Sequence[Any]) -> pa.Array:
    """Make a column of a swept key's values. Lists, tables and mixed types become text."""
    kinds = set(map(type, values))
    return pa.array(values if kinds <= {int, float} or kinds == {bool} else map(as_text, values))
