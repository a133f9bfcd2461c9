"""River's rows, which are dicts, as the floats that kernels take."""

import math
import struct
from array import array
from collections.abc import Hashable, Mapping
from datetime import date, timedelta
from math import isfinite
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree.data.columns import is_missing, is_number, seconds
from streamtree.data.encoding import UNSEEN, FeatureEncoder
from streamtree.stream.leaves.layout import MAX_CATEGORIES

_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64})


class DictReader:
    """Packs dicts into rows of floats, and never changes the encoder.

    It is valid until the encoder gains a feature, or one changes its kind.
    """

    def __init__(self, encoder: FeatureEncoder) -> None:
        width = len(encoder.names)
        self._encoder = encoder
        self._blank = array("d", [math.nan]) * width
        self._pack = struct.Struct(f"{width}d").pack
        all_numeric = not encoder.undecided and encoder.codes.count(None) == width
        # A dict of this length may take the quick way. No dict has the length -1.
        self._plain_length = width if all_numeric and width > 1 else -1
        self._values_of = itemgetter(*encoder.names or [None])

    def read(self, x: Mapping[Hashable, Any]) -> tuple[bytes, bool]:
        """A row's packed floats, and whether the encoder has nothing to learn from it."""
        # Not for a subclass, since looking into a defaultdict would add to it.
        if type(x) is dict and len(x) == self._plain_length:
            try:
                values = self._values_of(x)
                packed = self._pack(*values)
                if isfinite(sum(values)):
                    return packed, True
            except (KeyError, TypeError, ArithmeticError, struct.error):
                pass
        return self._read_any(x)

    def _read_any(self, x: Mapping[Hashable, Any]) -> tuple[bytes, bool]:
        """`read`, value by value. An absent or unknown feature is missing, and a bad value is refused."""
        if not hasattr(x, "items"):
            raise InputError(f"a row must be a dict of features, not a {type(x).__name__}")
        row = self._blank[:]
        known = True
        positions = self._encoder.positions
        all_codes = self._encoder.codes
        undecided = self._encoder.undecided
        for name, value in x.items():
            position = positions.get(name)
            if position is None or position in undecided:
                known &= _is_checked_missing(name, value)
            elif (codes := all_codes[position]) is None:
                ordinary = type(value) in _PLAIN_NUMBERS and -1e38 < value < 1e38
                row[position] = value if ordinary else _number(name, value)
            elif type(value) is str or not _is_checked_missing(name, value):
                code = codes.get(value, UNSEEN)
                if code == UNSEEN:
                    known &= len(codes) >= MAX_CATEGORIES
                    code = self._encoder.code_of(position, plain(value))  # 7 may stand for "7"
                row[position] = code
        return row.tobytes(), known


def extend(encoder: FeatureEncoder, x: Mapping[Hashable, Any]) -> list[int]:
    """Teach the encoder a row that `read` has accepted, and return the positions of its features."""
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
    """A NumPy scalar as the Python value that a batch would give."""
    return value.item() if isinstance(value, np.generic) else value


def _is_numeric(value: Any) -> bool:
    return is_number(value) or isinstance(value, date | timedelta)


def _is_checked_missing(name: Hashable, value: Any) -> bool:
    """Whether a value is missing. One that no feature could hold is refused."""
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
    """A numeric feature's value as a finite float, or NaN if it is missing. Times become seconds."""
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
