"""The settings of one Hoeffding tree, which are checked when they are made."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from inspect import signature
from numbers import Real
from typing import Any, ClassVar

from streamtree._errors import InputError
from streamtree.data.task import Task
from streamtree.stream.class_weights import ClassWeight, check_class_weight
from streamtree.stream.leaves.predicting.predictor import ADAPTIVE, AUTO, LINEAR, MAJORITY, NAIVE_BAYES

# The usual `tau` of the Hoeffding rule, as in river.
USUAL_TAU = 0.05


@dataclass(frozen=True)
class Settings:
    """The settings of a classification tree. `HoeffdingTreeClassifier` says what each means.

    A bad value raises `InputError`.
    """

    task: ClassVar[Task] = Task.CLASSIFICATION
    # A criterion's position here is the integer that stands for it in compiled (Numba) kernels.
    _criteria: ClassVar[tuple[str, ...]] = ("gini", "info_gain")
    _leaf_codes: ClassVar = {
        "mc": MAJORITY,
        "nb": NAIVE_BAYES,
        "nba": ADAPTIVE,
        "linear": LINEAR,
        "auto": AUTO,
    }

    grace_period: float = 200
    max_depth: int | None = None
    split_criterion: str = "gini"
    delta: float = 1e-7
    tau: float | None = None
    leaf_prediction: str = "auto"
    nb_threshold: float = 0
    min_branch_fraction: float = 0.01
    max_share_to_split: float = 0.99
    max_size: float = 100.0
    class_weight: ClassWeight = None
    adaptive: bool = False
    feature_share: float = 1.0  # the chance that an attempt to split tries a feature
    trial_depth: float = math.inf  # the greatest depth at which an adaptive tree starts a replacement subtree
    caution: float = 1.0  # multiplies the threshold of the drift detector (a CUSUM test)

    def __post_init__(self) -> None:
        check_class_weight(self.class_weight)
        for name, choices in (
            ("split_criterion", self._criteria),
            ("leaf_prediction", tuple(self._leaf_codes)),
        ):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        for name, allowed, wanted in (
            ("grace_period", lambda v: 0 < v < math.inf, "above 0"),
            ("max_depth", lambda v: v >= 0, "from 0 up, or None"),
            ("delta", lambda v: 0 < v < 1, "between 0 and 1"),
            ("tau", lambda v: v >= 0, "from 0 up"),
            ("nb_threshold", lambda v: v >= 0, "from 0 up"),
            ("min_branch_fraction", lambda v: 0 <= v <= 0.5, "from 0 to 0.5"),
            ("max_share_to_split", lambda v: 0 < v <= 1, "above 0 and at most 1"),
            ("feature_share", lambda v: 0 < v <= 1, "above 0 and at most 1"),
            ("max_size", lambda v: v > 0, "of MiB above 0"),
        ):
            value = getattr(self, name)
            if value is None and getattr(type(self), name) is None:
                continue
            if not (isinstance(value, Real) and allowed(value)):
                raise InputError(f"{name} must be a number {wanted}, not {value!r}")

    def arguments_for(self, estimator: type) -> dict[str, Any]:
        """Return the settings that are arguments of this class of estimator."""
        return {name: getattr(self, name) for name in signature(estimator).parameters if hasattr(self, name)}

    @cached_property
    def criterion(self) -> int:
        """`split_criterion` as the code that kernels take."""
        return self._criteria.index(self.split_criterion)

    @property
    def asks_trunk(self) -> bool:
        """Whether a leaf is compared with the trunk before it splits, or follows the Hoeffding rule alone."""
        return self.tau is None

    @property
    def tie(self) -> float:
        """The Hoeffding bound below which two features count as tied."""
        return USUAL_TAU if self.tau is None else float(self.tau)

    @property
    def linear(self) -> bool:
        """Whether leaves have linear models."""
        return self.leaf_code in (LINEAR, AUTO)

    @cached_property
    def leaf_code(self) -> int:
        """`leaf_prediction` as the code that kernels take."""
        return self._leaf_codes[self.leaf_prediction]


@dataclass(frozen=True)
class RegressionSettings(Settings):
    """The settings of a regression tree. `HoeffdingTreeRegressor` says what each means."""

    task: ClassVar[Task] = Task.REGRESSION
    _criteria: ClassVar = ("variance",)
    # The last two are river's names.
    _leaf_codes: ClassVar = {
        "mean": MAJORITY,
        "linear": LINEAR,
        "auto": AUTO,
        "model": LINEAR,
        "adaptive": AUTO,
    }

    split_criterion: str = "variance"
    tau: float = 0.15
    min_branch_fraction: float = 0.05


# The settings that only a forest sets.
FOREST_ONLY_NAMES = ("feature_share", "trial_depth", "caution")
# The settings that are arguments of `HoeffdingTreeRegressor`.
REGRESSION_SETTING_NAMES = (
    "grace_period",
    "max_depth",
    "delta",
    "tau",
    "leaf_prediction",
    "min_branch_fraction",
    "max_size",
    "adaptive",
)
# The settings that are arguments of `HoeffdingTreeClassifier`.
SETTING_NAMES = tuple(
    field.name for field in fields(Settings) if field.name not in ("adaptive", *FOREST_ONLY_NAMES)
)
