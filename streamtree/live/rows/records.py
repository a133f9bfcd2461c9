"""Cuts a line of CSV or JSON into text cells, under the column names that the fleet declares.

The cutting is the file reader's own. What differs is that a node sees one line at a time: a bad line must
cost no other, and a header may come at any moment, as loggers repeat theirs when they restart.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from streamtree._errors import InputError
from streamtree._words import counted, listed
from streamtree.data.io.column_names import is_numbered, name_key
from streamtree.data.io.formats.dialect import Dialect, find_separator
from streamtree.data.io.formats.header import is_totals
from streamtree.data.io.formats.jsonl import json_records
from streamtree.data.io.values.numbers import as_number
from streamtree.live.fleet.file import InputSettings
from streamtree.live.rows.sources.lines import MOST_LINE_BYTES

_MOST_CACHED_CHARS = 200
_MOST_ID_CHARS = 200
_JSON = re.compile(r"\s*(?:\{|\[\s*\{)")
_WHOLE_NUMBER = re.compile(r"-?[0-9]+")

_log = logging.getLogger("streamtree")


class Record(NamedTuple):
    """The cells of one row, as text."""

    id: str | int | None  # a whole number in JSON stays one, so that its prediction names it the same way
    cells: Mapping[str, str | None]
    is_json: bool


class RecordReader:
    """Reads lines one by one. A line that begins with `{` or `[{` is JSON, and any other is CSV.

    A CSV line has the columns of the last header, or before any header those that the fleet declares. A
    header may itself have been cut short by a power cut, so the columns before it are kept until a row
    confirms it.
    """

    def __init__(self, settings: InputSettings, readings: Sequence[str], needs_labels: bool = True) -> None:
        self._columns = list(settings.columns or dict.fromkeys([*settings.time, *readings, settings.label]))
        self._former_columns = self._columns
        self._separator = settings.read._delimiter
        self._settings = settings
        self._readings = readings
        self._has_no_header = is_numbered(self._columns) or settings.read.header is False
        wanted = [*readings, settings.label, settings.id, *settings.time, *settings.node_columns]
        self._names = {*wanted, *settings.columns}
        self._names_by_key = {name_key(name): name for name in [*settings.columns, *wanted]}
        self._free_text = self._names - {*readings, settings.label, *settings.node_columns}
        self._quoted_id = re.compile(rf'"{re.escape(settings.id.rpartition(".")[2])}"\s*:\s*"', re.IGNORECASE)
        self._cached_name = lru_cache(maxsize=4_096)(self._find_declared_name)
        self._dialect = lru_cache(maxsize=None)(lambda separator: Dialect(separator, "the input"))
        needed = [*readings, settings.label] if needs_labels else readings
        if absent := [name for name in needed if name not in self._columns]:
            _log.warning("`columns` in [input] lacks %s, so a CSV line cannot bring it", listed(absent))

    def read(self, line: bytes) -> list[Record]:
        """Return a line's records: none for a header or an empty line. A bad line raises an `InputError`."""
        if len(line) > MOST_LINE_BYTES:
            raise InputError(f"it is longer than {MOST_LINE_BYTES:,} bytes")
        encoding = self._settings.read.encoding
        try:
            text = line.decode(encoding).removeprefix("\ufeff").rstrip("\r\n")
        except UnicodeError:
            raise InputError(f"it is not {encoding}; see `encoding` in [input.read]") from None
        if not text.strip(" \t,;"):
            return []
        return self._from_json(text) if _JSON.match(text) else self._from_csv(text)

    def state(self) -> dict[str, Any]:
        return {
            "columns": self._columns,
            "former_columns": self._former_columns,
            "separator": self._separator,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._columns = state["columns"]
        self._former_columns = state["former_columns"] or self._former_columns
        self._separator = state["separator"]

    def _from_json(self, text: str) -> list[Record]:
        records = []
        for cells in json_records(text):
            if "\\u" in text and not all(map(_is_unicode, cells.values())):
                raise InputError("it has half of a surrogate pair, which is no character")
            if not self._names.issuperset(cells):
                cells = {self._declared_name(name): cell for name, cell in cells.items()}
            row_id = self._id_in(cells)
            is_number = row_id and _WHOLE_NUMBER.fullmatch(row_id) and not self._quoted_id.search(text)
            records.append(Record(int(row_id) if row_id and is_number else row_id, cells, is_json=True))
        return records

    def _from_csv(self, text: str) -> list[Record]:
        separator = self._separator
        cells = [] if separator is None else self._dialect(separator).cells(text, 1)
        is_usual = len(cells) in (len(self._columns), len(self._former_columns))
        if not is_usual and self._settings.read.separator is None:
            separator = find_separator(text + "\n")
            cells = self._dialect(separator).cells(text, 1)
        if self._is_header(cells):
            self._take_header([self._declared_name(cell) for cell in cells])
            self._separator = separator
            return []
        columns = self._columns_for(cells)
        self._separator = separator
        if len(columns) > 2 and columns[0] in self._free_text and is_totals(cells[0]):
            raise InputError("it is a row of totals")
        named = dict(zip(columns, cells, strict=False))
        return [Record(self._id_in(named), named, is_json=False)]

    def _columns_for(self, cells: list[str]) -> list[str]:
        """Return the columns that a row fits: the last header's, or else those before that header."""
        if _fits(cells, self._columns):
            # A header that is the start of the former one is never confirmed, as a cut row would fit it too.
            if self._columns != self._former_columns[: len(self._columns)]:
                self._former_columns = self._columns
            return self._columns
        if _fits(cells, self._former_columns):
            return self._former_columns
        raise InputError(f"it has {counted(len(cells), 'cell')}, and the columns are {listed(self._columns)}")

    def _is_header(self, cells: list[str]) -> bool:
        """Return whether most of the cells, or of the readings, are names, and no other cell is a number."""
        if self._has_no_header:
            return False
        # Most lines fail here, quickly. A name that is a number is no evidence, as a reading may equal it.
        if not any(_is_word(cell) and self._declared_name(cell) in self._names for cell in cells):
            return False
        names = [self._declared_name(cell) for cell in cells]
        if any(name not in self._names and as_number(name) is not None for name in names):
            return False
        n_named = len(self._names.intersection(names))
        return n_named > 1 and 2 * n_named > min(len(cells), len(self._readings))

    def _take_header(self, columns: list[str]) -> None:
        if twice := [name for name in self._names if columns.count(name) > 1]:
            raise InputError(f"it is a header with two columns named {twice[0]!r}")
        *whole, last = columns
        for known in (self._columns, self._former_columns):
            rest = known[len(whole) :] if known[: len(whole)] == whole else []
            is_other_name = rest and rest[0] in self._names and last not in self._names
            if is_other_name and name_key(rest[0]).startswith(name_key(last)) and (last or len(rest) == 1):
                raise InputError(f"it is a header that is cut short in the name {rest[0]!r}")
        absent = [name for name in self._readings if name not in columns]
        if absent and columns != self._columns:
            _log.warning("the header lacks %s, which will count as missing", listed(absent))
        self._columns = columns

    def _id_in(self, cells: Mapping[str, str | None]) -> str | None:
        row_id = (cells.get(self._settings.id) or "").strip()
        if len(row_id) > _MOST_ID_CHARS:
            raise InputError(f"its id is longer than {_MOST_ID_CHARS} characters")
        return row_id or None

    def _declared_name(self, name: str) -> str:
        """Return the declared spelling of a name, or else the name itself."""
        return self._cached_name(name) if len(name) <= _MOST_CACHED_CHARS else self._find_declared_name(name)

    def _find_declared_name(self, name: str) -> str:
        return name if name in self._names else self._names_by_key.get(name_key(name), name)


def _fits(cells: list[str], columns: list[str]) -> bool:
    return len(cells) >= len(columns) and not any(cell.strip() for cell in cells[len(columns) :])


def _is_word(cell: str) -> bool:
    return not cell.lstrip("+-").replace(".", "", 1).isdigit()


def _is_unicode(cell: str | None) -> bool:
    return cell is None or re.search("[\ud800-\udfff]", cell) is None
