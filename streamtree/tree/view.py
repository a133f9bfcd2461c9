"""One way to show any tree: as rules, as Graphviz text, or as the path of one row."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamtree.tree.nodes import CATEGORICAL, LEAF, MISSING_LEFT, Nodes, child_for, unpack_categories

_PRESENT, _MISSING = "is present", "is missing"


def nodes_on_path(nodes: Nodes, root: int, row: np.ndarray) -> list[int]:
    """From the root to the row's leaf."""
    path = [root]
    while nodes.feature[path[-1]] != LEAF:
        path.append(int(child_for(nodes, path[-1], row)))
    return path


@dataclass(frozen=True)
class TreeView:
    """A tree with the names that a reader needs."""

    nodes: Nodes
    class_weights: np.ndarray  # nodes x classes; only the leaves' rows are read
    features: Sequence[Hashable]
    categories: Sequence[Sequence[Hashable] | None]  # for each feature; None where it is numeric
    classes: Sequence[Hashable]
    root: int = 0

    def is_leaf(self, node: int) -> bool:
        return bool(self.nodes.feature[node] == LEAF)

    def walk(self, max_depth: int | None = None) -> Iterator[tuple[int, int, int]]:
        """(node, parent, depth), depth first and left first. The root's parent is -1."""
        waiting = [(self.root, -1, 0)]
        while waiting:
            node, _, depth = visit = waiting.pop()
            yield visit
            if not self.is_leaf(node) and depth != max_depth:
                left = int(self.nodes.child[node])
                waiting += [(left + 1, node, depth + 1), (left, node, depth + 1)]

    def condition(self, parent: int, child: int) -> str:
        """What holds for the rows that go from `parent` to `child`."""
        left = child == self.nodes.child[parent]
        feature, test = self.features[self.nodes.feature[parent]], self._test(parent, left)
        missing_too = bool(self.nodes.rule[parent] & MISSING_LEFT) == left and test != _MISSING
        return f"{feature} {test}" + (" or missing" if missing_too else "")

    def verdict(self, node: int) -> str:
        """A leaf's commonest class and its share, or an ellipsis for a branch that is not shown."""
        if not self.is_leaf(node):
            return "..."
        weights = self.class_weights[node]
        if not weights.sum() > 0:
            return "no rows yet"
        return f"{self.classes[int(weights.argmax())]} ({weights.max() / weights.sum():.0%})"

    def rules(self, max_depth: int | None = None) -> str:
        lines = []
        for node, parent, depth in self.walk(max_depth):
            parts = [self.condition(parent, node)] if parent >= 0 else []
            if self.is_leaf(node) or depth == max_depth:
                parts.append(self.verdict(node))
            if parts:
                lines.append("  " * (depth - 1) + ": ".join(parts))
        return "\n".join(lines)

    def graphviz(self, max_depth: int | None = None) -> str:
        lines = ["digraph tree {", "  node [shape=box];"]
        for node, parent, depth in self.walk(max_depth):
            if self.is_leaf(node) or depth == max_depth:
                lines.append(f"  n{node} [label={_quoted(self.verdict(node))}, style=rounded];")
            else:
                question = self.condition(node, int(self.nodes.child[node]))
                lines.append(f"  n{node} [label={_quoted(question)}];")
            if parent >= 0:
                answer = "yes" if node == self.nodes.child[parent] else "no"
                lines.append(f"  n{parent} -> n{node} [label={answer}];")
        return "\n".join([*lines, "}"])

    def path(self, row: np.ndarray) -> list[str]:
        """The conditions that an encoded row meets on its way to a leaf."""
        conditions = []
        for node, child in pairwise(nodes_on_path(self.nodes, self.root, row)):
            feature, left = self.nodes.feature[node], child == self.nodes.child[node]
            test = _MISSING if np.isnan(row[feature]) else self._test(node, left)
            conditions.append(f"{self.features[feature]} {test}")
        return conditions

    def _test(self, node: int, left: bool) -> str:
        threshold = self.nodes.threshold[node]
        if not self.nodes.rule[node] & CATEGORICAL:
            if threshold == np.inf:
                return _PRESENT if left else _MISSING
            # Through its own shortest digits, or a float32 of 4.35 would show as 4.3499999.
            return f"{'<=' if left else '>'} {float(str(threshold)):.8g}"
        names = self.categories[self.nodes.feature[node]] or ()
        chosen = [str(names[code]) for code in unpack_categories(self.nodes.category_sets, int(threshold))]
        if not chosen and self.nodes.rule[node] & MISSING_LEFT:
            return _MISSING if left else _PRESENT
        if len(chosen) == 1:
            return f"{'=' if left else '!='} {chosen[0]}"
        return f"{'in' if left else 'not in'} {{{', '.join(chosen)}}}"


def _quoted(text: str) -> str:
    # Graphviz reads backslash escapes and HTML entities even inside quotes.
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n")
    return f'"{escaped}"'
