"""A record's cells, as numbers and codes under the declared schema."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.columns import seconds
from streamtree.data.io.blocks import Block
from streamtree.data.io.values.cells import ADVICE, MISSING, ColumnParser, is_blank
from streamtree.data.io.values.dates import COMPACT, look_like_dates
from streamtree.data.io.values.times import SECONDS_IN, time_seconds
from streamtree.data.options import ReadOptions
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.limits import Complaints
from streamtree.live.rows.records import Record

# Rows may travel as 32-bit floats, so every protocol learns from numbers that fit one.
_LARGEST_READING = 1e37
_MOST_ID_CHARS = 200
# In place of the file reader's, which names flags that a node does not have.
_ADVICE = "If it stands for no reading, add it to `missing` in [input.read]"
_TRUTHS = {"true": 1.0, "false": 0.0}


class Row(NamedTuple):
    """One record, decoded."""

    id: str | int | None
    readings: list[float] | None  # None if the record only brings the label of an earlier row
    label: float  # a class's code, or a number; NaN if there is none
    time_s: float  # NaN unless the lags or the horizon need it


class _Numbers:
    """Reads a numeric column's cells: plain numbers quickly, and the rest as a file's would be."""

    def __init__(self, name: str, options: ReadOptions) -> None:
        self._name = name
        self._numbers = ColumnParser(name, options, "number")
        self._dates = ColumnParser(name, options, "date")
        self._missing = {*options.missing, *(_plain_number(word) for word in options.missing)} - {None}
        self._may_group_by_points = options.decimal == ","

    def __call__(self, cell: Any) -> float:
        number = self._from_text(cell.strip()) if isinstance(cell, str) else _json_number(self._name, cell)
        if number in self._missing:
            return math.nan
        if abs(number) > _LARGEST_READING:
            raise InputError(f"column {self._name!r} holds {str(cell)[:60]}, which is too large a reading")
        return number

    def _from_text(self, cell: str) -> float:
        if not self._may_group_by_points and (number := _plain_number(cell)) is not None:
            return number
        if is_blank(cell) or cell in self._missing:
            return math.nan
        if cell.lower() in _TRUTHS:
            return _TRUTHS[cell.lower()]
        cells = pa.array([cell])
        if look_like_dates(cells)[0]:
            return float(seconds(self._dates.parse(cells, _nowhere))[0])
        try:
            number = self._numbers.parse(cells, _nowhere)[0].as_py()
        except InputError as error:
            raise InputError(str(error).replace(ADVICE, _ADVICE)) from None
        self._may_group_by_points |= "," in cell
        return math.nan if number is None else number


class _Codes:
    """Finds a cell among declared values: as it is written, or else in another case or as an equal number."""

    def __init__(self, values: Sequence[Hashable], options: ReadOptions) -> None:
        self._exact = {str(value): code for code, value in enumerate(values)}
        spellings = [_loosely(str(value)) for value in values]
        uses = Counter(spellings)
        self._loose = {spelling: code for code, spelling in enumerate(spellings) if uses[spelling] == 1}
        self._missing = {*MISSING, *options.missing}

    def find(self, cell: Any) -> float | None:
        """A code, or NaN for a missing cell, or None for an undeclared value."""
        text = "" if cell is None else str(cell).strip()
        if text in self._exact:
            return self._exact[text]
        return math.nan if text in self._missing else self._loose.get(_loosely(text))


class RowDecoder:
    """An undeclared category counts as missing. A cell that makes no sense raises an `InputError`."""

    def __init__(self, fleet: Fleet, index: int, counts: Counter[str]) -> None:
        self._settings = fleet.file.input
        self._counts = counts
        self._complaints = Complaints()
        options = self._settings.read
        schema = fleet.deployment.schema
        self._readers: dict[str, Callable[[Any], float]] = {}
        for name, known in zip(map(str, fleet.readings), schema.categories, strict=False):
            if known is None:
                self._readers[name] = _Numbers(name, options)
            else:
                self._readers[name] = partial(self._category, name, _Codes(known, options))
        self._is_regression = schema.regression
        self._classes = schema.classes
        self._class_codes = _Codes(schema.classes, options)
        self._target = _Numbers(self._settings.label, options)
        self._nodes = _Codes(fleet.names, options)
        self._index = index
        self._needs_time = self._settings.forecast.interval_s is not None

    def is_another_nodes(self, record: Record) -> bool:
        """Whether the record names a node that is not this one."""
        if self._settings.node is None:
            return False
        found = self._nodes.find(record.get(self._settings.node))
        return found is None or (found != self._index and not math.isnan(found))

    def decode(self, record: Record) -> Row:
        settings = self._settings
        row_id = _checked_id(record.get(settings.id))
        label = self._label(record.get(settings.label))
        cells = [record.get(name) for name in self._readers]
        has_no_readings = all(cell is None or cell == "" for cell in cells)
        if has_no_readings and row_id is not None and not math.isnan(label):
            return Row(row_id, None, label, math.nan)
        if has_no_readings and record.keys().isdisjoint(self._readers):
            raise InputError(f"it has none of the columns {listed(list(self._readers))}")
        readings = [read(cell) for read, cell in zip(self._readers.values(), cells, strict=True)]
        return Row(row_id, readings, label, self._time_s(record) if self._needs_time else math.nan)

    def _category(self, name: str, codes: _Codes, cell: Any) -> float:
        if (code := codes.find(cell)) is not None:
            return code
        self._counts["undeclared_categories"] += 1
        self._complaints.warn(
            f"{str(cell)[:60]!r} is no declared category of {name!r}, so it counts as missing"
        )
        return math.nan

    def _label(self, cell: Any) -> float:
        if self._is_regression:
            return self._target(cell)
        if (code := self._class_codes.find(cell)) is None:
            raise InputError(f"its label, {str(cell)[:60]!r}, is none of the classes {listed(self._classes)}")
        return code

    def _time_s(self, record: Record) -> float:
        options = self._settings.read
        cells = {name: str(record.get(name, "")).strip() for name in self._settings.time}
        first, *others = cells.values()
        is_compact_date = options.time_unit is None and re.search(COMPACT, first)
        if not others and not is_compact_date and (number := _plain_number(first)) is not None:
            return number * SECONDS_IN[options.time_unit or "s"]
        columns: dict[Hashable, Any] = {name: pa.array([cell]) for name, cell in cells.items()}
        return float(time_seconds([Block(columns, "its time", np.ones(1, int), "row")], options)[0])


def _plain_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def _json_number(name: str, cell: Any) -> float:
    if cell is None:
        return math.nan
    if not isinstance(cell, int | float):
        raise InputError(f"column {name!r} holds {msgspec.json.encode(cell).decode()[:60]}, and not a number")
    return float(cell) if abs(cell) <= _LARGEST_READING else math.inf


def _loosely(text: str) -> str | float:
    folded = unicodedata.normalize("NFC", text).casefold()
    number = _plain_number(folded)
    return _TRUTHS.get(folded, folded) if number is None else number


def _checked_id(cell: Any) -> str | int | None:
    if cell is None or cell == "":
        return None
    if isinstance(cell, list | dict) or len(str(cell)) > _MOST_ID_CHARS:
        raise InputError(f"its id is no number or text of up to {_MOST_ID_CHARS} characters")
    return cell if type(cell) is int else str(cell).strip()


def _nowhere(row: int) -> str:
    return "it has a bad cell"
