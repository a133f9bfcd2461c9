"""The page of a sweep."""

import tomllib
from collections import defaultdict
from typing import TYPE_CHECKING

from streamtree.report import words
from streamtree.report.figures import style
from streamtree.report.figures.sweeps import plot_sweep
from streamtree.report.pages.markup import render, svg
from streamtree.report.recommendation import RULE
from streamtree.report.sweep_table import mean_and_interval, settings_of
from streamtree.sim.scenario import Scenario
from streamtree.sim.sweeps.grid import as_text

if TYPE_CHECKING:
    from streamtree.sim import Sweep

_MOST_SETTINGS = 200
_MOST_FAILURES = 50


def sweep_page(sweep: "Sweep") -> str:
    """The HTML that says which protocol to use in which setting, and lists the runs that failed."""
    settings = settings_of(sweep)
    source = tomllib.loads(sweep.scenario).get("source", Scenario().source)
    colours = style.protocol_colours(sweep.table["protocol"].unique().to_pylist())
    wins = defaultdict(list)
    for setting in settings:
        for row in setting.rows:
            if row["protocol"] == setting.choice:
                wins[setting.choice].append(row)
    figures = [
        ("accuracy-and-bytes", ("global_accuracy", "bytes")),
        ("trees", ("accuracy", "distinct_trees")),
    ]
    return render(
        "sweep.html",
        title="several sources" if "source" in sweep.keys else words.source_name(source),
        sweep=sweep,
        seeds=len(sweep.runs["seed"].unique()),
        settings=settings,
        wins=sorted(wins.items(), key=lambda pair: -len(pair[1])),
        colours=colours,
        rule=RULE,
        figures={name: svg(plot_sweep, sweep, pair) for name, pair in figures if wins},
        failures=sweep._failures(),
        most_settings=_MOST_SETTINGS,
        most_failures=_MOST_FAILURES,
        as_text=as_text,
        mean_and_interval=mean_and_interval,
    )
