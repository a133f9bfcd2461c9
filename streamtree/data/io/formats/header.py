"""Finding where a table begins, and whether it has a header.

Rows far down the sample show which columns hold numbers or dates. A header is then a row with words in those
columns; a title above it has too few cells; and a row of units is a second row of words below it. A row that
holds all the names that the user asked for is the header, whatever else it looks like. In a table of words
alone, the first row is a header if none of its cells comes again in its column.
"""

import logging
import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from statistics import median, mode
from typing import NamedTuple

import pyarrow as pa

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.io.blocks import Line
from streamtree.data.io.column_names import name_key, numbered
from streamtree.data.io.values.cells import is_blank, look_like_values

log = logging.getLogger("streamtree")

SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 60
_MOST_HEADER_ROWS = 5
_BODY_ROWS = 20
_TOTALS = re.compile(r"(grand )?totals?:?|sum:?|average:?|合计|总计", re.IGNORECASE)
_RULE = re.compile(r"[-=+:| ]*(?:---|===)[-=+:| ]*")
_UNIT = re.compile(r"[^\d#][^#]{0,11}")


class Heading(NamedTuple):
    """The names of a table's columns, all different, and where its data begins."""

    names: list[str]
    last_line: int  # the data is what follows this line
    is_named: bool = True  # whether the names come from a header


def is_filler(cells: Sequence[str]) -> bool:
    """Say whether a row is empty, a rule of dashes, or the fence of a table that was pasted from Markdown."""
    if cells and cells[0].strip()[:1] not in "-=+:|`":
        return False
    is_fence = len(cells) == 1 and cells[0].startswith("```")
    return is_fence or all(_RULE.fullmatch(cell) for cell in map(str.strip, cells) if cell)


def is_totals(first_cell: str) -> bool:
    """Say whether a row that begins with this cell holds a spreadsheet's totals."""
    return _TOTALS.fullmatch(first_cell.strip()) is not None


def find_heading(
    sample: Sequence[Line],
    header: bool | None,
    wanted: Sequence[str],
    origin: str,
    skipped: Sequence[Line] = (),
) -> Heading:
    """Find the names of the columns, and the line after which the data begins.

    Args:
        sample: The first rows that are not filler.
        header: Whether the table has a header, if the user has said so.
        wanted: The names that the user expects to find.
        origin: The file, as a message names it.
        skipped: The rows that `--skip-lines` passed over. One of them is the header if it has the `wanted`
            names and the table's own first row does not.
    """
    if not sample:
        raise InputError(f"{origin} is empty")
    if header is not False and len(sample) > 1 and sample[0].cells[0].strip() == "TOA5":
        # Campbell's loggers write four lines: the station, the names, the units and the kinds of average.
        names = [cell.strip() for cell in sample[1].cells]
        return Heading(_distinct(names[: _width(names)]), sample[1].number + 2)
    table = _Sample([[cell.strip() for cell in cells] for _, cells in sample])
    start = None if header is False else table.row_naming(wanted)
    if start is None:
        start = table.first_row()
        header = table.is_header(start) if header is None else header
    else:
        header = True
    end = start + 1 if header else start
    if header and 2 <= (n_more := table.count_header_rows(end)) <= _MOST_HEADER_ROWS:
        first, last = sample[start], sample[end + n_more - 1]
        raise InputError(
            f"{origin}: lines {first.number} to {last.number} all look like headers. Pass --skip-lines "
            f"{last.number - 1} to start at the last of them, which has {listed(last.cells, 4)}"
        )
    if header and table.is_units(end):
        log.info("%s: line %d is taken as units, and left out", origin, sample[end].number)
        end += 1
    if start:
        log.info("%s: the table starts on line %d; what is above is left out", origin, sample[start].number)
    # A separator at the end of every line makes no column.
    width = max(_width(row) for row in table.rows[start : start + 1 if header else None])
    if header:
        width = max(width, min(len(table.rows[start]), max(map(_width, table.rows[start:]))))
        names = table.rows[start]
        if not _has_names(names, wanted):
            names = next((row for _, row in skipped if len(row) >= width and _has_names(row, wanted)), names)
        return Heading(_distinct(names[:width]), sample[end - 1].number)
    return Heading(numbered(min(width, table.width)), sample[start].number - 1, is_named=False)


