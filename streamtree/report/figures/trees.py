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
from streamtree.data.task import Task
from streamtree.report import words
from streamtree.report.figures import style
from streamtree.tree.conditions import Condition, Relation
from streamtree.tree.frozen import NO_PARENT, ROOT, FrozenTree, Visit, freeze
from streamtree.tree.leaf_terms import method_of
from streamtree.tree.leaves import NumberLeaf
from streamtree.tree.rules import verdict

# Widths are in letters. The first two limits set the default depth, and the next two bound `max_depth`.
_MOST_ROWS = 32
_MOST_LETTERS = 175
_MOST_ROWS_ASKED = 600
_MOST_DEPTH_ASKED = 60
_CONDITION_LETTERS = 38
_VERDICT_LETTERS = 40
_CLASS_LETTERS = 14
_LETTER_IN = 0.071
_ROW_IN = 0.25
# The legend's lines: for round and square leaf markers, and for the numbers printed beside a regression leaf.
# In a network each node has its own copy of a leaf, which counts only the rows that reach that node.
_KEYS = {
    Task.CLASSIFICATION: {
        "round": "A round leaf predicts its commonest class for every row.",
        "square": "A square leaf may predict any class, by a model of its own.",
    },
    Task.REGRESSION: {
        "round": "A round leaf predicts its number for every row.",
        "square": "A square leaf computes a number, by a model of its own.",
        "figures": "mean: of the labels that this copy of the leaf has counted, if it has counted any.\n"
        "error: the leaf's recent mean absolute error. A new leaf starts with its parent's.",
    },
}
_SIGNS = {Relation.AT_MOST: "≤", Relation.NOT_EQUAL: "≠"}


def plot_tree(model: Any, index: int = 0, *, max_depth: int | None = None, ax: Axes | None = None) -> Figure:
    """Draw a Hoeffding tree, or one tree of a forest.

    A leaf shows its commonest class or its number, and names its own model if it predicts with one.
    Thresholds are rounded; the tree's rules give them in full. A note says how many leaves are left out.

    Args:
        model: A fitted tree or forest.
        index: Which of a forest's trees to draw, from 0.
        max_depth: The depth at which the picture stops. By default it is the greatest that stays readable.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Examples:
        >>> from streamtree import HoeffdingTreeClassifier
        >>> tree = HoeffdingTreeClassifier()
        >>> tree.learn_one({"level": 3.5}, "wet")
        >>> figure = plot_tree(tree)
    """
    tree = tree_to_show(model, index)
    leaves = _leaves_below(tree)
    depth = _readable_depth(tree) if max_depth is None else _checked_depth(tree, max_depth)
    tips = _tips(tree, depth)
    rows = _rows(tree, depth)
    edges = np.cumsum(_column_widths(tree, depth))
    notes = _notes(tree, depth, leaves)
    letters = max(edges[-1] + _VERDICT_LETTERS, *map(len, notes))

    with style.drawing(ax, (letters * _LETTER_IN, (len(tips) + 2 + len(notes)) * _ROW_IN)) as ax:
        lines = []
        for node, parent, level in tree.walk(depth):
            if parent == NO_PARENT:
                continue
            start = edges[level - 1]
            lines.append([(start, rows[parent]), (start, rows[node]), (edges[level], rows[node])])
            label = _label(tree.condition(parent, node))
            ax.text(start + 0.8, rows[node] - 0.14, label, fontsize=8.5, color=style.INK)
        ax.add_collection(LineCollection(lines, colors="#aab2bd", linewidths=1))
        for node, _, level in tips:
            _draw_tip(ax, tree, node, edges[level], rows[node], leaves[node])
        for line, note in enumerate(notes):
            ax.text(0, len(tips) + 0.6 + 0.8 * line, note, fontsize=8.5, color=style.MUTED)
        ax.set(xlim=(-1, letters), ylim=(len(tips) + 0.8 * len(notes) + 0.2, -1))
        ax.set_axis_off()
    return style.figure_of(ax)


def tree_to_show(model: Any, index: int = 0) -> FrozenTree:
    """Return one of a model's trees, with column 0 renamed x0, since `0 <= 4.5` would read as two values."""
    tree = freeze(model).tree(index)
    names = tuple(f"x{name}" if isinstance(name, int) else name for name in tree.schema.features)
    return replace(tree, schema=replace(tree.schema, features=names))


def _rows(tree: FrozenTree, depth: int) -> dict[int, float]:
    """Return each node's vertical position: a row for each tip, and a split midway between its children."""
    rows = {tip.node: float(row) for row, tip in enumerate(_tips(tree, depth))}
    for node, _, _ in reversed(list(tree.walk(depth))):
        if node not in rows:
            left, right = tree.children(node)
            rows[node] = (rows[left] + rows[right]) / 2
    return rows


