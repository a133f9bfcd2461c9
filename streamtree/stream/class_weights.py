"""The `class_weight` argument, which says how much each class matters.

Rows are counted without these weights. A class's weight is applied as a *factor* only when a leaf chooses a
prediction or a split. So counts stay whole numbers, which are cheap to send, and the weights can change at
any time.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real

import numpy as np

from streamtree._errors import InputError

BALANCED = "balanced"
ClassWeight = Mapping[Hashable, float] | str | None


def check_class_weight(class_weight: object) -> None:
    """Refuse anything but None, "balanced", or a dict of positive weights."""
    if isinstance(class_weight, Mapping):
        for label, weight in class_weight.items():
            if not (isinstance(weight, Real) and 0 < float(weight) < math.inf):
                raise InputError(f"class_weight must give {label!r} a number above 0, not {weight!r}")
    elif not (class_weight is None or (isinstance(class_weight, str) and class_weight == BALANCED)):
        raise InputError(
            f'class_weight must be "{BALANCED}", a dict of labels and weights, or None, not {class_weight!r}'
        )


def named_factors(class_weight: Mapping[Hashable, float], classes: Sequence[Hashable]) -> np.ndarray:
    """Return each class's factor, 1 if it is not named. A label may be named by its text, as in TOML."""
    return np.array([class_weight.get(label, class_weight.get(str(label), 1)) for label in classes], float)


def balancing_factors(class_totals: np.ndarray) -> np.ndarray:
    """Return the factors that give every class the weight of the commonest. An empty class counts as 1."""
    return max(class_totals.max(), 1.0) / np.where(class_totals > 0, class_totals, 1.0)


def effective_factors(factors: np.ndarray, class_totals: np.ndarray) -> np.ndarray:
    """Scale the factors so that the weighted rows add up to Kish's effective sample size.

    One rare row that counts a hundredfold is still one row's evidence for a split.
    """
    return factors * (factors @ class_totals) / (factors**2 @ class_totals)
