"""What the two forests have in common as river estimators."""

from collections.abc import Collection, Hashable
from copy import deepcopy
from dataclasses import replace
from inspect import signature
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from streamtree._errors import InputError
from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.data.rows import Schema
from streamtree.stream.drift.record import drifts_among
from streamtree.stream.ensemble.bagging import Bagging, tree_seed
from streamtree.stream.ensemble.encoded import EncodedForest
from streamtree.stream.ensemble.forest import GrowingForest
from streamtree.stream.ensemble.settings import ForestSettings
from streamtree.stream.ensemble.votes import LEARNED_SKILL, MEMORIES, blank_skill, vote_weights
from streamtree.stream.estimator import check_arguments, encoder_for, gains_by_feature
from streamtree.stream.freezing import freeze_tree
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.layout import make_layout
from streamtree.stream.settings import Settings
from streamtree.stream.stored import state_of, tree_from
from streamtree.tree.frozen import FrozenModel, ModelKind
from streamtree.tree.validation import require, require_array

# The arguments that are no part of `ForestSettings`.
_OTHER_ARGUMENTS = ("nominal_attributes", "seed", "n_jobs")
# The parts of a tree's state that a model file holds once for all trees.
_COMMON_STATE = ("features", "classes")
_TOP_FEATURES = 5


