"""Encode raw rows as bytes, for the protocols that send them.

`central` sends `PlainRows`, which are floats. `central-packed` sends `PackedRows`, which round each number to
a few bits within its sensor's range. `sampled` sends `WeightedRows`: packed rows, each of which stands for
several.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Protocol

import msgspec
import numpy as np

from streamtree.data.rows import Schema
from streamtree.data.task import Task
from streamtree.models.messages import Natural
from streamtree.models.sensor_ranges import WILD_SPANS, SensorRange

# Rows as parallel arrays: X, y and, if they have any, their weights.
Held = tuple[np.ndarray, ...]
# A sampled row's weight is at most 2 to this power.
MOST_HALVINGS = 24
# The share of a column's distinct values, at each end, that does not count toward its span.
_TAIL_SHARE = 0.05
# A column keeps 64 bits if rounding to 32 would move its values by more than this share of their span.
_MOST_ROUNDING_SHARE = 1e-3
_SAMPLE_ROWS = 10_000


def needs_float64(readings: np.ndarray) -> bool:
    """Return whether a column varies so little for its size that 32-bit floats would blur its values."""
    sample = readings[:: 1 + len(readings) // _SAMPLE_ROWS]
    values = np.unique(sample[~np.isnan(sample)])
    if len(values) < 2:
        return False
    n_tail = int(_TAIL_SHARE * len(values))
    usual = values[n_tail : len(values) - n_tail]
    rounding_error = np.abs(usual.astype(np.float32) - usual).max()
    return bool(rounding_error > _MOST_ROUNDING_SHARE * np.ptp(usual))


def as_readings(columns: np.ndarray, float64_columns: Sequence[int], in_place: bool = False) -> np.ndarray:
    """Return the columns, or a copy, with all but `float64_columns` rounded to 32-bit floats."""
    rounded = columns if in_place else columns.astype(np.float64)
    kept = [column for column in float64_columns if column < columns.shape[1]]
    exact = rounded[:, kept]
    np.positive(rounded, out=rounded, dtype=np.float32)  # this casts a buffer at a time
    rounded[:, kept] = exact
    return rounded


class RowCodec(Protocol):
    """Converts rows to and from bytes.

    Sender and receiver build the same codec from the deployment, so a payload holds nothing but the rows.
    """

    @property
    def encode(self) -> Callable[..., bytes]:
        """A function that takes the arrays that `decode` returns, and returns the bytes."""

    def decode(self, packed: bytes, n_rows: int) -> Held:
        """Return the rows' arrays. Raise `ValueError` if the bytes do not hold `n_rows` rows."""


