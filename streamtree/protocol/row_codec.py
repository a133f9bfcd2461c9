"""Raw rows as bytes, for `central`."""

from typing import Protocol

import numpy as np

from streamtree.data.rows import Schema
from streamtree.protocol.deployment import Ranges


class RowCodec(Protocol):
    def encode(self, X: np.ndarray, y: np.ndarray) -> bytes: ...

    def decode(self, packed: bytes, n_rows: int) -> tuple[np.ndarray, np.ndarray]: ...


class PlainRows:
    """Four bytes a number, and one for a category or a label (more only where there are over 255)."""

    def __init__(self, schema: Schema) -> None:
        self._numeric = np.array([values is None for values in schema.categories], bool)
        # A code travels as itself plus one, and a missing one as 0.
        most = max(len(values or ()) for values in schema.categories) if schema.categories else 0
        self._record = np.dtype(
            [
                ("numbers", "<f4", (self._numeric.sum(),)),
                ("codes", np.min_scalar_type(most).newbyteorder("<"), ((~self._numeric).sum(),)),
                ("label", np.min_scalar_type(len(schema.classes)).newbyteorder("<")),
            ]
        )

    def encode(self, X: np.ndarray, y: np.ndarray) -> bytes:
        records = np.empty(len(y), self._record)
        records["numbers"], records["label"] = X[:, self._numeric], y
        records["codes"] = np.fmax(X[:, ~self._numeric] + 1, 0)
        return records.tobytes()

    def decode(self, packed: bytes, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        records, X = np.frombuffer(packed, self._record), np.empty((n_rows, len(self._numeric)))
        X[:, self._numeric] = records["numbers"]
        X[:, ~self._numeric] = np.where(records["codes"], records["codes"] - 1.0, np.nan)
        return X, records["label"].astype(np.int32)


class PackedRows:
    """A few bits a number, spread evenly over its declared range. Small integers and codes stay exact."""

    def __init__(self, schema: Schema, ranges: Ranges, bits_per_number: int) -> None:
        coded = np.array([*(values is not None for values in schema.categories), True])
        self._low = np.append(ranges.low, 0)
        span = np.append(ranges.high, len(schema.classes) - 1) - self._low
        gaps = np.append(ranges.may_be_missing, False)
        most = np.maximum(2**bits_per_number - gaps, 2)
        exact = coded | (np.append(ranges.whole, True) & (span < most)) | (span == 0)
        # The code after a column's last level stands for a missing value.
        self._levels = np.where(exact, span + 1, most)
        self._step = np.where(exact, 1.0, span / (most - 1))
        bits = np.ceil(np.log2(self._levels + gaps)).astype(int).clip(1)
        self._column = np.repeat(np.arange(len(bits)), bits)
        self._first_bit = np.cumsum(bits) - bits
        self._shift = np.arange(bits.sum()) - self._first_bit[self._column]

    def encode(self, X: np.ndarray, y: np.ndarray) -> bytes:
        levels = np.rint((np.column_stack([X, y]) - self._low) / self._step)
        codes = np.fmin(levels, self._levels).astype(np.int64)
        return np.packbits((codes[:, self._column] >> self._shift) & 1).tobytes()

    def decode(self, packed: bytes, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=n_rows * len(self._shift))
        codes = np.add.reduceat(bits.reshape(n_rows, -1) << self._shift, self._first_bit, axis=1)
        values = np.where(codes == self._levels, np.nan, self._low + codes * self._step)
        return np.ascontiguousarray(values[:, :-1]), codes[:, -1].astype(np.int32)