class HoeffdingForest(base.Estimator):
    """All that does not depend on the kind of target: drifts, sizes, the frozen form and model files."""

    _tree_settings: ClassVar[type[Settings]]
    _encoded: ClassVar[type[EncodedForest]]
    _model: EncodedForest
    nominal_attributes: Collection[Hashable] | None
    seed: int | None
    n_jobs: int | None

    @property
    def drifts(self) -> list[int]:
        """For each drift that the forest has met, the number of rows that it had learned when it was sure.

        It is sure once half of its trees have been replaced in close succession.
        """
        return drifts_among([tree.swaps for tree in self._trees])

    @property
    def vote_weights(self) -> list[float]:
        """Each tree's share of the vote, by its recent skill."""
        return vote_weights(self._model.forest.skill).tolist()

    @property
    def n_leaves(self) -> int:
        """The leaves of all trees. Like the other sizes, it leaves out trees that are on trial."""
        return sum(tree.n_leaves for tree in self._trees)

    @property
    def n_nodes(self) -> int:
        """The leaves and splits of all trees."""
        return 2 * self.n_leaves - len(self._trees)

    @property
    def feature_importances(self) -> dict[Hashable, float]:
        """Each feature's share of all splits' gains, weighted by the rows that each split was decided on."""
        return gains_by_feature(self._trees, self._model.features.names)

    @property
    def _trees(self) -> list[GrowingTree]:
        return self._model.forest.trees

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"n_jobs"}

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "n_jobs" and not (value is None or (isinstance(value, Integral) and value != 0)):
            raise InputError(f"n_jobs must be a number of threads, -1 for all cores, or None, not {value!r}")
        if "_model" in vars(self):
            if name == "n_jobs":
                self._model.forest.n_jobs = value
            elif name in self._get_params() and value != getattr(self, name):
                raise InputError(
                    f"{name} cannot change in a forest that exists; use clone({{{name!r}: ...}})"
                )
        super().__setattr__(name, value)

    def _settings(self) -> ForestSettings:
        arguments = {
            name: value for name, value in self._get_params().items() if name not in _OTHER_ARGUMENTS
        }
        return ForestSettings.of(arguments, self._tree_settings)

    def _plant(self) -> None:
        """Check the arguments, and start with trees that know nothing."""
        check_arguments(self.nominal_attributes, self.seed)
        settings = self._settings()
        layout = make_layout(0, [], settings.tree.linear, settings.tree.regression)
        trees = [GrowingTree(layout, settings.tree) for _ in range(settings.n_models)]
        self._hold(trees, FeatureEncoder(self.nominal_attributes), LabelEncoder())

    def _hold(
        self, trees: list[GrowingTree], features: FeatureEncoder, labels: LabelEncoder
    ) -> GrowingForest:
        """Take these trees for our own, with a vote that has learned nothing."""
        settings = self._settings()
        for index, tree in enumerate(trees):
            tree.settings = replace(tree.settings, caution=settings.caution_of(index))
            tree.bind()
        bagging = Bagging(self.seed, len(trees), settings.lambda_value)
        forest = GrowingForest(
            trees, bagging, blank_skill(len(trees), self._tree_settings.regression, MEMORIES)
        )
        forest.n_jobs = self.n_jobs
        self._model = self._encoded(forest, features, labels, self.seed)
        return forest

    @classmethod
    def _around(cls, grown: GrowingForest, schema: Schema) -> Self:
        """An estimator for a forest that was grown elsewhere. All our memories start from its one."""
        tree = grown.trees[0].settings
        n_trees = len(grown.trees)
        arguments = {name: getattr(tree, name) for name in signature(cls).parameters if hasattr(tree, name)}
        arguments |= {
            "n_models": n_trees,
            "lambda_value": grown.bagging.rate,
            "max_size": n_trees * tree.max_size,
        }
        estimator = cls(**arguments)
        forest = estimator._hold(deepcopy(grown.trees), encoder_for(schema), LabelEncoder(schema.classes))
        forest.bagging.n_rows = grown.bagging.n_rows
        for name in LEARNED_SKILL:
            getattr(forest.skill, name)[:] = getattr(grown.skill, name)
        return estimator

    def _freeze(self) -> FrozenModel:
        schema = Schema.of(self._model.features, self._model.labels.classes, self._tree_settings.regression)
        trees = [freeze_tree(tree, schema).tree() for tree in self._trees]
        weights = vote_weights(self._model.forest.skill)
        weights.flags.writeable = False
        return FrozenModel(ModelKind.FOREST, schema, weights, trees.__getitem__)

    def _summary(self) -> dict[str, Any]:
        """The facts that `show` prints."""
        importances = self.feature_importances
        ranked = sorted(importances, key=importances.__getitem__, reverse=True)[:_TOP_FEATURES]
        return {
            "features": len(importances),
            "trees": len(self._trees),
            "leaves": self.n_leaves,
            "drifts_met": len(self.drifts),
            "top_features": [str(name) for name in ranked if importances[name]],
        }

    def _state(self) -> dict[str, Any]:
        forest = self._model.forest
        nominal = None if self.nominal_attributes is None else list(self.nominal_attributes)
        trees = [state_of(member) for member in self._model.members]
        return {name: trees[0][name] for name in _COMMON_STATE} | {
            "arguments": self._get_params() | {"nominal_attributes": nominal},
            "trees": [{name: tree[name] for name in tree if name not in _COMMON_STATE} for tree in trees],
            "bagged_rows": forest.bagging.n_rows,
            "skill": {name: getattr(forest.skill, name) for name in LEARNED_SKILL},
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        estimator = cls(**state["arguments"])
        settings = estimator._settings()
        require(len(state["trees"]) == settings.n_models, "it has another number of trees than it says")
        common = {name: state[name] for name in _COMMON_STATE}
        members = [
            tree_from(tree | common, settings.tree, tree_seed(estimator.seed, index))
            for index, tree in enumerate(state["trees"])
        ]
        forest = estimator._hold([member.tree for member in members], members[0].features, members[0].labels)
        forest.bagging.n_rows = int(state["bagged_rows"])
        require(0 <= forest.bagging.n_rows < 2**62, "its number of rows is out of range")
        for name in LEARNED_SKILL:
            ours = getattr(forest.skill, name)
            ours[:] = require_array(state["skill"][name], name, np.float64, *ours.shape)
            require(np.isfinite(ours).all() and (ours >= 0).all(), f"{name} is negative or not finite")
        return estimator
