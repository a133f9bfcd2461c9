"""Checks of users' arguments."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from streamtree._errors import InputError
from streamtree._parameters import check_parameters, number, one_of, whole
from streamtree.forest.inputs import read_labels

PRESETS = ("auto", "trk-sw-rf", "tf-rf", "rf")
MOST_CLASSES = 2000

_FRACTION = number(lambda value: 0 <= value <= 1, "a number from 0 to 1") | one_of(None)
_ALLOWED = {
    "preset": one_of(*PRESETS),
    "method": one_of("both", "tfidf", "textrank"),
    "top": whole(1),
    "n_estimators": whole(1),
    "n_clusters": whole(1),
    "max_similarity": _FRACTION,
    "min_accuracy": _FRACTION,
    "n_jobs": whole(1) | number(lambda n: isinstance(n, int) and n < 0, "-1 for all cores") | one_of(None),
}


def check_arguments(arguments: Mapping[str, Any]) -> None:
    check_parameters(arguments, {name: allowed for name, allowed in _ALLOWED.items() if name in arguments})


def check_some_texts(n_texts: int) -> None:
    if not n_texts:
        raise InputError("there are no texts to learn from")


def encode_labels(y: Any, n_texts: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes in order, and each text's position among them."""
    check_some_texts(n_texts)
    classes, codes = read_labels(y, n_texts)
    if len(classes) > MOST_CLASSES:
        raise InputError(f"there are {len(classes):,} different labels, and the limit is {MOST_CLASSES:,}")
    return classes, codes


def draw_seed(random_state: Any) -> int:
    try:
        return int(check_random_state(random_state).randint(2**31 - 1))
    except ValueError as error:
        raise InputError(f"random_state is not usable: {error}") from None