class _Sample:
    """A file's first rows, judged by which cells are values (numbers or dates) and which are words."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.rows = rows
        lower_half = rows[len(rows) // 2 :]  # far enough down to be data, unless the header comes again
        self.body = ([row for row in lower_half if row[1:] != rows[0][1:]] or lower_half)[-_BODY_ROWS:]
        self.top = rows[:_MOST_TITLE_ROWS]  # where the header may be
        self.width = mode(map(len, reversed(self.body)))  # the later row wins a tie
        cells = list({cell for row in self.top + self.body for cell in row})
        found = look_like_values(pa.array(cells, pa.string()))
        self.values = {cell for cell, is_value in zip(cells, found, strict=True) if is_value}
        self.numeric = [at for at in range(self.width) if self._mostly_values(at)]  # columns, dates too

    def row_naming(self, wanted: Sequence[str]) -> int | None:
        """Return the index of the first row that holds all the wanted names, or None."""
        for at, row in enumerate(self.top):
            if _has_names(row, wanted) and self._is_full(row) and len(row) >= self.width - 1:
                return at
        return None

    def first_row(self) -> int:
        """Return the index of the header, or of the first row of data if there is none."""
        full = [at for at, row in enumerate(self.top) if self._is_full(row)] or [0]
        wide = [at for at in full if len(self.rows[at]) >= self.width] or full
        data = next((at for at in wide if self.numeric and not self._words(at)), None)
        above = [at for at in full if data is not None and at < data and self.is_header(at)]
        # Group names and export details have fewer different cells than the names of columns.
        return max(above, key=lambda at: len(set(self.rows[at]) - {""}), default=wide[0])

    def is_header(self, at: int) -> bool:
        """Say whether this row has words above numbers, or cells that never come again in their column."""
        row = self.rows[at]
        below = self.rows[at + 1 :]
        if not below:
            return not self.values.intersection(row)
        words = self._words(at)
        values = sum(cell in self.values for cell in row)
        if words > values or (_names_by_number(row) and not any(map(_names_by_number, below))):
            return True
        if self.numeric and not (words and _rises(_numbers(row))):
            return False
        # What is left to tell a name from a value is that it never comes again in its column.
        others = (later for later in below if later != row)
        return not any(
            cell and cell == same for later in others for cell, same in zip(row, later, strict=False)
        )

    def count_header_rows(self, at: int) -> int:
        """Count the rows from this one on that have words, and no numbers, in the columns of numbers."""

        def has_only_words(at: int) -> bool:
            row = self.rows[at]
            return self._words(at) > 0 and self.values.isdisjoint(
                row[i] for i in self.numeric if 0 < i < len(row)
            )

        return len(list(takewhile(has_only_words, range(at, len(self.top) - 1))))

    def is_units(self, at: int) -> bool:
        """Say whether this row, just below the header, gives units such as °C."""
        if at + 1 >= len(self.top) or self._words(at + 1):
            return False
        row = self.rows[at]
        # One word among numbers may be a faulty cell, so it must look like a unit and stand alone.
        is_lone_unit = len(row) > 1 and _filled(row) == 1 and _UNIT.fullmatch("".join(row))
        return self._words(at) >= (1 if is_lone_unit else 2) and not self.values.intersection(row)

    def _is_full(self, row: list[str]) -> bool:
        """Say whether a row is too full for a title, or reaches the last column, as a sparse row does."""
        return 2 * _filled(row) > median(map(_filled, self.body)) or _width(row) == self.width

    def _words(self, at: int) -> int:
        """Count a row's words in the columns of numbers."""
        row = self.rows[at]
        return sum(not (row[i] in self.values or is_blank(row[i])) for i in self.numeric if i < len(row))

    def _mostly_values(self, column: int) -> bool:
        cells = [row[column] for row in self.body if column < len(row) and not is_blank(row[column])]
        return sum(cell in self.values for cell in cells) > 0.8 * len(cells)


def _has_names(row: Sequence[str], wanted: Sequence[str]) -> bool:
    """Say whether some columns are wanted by name, and not by number, and this row has all those names."""
    keys = {name_key(name) for name in wanted if not re.fullmatch(r"-?\d+", name)}
    return bool(keys) and keys <= set(map(name_key, row))


def _filled(row: list[str]) -> int:
    """Count the cells that are not empty."""
    return len(row) - row.count("")


def _width(row: list[str]) -> int:
    """Count a row's cells, up to its last that is not empty."""
    return max((at + 1 for at, cell in enumerate(row) if cell), default=0)


def _numbers(row: list[str]) -> list[float]:
    return [float(cell) for cell in row if re.fullmatch(r"-?\d+(\.\d+)?", cell)]


def _rises(numbers: list[float]) -> bool:
    return all(a < b for a, b in pairwise(numbers))


def _names_by_number(row: list[str]) -> bool:
    """Say whether a row is like a header of years or wavelengths, or the 0, 1, 2... of unnamed columns."""
    numbers = _numbers(row)
    if len(numbers) < max(3, len(row) - 2):
        return False
    return numbers == list(range(len(numbers))) or (len(numbers) >= 10 and _rises(numbers))


def _distinct(cells: list[str]) -> list[str]:
    """Make the columns' names unique, by adding its number to one that is empty or repeated."""
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        name = " ".join(cell.split())
        while not name or name in names:
            name = f"{name or 'column'} {number}"
        names[name] = None
    return list(names)
