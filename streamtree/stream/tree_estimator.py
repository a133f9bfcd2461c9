"""What the estimators of a single tree have in common: forks and merges, rules, and model files."""

import copy
from abc import abstractmethod
from typing import Any, Self

from streamtree._display import notebook_html
from streamtree._errors import InputError
from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.data.rows import Schema
from streamtree.stream.encoded import encoders_for
from streamtree.stream.encoded_tree import EncodedTree
from streamtree.stream.estimator import StreamEstimator
from streamtree.stream.freezing import freeze_tree
from streamtree.stream.growth.learner import try_split
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.merging import merge_trees
from streamtree.stream.stored import state_of, tree_from
from streamtree.tree import rules
from streamtree.tree.frozen import FrozenModel


class HoeffdingTree(StreamEstimator):
    """A `StreamEstimator` of one tree."""

    _model: EncodedTree

    def fork(self) -> Self:
        """Return a twin that can learn in another thread or process, and then be merged back.

        Returns:
            A tree that predicts as this one does, has counted no rows, and never splits.
        """
        twin = copy.copy(self)  # which copies the model too
        twin._tree.forget_counts()
        twin._model.forked = True
        twin._model.reset()
        return twin

    def merge(self, other: Self) -> Self:
        """Add the rows that another tree has counted in its leaves.

        Labels, features and categories are matched by name. No leaf splits until it next learns a row, or
        until `grow`.

        Args:
            other: A tree with the same splits and the same `leaf_prediction`, such as a `fork`.

        Returns:
            This tree.
        """
        if not isinstance(other, HoeffdingTree):
            raise InputError(f"only another Hoeffding tree can be merged, not a {type(other).__name__}")
        if self._settings_class is not other._settings_class:
            raise InputError("a classifier and a regressor cannot be merged")
        # Locks that are always taken in one order cannot deadlock.
        first, second = sorted((self._lock, other._lock), key=id)
        with first, second:
            merge_trees(self._model, other._model)
        return self

    def grow(self) -> None:
        """Try now to split every leaf that has gathered `grace_period` since its last attempt."""
        with self._lock:
            for leaf in self._tree.leaves():
                if self._tree.weight_until_check[leaf] <= 0:
                    try_split(self._tree, leaf, self._model.tie_ranks[0])

    @property
    def n_branches(self) -> int:
        """The number of splits."""
        return self.n_leaves - 1

    @property
    def height(self) -> int:
        """The number of levels, which is 1 for a single leaf."""
        with self._lock:
            return int(self._tree.depth[self._tree.leaves()].max()) + 1

    def to_rules(self, max_depth: int | None = None, *, leaves: bool = False) -> str:
        """Describe the tree as indented rules.

        Args:
            max_depth: The most splits to show on the way to a leaf. By default all are shown.
            leaves: Whether to list the terms of each leaf's own model too.

        Returns:
            A line for each condition. A leaf's has its commonest class or its mean, and how it predicts.
        """
        return rules.to_rules(self._freeze().tree(), max_depth, leaves=leaves)

    def to_graphviz(self, max_depth: int | None = None) -> str:
        """Describe the tree in Graphviz's DOT language.

        Args:
            max_depth: The most splits to show on the way to a leaf. By default all are shown.

        Returns:
            The source of a graph.
        """
        return rules.to_graphviz(self._freeze().tree(), max_depth)

    def debug_one(self, x: dict[Any, Any]) -> str:
        """Explain a prediction.

        Args:
            x: The features by name.

        Returns:
            A line for each condition that the row meets, and then one for the prediction.
        """
        with self._lock:
            [row] = self._model.encode_one(x)
            return "\n".join([*rules.trace(self._freeze().tree(), row), self._describe_prediction(x)])

    @abstractmethod
    def _describe_prediction(self, x: dict[Any, Any]) -> str:
        """Return the last line of `debug_one`."""

    def _repr_html_(self) -> str:
        return notebook_html(self)

    @property
    def _tree(self) -> GrowingTree:
        return self._model.tree

    def _encoded(
        self, trees: list[GrowingTree], features: FeatureEncoder, labels: LabelEncoder
    ) -> EncodedTree:
        is_fork = "_model" in vars(self) and self._model.forked
        return EncodedTree(trees[0], features, labels, self.seed, is_fork)

    def _freeze(self) -> FrozenModel:
        with self._lock:
            return freeze_tree(self._tree, self._model.schema)

    @classmethod
    def _around(cls, tree: GrowingTree, schema: Schema, seed: int | None) -> Self:
        """Return an estimator for a tree that was grown elsewhere, such as on a simulated node."""
        estimator = cls(**tree.settings.arguments_for(cls) | {"seed": seed})
        estimator._model = EncodedTree(tree, *encoders_for(schema), seed)
        return estimator

    def _state(self) -> dict[str, Any]:
        with self._lock:
            state = state_of(self._tree, self._model, self._model.forked)
            return {"arguments": self._stored_arguments()} | state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        estimator = cls(**state["arguments"])
        estimator._model = tree_from(state, estimator._tree.settings, estimator.seed)
        return estimator
