"""Encoding features as a float matrix, and labels as integer codes.

Kernels take only numbers, so each category and each class gets a code, in the order in which it first
appears. Codes never change as more rows come. That is why a stream gives the same matrix however it is cut
into batches, and why a tree that has split on a code stays valid.
"""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.columns import (
    Coded,
    as_matrix,
    factorize,
    is_number,
    named_columns,
    not_a_number,
    numbers_or_codes,
)
from streamtree.data.rows import Rows, Schema
from streamtree.data.spelling import UNSEEN as UNSEEN
from streamtree.data.spelling import Matcher
from streamtree.data.task import Task


class FeatureEncoder:
    """Turns arrays, frames, Arrow tables, lists of rows and `Rows` into a C-contiguous, writable matrix.

    NaN is missing, and a category is its code. The matrix is the input itself if that has this form
    already, so treat it as read-only.

    A column with no value yet keeps its position but is `undecided`. It counts as numeric until its first
    value, when its entry of `categories` may turn from None to a list. Nothing else changes.

    >>> encoder = FeatureEncoder()
    >>> encoder.learn([[20.5, "N"], [None, "SW"]]).tolist()
    [[20.5, 0.0], [nan, 1.0]]
    >>> encoder.transform([[18, "E"]]).tolist()
    [[18.0, -1.0]]
    """

    def __init__(self, nominal: Iterable[Hashable] | None = None) -> None:
        self.nominal = dict.fromkeys(() if nominal is None else nominal)  # an ordered set
        self.names: list[Hashable] = []
        self.positions: dict[Hashable, int] = {}
        self.categories: list[list[Hashable] | None] = []
        self.codes: list[dict[Hashable, int] | None] = []
        self.undecided: set[int] = set()

    def add_feature(self, name: Hashable, categorical: bool | None = None) -> int:
        """Return a feature's position, appending it if it is new. Its kind is set if it was undecided."""
        position = self.positions.setdefault(name, len(self.names))
        if position == len(self.names):
            self.names.append(name)
            self.categories.append(None)
            self.codes.append(None)
            self.undecided.add(position)
        if name in self.nominal:
            categorical = True
        if categorical is not None and position in self.undecided:
            self.undecided.remove(position)
            if categorical:
                self.categories[position] = []
                self.codes[position] = {}
        return position

    def add_category(self, position: int, value: Hashable) -> int:
        """Return the code of a categorical feature's value, appending the value if it is new."""
        codes = self.codes[position]
        categories = self.categories[position]
        if codes is None or categories is None:
            raise TypeError(f"feature {self.names[position]!r} is not categorical")
        return _intern(value, codes, categories)

    def code_of(self, position: int, value: Hashable) -> int:
        """Return the code of a categorical feature's value, in whichever case it is spelled, or `UNSEEN`."""
        if (code := (self.codes[position] or {}).get(value, UNSEEN)) != UNSEEN:
            return code
        known = self.categories[position] or []
        if position not in self._matchers or len(self._matchers[position]) != len(known):
            self._matchers[position] = Matcher(known)
        return self._matchers[position].code_of(value)

    @cached_property
    def _matchers(self) -> dict[int, Matcher]:
        """A matcher for each feature that has met an unseen value, kept until it gains a category."""
        return {}

    def schema(self, classes: Iterable[Hashable] = (), task: Task = Task.CLASSIFICATION) -> Schema:
        """Return the features and categories that are known now, with these classes."""
        categories = tuple(None if known is None else tuple(known) for known in self.categories)
        return Schema(tuple(self.names), categories, tuple(classes), task=task)

    def learn(self, X: Any, dtype: DTypeLike = np.float64, *, first_row: int = 0) -> np.ndarray:
        """Encode `X`, appending its new columns and categories. Absent columns are missing.

        Input that is refused changes nothing. Messages count rows from `first_row`.
        """
        if (matrix := self._numeric_matrix(X, dtype, first_row)) is not None:
            if self.undecided or not self.names:
                for at, gap in enumerate(np.isnan(matrix[:1]).all(axis=0)):
                    empty = gap and np.isnan(matrix[:, at]).all()
                    self.add_feature(at, None if empty else False)
            return matrix
        raw, n_rows = named_columns(X)
        columns = {name: self._read(name, column, dtype, first_row) for name, column in raw.items()}
        for name, column in columns.items():
            if isinstance(column, Coded):
                position = self.add_feature(name, True if column.values else None)
                for value in column.values:
                    self.add_category(position, value)
            else:
                self.add_feature(name, None if np.isnan(column).all() else False)
        return self._assemble(columns, n_rows, dtype)

    def transform(self, X: Any, dtype: DTypeLike = np.float64, *, allow_absent: bool = False) -> np.ndarray:
        """Encode `X` and learn nothing: an unseen category is `UNSEEN`, and an unknown column is ignored.

        Unless `allow_absent`, every known column must be there: by name, or by position where `X` or the
        learned input is a plain array.
        """
        if self.names and (matrix := self._numeric_matrix(X, dtype, 0)) is not None:
            return matrix
        raw, n_rows = named_columns(X)
        if not allow_absent:
            raw = self._match(raw)
        columns = {name: self._read(name, raw[name], dtype, 0) for name in self.names if name in raw}
        return self._assemble(columns, n_rows, dtype)

    def _numeric_matrix(self, X: Any, dtype: DTypeLike, first_row: int) -> np.ndarray | None:
        """Return `X` itself, or a plain copy, if it is already a matrix of just the features. Else None."""
        if isinstance(X, Rows):
            # Each batch of a stream but the first few has the very codes that were learned.
            same = not self.undecided and X.schema == self.schema(X.schema.classes, X.schema.task)
            return X.X if same and X.X.dtype == dtype and not _overflows(X.X, dtype) else None
        if self.nominal or any(known is not None for known in self.categories):
            return None
        matrix = as_matrix(X)
        if matrix is None or matrix.dtype.kind not in "biuf":
            return None
        if self.names and self.names != list(range(matrix.shape[1])):
            return None
        if _overflows(matrix, dtype):
            for name, column in enumerate(matrix.T):
                _check_finite(name, column, dtype, first_row)
        return np.require(matrix, dtype, ["C", "W", "A", "E"])

    def _match(self, raw: dict[Hashable, Any]) -> dict[Hashable, Any]:
        """Return `raw` under the learned names: by position if either side is an array, else by name."""
        if any(list(names) == list(range(len(names))) for names in (raw, self.names)):
            if len(raw) != len(self.names):
                raise InputError(f"X has {len(raw)} features, but the model is expecting {len(self.names)}")
            if raw.keys() != self.positions.keys():
                return dict(zip(self.names, raw.values(), strict=True))
        if absent := [name for name in self.names if name not in raw]:
            raise InputError(f"the model needs columns that are not there: {listed(absent)}")
        return raw

    def _read(self, name: Hashable, raw: Any, dtype: DTypeLike, first_row: int) -> np.ndarray | Coded:
        """Return a column's numbers or codes, and refuse it if its feature is of the other kind."""
        position = self.positions.get(name)
        if name in self.nominal or (position is not None and self.categories[position] is not None):
            return factorize(raw)
        column = numbers_or_codes(name, raw, first_row)
        if isinstance(column, Coded):
            if position is None or position in self.undecided:
                return column
            if text := [code for code, value in enumerate(column.values) if not is_number(value)]:
                raise not_a_number(name, column, text[0], first_row)
            column = column.recode(column.values, np.nan).astype(np.float64)
        _check_finite(name, column, dtype, first_row)
        return column

    def _assemble(self, columns: dict[Hashable, Any], n_rows: int, dtype: DTypeLike) -> np.ndarray:
        """Put the columns into one matrix, in which an absent feature is missing."""
        matrix = np.full((n_rows, len(self.names)), np.nan, dtype)
        for name, column in columns.items():
            position = self.positions[name]
            if not isinstance(column, Coded):
                matrix[:, position] = column
            elif self.codes[position] is not None:
                codes = [self.code_of(position, value) for value in column.values]
                matrix[:, position] = column.recode(codes, np.nan)
        return matrix

    def _state(self) -> dict[str, Any]:
        return {
            "nominal": list(self.nominal),
            "names": list(self.names),
            "categories": [None if known is None else list(known) for known in self.categories],
            "undecided": sorted(self.undecided),
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        try:
            encoder = cls(state["nominal"])
            undecided = set(state["undecided"])
            for name, known in zip(state["names"], state["categories"], strict=True):
                kind = None if len(encoder.names) in undecided else known is not None
                position = encoder.add_feature(name, kind)
                for value in known if kind else ():
                    encoder.add_category(position, value)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"the stored features are damaged ({error!r})") from None
        if encoder._state() != state:
            raise InputError("the stored features are damaged (a name or a category is repeated)")
        return encoder


