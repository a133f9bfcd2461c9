"""What all replicas of one deployment's tree have in common."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.data.rows import Schema
from streamtree.data.task import Task
from streamtree.models.tree.changes import ROOT_KEY, Trunk
from streamtree.models.tree.codecs.predictor_codec import PredictorCodec
from streamtree.models.tree.codecs.regression.predictor_codec import RegressionPredictorCodec
from streamtree.models.tree.codecs.tree_codec import TreeCodec
from streamtree.stream.class_weights import BALANCED, balancing_factors, named_factors
from streamtree.stream.growth.splits.split_rule import tie_ranks
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.inputs import check_limits
from streamtree.stream.leaves.layout import count_weights, make_layout
from streamtree.stream.settings import (
    REGRESSION_SETTING_NAMES,
    SETTING_NAMES,
    RegressionSettings,
    Settings,
)


class Blueprint:
    """Everything that follows from the schema and the settings. It is made once, and learns nothing."""

    def __init__(self, schema: Schema, settings: Mapping[str, Any]) -> None:
        self.schema = schema
        if schema.task is Task.UNSUPERVISED:
            raise InputError("a Hoeffding tree needs a label")
        self.settings = (RegressionSettings if schema.task is Task.REGRESSION else Settings)(**settings)
        check_limits(len(schema.classes), len(schema.features))
        self.layout = make_layout(len(schema.classes), schema.categories, self.settings.linear, schema.task)
        self.class_factors = _checked_factors(self.settings, schema)
        self.root_key = ROOT_KEY
        self.tie_ranks = tie_ranks(schema.features, None)
        self.n_weights = count_weights(self.layout)  # a leaf's first numbers, whose sum is its rows
        self.codec = TreeCodec(self.layout)
        predictor_codec = RegressionPredictorCodec if schema.task is Task.REGRESSION else PredictorCodec
        self.predictors = predictor_codec(self.layout, majority_only=self.settings.leaf_prediction == "mc")

    def of_member(self, settings: Settings, root_key: int, seed: int) -> "Blueprint":
        """Return the blueprint of one tree in a forest. It shares this one's layout and codecs."""
        member = copy.copy(self)
        member.settings = settings
        member.root_key = root_key
        member.tie_ranks = tie_ranks(self.schema.features, seed)
        return member

    def agreed_settings(self) -> dict[str, Any]:
        """Return the settings that change what is counted, or how it is encoded.

        The others, such as `tau` and `grace_period`, matter only at the node that decides.
        """
        settings = self.settings
        return {
            "leaf_prediction": settings.leaf_code,
            "nb_threshold": float(settings.nb_threshold),
            "max_share_to_split": float(settings.max_share_to_split),
            "class_weight": BALANCED if settings.class_weight == BALANCED else self.class_factors.tolist(),
            "adaptive": bool(settings.adaptive),
        }

    def blank_tree(self, trunk: Trunk | None = None) -> GrowingTree:
        """Return a tree that has seen no rows. Balanced class weights follow the class counts in `trunk`."""
        tree = GrowingTree(self.layout, self.settings)
        if trunk and self.settings.class_weight == BALANCED:
            tree.set_class_factors(balancing_factors(np.array(trunk.class_rows, float)))
        else:
            tree.set_class_factors(self.class_factors)
        return tree


def _checked_factors(settings: Settings, schema: Schema) -> np.ndarray:
    """Return each class's weight. All classes are declared, so a weight for another label is refused."""
    named = settings.class_weight if isinstance(settings.class_weight, Mapping) else {}
    texts = list(map(str, schema.classes))
    unknown = [label for label in named if label not in schema.classes and label not in texts]
    # Settings are also checked before there are any classes.
    if unknown and schema.classes:
        raise InputError(f"class_weight names {unknown[0]!r}, but the classes are {', '.join(texts[:20])}")
    return named_factors(named, schema.classes)


def tree_defaults(task: Task) -> dict[str, Any]:
    """Return the default of each setting that a shared tree has."""
    if task is Task.REGRESSION:
        return {name: getattr(RegressionSettings, name) for name in REGRESSION_SETTING_NAMES}
    return {name: getattr(Settings, name) for name in (*SETTING_NAMES, "adaptive")}


def with_defaults(settings: Mapping[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Fill in the defaults, and refuse a setting that has none."""
    if unknown := [key for key in settings if key not in defaults]:
        # A scenario has `adaptive` outside its `tree` table.
        known = ", ".join(name for name in defaults if name != "adaptive")
        raise InputError(f"bad setting: `tree` has no key `{unknown[0]}`; it has {known}")
    return defaults | dict(settings)
