"""What is agreed before the nodes are put in the field, and so costs no messages."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamtree._errors import InputError
from streamtree.data.rows import Schema
from streamtree.protocol.count_codec import CountCodec
from streamtree.protocol.options import ProtocolOptions
from streamtree.protocol.predictor_codec import PredictorCodec
from streamtree.stream.growth.split_rule import tie_ranks
from streamtree.stream.leaves.layout import LeafLayout, make_layout
from streamtree.stream.settings import Settings


@dataclass(frozen=True, eq=False)
class Ranges:
    """What each sensor can read. Only `central-packed` is given these."""

    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray  # whether all its readings are integers
    may_be_missing: np.ndarray


@dataclass(frozen=True, eq=False)
class Deployment:
    schema: Schema
    settings: Settings
    n_nodes: int
    options: ProtocolOptions = ProtocolOptions()  # noqa: RUF009 (it is frozen)
    sink: int = 0
    spectrum: tuple[float, float] = (0.0, 0.0)  # the weights' second largest and smallest eigenvalues
    rounds: int | None = None
    bytes_per_period: float = np.inf  # what a radio can send
    ranges: Ranges | None = None

    @cached_property
    def layout(self) -> LeafLayout:
        return make_layout(len(self.schema.classes), self.schema.categories)

    @cached_property
    def tie_ranks(self) -> np.ndarray:
        return tie_ranks(self.schema.features, None)

    @cached_property
    def counts(self) -> CountCodec:
        return CountCodec(self.layout)

    @cached_property
    def predictors(self) -> PredictorCodec:
        return PredictorCodec(self.layout, majority_only=self.settings.leaf_prediction == "mc")

    def checked_rows(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows in the form that kernels take. A user's protocol may have decoded them wrongly."""
        X, y = np.require(X, np.float64, ["C", "W", "A"]), np.require(y, np.int32, ["C", "W", "A"])
        if X.shape != (y.size, len(self.schema.features)) or y.ndim != 1:
            raise InputError(f"rows of shape {X.shape} and labels of shape {y.shape} do not fit the schema")
        if y.size and y.view(np.uint32).max() >= len(self.schema.classes):
            raise InputError(f"a label's code must be from 0 to {len(self.schema.classes) - 1}")
        return X, y
