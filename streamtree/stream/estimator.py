"""What the classifier and the regressor have in common as river estimators."""

import copy
import sys
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from streamtree._errors import InputError
from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.data.rows import Schema
from streamtree.stream.encoded_tree import EncodedTree
from streamtree.stream.growth.learner import try_split
from streamtree.stream.growth.pruning import prune_to_fit
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.merging import merge_trees
from streamtree.stream.settings import Settings
from streamtree.stream.stored import state_of, tree_from
from streamtree.tree import rules
from streamtree.tree.frozen import FrozenModel

# What the leaves hold depends on these, so they cannot change in a tree that exists.
_FIXED = frozenset(
    {"leaf_prediction", "nominal_attributes", "binary_split", "seed", "class_weight", "adaptive"}
)


class HoeffdingTree(base.Estimator):
    """All that does not depend on the kind of target: forks and merges, sizes, rules, and model files."""

    _setting_names: ClassVar[tuple[str, ...]]  # the arguments that are `Settings`
    _model: EncodedTree
    _settings: Callable[..., Settings]
    _freeze: Callable[..., FrozenModel]
    nominal_attributes: Collection[Hashable] | None
    seed: int | None

    def fork(self) -> Self:
        """A twin to learn apart and `merge`. It predicts alike, has counted no rows, and never splits."""
        twin = copy.deepcopy(self)
        twin._tree.forget_counts()
        twin._model.hold_structure()
        return twin

    def merge(self, other: Self) -> Self:
        """Add the rows that a tree of the same structure has counted in its leaves, and return this tree.

        Counts and bins come out the same in any order, and means and variances to about 1e-9 of their
        size. No leaf splits until it next learns a row, or until `grow`.
        """
        if not isinstance(other, HoeffdingTree):
            raise InputError(f"only another Hoeffding tree can be merged, not a {type(other).__name__}")
        if self._tree.layout.regression != other._tree.layout.regression:
            raise InputError("a classifier and a regressor cannot be merged")
        merge_trees(self._model, other._model)
        return self

    def grow(self) -> None:
        """Try now to split every leaf that has gathered `grace_period` since its last attempt."""
        for leaf in self._tree.leaves():
            if self._tree.weight_until_check[leaf] <= 0:
                try_split(self._tree, leaf, self._model.tie_ranks)

    @property
    def n_leaves(self) -> int:
        """The number of leaves. Like the other sizes, it leaves out subtrees that are on trial."""
        return self._tree.n_leaves

    @property
    def n_branches(self) -> int:
        """The number of splits."""
        return self.n_leaves - 1

    @property
    def n_nodes(self) -> int:
        """The number of leaves and splits together."""
        return 2 * self.n_leaves - 1

    @property
    def height(self) -> int:
        """The number of levels, which is 1 for a single leaf."""
        return int(self._tree.depth[self._tree.leaves()].max()) + 1

    @property
    def feature_importances(self) -> dict[Hashable, float]:
        """Each feature's share of the splits' gains, weighted by the rows that each split was decided on."""
        return gains_by_feature([self._tree], self._features.names)

    def to_rules(self, max_depth: int | None = None, *, leaves: bool = False) -> str:
        """The tree as indented rules, with each leaf's commonest class or its mean, and how it predicts.

        With `leaves`, a leaf that has a model of its own also lists that model's terms.
        """
        return rules.to_rules(self._freeze().tree(), max_depth, leaves=leaves)

    def to_graphviz(self, max_depth: int | None = None) -> str:
        """The tree in Graphviz's DOT language."""
        return rules.to_graphviz(self._freeze().tree(), max_depth)

    def _trace(self, x: dict[Any, Any]) -> list[str]:
        """The conditions that a row meets."""
        packed, _ = self._model.dicts.read(x)
        return rules.trace(self._freeze().tree(), np.frombuffer(packed))

    def _repr_html_(self) -> str:
        from streamtree.report.notebook import tree_html

        return tree_html(self)

    @property
    def _tree(self) -> GrowingTree:
        return self._model.tree

    @property
    def _features(self) -> FeatureEncoder:
        return self._model.features

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(self._setting_names) - _FIXED

    def __setattr__(self, name: str, value: Any) -> None:
        # River's `mutate` only sets attributes, and the tree must hear of it.
        if "_model" in vars(self):
            if name in _FIXED and value != getattr(self, name):
                raise InputError(f"{name} cannot change in a tree that exists; use clone({{{name!r}: ...}})")
            if name in self._setting_names:
                self._tree.settings = replace(self._tree.settings, **{name: value})
                self._tree.bind()
                prune_to_fit(self._tree, self._tree.layout)
        super().__setattr__(name, value)

    @classmethod
    def _around(cls, tree: GrowingTree, schema: Schema, seed: int | None) -> Self:
        """An estimator for a tree that was grown elsewhere, such as on a simulated node."""
        kind: Any = cls
        estimator = kind(**{name: getattr(tree.settings, name) for name in cls._setting_names}, seed=seed)
        features = encoder_for(schema)
        estimator._model = type(estimator._model)(tree, features, LabelEncoder(schema.classes), seed)
        return estimator

    def _state(self) -> dict[str, Any]:
        nominal = None if self.nominal_attributes is None else list(self.nominal_attributes)
        return {"arguments": self._get_params() | {"nominal_attributes": nominal}} | state_of(self._model)

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        estimator = cls(**state["arguments"])
        estimator._model = tree_from(state, estimator._settings(), estimator.seed)
        return estimator


def gains_by_feature(trees: Sequence[GrowingTree], names: Sequence[Hashable]) -> dict[Hashable, float]:
    """Each feature's share of the importance of all the trees' splits."""
    gains = np.zeros(len(names))
    for tree in trees:
        branches = np.array([node for node in tree.walk() if not tree.is_leaf(node)], int)
        gains += np.bincount(tree.feature[branches], tree.importance[branches], len(names))
    return dict(zip(names, (gains / (gains.sum() or 1.0)).tolist(), strict=True))


def encoder_for(schema: Schema) -> FeatureEncoder:
    """One that gives the schema's features and categories the codes that they have there."""
    features = FeatureEncoder()
    for name, values in zip(schema.features, schema.categories, strict=True):
        position = features.add_feature(name, values is not None)
        for value in values or ():
            features.add_category(position, value)
    return features


def check_arguments(nominal_attributes: object, seed: object) -> None:
    """Refuse bad values of the arguments that are no `Settings`."""
    if isinstance(nominal_attributes, str) or not isinstance(nominal_attributes, Collection | None):
        raise InputError(f"nominal_attributes must be a list of features, not {nominal_attributes!r}")
    if not isinstance(seed, Integral | None):
        raise InputError(f"seed must be an integer or None, not {seed!r}")


def pandas_of(X: Any) -> Any:
    """The pandas module if `X` is one of its frames, and otherwise None. It never imports pandas."""
    pandas = sys.modules.get("pandas")
    return pandas if pandas is not None and isinstance(X, pandas.DataFrame) else None
