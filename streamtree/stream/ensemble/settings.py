"""A forest's own settings, checked once, and those of the trees that follow from them."""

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
# One tree in so many takes alarm eagerly.
_EAGER_EVERY = 5


@dataclass(frozen=True)
class ForestSettings:
    """Valid settings: a bad one raises `InputError`. `HoeffdingForestClassifier` says what each means."""

    n_models: int
    lambda_value: float
    tree: Settings  # of each tree, with its share of the memory

    @classmethod
    def of(cls, arguments: Mapping[str, Any], kind: type[Settings]) -> "ForestSettings":
        """From `n_models`, `lambda_value`, and any fields of a kind of tree's settings."""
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
        """How many times the usual evidence of drift a tree needs, in a forest on one stream.

        Rows that are drawn several times make errors vary `1 + lambda_value` times as much, and each false
        alarm doubles a tree's work. Yet where errors come in runs, young alternatives are what follows them.
        So a few trees stay eager, and the vote turns to those when they are right.
        """
        return 1.0 if index % _EAGER_EVERY == 0 else 1.0 + self.lambda_value