def _draw_tip(ax: Axes, tree: FrozenTree, node: int, x: float, row: float, n_leaves: int) -> None:
    """Draw a leaf in the colour of its commonest class, or an arrow for a subtree that is cut off."""
    if not tree.is_leaf(node):
        ax.plot(x, row, ">", color=style.MUTED, markersize=7)
        ax.text(x + 1.5, row, f"{n_leaves:,} leaves", fontsize=9, va="center", color=style.MUTED)
        return
    leaf = tree.leaf(node)
    method = method_of(leaf)
    if not isinstance(leaf, NumberLeaf) and leaf.class_weights.sum() > 0:
        weights = leaf.class_weights
        best = int(weights.argmax())
        colour = style.COLOURS[best % len(style.COLOURS)]
        name = words.shortened(tree.schema.classes[best], _CLASS_LETTERS)
        label = f"{name} ({weights[best] / weights.sum():.0%})"
        if method:
            label = f"{method.removeprefix('a ')}; mostly {label}"
    else:
        colour = style.MUTED
        label = verdict(tree, node)
    ax.plot(x, row, "s" if method else "o", color=colour, markersize=7)
    ax.text(x + 1.5, row, label, fontsize=9, va="center", color=style.INK)


def _label(condition: Condition) -> str:
    """Spell a condition briefly. The name and the test are shortened separately, so that both show."""
    operand = condition.operand if condition.threshold is None else _short_number(condition.threshold)
    test = f"{_SIGNS.get(condition.relation, condition.relation)} {operand}".rstrip()
    name = words.shortened(condition.feature, max(_CONDITION_LETTERS - words.width(test), 16))
    star = "*" if condition.or_missing else ""
    return f"{name} {words.shortened(test, _CONDITION_LETTERS - words.width(name))}{star}"


def _short_number(value: float) -> str:
    """Round a threshold to four significant digits or, from 10 up, to two decimals."""
    return f"{value:.4g}" if abs(value) < 10 else f"{round(value, 2):.15g}"


def _notes(tree: FrozenTree, depth: int, leaves: Counter[int]) -> list[str]:
    """Return the lines of the key under the picture."""
    total = leaves[ROOT]
    shown = [tree.leaf(tip.node) for tip in _tips(tree, depth) if tree.is_leaf(tip.node)]
    notes = []
    if len(shown) < total:
        notes.append(f"Cut at depth {depth}: {len(shown):,} of its {total:,} leaves are shown.")
    if total > 1:
        notes.append("Missing values go the way of the *.")
    key = _KEYS[tree.schema.task]
    if not all(map(method_of, shown)):
        notes.append(key["round"])
    if any(map(method_of, shown)):
        notes.append(key["square"])
    notes += key.get("figures", "").splitlines()
    return notes


def _tips(tree: FrozenTree, depth: int) -> list[Visit]:
    """Return the nodes at which the picture ends, from the top: leaves, and splits that `depth` cuts off."""
    return [visit for visit in tree.walk(depth) if tree.is_leaf(visit.node) or visit.depth == depth]


def _column_widths(tree: FrozenTree, depth: int) -> list[int]:
    """Return the width, in letters, that each level's conditions need. The root has no condition."""
    widths: dict[int, int] = defaultdict(int, {0: 0})
    for node, parent, level in tree.walk(depth):
        if level:
            widths[level] = max(widths[level], words.width(_label(tree.condition(parent, node))) + 3, 14)
    return list(widths.values())


def _leaves_below(tree: FrozenTree) -> Counter[int]:
    """Count the leaves in each node's subtree."""
    leaves: Counter[int] = Counter()
    for node, parent, _ in reversed(list(tree.walk())):
        leaves[node] += tree.is_leaf(node)
        leaves[parent] += leaves[node]
    return leaves


def _readable_depth(tree: FrozenTree) -> int:
    """Return the greatest depth at which the picture still fits a page."""

    def fits(depth: int) -> bool:
        letters = sum(_column_widths(tree, depth)) + _VERDICT_LETTERS
        return len(_tips(tree, depth)) <= _MOST_ROWS and letters <= _MOST_LETTERS

    return next((depth for depth in range(1, _MOST_ROWS) if not fits(depth + 1)), _MOST_ROWS)


def _checked_depth(tree: FrozenTree, depth: int) -> int:
    """Return the depth that the caller asked for, or refuse it if the picture would be too large."""
    if not isinstance(depth, Integral) or depth < 0:
        raise InputError(f"max_depth must be a whole number from 0, not {depth!r}")
    if len(_tips(tree, depth)) > _MOST_ROWS_ASKED or len(_column_widths(tree, depth)) > _MOST_DEPTH_ASKED + 1:
        raise InputError(
            f"a picture holds at most {_MOST_ROWS_ASKED} leaves and {_MOST_DEPTH_ASKED} levels; "
            "lower max_depth, or print the tree's rules"
        )
    return depth
