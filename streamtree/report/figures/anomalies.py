"""Each node's anomaly scores and alarms over time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streamtree.report.figures.style import COLOURS, MUTED, add_legend, drawing, figure_of
from streamtree.report.words import shortened

MOST_NODES = 40
MOST_STEPS = 300
# A node's strip spans these scores, on a log scale, and takes this share of the distance to the next strip.
_LOWEST_SCORE, _HIGHEST_SCORE = 0.1, 10.0
_STRIP = 0.85


class Activity(NamedTuple):
    """Sums over the rows of each step of time and each node, as arrays of steps by nodes."""

    rows: np.ndarray
    score_sum: np.ndarray
    alarms: np.ndarray
    anomalies: np.ndarray  # rows that a label marks


def plot_activity(activity: Activity, names: Sequence[str], edges: np.ndarray, unit: str) -> Figure:
    """Draw a strip for each node, or for those with the most alarms. `edges` bound the steps of time."""
    shown = np.sort(np.argsort(-activity.alarms.sum(axis=0), kind="stable")[:MOST_NODES])
    starts = np.arange(0, len(edges) - 1, -(-(len(edges) - 1) // MOST_STEPS))
    edges = np.append(edges[starts], edges[-1])
    rows, *sums = (np.add.reduceat(values[:, shown], starts) for values in activity)
    scores, alarms, anomalies = (total / np.where(rows > 0, rows, np.nan) for total in sums)
    with drawing(None, (10.0, 1.5 + len(shown) * (0.7 if len(shown) <= 12 else 0.4))) as ax:
        floors = np.arange(len(shown))[::-1]
        for at, floor in enumerate(floors.tolist()):
            handles = _draw_strip(ax, floor, edges, scores[:, at], alarms[:, at], anomalies[:, at] > 0)
        if not activity.anomalies.any():
            del handles["labelled anomaly"]
        ax.set_yticks(floors + _STRIP / 2, [shortened(names[node], 20) for node in shown])
        ax.set(xlim=(edges[0], edges[-1]), ylim=(-0.1, len(shown)), xlabel=unit)
        ax.grid(visible=False)
        add_legend(ax, handles)
    return figure_of(ax)


def _draw_strip(
    ax: Axes, floor: int, edges: np.ndarray, scores: np.ndarray, alarms: np.ndarray, is_marked: np.ndarray
) -> dict[str, object]:
    """Draw one node's strip, and return the legend's handles."""
    logs = np.log(scores.clip(_LOWEST_SCORE, _HIGHEST_SCORE) / _LOWEST_SCORE)
    heights = floor + _STRIP * logs / np.log(_HIGHEST_SCORE / _LOWEST_SCORE)
    has_rows = ~np.isnan(scores)
    middles = (edges[:-1] + edges[1:]) / 2

    def bars(shares: np.ndarray, colour: str) -> object:
        tops = floor + _STRIP * np.nan_to_num(shares)
        return ax.stairs(tops, edges, baseline=floor, fill=True, color=colour, linewidth=0)

    return {
        "labelled anomaly": bars(is_marked, "#dfe3e8"),
        "share of rows that alarm": bars(alarms, "#f0a070"),
        "threshold": ax.axhline(floor + _STRIP / 2, color=MUTED, linewidth=0.5, linestyle=":"),
        "mean score": ax.plot(middles[has_rows], heights[has_rows], color=COLOURS[0], linewidth=1)[0],
    }
