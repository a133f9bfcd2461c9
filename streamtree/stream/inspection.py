"""What a Hoeffding tree can tell about itself."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from streamtree.data.encoding import FeatureEncoder
from streamtree.stream.encoded_tree import EncodedTree
from streamtree.stream.growth.passes import overruled_at
from streamtree.stream.growth.tree import GrowingTree
from streamtree.tree.nodes import Nodes
from streamtree.tree.view import TreeView


class Inspection:
    """The classifier's methods that only look."""

    _model: EncodedTree

    @property
    def classes(self) -> list[Hashable]:
        """The labels, in the order in which they first came."""
        return list(self._model.labels.classes)

    @property
    def n_leaves(self) -> int:
        return self._tree.n_leaves

    @property
    def n_branches(self) -> int:
        return self.n_leaves - 1

    @property
    def n_nodes(self) -> int:
        return 2 * self.n_leaves - 1

    @property
    def height(self) -> int:
        """The number of levels, which is 1 for a single leaf."""
        return int(self._tree.depth[self._tree.leaves()].max()) + 1

    @property
    def feature_importances(self) -> dict[Hashable, float]:
        """Each feature's share of the splits' gains, weighted by the rows that each split was decided on."""
        tree, names = self._tree, self._features.names
        branches = np.array([node for node in tree.walk() if not tree.is_leaf(node)], int)
        gains = np.bincount(tree.feature[branches], tree.importance[branches], len(names))
        return dict(zip(names, (gains / (gains.sum() or 1.0)).tolist(), strict=True))

    def to_rules(self, max_depth: int | None = None) -> str:
        """The tree as indented rules, with each leaf's commonest class."""
        return self._view().rules(max_depth)

    def to_graphviz(self, max_depth: int | None = None) -> str:
        """The tree in Graphviz's DOT language."""
        return self._view().graphviz(max_depth)

    def debug_one(self, x: dict[Any, Any]) -> str:
        """Explain a prediction: the conditions that the row meets, and then the probabilities."""
        ranked = sorted(self._model.probabilities_of(x).items(), key=lambda pair: -pair[1])
        verdict = ", ".join(f"{label}: {share:.1%}" for label, share in ranked) or "no rows yet"
        row, view = np.frombuffer(self._model.dicts.read(x)[0]), self._view()
        if (node := overruled_at(self._tree.prediction_arrays, row)) < 0:
            return "\n".join([*view.path(row), verdict])
        grafted = Nodes._make(map(np.copy, view.nodes))
        for part in grafted[:4]:
            part[node] = part[self._tree.alternative[node]]
        path = replace(view, nodes=grafted).path(row)
        path.insert(self._tree.depth[node], "(from here, an alternative that has lately done better)")
        return "\n".join([*path, verdict])

    def _repr_html_(self) -> str:
        from streamtree.report.notebook import tree_html

        return tree_html(self)

    @property
    def _tree(self) -> GrowingTree:
        return self._model.tree

    @property
    def _features(self) -> FeatureEncoder:
        return self._model.features

    def _view(self) -> TreeView:
        tree, leaves = self._tree, self._tree.leaves()
        weights = np.zeros((len(tree.feature), tree.layout.n_classes))
        weights[leaves] = tree.predictors[tree.child[leaves], : tree.layout.n_classes]
        return TreeView(tree.nodes, weights, self._features.names, self._features.categories, self.classes)
