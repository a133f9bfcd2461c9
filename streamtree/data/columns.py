"""Splitting arrays, frames and tables into columns of two kinds: numbers, and coded categories."""

import numbers
import sys
from collections import Counter
from collections.abc import Hashable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree.data.rows import Rows

_TICKS_PER_S = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EARLY_ROWS = 512


class Coded(NamedTuple):
    """A column as codes into `values`, which are in order of first appearance. -1 is missing."""

    codes: np.ndarray
    values: list[Hashable]

    def recode(self, table: list[Any], missing: Any) -> np.ndarray:
        """Look each row up in `table`, which has an entry for each value. A missing row gets `missing`."""
        return np.array([*table, missing]).take(self.codes)

    def first_row(self, code: int) -> int:
        """Return the position of the first row with this code."""
        return int(np.argmax(self.codes == code))


def is_missing(value: Any) -> bool:
    """Say whether a value is None, NaN, or pandas' NA or NaT."""
    if value is None or (isinstance(value, float | np.floating) and value != value):
        return True
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | np.bool_ | Decimal)


def as_matrix(X: Any) -> np.ndarray | None:
    """Return `X` as a two-dimensional array, or None if its columns have names of their own."""
    if hasattr(X, "tocsr"):
        raise InputError("a sparse matrix cannot be used here; call its toarray() first")
    if isinstance(X, Rows | Mapping) or hasattr(X, "columns") or _is_records(X):
        return None
    try:
        matrix = np.asarray(X)
    except ValueError:
        raise InputError("the rows are of different lengths") from None
    if matrix.dtype.kind in "US" and not isinstance(X, np.ndarray):
        matrix = np.array(X, dtype=object)  # NumPy would turn the numbers beside text into text
    if matrix.ndim != 2:
        raise InputError(
            f"expected rows and columns, not an array of shape {matrix.shape}. "
            "Reshape your data: reshape(1, -1) for one row, or reshape(-1, 1) for one feature"
        )
    return matrix


def named_columns(X: Any) -> tuple[dict[Hashable, Any], int]:
    """Return the columns of `X` by name, and the number of rows. An array's names are 0, 1, 2..."""
    if (matrix := as_matrix(X)) is not None:
        return dict(enumerate(matrix.T)), len(matrix)
    if isinstance(X, Rows):
        return dict(zip(X.schema.features, map(_decode, X.X.T, X.schema.categories), strict=True)), len(X)
    if _is_records(X):
        seen = dict.fromkeys(name for row in X for name in row)
        return {name: [row.get(name) for row in X] for name in seen}, len(X)
    if isinstance(X, Mapping):
        if len(lengths := {len(column) for column in X.values()}) > 1:
            raise InputError("the columns are of different lengths")
        return dict(X), max(lengths, default=0)
    names = X.column_names if isinstance(X, pa.Table | pa.RecordBatch) else list(X.columns)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}")
    return {name: X[name] for name in names}, len(X)


def plain_columns(X: Any) -> dict[Hashable, Any]:
    """Return the columns of `X` by name, each as an Arrow or a NumPy array."""
    columns, _ = named_columns(X)
    return {name: _plain(column) for name, column in columns.items()}


def missing_rows(column: np.ndarray | pa.Array) -> np.ndarray:
    """Return a mask of the rows in which a column has no value."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return np.isnan(column)
    return factorize(column).codes < 0


def whole_as_int(values: list[Hashable]) -> list[Hashable]:
    """Convert floats to integers if all are whole, so that a file's label 1.0 is the class 1."""
    whole = [int(value) for value in values if isinstance(value, float) and value.is_integer()]
    return list(whole) if len(whole) == len(values) else values


def factorize(column: Any) -> Coded:
    """Code any column's values by first appearance."""
    column = _plain(column)
    if isinstance(column, Coded):
        return column
    if isinstance(column, np.ndarray) and column.dtype == object:
        return _factorize_objects(column)
    if isinstance(column, np.ndarray) and (coded := _factorize_codes(column)) is not None:
        return coded
    array = pa.array(column) if isinstance(column, np.ndarray) else column
    if pa.types.is_dictionary(array.type):
        used = factorize(array.indices)
        merged = factorize(array.dictionary.take(pa.array(used.values, pa.int64())))
        return Coded(used.recode(merged.codes.tolist(), -1).astype(np.int32), merged.values)
    if pa.types.is_nested(array.type):
        raise InputError(f"a column of type {array.type} holds neither numbers nor categories")
    if pa.types.is_floating(array.type):
        # Adding zero makes -0.0 and 0.0 one value.
        array = pa.array(array.to_numpy(zero_copy_only=False).astype(np.float64) + 0.0, from_pandas=True)
    if array.null_count == len(array):
        return Coded(np.full(len(array), -1, np.int32), [])
    encoded = pc.dictionary_encode(array)
    return Coded(encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist())


