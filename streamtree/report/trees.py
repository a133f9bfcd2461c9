"""A tree as a picture, from left to right with a row for each leaf. It needs no Graphviz."""

from collections import Counter, defaultdict
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from streamtree._errors import InputError
from streamtree.report import style, words
from streamtree.tree.view import TreeView

# Sizes across are in letters. The limits choose the depth, unless the caller does.
_MOST_ROWS, _MOST_LETTERS = 32, 165
_CONDITION_LETTERS, _VERDICT_LETTERS = 38, 26
_LETTER_IN, _ROW_IN = 0.071, 0.25
_MOST_ROWS_ASKED, _MOST_DEPTH_ASKED = 600, 60
_MISSING = " or missing"
_SIGNS = {"<=": "≤", "!=": "≠"}


def plot_tree(model: Any, index: int = 0, *, max_depth: int | None = None, ax: Axes | None = None) -> Figure:
    """A Hoeffding tree, or tree `index` of a forest. A large one is cut at a depth, and says so."""
    view = view_of(model, index)
    leaves = _leaves_below(view)
    depth = _readable_depth(view) if max_depth is None else _checked_depth(view, max_depth)
    visits, tips = list(view.walk(depth)), _tips(view, depth)
    edges = np.cumsum(_column_widths(view, depth))
    rows = dict(zip(tips, map(float, range(len(tips))), strict=True))
    for node, _, _ in reversed(visits):
        if node not in rows:
            left = int(view.nodes.child[node])
            rows[node] = (rows[left] + rows[left + 1]) / 2

    notes = _notes(view, depth, leaves)
    letters = max(edges[-1] + _VERDICT_LETTERS, *map(len, notes))
    with style.drawing(ax, (letters * _LETTER_IN, (len(tips) + 2 + len(notes)) * _ROW_IN)) as ax:
        lines = []
        for node, parent, level in visits[1:]:
            start, stop, row = edges[level - 1], edges[level], rows[node]
            lines.append([(start, rows[parent]), (start, row), (stop, row)])
            ax.text(start + 0.8, row - 0.14, _condition(view, parent, node), fontsize=8.5, color=style.INK)
        ax.add_collection(LineCollection(lines, colors="#aab2bd", linewidths=1))
        for node, _, level in visits:
            if rows[node] % 1 == 0 and tips[int(rows[node])] == node:
                _draw_tip(ax, view, node, (edges[level], rows[node]), leaves[node])
        for line, note in enumerate(notes):
            ax.text(0, len(tips) + 0.6 + 0.8 * line, note, fontsize=8.5, color=style.MUTED)
        ax.set(xlim=(-1, letters), ylim=(len(tips) + 0.8 * len(notes) + 0.2, -1))
        ax.set_axis_off()
    return style.figure_of(ax)


def view_of(model: Any, index: int = 0) -> TreeView:
    if hasattr(model, "_tree_view"):
        view = model._tree_view(index)
    elif not hasattr(model, "_view"):
        raise InputError(f"a {type(model).__name__} is not one of streamtree's trees or forests")
    elif index:
        raise InputError(f"there is no tree {index}: the model is a single tree")
    else:
        view = model._view()
    # In `0 <= 4.5`, a column's number would pass for a value.
    return replace(view, features=[f"x{name}" if isinstance(name, int) else name for name in view.features])


def _draw_tip(ax: Axes, view: TreeView, node: int, place: tuple[float, float], n_leaves: int) -> None:
    weights, marker, colour, label = view.class_weights[node], "o", style.MUTED, view.verdict(node)
    if not view.is_leaf(node):
        marker, label = ">", f"{n_leaves:,} leaves"
    elif weights.sum() > 0:
        best = int(weights.argmax())
        colour = style.COLOURS[best % len(style.COLOURS)]
        name = words.shortened(view.classes[best], _VERDICT_LETTERS - 10)
        label = f"{name} ({weights[best] / weights.sum():.0%})"
    ax.plot(*place, marker, color=colour, markersize=7)
    ink = style.INK if view.is_leaf(node) else style.MUTED
    ax.text(place[0] + 1.5, place[1], label, fontsize=9, va="center", color=ink)


def _condition(view: TreeView, parent: int, child: int) -> str:
    """The feature's name and its test are cut apart, so that a long name leaves room for the threshold."""
    feature, whole = str(view.features[view.nodes.feature[parent]]), view.condition(parent, child)
    test = whole[len(feature) + 1 :].removesuffix(_MISSING)
    sign, _, value = test.partition(" ")
    if sign in ("<=", ">"):
        value = _short_number(float(value))
    test = f"{_SIGNS.get(sign, sign)} {value}"
    name = words.shortened(feature, max(_CONDITION_LETTERS - words.width(test), 16))
    star = "*" * whole.endswith(_MISSING)
    return f"{name} {words.shortened(test, _CONDITION_LETTERS - words.width(name))}{star}"


def _short_number(value: float) -> str:
    """Four significant digits or, from 10 up, two decimals: 1013.25 is not 1013."""
    return f"{value:.4g}" if abs(value) < 10 else f"{round(value, 2):.8g}"


def _notes(view: TreeView, depth: int, leaves: Counter[int]) -> list[str]:
    total = leaves[view.root]
    if total == 1:
        return ["The tree has not split yet."]
    shown = sum(map(view.is_leaf, _tips(view, depth)))
    cut = [f"Cut at depth {depth}: {shown:,} of its {total:,} leaves are shown."] * (shown < total)
    return [*cut, "A leaf shows its commonest class. Missing values go the way of the *."]


def _tips(view: TreeView, depth: int) -> list[int]:
    return [node for node, _, level in view.walk(depth) if view.is_leaf(node) or level == depth]


def _column_widths(view: TreeView, depth: int) -> list[int]:
    widths: dict[int, int] = defaultdict(int, {0: 0})
    for node, parent, level in view.walk(depth):
        if level:
            widths[level] = max(widths[level], words.width(_condition(view, parent, node)) + 3, 14)
    return list(widths.values())


def _leaves_below(view: TreeView) -> Counter[int]:
    leaves: Counter[int] = Counter()
    for node, parent, _ in reversed(list(view.walk())):
        leaves[node] += view.is_leaf(node)
        leaves[parent] += leaves[node]
    return leaves


def _readable_depth(view: TreeView) -> int:
    def fits(depth: int) -> bool:
        letters = sum(_column_widths(view, depth)) + _VERDICT_LETTERS
        return len(_tips(view, depth)) <= _MOST_ROWS and letters <= _MOST_LETTERS

    return next((depth for depth in range(1, _MOST_ROWS) if not fits(depth + 1)), _MOST_ROWS)


def _checked_depth(view: TreeView, depth: int) -> int:
    if not isinstance(depth, Integral) or depth < 0:
        raise InputError(f"max_depth must be a whole number from 0, not {depth!r}")
    if len(_tips(view, depth)) > _MOST_ROWS_ASKED or len(_column_widths(view, depth)) > _MOST_DEPTH_ASKED + 1:
        raise InputError(
            f"a picture holds at most {_MOST_ROWS_ASKED} leaves and {_MOST_DEPTH_ASKED} levels; "
            "lower max_depth, or print the tree's rules"
        )
    return depth
