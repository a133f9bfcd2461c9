"""Turns text cells into numbers and codes under the fleet's schema, with the file reader's parsers.

Those parsers work on whole columns, and refuse a column that has one bad cell. A node must lose only that
cell's row, so it halves a refused column until it has found the cell.
"""

import logging
import math
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.columns import seconds
from streamtree.data.io.blocks import Block
from streamtree.data.io.values.cells import ADVICE, MISSING, ColumnParser
from streamtree.data.io.values.times import time_seconds
from streamtree.data.options import ReadOptions
from streamtree.data.spelling import UNSEEN, Matcher
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.limits import Complaints
from streamtree.live.rows.records import Record

# Rows may travel as 32-bit floats, so every protocol learns from numbers that fit one.
_LARGEST_READING = 1e37
# In place of the file reader's advice, which names flags that a node does not have.
_ADVICE = "If it stands for no reading, add it to `missing` in [input.read]"

_Parse = Callable[[Sequence[Record]], np.ndarray]


class Row(NamedTuple):
    """One record, decoded."""

    id: str | int | None
    readings: list[float] | None  # None if the record only brings the label of an earlier row
    label: float  # a class's code, or a number; NaN if there is none
    time_s: float  # NaN unless the lags or the horizon need it


class _Numbers:
    """Parses a column of numbers. As in a file, true is 1, false is 0, and a date is its seconds."""

    def __init__(self, name: str, options: ReadOptions) -> None:
        self._name = name
        self._new_parser = partial(ColumnParser, name, options, "value")
        self._parser = self._new_parser()

    def __call__(self, records: Sequence[Record]) -> np.ndarray:
        cells = _column(records, self._name)
        try:
            values = self._parser.parse(cells, _no_place)
        except InputError:
            if len(cells) > 1:
                raise
            # A parser holds to the first decimal mark that it met, and one odd line must not decide for ever.
            parser = self._new_parser()
            values = parser.parse(cells, _no_place)
            self._parser = parser
        is_date = pa.types.is_timestamp(values.type)
        numbers = seconds(values) if is_date else values.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if (np.abs(numbers) > _LARGEST_READING).any():
            raise InputError(f"column {self._name!r} holds {numbers[0]:g}, which is too large a reading")
        return numbers


class _Codes:
    """Parses a column of categories into their codes, with NaN for missing and `UNSEEN` for undeclared."""

    def __init__(self, name: str, known: Sequence[Hashable], options: ReadOptions) -> None:
        self._name = name
        self._matcher = Matcher(known)
        self._parser = ColumnParser(name, options, "nominal" if set(known) & set(MISSING) else "category")

    def __call__(self, records: Sequence[Record]) -> np.ndarray:
        values = self._parser.parse(_column(records, self._name), _no_place).to_pylist()
        codes = {value: math.nan if value is None else self._matcher.code_of(value) for value in set(values)}
        return np.array([codes[value] for value in values], np.float64)


