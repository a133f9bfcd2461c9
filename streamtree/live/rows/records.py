"""A line of CSV or of JSON, as cells under the names that the fleet declares."""

import logging
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec

from streamtree._errors import InputError
from streamtree._words import counted, listed
from streamtree.data.io.column_names import is_numbered, name_key
from streamtree.data.io.formats.dialect import Dialect, find_separator
from streamtree.data.io.values.numbers import as_number
from streamtree.live.fleet.file import InputSettings
from streamtree.live.rows.sources import MOST_LINE_BYTES

Record = dict[str, Any]

_MOST_REMEMBERED_CHARS = 200
_STRING_OR_NAN = re.compile(r'"(?:[^"\\]|\\.)*+"?|NaN')

_log = logging.getLogger("streamtree")


class RecordReader:
    """Reads one line at a time, so that a bad line costs no other. A line that begins with { is JSON.

    A CSV line has the `columns` of the last header, or before any header those that the fleet declares.
    A header may come at any time, as loggers repeat theirs when they restart. Names are matched in any case.
    """

    def __init__(self, settings: InputSettings, readings: Sequence[str]) -> None:
        self.columns = list(settings.columns or dict.fromkeys([*settings.time, *readings, settings.label]))
        self.separator = settings.read._delimiter
        self._settings = settings
        self._readings = readings
        self._has_no_header = is_numbered(self.columns) or settings.read.header is False
        self._encoding = "utf-8-sig" if settings.read.encoding == "utf-8" else settings.read.encoding
        wanted = [*readings, settings.label, settings.id, *settings.time, *filter(None, [settings.node])]
        self._names = {*wanted, *settings.columns}
        self._names_by_key = {name_key(name): name for name in [*settings.columns, *wanted]}
        self._remembered = lru_cache(maxsize=4_096)(self._find_declared)
        self._dialect = lru_cache(maxsize=None)(lambda separator: Dialect(separator, "the input"))
        if absent := [name for name in (*readings, settings.label) if name not in self.columns]:
            _log.warning("`columns` in [input] lacks %s, so a CSV line cannot bring it", listed(absent))

    def read(self, line: bytes) -> Record | None:
        """None for a header or an empty line. A bad line raises an `InputError`."""
        if len(line) > MOST_LINE_BYTES:
            raise InputError(f"it is longer than {MOST_LINE_BYTES:,} bytes")
        try:
            text = line.decode(self._encoding).rstrip("\r\n")
        except UnicodeError:
            raise InputError(
                f"it is not {self._settings.read.encoding}; see `encoding` in [input.read]"
            ) from None
        if not text.strip(" \t,;"):
            return None
        return self._from_json(text) if text.lstrip().startswith("{") else self._from_csv(text)

    def _from_json(self, text: str) -> Record:
        try:
            fields = _decoded_json(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"it is no JSON object ({error})") from None
        return fields if self._names.issuperset(fields) else {self._declared(k): v for k, v in fields.items()}

    def _from_csv(self, text: str) -> Record | None:
        separator = self.separator
        cells = [] if separator is None else self._dialect(separator).cells(text, 1)
        if len(cells) != len(self.columns) and self._settings.read.separator is None:
            separator = find_separator(text + "\n")
            cells = self._dialect(separator).cells(text, 1)
        if self._is_header(cells):
            self.separator = separator
            self._take_header([self._declared(cell) for cell in cells])
            return None
        if len(cells) < len(self.columns) or any(cell.strip() for cell in cells[len(self.columns) :]):
            raise InputError(
                f"it has {counted(len(cells), 'cell')}, and the columns are {listed(self.columns)}"
            )
        self.separator = separator
        return dict(zip(self.columns, cells, strict=False))

    def _is_header(self, cells: list[str]) -> bool:
        """Whether most of the cells, or of the readings, are named, and no other cell is a number."""
        if self._has_no_header:
            return False
        # Most lines fail here, quickly. A name that is a number is no evidence, as a reading may equal it.
        named = {name for cell in cells if _is_word(cell) and (name := self._declared(cell)) in self._names}
        if not named:
            return False
        names = [self._declared(cell) for cell in cells]
        if any(name not in self._names and as_number(name) is not None for name in names):
            return False
        n_named = len(self._names.intersection(names))
        return n_named > 1 and 2 * n_named > min(len(cells), len(self._readings))

    def _take_header(self, columns: list[str]) -> None:
        if twice := [name for name in self._names if columns.count(name) > 1]:
            raise InputError(f"it is a header with two columns named {twice[0]!r}")
        absent = [name for name in self._readings if name not in columns]
        if absent and columns != self.columns:
            _log.warning("the header lacks %s, which will count as missing", listed(absent))
        self.columns = columns

    def _declared(self, name: str) -> str:
        """The declared spelling of a name, or else its own."""
        return self._remembered(name) if len(name) <= _MOST_REMEMBERED_CHARS else self._find_declared(name)

    def _find_declared(self, name: str) -> str:
        return name if name in self._names else self._names_by_key.get(name_key(name), name)


def _decoded_json(text: str) -> Record:
    """Python's `json.dumps` writes a missing reading as NaN, which is no JSON."""
    if "NaN" in text:
        text = _STRING_OR_NAN.sub(lambda found: '"NaN"' if found[0] == "NaN" else found[0], text)
    return msgspec.json.decode(text)


def _is_word(cell: str) -> bool:
    return not cell.lstrip("+-").replace(".", "", 1).isdigit()
