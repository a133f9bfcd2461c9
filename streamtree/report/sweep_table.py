"""A sweep's table grouped by setting, with the protocol to use in each setting."""

import tomllib
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from streamtree._words import counted, digits
from streamtree.data.anomalies import RANKINGS
from streamtree.report import words
from streamtree.report.recommendation import Comparison, none_copes
from streamtree.sim.results.choice import Aim, ProtocolSummary, find_aim, is_error, noise_in_sweep
from streamtree.sim.sweeps.grid import describe

if TYPE_CHECKING:
    from streamtree.sim import Sweep


class SweepSetting(NamedTuple):
    """A point of the grid, with the protocol to use there if any seed finished."""

    values: dict[str, Any]  # of the swept keys
    rows: list[ProtocolSummary]  # each protocol's means and intervals
    choice: str | None
    ties: list[str]  # the protocols that tie with the choice
    caveats: dict[str, str]  # the sentences that a single run would print, by topic

    @property
    def trouble(self) -> str | None:
        return self.caveats.get("trouble")

    @property
    def noise(self) -> str | None:
        return self.caveats.get("tie")

    @property
    def is_hopeless(self) -> bool:
        return self.choice is not None and none_copes(self.rows)


def aim_of(sweep: "Sweep", rows: Sequence[ProtocolSummary] = ()) -> Aim:
    """Return the sweep's aim, for the task of these `rows` or else of the whole table."""
    return find_aim(tomllib.loads(sweep.scenario).get("aim", "own"), rows or sweep.table.to_pylist())


def first_figure(sweep: "Sweep") -> tuple[tuple[str, ...], str | None]:
    """Return `plot_sweep`'s `measures` and `against` for the figure that opens a sweep's page."""
    score = aim_of(sweep).score
    if score == "roc_auc" and not any(sweep.table[score].to_pylist()):
        score = "alarms"  # no label scores them
    return ((score,), "bytes") if "budget" in sweep.keys else ((score, "bytes"), None)


def settings_of(sweep: "Sweep") -> list[SweepSetting]:
    """Return every point of the grid, in the table's order."""
    settings = []
    for values, rows in grouped(sweep, sweep.keys):
        if rows[0]["seeds"]:
            comparison = Comparison(rows, aim_of(sweep, rows), noise_in_sweep, _scenario_at(sweep, values))
            ties = [row["protocol"] for row in comparison.ties()]
            settings.append(
                SweepSetting(values, rows, comparison.chosen["protocol"], ties, comparison.caveats())
            )
        else:
            settings.append(SweepSetting(values, rows, None, [], {}))
    return settings


def _scenario_at(sweep: "Sweep", values: dict[str, Any]) -> dict[str, Any]:
    """Return the scenario's keys at one point of the grid.

    The radio is left out: a sweep's scenario omits defaults, so it does not say whether the radios sleep.
    """
    return tomllib.loads(sweep.scenario) | values | {"radio": {}}


def caveats_of(settings: Sequence[SweepSetting]) -> list[str]:
    """Return a whole sweep's caveats: for each choice and topic, that of the first setting which has one.

    Trouble and ties are left out, since the table gives them for every setting.
    """
    alike = defaultdict(list)
    for setting in settings:
        for topic in setting.caveats:
            if topic not in ("trouble", "tie"):
                alike[setting.choice, topic].append(setting)
    sentences = []
    for (_, topic), (first, *others) in alike.items():
        more = f", and likewise in {counted(len(others), 'more setting')}" if others else ""
        where = f" (With {describe(first.values)}{more}.)" if first.values else ""
        sentences.append(first.caveats[topic] + where)
    return sentences


def basis_of(sweep: "Sweep") -> str:
    """Say which sources of variation the confidence intervals cover."""
    has_blocks = "blocks" in sweep.table.column_names and any(sweep.table["blocks"].to_pylist())
    return (
        f"over seeds and, for {aim_of(sweep).metric.noun}, over blocks of time"
        if has_blocks
        else "over seeds"
    )


def grouped(sweep: "Sweep", keys: Sequence[str]) -> list[tuple[dict[str, Any], list[ProtocolSummary]]]:
    """Return each combination of values of `keys`, with the table's rows that have it."""
    groups = defaultdict(list)
    for row in sweep.table.to_pylist():
        groups[tuple(row[key] for key in keys)].append(row)
    return [(dict(zip(keys, values, strict=True)), rows) for values, rows in groups.items()]


def mean_and_interval(row: ProtocolSummary, measure: str) -> tuple[str, str]:
    """Spell a mean and its interval: in points for an accuracy, and as a share of the mean for bytes."""
    mean = row.get(measure)
    high = row.get(f"{measure}_high")
    if mean is None:
        return "–" if row["seeds"] else "failed", ""
    if measure == "bytes":
        return words.size(mean), f"± {high / mean - 1:.0%}" if high and high > mean else ""
    if measure == "alarms":
        return f"{mean:,.0f}", "" if high is None else f"± {high - mean:,.0f}"
    if measure in RANKINGS:
        return f"{mean:.3f}", "" if high is None else f"± {high - mean:.3f}"
    if is_error(measure):
        return digits(mean), "" if high is None else f"± {digits(high - mean, 2)}"
    return words.percent(mean), "" if high is None else f"± {100 * (high - mean):.1f}"
