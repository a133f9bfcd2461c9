"""A frozen tree as text: indented rules, Graphviz's DOT, or the conditions that one row meets."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from streamtree.tree.conditions import Condition, Relation
from streamtree.tree.frozen import NO_PARENT, FrozenTree
from streamtree.tree.leaf_terms import method_of, terms_of
from streamtree.tree.leaves import MeanLeaf, NumberLeaf

_OVERRULED = "(from here, an alternative that has lately done better)"


def to_rules(tree: FrozenTree, max_depth: int | None = None, *, leaves: bool = False) -> str:
    """Return a line for each condition, indented by its depth. A line that ends in a leaf describes the leaf.

    With `leaves`, the terms of a leaf's own model follow its line.
    """
    lines = []
    for node, parent, depth in tree.walk(max_depth):
        parts = [] if parent == NO_PARENT else [str(tree.condition(parent, node))]
        if tree.is_leaf(node) or depth == max_depth:
            parts.append(verdict(tree, node))
        if parts:
            lines.append("  " * (depth - 1) + ": ".join(parts))
        if leaves and tree.is_leaf(node):
            lines += ["  " * max(depth, 1) + line for line in terms_of(tree.leaf(node), tree.schema)]
    return "\n".join(lines)


def to_graphviz(tree: FrozenTree, max_depth: int | None = None) -> str:
    """Return the tree in Graphviz's DOT language, with names from the data escaped."""
    lines = ["digraph tree {", "  node [shape=box];"]
    for node, parent, depth in tree.walk(max_depth):
        if tree.is_leaf(node) or depth == max_depth:
            lines.append(f"  n{node} [label={_quoted(verdict(tree, node))}, style=rounded];")
        else:
            left, _ = tree.children(node)
            lines.append(f"  n{node} [label={_quoted(str(tree.condition(node, left)))}];")
        if parent != NO_PARENT:
            left, _ = tree.children(parent)
            lines.append(f"  n{parent} -> n{node} [label={'yes' if node == left else 'no'}];")
    return "\n".join([*lines, "}"])


def verdict(tree: FrozenTree, node: int) -> str:
    """Describe a leaf by its commonest class or its number, and by the model that it predicts with, if any.

    A node that is no leaf stands for a subtree that is not shown, and gives an ellipsis.
    """
    if not tree.is_leaf(node):
        return "..."
    leaf = tree.leaf(node)
    if isinstance(leaf, NumberLeaf):
        return _number_verdict(leaf)
    weights = leaf.class_weights
    if not weights.sum() > 0:
        return "no rows yet"
    commonest = f"{tree.schema.classes[int(weights.argmax())]} ({weights.max() / weights.sum():.0%})"
    method = method_of(leaf)
    return f"{commonest}, but predicts by {method}" if method else commonest


def _number_verdict(leaf: NumberLeaf) -> str:
    """Describe a regression leaf."""
    error = f"(error {_figure(leaf.usual_error, 2)})"
    if isinstance(leaf, MeanLeaf):
        return f"{_figure(leaf.mean, 4)} {error}" if leaf.weight > 0 else "no rows yet"
    mean = "" if leaf.mean is None else f", mean {_figure(leaf.mean, 4)}"
    return f"{method_of(leaf)}{mean} {error}"


def _figure(number: float, digits: int) -> str:
    """Spell a number to `digits` significant digits, but keep every digit before the decimal point."""
    return f"{number:.0f}" if 10 ** (digits - 1) <= abs(number) < 1e12 else f"{number:.{digits}g}"


def trace(tree: FrozenTree, row: np.ndarray) -> list[str]:
    """Return the conditions that an encoded row meets on its way to the leaf that predicts it."""
    path = tree.path(row)
    overruled = tree.overruled_at(path)
    if overruled is None:
        return _conditions_met(tree, path, row)
    before = path[: path.index(overruled) + 1]
    after = tree.path(row, start=tree.alternatives[overruled].root)
    return [*_conditions_met(tree, before, row), _OVERRULED, *_conditions_met(tree, after, row)]


def _conditions_met(tree: FrozenTree, path: list[int], row: np.ndarray) -> list[str]:
    """Spell the conditions along a path. The row's value is known, so none of them says "or missing"."""
    lines = []
    for parent, child in pairwise(path):
        condition = replace(tree.condition(parent, child), or_missing=False)
        if np.isnan(row[tree.split(parent).feature]):
            condition = Condition(condition.feature, Relation.MISSING)
        lines.append(str(condition))
    return lines


def _quoted(text: str) -> str:
    """Return a text as a DOT string."""
    # Graphviz reads backslash escapes and HTML entities even inside quotes.
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n")
    return f'"{escaped}"'
