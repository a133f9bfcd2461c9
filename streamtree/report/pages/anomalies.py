"""The pages of `evaluate --anomalies` and `simulate --anomalies`."""

import tomllib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc

from streamtree.report.figures.anomalies import MOST_NODES, MOST_STEPS, Activity, plot_activity
from streamtree.report.incidents import incidents_of
from streamtree.report.pages.markup import render, svg
from streamtree.report.recommendation import recommend
from streamtree.report.words import source_name
from streamtree.sim.scenario import FROM_PYTHON

if TYPE_CHECKING:
    from streamtree.sim import Result
    from streamtree.stream.evaluation.anomalies import Detection

_MOST_TABLE_ROWS = 200


def detection_page(source: Sequence[str], detection: "Detection", found: dict[str, Any]) -> str:
    """Return the HTML of `evaluate --anomalies`. `found` is what the command prints with --json."""
    rows = detection.rows
    names = [node["node"] or "" for node in found["nodes"]]
    n_steps = min(len(rows), MOST_STEPS)
    cells = np.arange(len(rows)) * n_steps // len(rows) * len(names) + detection.node
    marked = np.zeros(len(rows)) if rows.is_anomaly is None else rows.is_anomaly == 1
    sums = (
        np.bincount(cells, values, n_steps * len(names)).reshape(n_steps, -1)
        for values in (None, detection.found.scores, detection.found.alarms, marked)
    )
    edges = np.linspace(0, len(rows), n_steps + 1)
    picture = svg(plot_activity, Activity(*sums), names, edges, "rows, in the order of time")
    return _page(source_name(source), found["warnings"], found, found["nodes"], picture, network=None)


def network_page(result: "Result") -> str:
    """Return the HTML of `simulate --anomalies`, which shows the nodes under the recommended protocol."""
    advice = recommend(result)
    protocols = result.to_dict()["protocols"]
    is_chosen = pc.field("protocol") == advice.protocol
    nodes = result.nodes.filter(is_chosen).to_pylist()
    history = result.history.filter(is_chosen)
    sums = [history[name].to_numpy().reshape(-1, len(nodes)) for name in Activity._fields]
    n_periods = 1 + np.flatnonzero(sums[0].any(axis=1)).max(initial=0)  # without those for settling
    activity = Activity(*(values[:n_periods] for values in sums))
    picture = svg(
        plot_activity, activity, [node["node"] for node in nodes], np.arange(n_periods + 1), "period"
    )
    source = tomllib.loads(result.scenario)["source"]
    network = {
        "advice": advice,
        "protocols": protocols,
        "incidents": incidents_of(result),
        "scenario": result.scenario,
    }
    title = "your data" if source == FROM_PYTHON else source_name(source)
    return _page(title, result.warnings, protocols[advice.protocol], nodes, picture, network)


def _page(title: str, warnings: Any, totals: Any, nodes: list[Any], picture: str, network: Any) -> str:
    return render(
        "anomalies.html",
        title=title,
        predicting="looking for anomalies",
        warnings=warnings,
        totals=totals,
        nodes=sorted(nodes, key=lambda node: -node["alarms"]),
        picture=picture,
        most_strips=MOST_NODES,
        most_rows=_MOST_TABLE_ROWS,
        network=network,
    )