class LabelEncoder:
    """Codes for labels of any hashable kind.

    >>> encoder = LabelEncoder()
    >>> encoder.learn(["wet", "dry", "wet"]).tolist(), encoder.classes
    ([0, 1, 0], ['wet', 'dry'])
    """

    def __init__(self, classes: Iterable[Hashable] = ()) -> None:
        self.classes: list[Hashable] = []
        self.codes: dict[Hashable, int] = {}
        for label in classes:
            self.add(label)

    def add(self, label: Hashable) -> int:
        """Return a label's code, appending the label if it is new."""
        return _intern(label, self.codes, self.classes)

    def learn(self, y: Any, *, allow_missing: bool = False) -> np.ndarray:
        """Return int32 codes, appending new labels. A missing label is refused, or is -1 if allowed."""
        coded = factorize(y)
        if not allow_missing and (coded.codes < 0).any():
            raise InputError(f"row {coded.first_row(-1)} (counting from 0) has no label")
        return coded.recode([self.add(label) for label in coded.values], -1).astype(np.int32)

    def transform(self, y: Any) -> np.ndarray:
        """Return int32 codes, with -1 for a label that is unseen or missing."""
        coded = factorize(y)
        return coded.recode([self.codes.get(label, -1) for label in coded.values], -1).astype(np.int32)


