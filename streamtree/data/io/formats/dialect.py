"""How delimited text is cut into cells: its separator and its quotes."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TextIO

from streamtree._errors import InputError
from streamtree.data.io.blocks import Line
from streamtree.data.io.formats.header import SAMPLE_ROWS, is_filler

SEPARATORS = "\t;|,"  # A comma loses a tie, as it may be the decimal mark.
SPACES = " "  # as a separator, any run of spaces and tabs
MAX_CELL_CHARS = 1 << 26
_SAMPLE_CHARS = 1 << 17


def whole_lines(file: TextIO, size: int) -> str:
    """Read about `size` more characters of `file`, up to the end of a line or of the file."""
    return file.read(size) + file.readline()


def ended(text: str) -> str:
    """Return `text` with a line feed at its end, unless it is empty."""
    return text + "\n" if text and not text.endswith("\n") else text


class Dialect:
    """Cuts the text of one file into cells. `quoted` turns false if its quotes prove to be plain text."""

    def __init__(self, separator: str, origin: str) -> None:
        self.separator = separator
        self.origin = origin
        self.quoted = True
        edge = re.escape(separator) + r"\n"
        opening = f'(?:(?<![^{edge}])|(?<=[{edge}] ))"'
        inside = '(?:[^"]++|"")*+'
        closed = rf'{inside}" *+(?=[{edge}])|(?:[^"\n]++|"")*+"'
        self._unclosed = re.compile(f'"{inside}')
        # Matches as far as each quote that opens a cell is closed: at the cell's end, or on the same line.
        self._sound = re.compile(f'(?:[^"]++|{opening}(?:{closed})|(?!{opening})")*+')

    def complete(self, text: str, file: TextIO, line: int) -> str:
        """Return `text`, extended from `file` if it ends inside a quoted cell. `line` is where it starts."""
        end = 0
        while self.quoted and '"' in text:
            sound = self._sound.match(text, end)
            if sound is None or (end := sound.end()) == len(text):
                break
            is_open = self._unclosed.fullmatch(text, end) and len(text) - end < MAX_CELL_CHARS
            if is_open and (more := ended(whole_lines(file, len(text) - end))):
                text += more
            elif self.separator == "\t":
                self.quoted = False  # many programs write tab-separated text with its quotes as they come
            else:
                line += text.count("\n", 0, end)
                raise InputError(
                    f"{self.origin}, line {line}: a quote opens a cell, and does not close it; "
                    "if a power cut did that, see --skip-bad-lines"
                )
        return text

    def rows(self, text: str, first_line: int, *, lone_cells: bool = False) -> Iterator[Line]:
        """Yield the rows that are not filler, whatever their lengths. A quoted cell may span lines.

        In a table of one column, only quotes tell an empty cell from an empty line. With `lone_cells`, such a
        quoted empty cell is a row.
        """
        written = text.split("\n") if lone_cells else None
        reader = self._reader(io.StringIO(text))
        try:
            for cells in reader:
                at = reader.line_num - 1
                if not is_filler(cells) or (written and len(cells) == 1 and '"' in written[at]):
                    yield Line(first_line + at, cells)
        except csv.Error as error:
            raise InputError(f"{self.origin}, line {first_line + reader.line_num - 1}: {error}") from None

    def cells(self, line: str, number: int) -> list[str]:
        """Return the cells of one line. The line's end closes any open quote."""
        try:
            return next(self._reader([line]))
        except csv.Error as error:
            raise InputError(f"{self.origin}, line {number}: {error}") from None

    def _reader(self, lines: Iterable[str]) -> Any:
        if self.separator == SPACES:
            lines = map(_with_plain_spaces, lines)
        quote = '"' if self.quoted else None
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, quotechar=quote)


def find_separator(text: str, *, has_columns: bool = False) -> str:
    """Return the separator that cuts the most rows into one number of cells, of two or more.

    Sentences have spaces too, so spaces separate only rows that are mostly numbers, unless the caller knows
    that the text `has_columns`.
    """
    head = text[: text.find("\n", _SAMPLE_CHARS) + 1 or None]
    if has_columns:
        head = re.sub(r'"[^"\n]*"', "0", head)  # between spaces too, a quoted comma separates nothing
    cuts = {separator: _cut(head, separator) for separator in SEPARATORS}
    if not re.search(r"(?<!\d),|,(?!\d)", head) and any(cuts[mark].is_in_all_rows for mark in "\t;|"):
        del cuts[","]  # its commas are decimal marks
    elif cuts[","][:2] > cuts["|"][:2]:
        del cuts["|"]  # a bar within a cell, as in a list of tags
    best = max(cuts, key=lambda separator: cuts[separator].agreement)
    agreement = cuts[best].agreement
    if agreement <= 0.5:
        by_spaces = _cut(head, SPACES, only_numbers=not has_columns).agreement
        if by_spaces >= max(0.5, agreement + 0.01) or (has_columns and not agreement):
            return SPACES
    return best if agreement else ","


class _Cut(NamedTuple):
    """How well a separator cuts a file's first rows."""

    agreement: float  # the share of the rows that get the commonest number of cells, above one
    width: int  # that number
    is_in_all_rows: bool


def _cut(text: str, separator: str, *, only_numbers: bool = False) -> _Cut:
    """Try a separator on the first rows. With `only_numbers`, rows that are mostly words count against it."""
    rows = [row.cells for row in islice(Dialect(separator, "").rows(text, 1), SAMPLE_ROWS)]
    widths = Counter(
        len(cells) for cells in rows if len(cells) > 1 and (not only_numbers or is_mostly_numbers(cells))
    )
    [(width, count)] = widths.most_common(1) or [(0, 0)]
    return _Cut(count / max(len(rows), 1), width, 0 < widths.total() == len(rows))


def is_mostly_numbers(cells: list[str]) -> bool:
    """Tell a row of readings from a sentence, such as "logger restarted"."""
    return 2 * sum(cell[-1:].isdigit() for cell in cells) >= len(cells)


def _with_plain_spaces(line: str) -> str:
    return line.replace("\t", " ").strip()
