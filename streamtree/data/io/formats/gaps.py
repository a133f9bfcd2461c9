"""Finding the empty cells of a table whose cells are separated by spaces.

A missing reading is written as nothing at all, so its row has too few cells, and only the spacing shows which
are absent. A short row whose spacing does not show that is left short, and the caller refuses it.
"""

import re

from streamtree.data.io.blocks import Line
from streamtree.data.io.formats.dialect import is_mostly_numbers

_CELL = re.compile(r"\S+")
_SAMPLE_ROWS = 50


def with_gaps(rows: list[Line], text: str, first_line: int, width: int, *, may_end_early: bool) -> list[Line]:
    """Return the `rows` of `text` with an empty cell for each gap, so that they have `width` cells.

    Unless `may_end_early`, a row that just stops is taken for a damaged one, and left short.
    """
    if all(len(row.cells) >= width for row in rows) or '"' in text:
        return rows
    lines = text.split("\n")
    full = [lines[row.number - first_line] for row in rows if len(row.cells) == width][:_SAMPLE_ROWS]
    is_single_spaced = all(len(line.strip().split(" ")) == width for line in full)
    spans = [[cell.span() for cell in _CELL.finditer(line)] for line in full]
    columns = [
        (min(start for start, _ in one), max(end for _, end in one)) for one in zip(*spans, strict=False)
    ]

    def filled(row: Line) -> Line:
        line = lines[row.number - first_line]
        cells = line.split(" ") if is_single_spaced else _by_position(line, columns)
        if not cells or any(cells[width:]) or (len(cells) < width and not may_end_early):
            return row
        return Line(row.number, (cells + [""] * width)[:width])

    return [
        filled(row) if 1 < len(row.cells) < width and is_mostly_numbers(row.cells) else row for row in rows
    ]


def _by_position(line: str, columns: list[tuple[int, int]]) -> list[str]:
    """Put each cell of an aligned line under the one column that it overlaps, or return no cells."""
    cells: list[str] = []
    for cell in _CELL.finditer(line):
        under = [at for at, (start, end) in enumerate(columns) if start < cell.end() and cell.start() < end]
        if len(under) != 1 or under[0] < len(cells):
            return []
        cells += [""] * (under[0] - len(cells)) + [cell[0]]
    return cells
