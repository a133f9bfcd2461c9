"""Checks on what users pass to an estimator: labels, weights, targets, and the size of the schema."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.data.columns import is_missing, is_number, named_columns
from streamtree.data.encoding import numeric_labels

MOST_LABELS = 1000
MOST_FEATURES = 100_000
MOST_LABELS_BY_FEATURES = 1_000_000
# Squares of sums of weights must not overflow.
MOST_WEIGHT = 1e50
# The limit of `numeric_labels`, below which weighted sums of squares cannot overflow.
MOST_TARGET = float(np.finfo(np.float32).max)
_BAD_WEIGHT = f"a sample weight must be a number from 0 to {MOST_WEIGHT:g}"
_BAD_TARGET = f"a target must be a number from {-MOST_TARGET:.2g} to {MOST_TARGET:.2g}"


def check_limits(n_labels: int, n_features: int) -> None:
    """Refuse a schema whose leaves would be unreasonably large."""
    if n_labels > MOST_LABELS:
        raise InputError(
            f"a tree takes at most {MOST_LABELS:,} distinct labels, and there are {n_labels:,}; "
            "if the label is a quantity, cut it into classes"
        )
    if n_features > MOST_FEATURES or n_labels * n_features > MOST_LABELS_BY_FEATURES:
        raise InputError(
            f"{n_features:,} features with {n_labels:,} labels are too many: a tree takes at most "
            f"{MOST_FEATURES:,} features, and {MOST_LABELS_BY_FEATURES:,} features times labels"
        )


def count_rows(X: Any) -> int:
    """Return the number of rows in a batch of any kind."""
    # A sparse matrix has no length, and `named_columns` refuses it by name.
    has_length = hasattr(X, "__len__") and not (isinstance(X, Mapping) or hasattr(X, "toarray"))
    return len(X) if has_length else named_columns(X)[1]


def sorted_codes(classes: Sequence[Any]) -> list[int]:
    """Return the labels' codes in the order of the sorted labels, or as they are if those have no order."""
    with suppress(TypeError):
        return sorted(range(len(classes)), key=classes.__getitem__)
    return list(range(len(classes)))


def checked_weight(weight: Any) -> float:
    """Return one row's weight as a float."""
    if not (is_number(weight) and 0 <= weight <= MOST_WEIGHT):
        raise InputError(f"{_BAD_WEIGHT}, not {weight!r}")
    return float(weight)


def checked_weights(w: Any, n_rows: int) -> np.ndarray:
    """Return a weight for each row, from None, one number or a sequence."""
    if w is None:
        return np.ones(n_rows)
    try:
        weights = np.broadcast_to(np.asarray(w, np.float64), n_rows).copy()
    except (TypeError, ValueError):
        raise InputError(
            f"the sample weights must be one number, or one for each of {n_rows:,} rows"
        ) from None
    fit = (weights >= 0) & (weights <= MOST_WEIGHT)
    if not fit.all():
        raise InputError(
            f"{_BAD_WEIGHT}, but row {fit.argmin()} (counting from 0) has {weights[fit.argmin()]}"
        )
    return weights


def checked_target(y: Any) -> float:
    """Return one target as a float."""
    if is_missing(y):
        raise InputError("the row has no target")
    if not (is_number(y) and abs(y if isinstance(y, int) else float(y)) <= MOST_TARGET):
        raise InputError(f"{_BAD_TARGET}, not {y!r}")
    return float(y)


def checked_targets(y: Any) -> np.ndarray:
    """Return a column of targets as floats."""
    targets = numeric_labels(y)
    if targets.ndim != 1:
        raise InputError(f"the targets must be one column of numbers, and their shape is {targets.shape}")
    if (gaps := np.isnan(targets)).any():
        raise InputError(f"row {gaps.argmax()} (counting from 0) has no target")
    return targets
