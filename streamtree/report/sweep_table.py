"""A sweep's table as its readers want it: by setting, with the protocol to use in each."""

import tomllib
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from streamtree._words import digits
from streamtree.report import words
from streamtree.report.recommendation import none_copes, trouble_in
from streamtree.sim.results.choice import Aim, ProtocolSummary, choose, find_aim, is_error, overloaded

if TYPE_CHECKING:
    from streamtree.sim import Sweep


class SweepSetting(NamedTuple):
    """A point of the grid, and the protocol to use there if any seed finished."""

    values: dict[str, Any]  # of the swept keys
    rows: list[ProtocolSummary]  # each protocol's means and intervals
    choice: str | None
    trouble: str | None  # a sentence on empty batteries and the like
    noise: str | None  # a sentence on the gaps that are within the noise

    @property
    def is_hopeless(self) -> bool:
        return self.choice is not None and none_copes(self.rows)


def aim_of(sweep: "Sweep", rows: Sequence[ProtocolSummary] = ()) -> Aim:
    """Whose rows the choices go by: in the whole table, or in some `rows` of it."""
    return find_aim(tomllib.loads(sweep.scenario).get("aim", "own"), rows or sweep.table.to_pylist())


def first_figure(sweep: "Sweep") -> tuple[tuple[str, ...], str | None]:
    """The measures of the figure that opens a sweep's page, and what they are drawn against."""
    score = aim_of(sweep).score
    return ((score,), "bytes") if "budget" in sweep.keys else ((score, "bytes"), None)


def settings_of(sweep: "Sweep") -> list[SweepSetting]:
    """Every point of the grid, in the table's order."""
    settings = []
    for values, rows in grouped(sweep, sweep.keys):
        if rows[0]["seeds"]:
            aim = aim_of(sweep, rows)
            chosen, _ = choose(rows, aim)
            notes = trouble_in(rows), _on_noise(rows, aim)
            settings.append(SweepSetting(values, rows, chosen["protocol"], *notes))
        else:
            settings.append(SweepSetting(values, rows, None, None, None))
    return settings


def _on_noise(rows: Sequence[ProtocolSummary], aim: Aim) -> str | None:
    gap = f"{aim.score}_gap"
    within = [
        f"{row['protocol']} ({words.points(row[gap], high - row[gap], gap)})"
        for row in rows
        if (high := row.get(f"{gap}_high")) is not None
        and row[f"{gap}_low"] <= 0 <= high
        and not overloaded(row)
    ]
    if not within:
        return None
    best = next(row["protocol"] for row in rows if row[gap] == 0 and row[f"{gap}_high"] is None)
    return f"Within the noise of {best}'s {aim.noun}: {', '.join(within)}."


def basis_of(sweep: "Sweep") -> str:
    """What the intervals cover."""
    has_blocks = "blocks" in sweep.table.column_names and any(sweep.table["blocks"].to_pylist())
    return f"over seeds and, for {aim_of(sweep).noun}, over blocks of time" if has_blocks else "over seeds"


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
        return words.size(mean), f"± {high / mean - 1:.0%}" if high and high > mean else ""
    if is_error(measure):
        return digits(mean), "" if high is None else f"± {digits(high - mean, 2)}"
    return words.percent(mean), "" if high is None else f"± {100 * (high - mean):.1f}"
