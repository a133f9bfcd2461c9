"""Turns text cells into numbers and codes under the fleet's schema, with the file reader's parsers.

Those parsers work on whole columns, and refuse a column that has one bad cell. A node must lose only that
cell's row, so it halves a refused column until it has found the cell.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.columns import seconds
from streamtree.data.io.blocks import Block
from streamtree.data.io.node_names import JOINED, joined_name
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

_Parse = Callable[[pa.Array], np.ndarray]
_Errors = dict[int, InputError]  # by position


class DecodedRows(NamedTuple):
    """Some records as arrays. A record without readings only brings the label of an earlier row."""

    ids: np.ndarray  # of objects: text, a whole number, or None
    has_readings: np.ndarray
    readings: np.ndarray
    labels: np.ndarray  # codes of classes, or numbers; NaN where there is none
    time_s: np.ndarray  # NaN unless the lags, the horizon or the calendar need it
    time_texts: np.ndarray  # of objects: the time as the row has it, or else empty

    def take(self, which: slice | np.ndarray) -> "DecodedRows":
        return DecodedRows(*(values[which] for values in self))


class _Numbers:
    """Parses a column of numbers. As in a file, true is 1, false is 0, and a date is its seconds."""

    def __init__(self, name: str, options: ReadOptions) -> None:
        self._name = name
        self._new_parser = partial(ColumnParser, name, options, "value")
        self._parser = self._new_parser()

    def __call__(self, cells: pa.Array) -> np.ndarray:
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
        numbers = seconds(values) if is_date else np.asarray(values, np.float64)
        if (np.abs(numbers) > _LARGEST_READING).any():
            raise InputError(f"column {self._name!r} holds {numbers[0]:g}, which is too large a reading")
        return numbers


class _Codes:
    """Parses a column of categories into their codes, with NaN for missing and `UNSEEN` for undeclared."""

    def __init__(self, name: str, known: Sequence[Hashable], options: ReadOptions) -> None:
        self._matcher = Matcher(known)
        self._parser = ColumnParser(name, options, "nominal" if set(known) & set(MISSING) else "category")

    def __call__(self, cells: pa.Array) -> np.ndarray:
        coded = cells.dictionary_encode(null_encoding="encode")
        values = self._parser.parse(coded.dictionary, _no_place).to_pylist()
        codes = [math.nan if value is None else self._matcher.code_of(value) for value in values]
        return np.array(codes, np.float64)[coded.indices.to_numpy()]


class _Column:
    """One declared column, of categories if they are `known`, and otherwise of numbers."""

    def __init__(self, name: str, known: Sequence[Hashable] | None, options: ReadOptions) -> None:
        self.name = name
        self.is_categorical = known is not None
        # A number in JSON has a decimal point, whatever the fleet's CSV lines have.
        by_format = {False: options, True: msgspec.structs.replace(options, decimal=None)}
        self._parsers: dict[bool, _Parse] = {
            is_json: _Numbers(name, options) if known is None else _Codes(name, known, options)
            for is_json, options in by_format.items()
        }

    def parse(self, table: "_Table", errors: _Errors) -> np.ndarray:
        """Return the value of each record. A bad cell gives NaN, and an entry in `errors`."""
        values = np.full(len(table.cells), np.nan)
        for is_json, rows in table.wanted_rows(errors).items():
            cells = table.cells.field(self.name)
            cells = cells if len(rows) == len(cells) else cells.take(rows)
            try:
                values[rows] = self._parsers[is_json](cells)
            except InputError:
                # A failed sensor often repeats one bad cell, so each different cell is tried only once.
                coded = cells.dictionary_encode(null_encoding="encode")
                distinct, bad = _parse_by_halves(self._parsers[is_json], coded.dictionary)
                codes = coded.indices.to_numpy()
                values[rows] = distinct[codes]
                errors |= {
                    row: bad[code] for row, code in zip(rows.tolist(), codes, strict=True) if code in bad
                }
        return values


class _Table:
    """The records' cells as Arrow columns, and which records are still worth parsing."""

    def __init__(self, records: Sequence[Record], columns: pa.StructType) -> None:
        self.cells = pa.array([record.cells for record in records], columns)
        self.is_json = np.array([record.is_json for record in records], bool)
        self.is_wanted = np.ones(len(records), bool)

    def wanted_rows(self, errors: _Errors) -> dict[bool, np.ndarray]:
        """Return the positions of the wanted records that have no error, by whether they are JSON."""
        is_open = self.is_wanted.copy()
        is_open[list(errors)] = False
        found = {False: np.flatnonzero(is_open & ~self.is_json), True: np.flatnonzero(is_open & self.is_json)}
        return {is_json: rows for is_json, rows in found.items() if len(rows)}