def numeric_labels(y: Any, name: Hashable = "y", *, first_row: int = 0) -> np.ndarray:
    """Return labels for regression as float64, with NaN for a missing one.

    Text is refused. So is a number past the range of a 32-bit float, since labels are sent in those, and
    since its square could overflow.
    """
    labels = numbers_or_codes(name, y, first_row)
    if isinstance(labels, Coded):
        if not all(map(is_number, labels.values)):
            raise InputError(
                f"regression predicts numbers, but the label, column {name!r}, has the classes "
                f"{listed(labels.values, 4)}"
            )
        labels = labels.recode(labels.values, np.nan)
    labels = np.array(labels, np.float64)
    _check_finite(name, labels, np.float32, first_row)
    return labels


def _intern(value: Hashable, codes: dict[Hashable, int], values: list[Hashable]) -> int:
    """Return a value's code, which is the next free one if the value is new."""
    code = codes.setdefault(value, len(values))
    if code == len(values):
        values.append(value)
    return code


def _overflows(numbers: np.ndarray, dtype: Any) -> bool:
    """Say whether any number is infinite, or would be as `dtype`."""
    if numbers.dtype.kind != "f":
        return False
    if numbers.dtype == dtype:
        return bool(np.isinf(numbers).any())
    # fmax and fmin skip NaN, and need no temporary array.
    high, low = (float(ufunc.reduce(numbers, axis=None, initial=0)) for ufunc in (np.fmax, np.fmin))
    return max(high, -low) > float(np.finfo(dtype).max)


def _check_finite(name: Hashable, column: np.ndarray, dtype: Any, first_row: int) -> None:
    if _overflows(column, dtype):
        row = int(np.argmax(np.abs(column) > np.finfo(dtype).max))
        what = "infinity" if np.isinf(column[row]) else f"{column[row]}, too large for {np.dtype(dtype)}"
        raise InputError(f"row {first_row + row} (counting from 0), column {name!r} holds {what}")
