"""The settings of a forest, and those that it gives to its trees."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from streamtree._errors import InputError
from streamtree.stream.settings import Settings

MOST_TREES = 1000
_MOST_LAMBDA = 100
# Alternatives grow only at the root. Those further down cost time, and add little in a forest.
_TRIAL_DEPTH = 0
# One tree in this many keeps the sensitive drift alarm of a single tree.
_SENSITIVE_EVERY = 5


@dataclass(frozen=True)
class ForestSettings:
    """A forest's checked settings. `HoeffdingForestClassifier` says what each means."""

    n_models: int
    lambda_value: float
    tree: Settings  # of each tree, with its share of the memory

    @classmethod
    def of(cls, arguments: Mapping[str, Any], kind: type[Settings]) -> "ForestSettings":
        """Check and return the settings, given `n_models`, `lambda_value` and any fields of `kind`."""
        of_trees = dict(arguments)
        n_models = of_trees.pop("n_models")
        lambda_value = of_trees.pop("lambda_value")
        if isinstance(n_models, bool) or not (
            isinstance(n_models, Integral) and 1 <= int(n_models) <= MOST_TREES
        ):
            raise InputError(f"n_models must be a whole number from 1 to {MOST_TREES:,}, not {n_models!r}")
        if not (isinstance(lambda_value, Real) and 0 < float(lambda_value) <= _MOST_LAMBDA):
            raise InputError(f"lambda_value must be above 0 and at most {_MOST_LAMBDA}, not {lambda_value!r}")
        whole = kind(**of_trees, trial_depth=_TRIAL_DEPTH)
        return cls(
            int(n_models), float(lambda_value), replace(whole, max_size=whole.max_size / int(n_models))
        )

    def caution_of(self, index: int) -> float:
        """Return the factor on the evidence that a tree's drift alarm needs, in a forest on one stream.

        Rows that are drawn several times make the errors vary `1 + lambda_value` times as much, and each
        false alarm doubles a tree's work. But where errors come in runs, frequent new alternatives follow
        them best. So a few trees keep the sensitive alarm, and the vote turns to them when they are right.
        """
        return 1.0 if index % _SENSITIVE_EVERY == 0 else 1.0 + self.lambda_value