class RowDecoder:
    """Decodes one node's records. An undeclared category is missing, and so is an unusable label."""

    def __init__(self, fleet: Fleet, index: int, counts: Counter[str]) -> None:
        settings = self._settings = fleet.file.input
        schema = fleet.deployment.schema
        self._counts = counts
        self._complaints = Complaints()
        self._index = index
        self._classes = schema.classes
        self._names = [str(name) for name in fleet.readings]
        self._readings = [
            _Column(name, known, settings.read)
            for name, known in zip(self._names, schema.categories, strict=False)
        ]
        classes = schema.classes if settings.forecast.above is None else None
        self._label = _Column(settings.label, classes or None, settings.read)
        node = JOINED if len(settings.node_columns) > 1 else next(iter(settings.node_columns), None)
        self._node = None if node is None else _Column(node, fleet.names, settings.read)
        self._interval_s = settings.forecast.of_node(fleet.names[index]).interval_s
        names = dict.fromkeys([*self._names, settings.label, *settings.time, node or settings.label])
        self._columns = pa.struct([(name, pa.string()) for name in names])

    def decode(self, records: Sequence[Record], last_time_s: float) -> tuple[DecodedRows, _Errors]:
        """Return this node's good records, and the errors of bad ones. `last_time_s` is the last row's."""
        if len(columns := self._settings.node_columns) > 1:
            records = [
                record._replace(cells={**record.cells, JOINED: joined_name(map(record.cells.get, columns))})
                for record in records
            ]
        table = _Table(records, self._columns)
        errors: _Errors = {}
        if self._node is not None:
            nodes = self._node.parse(table, errors)
            table.is_wanted = np.isnan(nodes) | (nodes == self._index)
            self._counts["rows_of_other_nodes"] += int((~table.is_wanted).sum())
        readings = np.column_stack([self._parse_reading(column, table, errors) for column in self._readings])
        labels, label_errors = self._parse_labels(table)

        has_readings = np.ones(len(records), bool)
        for at in np.flatnonzero(table.is_wanted & np.isnan(readings).all(axis=1)).tolist():
            row_id, cells, _ = records[at]
            if any(map(cells.get, self._names)):
                continue
            if row_id is not None and at in label_errors:
                errors[at] = label_errors[at]
            elif row_id is not None and not np.isnan(labels[at]):
                has_readings[at] = False
            elif cells.keys().isdisjoint(self._names):
                errors[at] = InputError(f"it has none of the columns {listed(self._names)}")
        table.is_wanted[list(errors)] = False

        time_s = np.full(len(records), np.nan)
        needs_times = self._interval_s is not None or self._settings.forecast.calendar is not None
        if needs_times and len(timed := np.flatnonzero(table.is_wanted & has_readings)):
            time_s[timed], bad = self._parse_times(table.cells.take(timed), last_time_s)
            errors |= {int(timed[at]): error for at, error in bad.items()}
            table.is_wanted[list(errors)] = False
        for at in sorted(label_errors.keys() - errors.keys()):
            self._counts["labels_unusable"] += 1
            self._complaints.warn(f"a row is predicted, and not learned: {label_errors[at]}")
        ids = np.array([record.id for record in records], object)
        time_texts = np.full(len(records), "", object)
        if self._settings.time and not needs_times:
            time_texts[:] = [" ".join(filter(None, map(r.cells.get, self._settings.time))) for r in records]
        rows = DecodedRows(ids, has_readings, readings, labels, time_s, time_texts)
        return rows.take(table.is_wanted), errors

    def _parse_reading(self, column: _Column, table: _Table, errors: _Errors) -> np.ndarray:
        values = column.parse(table, errors)
        for _, shown in _take_undeclared(column, values, table):
            self._counts["undeclared_categories"] += 1
            self._complaints.warn(
                f"{shown} is no declared category of {column.name!r}, so it counts as missing"
            )
        return values

    def _parse_labels(self, table: _Table) -> tuple[np.ndarray, _Errors]:
        errors: _Errors = {}
        labels = self._label.parse(table, errors)
        for at, shown in _take_undeclared(self._label, labels, table):
            errors[at] = InputError(f"{shown} is none of the classes {listed(self._classes)}")
        return self._settings.forecast.thresholded(labels), errors

    def _parse_times(self, cells: pa.StructArray, last_s: float) -> tuple[np.ndarray, _Errors]:
        def parse(cells: pa.StructArray) -> np.ndarray:
            nonlocal last_s
            columns: dict[Hashable, pa.Array] = {name: cells.field(name) for name in self._settings.time}
            if any(column.null_count for column in columns.values()):
                raise InputError("it has no time")
            block = Block(columns, "its time", np.ones(len(cells), int))
            time_s = time_seconds([block], self._settings.read, last_s=last_s, interval_s=self._interval_s)
            last_s = time_s[-1]
            return time_s

        return _parse_by_halves(parse, cells)


def _parse_by_halves(parse: _Parse, cells: pa.Array) -> tuple[np.ndarray, _Errors]:
    """Return the cells' values, with NaN for each bad one, and the errors of those."""
    try:
        return parse(cells), {}
    except InputError as error:
        if len(cells) == 1:
            return np.array([np.nan]), {0: InputError(str(error).removeprefix(", ").replace(ADVICE, _ADVICE))}
    half = len(cells) // 2
    first, first_errors = _parse_by_halves(parse, cells[:half])
    second, second_errors = _parse_by_halves(parse, cells[half:])
    errors = first_errors | {half + at: error for at, error in second_errors.items()}
    return np.concatenate([first, second]), errors


def _take_undeclared(column: _Column, values: np.ndarray, table: _Table) -> list[tuple[int, str]]:
    """Make each undeclared category missing in `values`, and return its position and its quoted cell."""
    found = np.flatnonzero(values == UNSEEN).tolist() if column.is_categorical else []
    values[found] = np.nan
    return [(at, repr(table.cells.field(column.name)[at].as_py()[:60])) for at in found]


def _no_place(row: int) -> str:
    """Stand in for the file and line that a parser's message begins with, which the intake adds itself."""
    return ""
