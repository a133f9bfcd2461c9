"""River's rows, which are dicts, as the one-row matrix that kernels take."""

import math
import struct
from collections.abc import Hashable, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.data.columns import is_missing, is_number
from streamtree.data.encoding import UNSEEN, FeatureEncoder


class DictReader:
    """Writes each row into `matrix`. It holds for one state of the encoder's features."""

    def __init__(self, encoder: FeatureEncoder) -> None:
        self._encoder = encoder
        self.matrix = np.zeros((1, len(encoder.names)))
        self._buffer = self.matrix.reshape(-1).data
        self._pack = struct.Struct(f"{len(encoder.names)}d").pack_into
        plain = len(encoder.names) > 1 and not encoder.undecided and all(c is None for c in encoder.codes)
        self._plain_length = len(encoder.names) if plain else -1
        self._values_of = itemgetter(*encoder.names or [None])

    def read(self, x: Mapping[Hashable, Any]) -> bool:
        """Fill `matrix`, and say whether the encoder knows all of the row's features and categories."""
        if len(x) == self._plain_length and type(x) is dict:
            try:
                values = self._values_of(x)
                if math.isfinite(math.fsum(values)):
                    self._pack(self._buffer, 0, *values)
                    return True
            except (KeyError, TypeError, ValueError, OverflowError):
                pass
        return self._read_any(x)

    def _read_any(self, x: Mapping[Hashable, Any]) -> bool:
        encoder, known = self._encoder, True
        row = [math.nan] * len(encoder.names)
        for name, value in x.items():
            position = encoder.positions.get(name)
            numeric = type(value) in (float, int) or is_number(value)
            if is_missing(value):
                continue
            if numeric and abs(value) == math.inf:
                raise InputError(f"feature {name!r} holds infinity")
            if position is None or position in encoder.undecided:
                known = False
            elif (codes := encoder.codes[position]) is not None:
                row[position] = code = codes.get(value, UNSEEN)
                known &= code != UNSEEN
            elif numeric:
                row[position] = value
            else:
                raise InputError(f"feature {name!r} has held numbers, and now holds {value!r}")
        self._pack(self._buffer, 0, *row)
        return known


def extend(encoder: FeatureEncoder, x: Mapping[Hashable, Any]) -> None:
    """Teach the encoder a row's new features and categories."""
    for name, value in x.items():
        if not is_missing(value):
            position = encoder.add_feature(name, not is_number(value))
            if encoder.codes[position] is not None:
                encoder.add_category(position, value)
