"""The radios over a whole run: energy by state, each node's lifetime, and lost frames by cause."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from streamtree._words import number
from streamtree.report import radios, series, words
from streamtree.report.figures import style

if TYPE_CHECKING:
    from streamtree.sim import Result

# Traffic and computing are in colour, and idle time in grey.
_STATE_COLOURS = ("#d55e00", "#e69f00", "#cc79a7", "#0072b2", "#8793a3", "#ccd3dc")
_CAUSE_COLOURS = ("#d55e00", "#e69f00", "#cc79a7", "#56b4e9", "#0072b2", "#009e73", "#6f42c1", "#8793a3")
_WIDEST_LINEAR_RATIO = 8


def plot_energy(result: "Result") -> Figure:
    """Draw the energy of all battery nodes, as a bar for each protocol that is divided by radio state."""
    with style.drawing(None) as ax:
        _stack(ax, radios.on_batteries(result), series.protocols_of(result), radios.STATES, _STATE_COLOURS)
        style.amount_axis(ax.xaxis, "energy of all nodes on batteries", words.joules)
    return style.figure_of(ax)


def plot_lost_frames(result: "Result") -> Figure:
    """Draw the lost frames, as a bar for each protocol that is divided by cause."""
    with style.drawing(None) as ax:
        _stack(ax, result.nodes, series.protocols_of(result), radios.CAUSES, _CAUSE_COLOURS)
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        style.amount_axis(ax.xaxis, "lost frames", number)
    return style.figure_of(ax)


def plot_lifetimes(result: "Result") -> Figure:
    """Draw each node's lifetime as a dot, and each protocol's shortest as a bar."""
    colours = style.protocol_colours(series.protocols_of(result))
    days = result.nodes["lifetime_days"].drop_null().to_numpy()
    with style.drawing(None) as ax:
        for level, (name, colour) in enumerate(colours.items()):
            own = series.by_protocol(result.nodes, name, "lifetime_days")
            if len(own := own[np.isfinite(own)]):
                style.dot_strip(ax, level, own, colour, bar_at=own.min())
        if days.max() > _WIDEST_LINEAR_RATIO * days.min():
            ax.set_xscale("log")
            is_narrow = days.max() < 100 * days.min()
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_narrow else (1,)))
        else:
            ax.set_xlim(0, 1.08 * days.max())  # from zero, so that a tiny difference looks tiny
        style.row_axis(ax, list(colours))
        style.amount_axis(
            ax.xaxis, "days until the battery is empty, node by node", lambda days: f"{days:,g}"
        )
    return style.figure_of(ax)


def _stack(
    ax: Axes, nodes: pa.Table, protocols: list[str], columns: dict[str, str], colours: Sequence[str]
) -> None:
    """Draw a stacked bar of the columns' totals for each protocol. A column of zeros is left out."""
    sums = [radios.totals(nodes, protocol, columns) for protocol in protocols]
    left = np.zeros(len(protocols))
    keys = {}
    for (column, label), colour in zip(columns.items(), colours, strict=True):
        widths = np.array([of_protocol[column] for of_protocol in sums])
        if widths.any():
            keys[label] = ax.barh(range(len(protocols)), widths, height=0.6, left=left, color=colour)
            left = left + widths
    ax.set_xlim(0, 1.05 * left.max())
    style.row_axis(ax, protocols)
    style.add_legend(ax, keys)
