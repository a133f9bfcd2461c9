"""Figures of one model: its scores over a stream, its confusion matrix, and a deep forest's layers."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from streamtree._errors import InputError
from streamtree._words import number
from streamtree.data.metrics import ratio
from streamtree.report import series, words
from streamtree.report.figures import style
from streamtree.report.figures.curves import MOST_POINTS, draw_marks, fit_score_axis
from streamtree.sim.results.choice import find_aim
from streamtree.tree.frozen import freeze

MOST_CLASSES = 30
# The curves of `plot_evaluation`, by column prefix: label, colour and thickness. The last is on top.
_CURVES = {
    "window_majority": ("commonest class", "#aab2bd", 1.2),
    "window_mean": ("mean label", "#aab2bd", 1.2),
    "window_repeat": ("last label again", style.COLOURS[1], 1.2),
    "window": ("the model", style.COLOURS[0], 2.0),
}


def plot_evaluation(table: pa.Table, drifts: Sequence[int] = (), *, ax: Axes | None = None) -> Figure:
    """Draw a model's accuracy in each window of a stream, beside two baselines.

    The baselines predict the commonest class (or the mean label) so far, and the last label.

    Args:
        table: What `evaluate` returned.
        drifts: The numbers of rows at which to mark a drift.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Examples:
        >>> from streamtree import HoeffdingTreeClassifier, evaluate
        >>> table = evaluate(HoeffdingTreeClassifier(), "sea", rows=3000)
        >>> figure = plot_evaluation(table)
    """
    aim = find_aim("own", table[-1:].to_pylist())
    measure = aim.score
    rows = table["rows"].to_numpy()
    shown = series.spaced(len(rows), MOST_POINTS)
    # Where windows are too many to draw, each point is the mean of those since the last.
    starts = np.r_[0, shown[:-1] + 1]
    scored = np.diff(rows - table["unpredicted"].to_numpy(), prepend=0)
    with style.drawing(ax) as ax:
        handles = {}
        curves = []
        for prefix, (label, colour, thickness) in _CURVES.items():
            if (name := f"{prefix}_{measure}") not in table.column_names:
                continue
            hits = np.add.reduceat(table[name].fill_null(0).to_numpy() * scored, starts)
            totals = np.add.reduceat(scored, starts)
            curves.append(np.where(totals > 0, ratio(hits, totals), np.nan))
            marker = "o" if len(rows) < 10 else ""
            (handles[label],) = ax.plot(rows[shown], curves[-1], color=colour, lw=thickness, marker=marker)
        fit_score_axis(ax, curves, len(shown) // 20, measure)
        style.score_axis(ax.yaxis, f"{aim.metric.name} in each window", measure)
        _rows_axis(ax, rows, drifts)
        style.add_legend(ax, dict(reversed(handles.items())))
    return style.figure_of(ax)


def plot_growth(table: pa.Table, drifts: Sequence[int] = (), *, ax: Axes | None = None) -> Figure:
    """Draw a tree's number of leaves at the end of each window of a stream.

    Args:
        table: What `evaluate` returned.
        drifts: The numbers of rows at which to mark a drift.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Examples:
        >>> from streamtree import HoeffdingTreeClassifier, evaluate
        >>> table = evaluate(HoeffdingTreeClassifier(), "sea", rows=3000)
        >>> figure = plot_growth(table)
    """
    if table["leaves"].null_count:
        raise InputError("the evaluated model has no leaves to count")
    shown = series.spaced(len(table), MOST_POINTS)
    rows, leaves = (table[name].to_numpy()[shown] for name in ("rows", "leaves"))
    with style.drawing(ax) as ax:
        ax.plot(rows, leaves, color=style.COLOURS[0], linewidth=2, marker="o" if len(rows) < 10 else "")
        ax.set(ylim=(0, max(leaves.max(), 2) * 1.08), ylabel="leaves")
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
        _rows_axis(ax, rows, drifts)
    return style.figure_of(ax)


def plot_confusion(matrix: Any, classes: Sequence[Hashable], *, ax: Axes | None = None) -> Figure:
    """Draw a confusion matrix. A cell shows its count, and is shaded by its share of the row.

    Past 30 classes, the rarest are pooled.

    Args:
        matrix: Counts, with a row for each true class and a column for each predicted one.
        classes: The classes' names, in the matrix's order.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Examples:
        >>> figure = plot_confusion([[8, 2], [1, 9]], ["dry", "wet"])
    """
    counts = np.asarray(matrix)
    names = [words.shortened(name, 22) for name in classes]
    if not names or counts.shape != (len(names), len(names)):
        raise InputError(f"{len(names)} classes need a square matrix of that size, not one of {counts.shape}")
    if len(names) > MOST_CLASSES:
        counts, names = _with_rare_pooled(counts, names)
    # Sizes are in inches.
    shares = ratio(counts, counts.sum(axis=1, keepdims=True))
    side = max(3.0, min(0.36 * len(names), 4.3 + 0.11 * len(names)))
    longest = max(map(words.width, names))
    with style.drawing(ax, (side + 0.8 + 0.07 * longest, side + 0.6 + 0.05 * longest)) as ax:
        # By the square root, as the mistakes are small shares and are what a reader looks for.
        ax.pcolormesh(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
        digits = len(f"{counts.max():,.0f}")
        points = min(11.0, 90 * side / len(names) / max(digits, 2))
        for row, column in np.argwhere(counts):
            ink = "white" if shares[row, column] > 0.36 else style.INK
            label = f"{counts[row, column]:,.0f}"
            ax.text(column + 0.5, row + 0.5, label, ha="center", va="center", fontsize=points, color=ink)
        crowded = longest * len(names) * 0.08 > side
        ax.set_xticks(np.arange(len(names)) + 0.5, names, **style.slant(crowded))
        ax.set_yticks(np.arange(len(names)) + 0.5, names)
        ax.set(xlabel="predicted", ylabel="true", ylim=(len(names), 0))
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
        ax.grid(False)
    return style.figure_of(ax)


def plot_layers(model: Any, *, ax: Axes | None = None) -> Figure:
    """Draw a deep forest's held-out accuracy after each layer.

    Args:
        model: A fitted `DeepForestClassifier`.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Examples:
        >>> from streamtree.forest import DeepForestClassifier
        >>> X, y = np.arange(40).reshape(-1, 1), np.arange(40) // 20
        >>> figure = plot_layers(DeepForestClassifier(max_layers=2, random_state=0).fit(X, y))
    """
    from sklearn.exceptions import NotFittedError  # slow to import, and most pages have no forest

    try:
        scores = np.asarray(freeze(model).layer_scores)
    except (InputError, NotFittedError):
        scores = np.empty(0)
    if not len(scores):
        raise InputError("only a fitted DeepForestClassifier has layers")
    with style.drawing(ax) as ax:
        ax.plot(np.arange(len(scores)) + 1, scores, "o-", color=style.COLOURS[0], linewidth=2)
        pad = max(np.ptp(scores) * 0.2, 0.01)
        ax.set(xlim=(0.5, len(scores) + 0.5), ylim=(scores.min() - pad, min(scores.max() + pad, 1.002)))
        ax.set_xlabel("layer")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        style.percent_axis(ax.yaxis, "held-out accuracy")
    return style.figure_of(ax)


def _rows_axis(ax: Axes, rows: np.ndarray, drifts: Sequence[int]) -> None:
    """Label the x axis with counts of rows, and mark the drifts."""
    ax.set_xlim(0, rows[-1] * 1.02)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    style.amount_axis(ax.xaxis, "rows", number)
    draw_marks(ax, [series.Mark(row, "drift") for row in drifts])


def _with_rare_pooled(counts: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Shrink a matrix to `MOST_CLASSES` by merging the rarest classes into one. Return it with its names."""
    kept = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[: MOST_CLASSES - 1])
    groups = np.full(len(names), len(kept))
    groups[kept] = np.arange(len(kept))
    pooled = np.zeros((MOST_CLASSES, MOST_CLASSES), counts.dtype)
    np.add.at(pooled, (groups[:, None], groups), counts)
    return pooled, [*(names[index] for index in kept), f"{len(names) - len(kept):,} others"]
