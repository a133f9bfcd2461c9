"""Curves over time of the protocols' accuracy, traffic and disagreement, with faults and drifts marked."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from streamtree._words import number
from streamtree.report import series, words
from streamtree.report.figures import style
from streamtree.report.series import Mark
from streamtree.sim.results.choice import is_error

if TYPE_CHECKING:
    from streamtree.sim import Result

MOST_POINTS = 600
_ROWS_A_POINT = 3000  # scored rows behind each point of a curve, where the run has enough
_MOST_MARKS = 100


def plot_accuracy(result: "Result", measure: str = "global_accuracy", *, ax: Axes | None = None) -> Figure:
    """Draw each protocol's recent accuracy, period by period, with faults and drifts marked.

    Each point is a mean over enough periods for about 3,000 rows, but at most a twelfth of the run. The scale
    ignores the first twentieth of the rows, so the start of a curve may run off it.

    Args:
        result: What `simulate` returned.
        measure: "global_accuracy", on a sample of the network's rows, or "accuracy", on each node's own.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Examples:
        >>> from streamtree.sim import simulate
        >>> result = simulate("sea", rows=1000, nodes=4, protocols=["local", "exact"])
        >>> figure = plot_accuracy(result, "accuracy")
    """
    measure = series.score_column(result, measure)
    window = series.window_for(result, measure, _ROWS_A_POINT, each_node=False)
    busy = series.count_busy_periods(result)
    curves = {
        name: series.recent_accuracy(result, name, measure, window)[:busy]
        for name in series.protocols_of(result)
    }
    with style.drawing(ax) as ax:
        _draw_curves(ax, result, curves)
        fit_score_axis(ax, list(curves.values()), series.count_warm_up_periods(result) + window - 1, measure)
        style.score_axis(ax.yaxis, words.SCORES[measure], measure)
        if window > 1:
            ax.set_xlabel(f"{ax.get_xlabel()} (each point covers the last {window:,} periods)")
    return style.figure_of(ax)


def plot_traffic(result: "Result", *, ax: Axes | None = None) -> Figure:
    """Draw the bytes that each protocol has sent so far, on a logarithmic scale.

    A protocol that sends nothing is left out, unless none sends anything.

    Args:
        result: What `simulate` returned.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Examples:
        >>> from streamtree.sim import simulate
        >>> result = simulate("sea", rows=1000, nodes=4, protocols=["local", "exact"])
        >>> figure = plot_traffic(result)
    """
    sent = {
        name: series.by_protocol(result.periods, name, "bytes").cumsum()
        for name in series.protocols_of(result)
    }
    curves = {name: np.where(totals > 0, totals, np.nan) for name, totals in sent.items() if totals[-1]}
    with style.drawing(ax) as ax:
        _draw_curves(ax, result, curves or sent)
        if curves:
            totals = [sent[name][-1] for name in curves]
            ax.set(yscale="log", ylim=(min(totals) / 30, max(totals) * 2))
        else:
            ax.set(ylim=(-0.05, 1), yticks=[0])
        style.amount_axis(ax.yaxis, "sent so far", words.size)
    return style.figure_of(ax)


def plot_disagreement(result: "Result", *, ax: Axes | None = None) -> Figure:
    """Draw how many different models the live nodes hold, period by period. 1 means that all agree.

    Under a protocol that sends nothing, each live node counts as having its own model.

    Args:
        result: What `simulate` returned.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Examples:
        >>> from streamtree.sim import simulate
        >>> result = simulate("sea", rows=1000, nodes=4, protocols=["local", "exact"])
        >>> figure = plot_disagreement(result)
    """
    curves = {name: series.distinct_trees(result, name) for name in series.protocols_of(result)}
    most = max(int(curve.max()) for curve in curves.values())
    with style.drawing(ax) as ax:
        _draw_curves(ax, result, curves, counts=True)
        if most > 30:
            ax.set(yscale="log", ylim=(0.8, most * 1.3))
        else:
            ax.set_ylim(0, max(most, 2) * 1.1)
            ax.yaxis.set_major_locator(MaxNLocator(integer=True))
        style.amount_axis(ax.yaxis, "distinct models", number)
    return style.figure_of(ax)


def fit_score_axis(ax: Axes, curves: Sequence[np.ndarray], warm_up: int, measure: str) -> None:
    """Fit the y axis to the curves, ignoring the first `warm_up` points, while models start to learn."""
    values = np.array(curves, float)
    settled = values[:, warm_up:]
    if np.isfinite(settled).any():
        low = np.nanmin(settled)
        high = np.nanmax(settled)
        ax.set_ylim(padded_scores(low, high, 0.24, measure))
    elif not is_error(measure):
        ax.set_ylim(-0.01, 1.01)


def padded_scores(low: float, high: float, share: float, measure: str) -> tuple[float, float]:
    """Return axis limits for scores from `low` to `high`, with `share` of that span as a margin at each end.

    A tiny span gets a wider margin, so that the figure does not magnify differences that are only noise.
    """
    if is_error(measure):
        pad = share * max(high - low, 0.1 * high) or 1.0
        return max(low - pad, -0.1 * pad), high + pad
    pad = share * max(high - low, 0.05)
    return max(low - pad, -0.01), min(high + pad, 1.005)


def draw_marks(ax: Axes, marks: Sequence[Mark]) -> None:
    """Draw a vertical line for each mark, with its name above if there is room."""
    start, stop = ax.get_xlim()
    marks = [mark for mark in marks if start <= mark.period <= stop]
    # Names stand in two rows, and a letter takes about this share of the axis.
    letter = (stop - start) / 66
    free_from = [-np.inf, -np.inf]  # for each row, where its last name ends
    for index in series.spaced(len(marks), _MOST_MARKS):
        at = marks[index].period
        label = words.shortened(marks[index].label, 24)
        colour, dashes = ("#6f42c1", (0, (5, 2))) if label == "drift" else (style.MUTED, (0, (1, 2)))
        ax.axvline(at, color=colour, linewidth=1, linestyle=dashes, zorder=1)
        half = letter * (words.width(label) + 1) / 2
        if rows := [row for row, free in enumerate(free_from) if at - half >= free]:
            free_from[rows[0]] = at + half
            ax.annotate(
                label,
                (at, 1),
                (0, 3 + 10 * rows[0]),
                xycoords=("data", "axes fraction"),
                textcoords="offset points",
                ha="center",
                fontsize=8,
                color=colour,
            )


def _date_ticks(ax: Axes, dates: Sequence[str], n_periods: int) -> None:
    """Label the x axis with dates instead of period numbers, if the periods have dates."""
    if dates[0]:
        # About 50 letters fit along the axis, but the periods after the last row have no dates.
        n_dated = min(sum(map(bool, dates)), n_periods)
        periods = series.spaced(n_dated, max(round(50 // len(dates[0]) * n_dated / n_periods), 1))
        ax.set_xticks(periods, [dates[period] for period in periods])
        ax.set_xlabel("date")


def _draw_curves(ax: Axes, result: "Result", curves: Mapping[str, np.ndarray], counts: bool = False) -> None:
    """Draw a line for each protocol. With `counts`, a point for several periods shows their maximum."""
    colours = style.protocol_colours(series.protocols_of(result))
    handles: dict[str, Artist] = {}
    n_periods = len(next(iter(curves.values())))
    shown = series.spaced(n_periods, MOST_POINTS)
    # So that coinciding lines all show, later lines are thinner, and counts are drawn side by side.
    for place, (name, values) in enumerate(curves.items()):
        (handles[name],) = ax.plot(
            shown,
            np.maximum.reduceat(values, shown) if counts else values[shown],
            color=colours[name],
            linewidth=1.8 if counts else np.linspace(2.4, 1.4, len(curves))[place],
            drawstyle="steps-post" if counts else "default",
            marker="o" if n_periods < 3 else "",
        )
        if counts:
            style.set_aside(handles[name], 0, 2.2 * ((len(curves) - 1) / 2 - place))
    ax.set(xlim=(0, n_periods - 1) if n_periods > 1 else (-1, 1), xlabel="period")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    _date_ticks(ax, series.period_dates(result), n_periods)
    if (busy := series.count_busy_periods(result)) < n_periods:
        handles["no new rows"] = ax.axvspan(busy - 1, n_periods - 1, color="#f0f2f5", zorder=0)
    draw_marks(ax, series.marks_of(result))
    style.add_legend(ax, handles)
