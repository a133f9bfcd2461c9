"""The pages of `evaluate --anomalies` and `simulate --anomalies`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamtree.report.figures.anomalies import MOST_NODES, MOST_STEPS, Activity, plot_activity
from streamtree.report.pages.markup import render, svg
from streamtree.report.words import source_name

if TYPE_CHECKING:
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
