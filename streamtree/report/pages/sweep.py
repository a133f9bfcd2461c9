"""The page of a sweep."""

import tomllib
from collections import defaultdict
from typing import TYPE_CHECKING

from streamtree.report import words
from streamtree.report.figures import style
from streamtree.report.figures.sweeps import plot_sweep
from streamtree.report.pages.markup import render, svg
from streamtree.report.sweep_table import (
    aim_of,
    basis_of,
    caveats_of,
    first_figure,
    mean_and_interval,
    settings_of,
)
from streamtree.sim.scenario import Scenario
from streamtree.sim.sweeps.grid import as_text

if TYPE_CHECKING:
    from streamtree.sim import Sweep

_MOST_SETTINGS = 200
_MOST_FAILURES = 50


def sweep_page(sweep: "Sweep") -> str:
    """Return the HTML that says which protocol to use in which setting, and lists the runs that failed."""
    settings = settings_of(sweep)
    scenario = tomllib.loads(sweep.scenario)
    source = scenario.get("source", Scenario().source)
    colours = style.protocol_colours(sweep.table["protocol"].unique().to_pylist())
    wins = defaultdict(list)
    for setting in settings:
        for row in setting.rows:
            if row["protocol"] == setting.choice and not setting.is_hopeless:
                wins[setting.choice].append(row)
    aim = aim_of(sweep)
    other_aim = aim.other
    measures, against = first_figure(sweep)
    finds_anomalies = "alarms" in sweep.table.column_names
    finished = [setting.rows[0] for setting in settings if setting.choice]
    predicting = words.predicting(scenario.get("label"), scenario.get("horizon"), scenario.get("above"))
    return render(
        "sweep.html",
        title="several sources" if "source" in sweep.keys else words.source_name(source),
        sweep=sweep,
        seeds=len(sweep.runs["seed"].unique()),
        settings=settings,
        warnings=sweep.warnings,
        caveats=caveats_of(settings),
        wins=sorted(wins.items(), key=lambda pair: -len(pair[1])),
        colours=colours,
        aim=aim,
        other_aim=other_aim,
        judged=aim.judged(finished) if finished else aim,
        # Each measure has a figure of its own, so that they stack on a narrow screen.
        figures={name: svg(plot_sweep, sweep, name, against) for name in measures if finished},
        other_figure=finished and svg(plot_sweep, sweep, "alarms" if finds_anomalies else other_aim.score),
        trees_figure=finished and svg(plot_sweep, sweep, "distinct_trees"),
        finished=finished,
        basis=basis_of(sweep),
        finds_anomalies=finds_anomalies,
        score=measures[0],
        predicting="looking for anomalies" if finds_anomalies else predicting,
        failures=sweep._failures(),
        most_settings=_MOST_SETTINGS,
        most_failures=_MOST_FAILURES,
        as_text=as_text,
        mean_and_interval=mean_and_interval,
    )