class RowDecoder:
    """Decodes records of one format. An undeclared category is missing, and so is an unusable label."""

    def __init__(self, fleet: Fleet, index: int, counts: Counter[str], *, is_json: bool) -> None:
        settings = self._settings = fleet.file.input
        self._counts = counts
        self._complaints = Complaints()
        # A number in JSON has a decimal point, whatever the fleet's CSV lines have.
        options = msgspec.structs.replace(settings.read, decimal=None) if is_json else settings.read
        schema = fleet.deployment.schema
        self._readings: dict[str, _Parse] = {
            name: _Numbers(name, options) if known is None else _Codes(name, known, options)
            for name, known in zip(map(str, fleet.readings), schema.categories, strict=False)
        }
        self._classes = schema.classes
        self._label: _Parse = (
            _Codes(settings.label, schema.classes, options)
            if schema.classes
            else _Numbers(settings.label, options)
        )
        self._node = None if settings.node is None else _Codes(settings.node, fleet.names, options)
        self._index = index

    def decode(self, records: Sequence[Record]) -> list[Row | InputError | None]:
        """Return for each record its row, or why it is bad, or None if it names another node."""
        errors: dict[int, InputError] = {}
        is_own = np.ones(len(records), bool)
        if self._node is not None:
            nodes = _parsed(self._node, records, errors)
            is_own = np.isnan(nodes) | (nodes == self._index)
        own = [at for at in np.flatnonzero(is_own).tolist() if at not in errors]
        rows = dict(zip(own, self._decode_own([records[at] for at in own]), strict=True)) | errors
        return [rows.get(at) for at in range(len(records))]

    def _decode_own(self, records: list[Record]) -> Iterator[Row | InputError]:
        errors: dict[int, InputError] = {}
        label_errors: dict[int, InputError] = {}
        time_errors: dict[int, InputError] = {}
        readings = np.column_stack([self._reading(name, records, errors) for name in self._readings]).tolist()
        labels = _parsed(self._label, records, label_errors).tolist()
        needs_time = self._settings.forecast.interval_s is not None
        times_s = _parsed(self._times_s, records, time_errors).tolist() if needs_time else None
        for at, record in enumerate(records):
            label = labels[at]
            if self._classes and label == UNSEEN:
                shown = str(record.cells[self._settings.label])[:60]
                label_errors[at] = InputError(f"{shown!r} is none of the classes {listed(self._classes)}")
                label = math.nan
            has_no_readings = not any(map(record.cells.get, self._readings))
            if has_no_readings and record.id is not None and (at in label_errors or not math.isnan(label)):
                yield label_errors.get(at) or Row(record.id, None, label, math.nan)
            elif has_no_readings and record.cells.keys().isdisjoint(self._readings):
                yield InputError(f"it has none of the columns {listed(list(self._readings))}")
            elif error := errors.get(at) or time_errors.get(at):
                yield error
            else:
                if at in label_errors:
                    self._counts["labels_unusable"] += 1
                    self._complaints.warn(f"a row is predicted, and not learned: {label_errors[at]}")
                yield Row(record.id, readings[at], label, math.nan if times_s is None else times_s[at])

    def _reading(self, name: str, records: list[Record], errors: dict[int, InputError]) -> np.ndarray:
        parse = self._readings[name]
        values = _parsed(parse, records, errors)
        if isinstance(parse, _Codes):
            for at in np.flatnonzero(values == UNSEEN).tolist():
                values[at] = math.nan
                self._counts["undeclared_categories"] += 1
                shown = str(records[at].cells[name])[:60]
                self._complaints.warn(
                    f"{shown!r} is no declared category of {name!r}, so it counts as missing"
                )
        return values

    def _times_s(self, records: Sequence[Record]) -> np.ndarray:
        columns: dict[Hashable, pa.Array] = {name: _column(records, name) for name in self._settings.time}
        if any(column.null_count for column in columns.values()):
            raise InputError("it has no time")
        with _without_remarks():
            return time_seconds([Block(columns, "its time", np.ones(len(records), int))], self._settings.read)


def _parsed(
    parse: _Parse, records: Sequence[Record], errors: dict[int, InputError], first: int = 0
) -> np.ndarray:
    """Parse one column of the records. A bad cell gives NaN, and an entry in `errors` under its position."""
    try:
        return parse(records) if records else np.empty(0)
    except InputError as error:
        if len(records) == 1:
            errors.setdefault(first, InputError(str(error).removeprefix(", ").replace(ADVICE, _ADVICE)))
            return np.array([math.nan])
    half = len(records) // 2
    return np.concatenate(
        [_parsed(parse, records[:half], errors, first), _parsed(parse, records[half:], errors, first + half)]
    )


def _column(records: Sequence[Record], name: str) -> pa.Array:
    return pa.array([record.cells.get(name) for record in records], pa.string())


def _no_place(row: int) -> str:
    """Stand in for the file and line that a parser's message begins with, which the intake adds itself."""
    return ""


@contextmanager
def _without_remarks() -> Iterator[None]:
    """Hold back what the file reader logs once for a file, since a node would repeat it for every row."""

    def is_not_the_readers(record: logging.LogRecord) -> bool:
        return record.thread != thread

    thread = threading.get_ident()
    log = logging.getLogger("streamtree")
    log.addFilter(is_not_the_readers)
    try:
        yield
    finally:
        log.removeFilter(is_not_the_readers)
