"""What all replicas of one deployment's tree have in common."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from streamtree._errors import InputError
from streamtree.data.rows import Schema
from streamtree.protocol.model import Structure
from streamtree.protocol.models.tree.count_codec import CountCodec
from streamtree.protocol.models.tree.predictor_codec import PredictorCodec
from streamtree.stream.growth.split_rule import tie_ranks
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.layout import make_layout
from streamtree.stream.settings import Settings


class Blueprint:
    """All that follows from the schema and the settings. It is made once, and holds no node's knowledge."""

    def __init__(self, schema: Schema, settings: Mapping[str, Any]) -> None:
        self.schema = schema
        self.settings = _checked_settings(settings)
        self.layout = make_layout(len(schema.classes), schema.categories)
        self.tie_ranks = tie_ranks(schema.features, None)
        self.counts = CountCodec(self.layout)
        self.predictors = PredictorCodec(self.layout, majority_only=self.settings.leaf_prediction == "mc")
        # The structure last worked out, by the bytes of its tree. The next replica to ask often has those.
        self.last_structure: dict[bytes, Structure] = {}

    def blank_tree(self) -> GrowingTree:
        return GrowingTree(self.layout, self.settings)


def _checked_settings(settings: Mapping[str, Any]) -> Settings:
    known = [field.name for field in fields(Settings)]
    if unknown := [key for key in settings if key not in known]:
        known.remove("adaptive")  # a scenario has it outside the table
        raise InputError(f"bad setting: `tree` has no key `{unknown[0]}`; it has {', '.join(known)}")
    return Settings(**settings)