class PlainRows:
    """Rows with four bytes a number, or eight in `float64_columns`. A category or class usually takes one."""

    def __init__(self, schema: Schema, float64_columns: Sequence[int] = ()) -> None:
        n_features = len(schema.features)
        self._is_code = np.array([values is not None for values in schema.categories], bool)
        self._is_double = np.isin(np.arange(n_features), float64_columns) & ~self._is_code
        self._is_single = ~(self._is_code | self._is_double)
        # A code travels as itself plus one, and a missing one as 0.
        largest_code = max((len(values or ()) for values in schema.categories), default=0)
        label = np.min_scalar_type(len(schema.classes))
        if schema.task is not Task.CLASSIFICATION:
            label = np.dtype(np.float64 if n_features in float64_columns else np.float32)
        self._label_dtype = schema.task.label_dtype
        self._record = np.dtype(
            [
                ("singles", "<f4", (self._is_single.sum(),)),
                ("doubles", "<f8", (self._is_double.sum(),)),
                ("codes", np.min_scalar_type(largest_code).newbyteorder("<"), (self._is_code.sum(),)),
                ("label", label.newbyteorder("<")),
            ]
        )

    def encode(self, X: np.ndarray, y: np.ndarray) -> bytes:
        records = np.empty(len(y), self._record)
        records["singles"] = X[:, self._is_single]
        records["doubles"] = X[:, self._is_double]
        records["codes"] = np.fmax(X[:, self._is_code] + 1, 0)
        records["label"] = y
        return records.tobytes()

    def decode(self, packed: bytes, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        _check_length(packed, n_rows * self._record.itemsize)
        records = np.frombuffer(packed, self._record)
        X = np.empty((n_rows, len(self._is_code)))
        X[:, self._is_single] = records["singles"]
        X[:, self._is_double] = records["doubles"]
        X[:, self._is_code] = np.where(records["codes"], records["codes"] - 1.0, np.nan)
        return X, records["label"].astype(self._label_dtype)


class PackedRows:
    """Rows in which each number is rounded to one of a few levels, spread evenly over its declared range.

    Small integers and category codes stay exact. The label is packed as a last column, in regression over
    `label_range`. The code after a column's last level stands for a missing value. A reading outside its
    range travels as the nearer end, or as missing if it is far outside, like -9999, and the column may have
    gaps.
    """

    def __init__(
        self,
        schema: Schema,
        ranges: Sequence[SensorRange],
        bits_per_number: int,
        label_range: SensorRange | None = None,
    ) -> None:
        self._has_classes = schema.task is Task.CLASSIFICATION
        if schema.task is Task.UNSUPERVISED:
            label_range = SensorRange(0, 0, whole=True, may_be_missing=True)
        elif label_range is None:
            label_range = SensorRange(0, len(schema.classes) - 1, whole=True, may_be_missing=False)
        low, high, whole, may_be_missing = map(np.array, zip(*ranges, label_range, strict=True))
        is_code = np.array([*(values is not None for values in schema.categories), self._has_classes])
        span = high - low
        most_levels = np.maximum(2**bits_per_number - may_be_missing, 2)
        exact = is_code | (whole & (span < most_levels)) | (span == 0)
        self._low = low
        self._middle = low + span / 2
        can_be_wild = may_be_missing & ~is_code
        can_be_wild[-1] = False
        self._wild_distance = np.where(can_be_wild, (0.5 + WILD_SPANS) * span, np.inf)
        self._levels = np.where(exact, span + 1, most_levels)
        self._step = np.where(exact, 1.0, span / (most_levels - 1))

        bits = np.ceil(np.log2(self._levels + may_be_missing)).astype(int).clip(1)
        self._first_bit = np.cumsum(bits) - bits
        # For each bit of a packed row: its column, and its place in that column's code.
        self._column = np.repeat(np.arange(len(bits)), bits)
        self._shift = np.arange(bits.sum()) - self._first_bit[self._column]
        self.row_bytes = len(self._shift) / 8

    def encode(self, X: np.ndarray, y: np.ndarray) -> bytes:
        values = np.column_stack([X, y])
        levels = np.rint((values - self._low) / self._step).clip(0, self._levels - 1)
        levels[np.abs(values - self._middle) > self._wild_distance] = np.nan
        codes = np.fmin(levels, self._levels).astype(np.int64)
        return np.packbits((codes[:, self._column] >> self._shift) & 1).tobytes()

    def decode(self, packed: bytes, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        _check_length(packed, (n_rows * len(self._shift) + 7) // 8)
        bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=n_rows * len(self._shift))
        codes = np.add.reduceat(bits.reshape(n_rows, -1) << self._shift, self._first_bit, axis=1)
        values = np.where(codes == self._levels, np.nan, self._low + codes * self._step)
        y = codes[:, -1].astype(np.int32) if self._has_classes else values[:, -1].copy()
        return np.ascontiguousarray(values[:, :-1]), y


class WeightedRows:
    """Packed rows whose weights are powers of two. They are sorted by weight, so each weight is sent once."""

    _RUNS = msgspec.msgpack.Decoder(
        tuple[dict[Annotated[int, msgspec.Meta(ge=0, le=MOST_HALVINGS)], Natural], bytes]
    )

    def __init__(self, rows: PackedRows) -> None:
        self._rows = rows
        self.row_bytes = rows.row_bytes

    def encode(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> bytes:
        order = np.argsort(weights, kind="stable")
        rows_by_exponent = Counter(np.log2(weights[order]).round().astype(int).tolist())
        return msgspec.msgpack.encode((dict(rows_by_exponent), self._rows.encode(X[order], y[order])))

    def decode(self, packed: bytes, n_rows: int) -> Held:
        try:
            rows_by_exponent, rows = self._RUNS.decode(packed)
        except msgspec.DecodeError as error:
            raise ValueError(str(error)) from None
        if sum(rows_by_exponent.values()) != n_rows:
            raise ValueError("the number of weights is not the number of rows")
        X, y = self._rows.decode(rows, n_rows)
        return X, y, 2.0 ** np.repeat(list(rows_by_exponent), list(rows_by_exponent.values()))


def _check_length(packed: bytes, expected: int) -> None:
    if len(packed) != expected or not expected:
        raise ValueError(f"the rows take {len(packed)} bytes, where {expected} are expected")
