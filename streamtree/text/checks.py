"""Checks on the arguments of the text estimators."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree._parameters import N_JOBS, NONE, check_parameters, number, one_of, whole
from streamtree.forest.base import WEIGHT_BY_LABEL
from streamtree.forest.inputs import read_labels

PRESETS = ("auto", "trk-sw-rf", "tf-rf", "rf")
MOST_CLASSES = 2000

_FRACTION = number(lambda value: 0 <= value <= 1, "a number from 0 to 1") | NONE
_ALLOWED = {
    "preset": one_of(*PRESETS),
    "method": one_of("both", "tfidf", "textrank"),
    "top": whole(1),
    "n_estimators": whole(1),
    "n_clusters": whole(1),
    "max_similarity": _FRACTION,
    "min_accuracy": _FRACTION,
    "class_weight": one_of("balanced", None) | WEIGHT_BY_LABEL,
    "n_jobs": N_JOBS,
}


def check_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse any value that its argument does not allow. Arguments with no rule here are skipped."""
    check_parameters(arguments, {name: allowed for name, allowed in _ALLOWED.items() if name in arguments})


def check_some_texts(n_texts: int) -> None:
    """Refuse an empty training set."""
    if not n_texts:
        raise InputError("there are no texts to learn from")


def encode_labels(y: Any, n_texts: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each text's class code, which is its position among them."""
    check_some_texts(n_texts)
    classes, codes = read_labels(y, n_texts)
    if len(classes) > MOST_CLASSES:
        raise InputError(f"there are {len(classes):,} different labels, and the limit is {MOST_CLASSES:,}")
    return classes, codes