def _factorize_codes(column: np.ndarray) -> Coded | None:
    """Code small whole numbers that all appear early, as labels do, by a table. Hashing takes much longer."""
    if column.dtype.kind not in "biu" or len(column) < 4 * _EARLY_ROWS:
        return None
    if column.min() < 0 or column.max() >= _EARLY_ROWS:
        return None
    values = list(dict.fromkeys(column[:_EARLY_ROWS].tolist()))
    table = np.full(_EARLY_ROWS, -1, np.int32)
    table[np.array(values, int)] = range(len(values))
    codes = table.take(column.astype(np.intp, copy=False))
    return Coded(codes, values) if codes.min() >= 0 else None


def numbers_or_codes(name: Hashable, column: Any, first_row: int = 0) -> np.ndarray | Coded:
    """Return a column as numbers if it holds numbers or times, and otherwise as coded values."""
    column = _plain(column)
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "biuf":
            return column
        if column.dtype == object:
            return _objects_as_numbers_or_codes(name, column, first_row)
        column = pa.array(column)
    if isinstance(column, Coded):
        return column
    kind = column.type
    if pa.types.is_temporal(kind):
        return seconds(column)
    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    if any(test(kind) for test in numeric):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return factorize(column)


def seconds(times: pa.Array) -> np.ndarray:
    """Convert dates to seconds since 1970, and durations and times of day to seconds."""
    if pa.types.is_date(times.type):
        times = times.cast(pa.timestamp("s"))
    ticks = times.view(pa.int32() if times.type.bit_width == 32 else pa.int64())
    return ticks.to_numpy(zero_copy_only=False) / _TICKS_PER_S[times.type.unit]


def _is_records(X: Any) -> bool:
    """Say whether `X` is a list of dicts, one for each row."""
    return isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], Mapping)


def _decode(column: np.ndarray, categories: tuple[Hashable, ...] | None) -> np.ndarray | Coded:
    """Turn a column of `Rows.X` back into its numbers, or its coded categories."""
    if categories is None:
        return column
    used = factorize(column)
    return Coded(used.codes, [categories[int(code)] for code in used.values])  # type: ignore[call-overload]


def _plain(column: Any) -> np.ndarray | pa.Array | Coded:
    """Convert a column of any library to a NumPy array or an Arrow array, unless it is `Coded`."""
    if hasattr(column, "to_arrow"):
        column = column.to_arrow()
    elif hasattr(column, "iloc"):
        column = column.to_numpy() if isinstance(column.dtype, np.dtype) else pa.array(column)
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if isinstance(column, pa.Array) and column.type == pa.string_view():
        return column.cast(pa.large_string())  # few of Arrow's functions take views
    if isinstance(column, pa.Array | Coded):
        return column
    if not hasattr(column, "__array__"):
        return np.fromiter(column, dtype=object)
    column = np.asarray(column)
    if column.ndim != 1:
        raise InputError(f"expected one value for each row, not an array of shape {column.shape}")
    if column.dtype.kind == "c":
        raise InputError("Complex data not supported")
    return column


def _factorize_objects(column: np.ndarray) -> Coded:
    seen: dict[Hashable, int] = {}
    try:
        codes = np.array([seen.setdefault(value, len(seen)) for value in column], dtype=np.int32)
    except TypeError as error:
        raise InputError(f"a value is neither a number nor a category ({error})") from None
    present = np.array([not is_missing(value) for value in seen], dtype=bool)
    values = [v.item() if isinstance(v, np.generic) else v for v in seen if not is_missing(v)]
    return Coded(np.where(present, present.cumsum() - 1, -1).astype(np.int32)[codes], values)


def _objects_as_numbers_or_codes(name: Hashable, column: np.ndarray, first_row: int) -> np.ndarray | Coded:
    if set(map(type, column)) <= {float, int, bool, type(None)}:
        return column.astype(np.float64)
    coded = _factorize_objects(column)
    if coded.values and all(isinstance(value, date) for value in coded.values):
        return coded.recode(list(seconds(pa.array(coded.values))), np.nan)
    numeric = [is_number(value) for value in coded.values]
    if all(numeric):
        return coded.recode(coded.values, np.nan).astype(np.float64)
    if any(numeric):
        raise not_a_number(name, coded, numeric.index(False), first_row)
    return coded


def not_a_number(name: Hashable, column: Coded, code: int, first_row: int) -> InputError:
    """Make the error for a value that is text in a column of numbers, naming its first row."""
    return InputError(
        f"column {name!r} holds numbers, but row {first_row + column.first_row(code)} (counting from 0) "
        f"has {column.values[code]!r}; mend the cell, or name the column as nominal"
    )
