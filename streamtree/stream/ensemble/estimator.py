"""What the two forests have in common: the vote's weights, the frozen form and model files."""

from copy import deepcopy
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from streamtree._errors import InputError
from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.data.rows import Schema
from streamtree.stream.encoded import encoders_for
from streamtree.stream.ensemble.bagging import Bagging
from streamtree.stream.ensemble.encoded import EncodedForest
from streamtree.stream.ensemble.forest import GrowingForest
from streamtree.stream.ensemble.settings import ForestSettings
from streamtree.stream.ensemble.votes import LEARNED_SKILL, MEMORIES, blank_skill, vote_weights
from streamtree.stream.estimator import StreamEstimator
from streamtree.stream.freezing import freeze_tree
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.settings import Settings
from streamtree.stream.stored import state_of, tree_from
from streamtree.tree.frozen import FrozenModel, ModelKind
from streamtree.tree.validation import require, require_array

# The parts of a tree's state that a model file holds once for all trees.
_COMMON_STATE = ("features", "classes")
_TOP_FEATURES = 5


class HoeffdingForest(StreamEstimator):
    """A `StreamEstimator` of several trees that vote."""

    _model: EncodedForest
    lambda_value: float
    n_jobs: int | None

    @property
    def vote_weights(self) -> list[float]:
        """Each tree's share of the vote, which follows its recent skill."""
        with self._lock:
            return vote_weights(self._model.forest.skill).tolist()

    def _tree_settings(self, arguments: dict[str, Any]) -> list[Settings]:
        n_jobs = arguments.pop("n_jobs")
        if not (n_jobs is None or (isinstance(n_jobs, Integral) and n_jobs != 0)):
            raise InputError(f"n_jobs must be a number of threads, -1 for all cores, or None, not {n_jobs!r}")
        settings = ForestSettings.of(arguments, self._settings_class)
        return [replace(settings.tree, caution=settings.caution_of(at)) for at in range(settings.n_models)]

    def _encoded(
        self, trees: list[GrowingTree], features: FeatureEncoder, labels: LabelEncoder
    ) -> EncodedForest:
        skill = blank_skill(len(trees), self._settings_class.task, MEMORIES)
        forest = GrowingForest(trees, Bagging(self.seed, len(trees), self.lambda_value), skill)
        forest.n_jobs = self.n_jobs
        if "_model" in vars(self):
            forest.skill = self._model.forest.skill
            forest.bagging.n_rows = self._model.forest.bagging.n_rows
        return EncodedForest(forest, features, labels)

    def _freeze(self) -> FrozenModel:
        with self._lock:
            schema = self._model.schema
            trees = [freeze_tree(tree, schema).tree() for tree in self._model.trees]
            weights = vote_weights(self._model.forest.skill)
        weights.flags.writeable = False
        return FrozenModel(ModelKind.FOREST, trees[0].schema, weights, trees.__getitem__)

    def _summary(self) -> dict[str, Any]:
        """Return the facts that `streamtree show` prints."""
        importances = self.feature_importances
        ranked = sorted(importances, key=importances.__getitem__, reverse=True)[:_TOP_FEATURES]
        return {
            "features": len(importances),
            "trees": len(self._model.trees),
            "leaves": self.n_leaves,
            "drifts_met": len(self.drifts),
            "top_features": [str(name) for name in ranked if importances[name]],
        }

    @classmethod
    def _around(cls, grown: GrowingForest, schema: Schema) -> Self:
        """Return an estimator for a forest that was grown elsewhere, such as on a simulated node.

        That forest weighs its trees over one memory, from which all of ours start.
        """
        trees = deepcopy(grown.trees)
        of_forest = {"n_models": len(trees), "max_size": len(trees) * trees[0].settings.max_size}
        estimator = cls(
            **trees[0].settings.arguments_for(cls) | of_forest | {"lambda_value": grown.bagging.rate}
        )
        for tree, blank in zip(trees, estimator._model.trees, strict=True):
            tree.change_settings(replace(tree.settings, caution=blank.settings.caution))
        estimator._model = estimator._encoded(trees, *encoders_for(schema))
        forest = estimator._model.forest
        forest.bagging.n_rows = grown.bagging.n_rows
        for name in LEARNED_SKILL:
            getattr(forest.skill, name)[:] = getattr(grown.skill, name)
        return estimator

    def _state(self) -> dict[str, Any]:
        with self._lock:
            forest = self._model.forest
            trees = [state_of(tree, self._model) for tree in forest.trees]
            return {name: trees[0][name] for name in _COMMON_STATE} | {
                "arguments": self._stored_arguments(),
                "trees": [{name: tree[name] for name in tree if name not in _COMMON_STATE} for tree in trees],
                "bagged_rows": forest.bagging.n_rows,
                "skill": {name: getattr(forest.skill, name).copy() for name in LEARNED_SKILL},
            }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        estimator = cls(**state["arguments"])
        blanks = estimator._model.trees
        require(len(state["trees"]) == len(blanks), "it has another number of trees than it says")
        common = {name: state[name] for name in _COMMON_STATE}
        members = [
            tree_from(stored | common, blank.settings, None)
            for stored, blank in zip(state["trees"], blanks, strict=True)
        ]
        trees = [member.tree for member in members]
        estimator._model = estimator._encoded(trees, members[0].features, members[0].labels)
        forest = estimator._model.forest
        forest.bagging.n_rows = int(state["bagged_rows"])
        require(0 <= forest.bagging.n_rows < 2**62, "its number of rows is out of range")
        for name in LEARNED_SKILL:
            ours = getattr(forest.skill, name)
            ours[:] = require_array(state["skill"][name], name, np.float64, *ours.shape)
            require(np.isfinite(ours).all() and (ours >= 0).all(), f"{name} is negative or not finite")
        return estimator
