"""The figure of a sweep: means and confidence intervals against a swept key."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from streamtree._errors import InputError
from streamtree.data.anomalies import RANKINGS
from streamtree.report import series, words
from streamtree.report.figures import style
from streamtree.report.sweep_table import grouped
from streamtree.sim.results.choice import ProtocolSummary, is_error
from streamtree.sim.sweeps.grid import as_text, describe

if TYPE_CHECKING:
    from streamtree.sim import Sweep

_MOST_PANEL_ROWS = 12
_GAPS = {"wspace": 0.06, "hspace": 0.06}
_LABELS = words.SCORES | {
    "mae": "error on a node's own rows",
    "global_mae": "error on the network's rows",
    "roc_auc": "ROC AUC",
    "bytes": "sent by all nodes",
    "distinct_trees": "distinct models",
    "energy_j": "spent by all nodes",
}


def plot_sweep(
    sweep: "Sweep", measures: Sequence[str] = ("global_accuracy", "bytes"), against: str | None = None
) -> Figure:
    """Draw each measure's mean and 95% interval against a swept key.

    Each measure has a column of panels, with a row for each of the first 12 settings of the other keys.

    Args:
        sweep: What `sweep` returned.
        measures: Columns of `sweep.table`.
        against: The key on the horizontal axis, by default the one with the most values. With "bytes", each
            protocol is a curve through its bytes at each value of `budget`, or else of the default key.

    Returns:
        The figure.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> from streamtree.sim import sweep
        >>> scenario = {"rows": 1000, "protocols": ["exact"], "sweep": {"seeds": 1, "nodes": [2, 4]}}
        >>> with TemporaryDirectory() as folder:
        ...     figure = plot_sweep(sweep(scenario, folder, n_jobs=1), ["accuracy"])
    """
    measures = [measures] if isinstance(measures, str) else measures
    known = [name.removesuffix("_low") for name in sweep.table.column_names if name.endswith("_low")]
    if not known:
        raise InputError("every run of the sweep failed, so there is nothing to draw")
    if "mae" in known and "accuracy" not in known:
        measures = [measure.replace("accuracy", "mae") for measure in measures]
    if "alarms" in known:
        measures = [measure.replace("global_accuracy", "roc_auc") for measure in measures]
    for measure in measures:
        series.check_choice("measure", measure, known)
    if against is not None:
        series.check_choice("swept key", against, [*sweep.keys, "bytes"])
    longest = max(sweep.keys, key=lambda key: len(sweep.table[key].unique()), default="protocol")
    along = against or longest
    if against == "bytes":
        along = "budget" if "budget" in sweep.keys else longest
    draw = _draw_curves if against == "bytes" else _draw_panel
    groups = grouped(sweep, [key for key in sweep.keys if key != along])
    shown = groups[:_MOST_PANEL_ROWS]

    figure = style.NotebookFigure(
        figsize=(max(5.5 * len(measures), 6), 3.2 * len(shown) + 0.5), layout="constrained"
    )
    panels = figure.subplots(
        len(shown), len(measures), sharex=True, sharey="col", squeeze=False, gridspec_kw=_GAPS
    )
    handles: dict[str, Any] = {}
    for axes, (others, rows) in zip(panels, shown, strict=True):
        for ax, measure in zip(axes, measures, strict=True):
            with style.drawing(ax):
                handles = draw(ax, rows, measure, along) | handles
                ax.set_title(_wrapped(describe(others), 60), fontsize=10, loc="left")
    for ax, measure in zip(panels[0], measures, strict=True):
        _scale_axis(ax, measure, sweep.table[measure].to_numpy())
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=3 * len(measures), frameon=False
    )
    style.make_literal(figure)
    if len(shown) < len(groups):
        figure.suptitle(f"The first {len(shown)} of {len(groups):,} settings of the other keys", fontsize=10)
    return figure


def _draw_panel(ax: Axes, rows: list[ProtocolSummary], measure: str, against: str) -> dict[str, Any]:
    """Draw one measure of each protocol against one key, and return the legend's handles."""
    values = list(dict.fromkeys(row[against] for row in rows))
    numeric = all(type(value) in (int, float) and np.isfinite(value) for value in values)
    places = {value: value if numeric else index for index, value in enumerate(values)}
    colours = style.protocol_colours(list(dict.fromkeys(row["protocol"] for row in rows)))
    handles = {}
    for number, (name, colour) in enumerate(colours.items()):
        own = sorted((row for row in rows if row["protocol"] == name), key=lambda row: places[row[against]])
        x = np.array([places[row[against]] for row in own])
        mean, low, high = (
            np.array([row[measure + end] for row in own], float) for end in ("", "_low", "_high")
        )
        if not _is_signed(measure):
            low = np.maximum(low, mean / 1000)  # a logarithmic axis would drop a bar that reaches zero
        (handles[name],) = ax.plot(x, mean, "o-" if numeric else "o", color=colour, markersize=5, lw=1.4)
        bars = ax.vlines(x, low, high, color=colour, linewidth=1.4, alpha=0.6)
        # Shift each protocol sideways a little, so that equal values can be told apart.
        if against != "protocol":
            for artist in (handles[name], bars):
                style.set_aside(artist, (number - (len(colours) - 1) / 2) * (5 if numeric else 9), 0)
    _label_panel(ax, places, numeric, measure, against)
    return handles


