"""Figures of whole runs: what accuracy costs in bytes, and how evenly it is spread over the nodes."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from streamtree.report import series, words
from streamtree.report.figures import style
from streamtree.report.figures.curves import padded_scores
from streamtree.sim.results.choice import is_error

if TYPE_CHECKING:
    from streamtree.sim import Result


def plot_cost(result: "Result", *, ax: Axes | None = None) -> Figure:
    """Draw each protocol's accuracy over the whole run against the bytes that it sent.

    A filled dot is the accuracy on the network's rows, and a hollow dot that on a node's own rows.

    Args:
        result: What `simulate` returned.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Examples:
        >>> from streamtree.sim import simulate
        >>> result = simulate("sea", rows=1000, nodes=4, protocols=["local", "exact"])
        >>> figure = plot_cost(result)
    """
    rows = sorted(result.summary.to_pylist(), key=lambda row: row["bytes"])
    colours = style.protocol_colours(series.protocols_of(result))
    aim = result._aim()
    with style.drawing(ax) as ax:
        places = _place_on_bytes_axis(ax, [row["bytes"] for row in rows])
        scores = np.array([[row[aim.overall.score], row[aim.own.score]] for row in rows], float)
        for row, x, (overall, own) in zip(rows, places, scores, strict=True):
            colour = colours[row["protocol"]]
            ax.plot([x, x], [overall, own], color=colour, linewidth=1, alpha=0.6)
            ax.plot(x, own, "o", markersize=7, color=colour, markerfacecolor="white")
            ax.plot(x, overall, "o", markersize=10, color=colour, markeredgecolor="white")
        if aim.metric.lower_is_better:
            scores = np.nan_to_num(scores, nan=np.nanmax(scores, initial=0))
            ax.set_ylim(padded_scores(scores.min(), scores.max(), 0.4, aim.score))
        else:
            scores = np.nan_to_num(scores)
            # The axis spans at least five points, so that noise does not look like a difference.
            pad = max(np.ptp(scores) * 0.25, 0.025)
            ax.set_ylim(max(scores.min() - pad, -0.02), min(scores.max() + pad, 1.02))
        style.score_axis(ax.yaxis, aim.metric.name, aim.score)
        _name_points(ax, [(row["protocol"], colours[row["protocol"]]) for row in rows], places, scores)
        keys = {"on the network's rows": (9, style.INK), "on a node's own rows": (7, "white")}
        style.add_legend(
            ax,
            {
                label: Line2D([], [], marker="o", linestyle="", color=style.INK, ms=size, mfc=fill)
                for label, (size, fill) in keys.items()
            },
        )
    return style.figure_of(ax)


def plot_spread(result: "Result", measure: str = "global_accuracy", *, ax: Axes | None = None) -> Figure:
    """Draw each node's accuracy over the whole run as a dot, and each protocol's median as a bar.

    Of more than 200 nodes, evenly spaced ranks are drawn.

    Args:
        result: What `simulate` returned.
        measure: "accuracy", on own rows, or "global_accuracy". The latter leaves out nodes that missed part
            of the sample by being down.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Examples:
        >>> from streamtree.sim import simulate
        >>> result = simulate("sea", rows=1000, nodes=4, protocols=["local", "exact"])
        >>> figure = plot_spread(result)
    """
    measure = series.score_column(result, measure)
    colours = style.protocol_colours(series.protocols_of(result))
    with style.drawing(ax) as ax:
        for level, (name, colour) in enumerate(colours.items()):
            scores = series.by_protocol(result.nodes, name, measure)
            if measure.startswith("global"):
                tried = series.by_protocol(result.nodes, name, "sample_rows")
                scores = scores[tried == tried.max()]
            if len(scores := scores[np.isfinite(scores)]):
                style.dot_strip(ax, level, scores, colour, bar_at=float(np.median(scores)))
        low, high = ax.get_xlim()
        pad = max((0.1 * high if is_error(measure) else 0.05) - (high - low), 0) / 2
        ax.set_xlim(low - pad, high + pad)
        style.row_axis(ax, list(colours))
        style.score_axis(ax.xaxis, f"{words.SCORES[measure]}, node by node", measure)
    return style.figure_of(ax)


def _place_on_bytes_axis(ax: Axes, sizes: list[int]) -> np.ndarray:
    """Make the x axis logarithmic, with an extra place for zero on the left. Return each size's position."""
    powers = np.log10([size for size in sizes if size])
    ticks = np.arange(np.floor(powers.min()), np.ceil(powers.max()) + 1) if len(powers) else np.zeros(0)
    labels = [words.size(10**tick) for tick in ticks]
    if silent := len(sizes) - len(powers):
        zero = ticks[0] - max(0.8, len(ticks) / 5) if len(ticks) else 0.0
        if len(ticks):
            ax.axvline((zero + ticks[0]) / 2, color=style.FAINT, linewidth=1.5)
        powers = np.r_[[zero] * silent, powers]
        ticks = np.r_[zero, ticks]
        labels = ["0", *labels]
    ax.set_xticks(ticks, labels)
    margin = max(np.ptp(ticks), 1) * 0.1
    ax.set(xlim=(ticks[0] - margin, ticks[-1] + margin), xlabel="bytes sent by all nodes")
    return powers


def _name_points(ax: Axes, names: list[tuple[str, str]], places: np.ndarray, scores: np.ndarray) -> None:
    """Write each protocol's name above its points or, if they are crowded, below them or further out."""
    labels = [words.shortened(name, 20) for name, _ in names]
    halves = np.array([words.width(label) + 1 for label in labels]) * np.ptp(ax.get_xlim()) / 104
    # Even slots lie above the points and odd ones below. Each is free from where its last name ends.
    free_from = np.full(len(names), -np.inf)
    levels = scores.mean(axis=1)
    for label, (_, colour), x, half, level in zip(labels, names, places, halves, levels, strict=True):
        is_near = abs(places - x) < halves + half
        free = np.flatnonzero(free_from <= x - half)
        # A name above its neighbours' higher points would seem to be theirs.
        slot = 1 if 1 in free and level < levels[is_near].mean() else int(free[0])
        free_from[slot] = x + half
        near = scores[is_near]
        if slot % 2:
            y = near.min()
            points = -15 - 6 * (slot - 1)
        else:
            y = near.max()
            points = 14 + 6 * slot
        ax.annotate(
            label,
            (x, y),
            (0, points),
            textcoords="offset points",
            ha="center",
            va="center",
            color=colour,
            fontweight="bold",
        )
