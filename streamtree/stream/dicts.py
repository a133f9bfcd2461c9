"""Turning river's rows, which are dicts, into the floats that kernels take."""

import math
from collections.abc import Hashable, Mapping
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree.data.columns import is_missing, is_number, seconds
from streamtree.data.encoding import FeatureEncoder
from streamtree.data.spelling import UNSEEN
from streamtree.stream.leaves.layout import MAX_CATEGORIES

_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64})


def read_dict(encoder: FeatureEncoder, x: Mapping[Hashable, Any]) -> tuple[np.ndarray, bool]:
    """Return a dict as a matrix of one row, and whether the encoder knows all its features and categories.

    An absent or unknown feature is missing, and a bad value is refused. The encoder is not changed.
    """
    if not hasattr(x, "items"):
        raise InputError(f"a row must be a dict of features, not a {type(x).__name__}")
    row = [math.nan] * len(encoder.names)
    known = True
    for name, value in x.items():
        position = encoder.positions.get(name)
        if position is None or position in encoder.undecided:
            known &= _is_checked_missing(name, value)
        elif (codes := encoder.codes[position]) is None:
            ordinary = type(value) in _PLAIN_NUMBERS and -1e38 < value < 1e38
            row[position] = value if ordinary else _number(name, value)
        elif type(value) is str or not _is_checked_missing(name, value):
            code = codes.get(value, UNSEEN)
            if code == UNSEEN:
                known &= len(codes) >= MAX_CATEGORIES
                code = encoder.code_of(position, plain(value))  # 7 may stand for "7"
            row[position] = code
    return np.array([row], np.float64), known


def extend(encoder: FeatureEncoder, x: Mapping[Hashable, Any]) -> list[int]:
    """Teach the encoder a row that `read_dict` has accepted, and return the positions of its features."""
    positions = []
    for name, value in x.items():
        if not is_missing(value):
            position = encoder.add_feature(name, not _is_numeric(value))
            positions.append(position)
            # No split names a later category, so an endless column of ids need not be remembered.
            if (codes := encoder.codes[position]) is not None and len(codes) < MAX_CATEGORIES:
                encoder.add_category(position, plain(value))
    return positions


def plain(value: Any) -> Hashable:
    """Turn a NumPy scalar into the Python value that it would be in a batch."""
    return value.item() if isinstance(value, np.generic) else value


def _is_numeric(value: Any) -> bool:
    return is_number(value) or isinstance(value, date | timedelta)


def _is_checked_missing(name: Hashable, value: Any) -> bool:
    """Return whether a value is missing, and refuse one that no feature could hold."""
    if _is_numeric(value):
        return math.isnan(_number(name, value))
    try:
        hash(value)
    except TypeError:
        kind = type(value).__name__
        raise InputError(
            f"feature {name!r} holds a {kind}, which is neither a number nor a category"
        ) from None
    return is_missing(value)


def _number(name: Hashable, value: Any) -> float:
    """Return a numeric feature's value as a finite float, or NaN if it is missing. Times become seconds."""
    if is_missing(value):
        return math.nan
    if isinstance(value, date | timedelta):
        return float(seconds(pa.array([value]))[0])
    if not is_number(value):
        raise InputError(f"feature {name!r} has held numbers, and now holds {value!r}")
    try:
        number = float(value)
    except OverflowError:
        raise InputError(f"feature {name!r} holds a number too large for a float") from None
    if math.isinf(number):
        raise InputError(f"feature {name!r} holds infinity")
    return number