def _draw_curves(ax: Axes, rows: list[ProtocolSummary], measure: str, along: str) -> dict[str, Any]:
    """Draw one measure against the bytes sent, and return the legend's handles.

    A protocol that sends nothing is drawn as a dashed horizontal line.
    """
    colours = style.protocol_colours(list(dict.fromkeys(row["protocol"] for row in rows)))
    handles: dict[str, Any] = {}
    for name, colour in colours.items():
        own = [row for row in rows if row["protocol"] == name and row[measure] is not None]
        if talking := sorted((row for row in own if row["bytes"]), key=lambda row: row["bytes"]):
            sent, mean, low, high = (
                np.array([row[column] for row in talking], float)
                for column in ("bytes", measure, f"{measure}_low", f"{measure}_high")
            )
            (handles[name],) = ax.plot(sent, mean, "o-", color=colour, markersize=5, lw=1.4)
            ax.vlines(sent, low, high, color=colour, linewidth=1.4, alpha=0.6)
            ax.set_xscale("log")
        if silent := [row[measure] for row in own if not row["bytes"]]:
            level = ax.axhline(float(np.mean(silent)), color=colour, linewidth=1.4, linestyle="--")
            handles[f"{name}, sending nothing"] = level
    if ax.get_xscale() == "log":
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    style.amount_axis(ax.xaxis, f"sent by all nodes, as {along} varies", words.size)
    ax.tick_params(labelbottom=True)
    ax.set_ylabel(_LABELS.get(measure, measure.replace("_", " ")))
    return handles


def _is_signed(measure: str) -> bool:
    """Tell whether a measure can be negative."""
    return measure in ("kappa", "r2") or measure.endswith("_gap")


def _label_panel(ax: Axes, places: dict[Any, Any], numeric: bool, measure: str, against: str) -> None:
    """Label a panel's axes. `places` maps each swept value to its position on the x axis."""
    values = list(places)
    if numeric and min(values) > 0 and max(values) >= 20 * min(values):
        ax.set_xscale("log")
    ticks = [sorted(values, key=places.__getitem__)[index] for index in series.spaced(len(values), 10)]
    room = 56 // len(ticks) if len(ticks) <= 5 else 24
    labels = [f"{tick:,.10g}" if numeric else _wrapped(as_text(tick), room) for tick in ticks]
    crowded = len(ticks) > 5 and sum(map(words.width, labels)) > 50
    ax.set_xticks([places[tick] for tick in ticks], labels, **style.slant(crowded))
    ax.minorticks_off()
    ax.tick_params(labelbottom=True)
    ax.set(xlabel=against, ylabel=_LABELS.get(measure, measure.replace("_", " ")))
    if numeric:
        ax.margins(x=0.07)
    else:
        ax.set_xlim(-0.5, len(values) - 0.5)


def _wrapped(text: str, letters: int) -> str:
    """Wrap a setting over a few lines. Cutting it would lose its end, where lists of faults differ."""
    return textwrap.fill(text, letters, max_lines=4, placeholder="…")


def _scale_axis(ax: Axes, measure: str, means: np.ndarray) -> None:
    """Choose the scale and ticks of the y axis, which a column of panels shares."""
    label = ax.get_ylabel()
    positive = means[means > 0]
    if is_error(measure) or measure.endswith("_gap"):
        style.score_axis(ax.yaxis, label, measure)
    elif measure.endswith("accuracy"):
        style.percent_axis(ax.yaxis, label)
        ax.set_ylim(np.clip(ax.get_ylim(), 0, 1.005).tolist())
    elif "bytes" in measure or measure.endswith("_j"):
        if len(positive) and positive.max() > 10 * positive.min():
            # A logarithmic scale has no zero, so protocols that send nothing are left out.
            ax.set_yscale("log", nonpositive="mask")
            ax.set_ylim(positive.min() / 3, positive.max() * 3)
        style.amount_axis(ax.yaxis, label, words.size if "bytes" in measure else words.joules)
    elif not (_is_signed(measure) or measure in RANKINGS):
        ax.set_ylim(0, max(ax.get_ylim()[1], 2))
        ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
