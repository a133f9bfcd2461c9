"""A sweep's table as its readers want it: by setting, with the protocol to use in each."""

import tomllib
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from streamtree.report import words
from streamtree.sim.results.choice import Aim, ProtocolSummary, choose, find_aim

if TYPE_CHECKING:
    from streamtree.sim import Sweep


class SweepSetting(NamedTuple):
    """A point of the grid, and the protocol to use there if any seed finished."""

    values: dict[str, Any]  # of the swept keys
    rows: list[ProtocolSummary]  # each protocol's means and intervals
    choice: str | None


def aim_of(sweep: "Sweep") -> Aim:
    """Whose rows the choices go by."""
    return find_aim(tomllib.loads(sweep.scenario).get("aim", "own"), sweep.table.to_pylist())


def settings_of(sweep: "Sweep") -> list[SweepSetting]:
    """Every point of the grid, in the table's order."""
    aim = aim_of(sweep)
    settings = []
    for values, rows in grouped(sweep, sweep.keys):
        choice = None
        if rows[0]["seeds"]:
            chosen, _ = choose(rows, aim)
            choice = chosen["protocol"]
        settings.append(SweepSetting(values, rows, choice))
    return settings


def grouped(sweep: "Sweep", keys: Sequence[str]) -> list[tuple[dict[str, Any], list[ProtocolSummary]]]:
    """Each combination of the values of `keys`, with the table's rows that have it."""
    groups = defaultdict(list)
    for row in sweep.table.to_pylist():
        groups[tuple(row[key] for key in keys)].append(row)
    return [(dict(zip(keys, values, strict=True)), rows) for values, rows in groups.items()]


def mean_and_interval(row: ProtocolSummary, measure: str) -> tuple[str, str]:
    """A mean and its interval, in words: points for an accuracy, and a share of the mean for bytes."""
    mean = row.get(measure)
    high = row.get(f"{measure}_high")
    if mean is None:
        return "–" if row["seeds"] else "failed", ""
    if measure == "bytes":
        return words.size(mean), f"± {high / mean - 1:.0%}" if high else ""
    return words.percent(mean), "" if high is None else f"± {100 * (high - mean):.1f}"
