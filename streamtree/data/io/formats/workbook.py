"""A sheet of an Excel or OpenDocument workbook, read as the text that its CSV would hold."""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from string import digits
from typing import Any, BinaryIO
from xml.etree.ElementTree import fromstring

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.io.blocks import Block, Line, text_block
from streamtree.data.io.column_names import match_name
from streamtree.data.io.formats.header import SAMPLE_ROWS, find_heading, is_filler
from streamtree.data.options import ReadOptions


def read_workbook(
    file: BinaryIO, origin: str, options: ReadOptions, wanted: Sequence[str]
) -> Iterator[Block]:
    """The named sheet, or the only one that has cells, as one block."""
    from python_calamine import CalamineError, CalamineWorkbook

    def cell_text(value: Any) -> str:
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", options.decimal or ".")
        return str(value)

    try:
        book = CalamineWorkbook.from_filelike(file)
        sheets = [name for name in book.sheet_names if book.get_sheet_by_name(name).height]
        chosen = match_name(sheets, options.sheet) if options.sheet else next(iter(sheets), None)
        if chosen is None or (options.sheet is None and len(sheets) > 1):
            raise InputError(f"{origin} has cells on these sheets: [{listed(sheets)}]; name one with --sheet")
        sheet = book.get_sheet_by_name(str(chosen))
        top_row, left_column = sheet.start or (0, 0)
        grid = sheet.to_python()
    except CalamineError as error:
        raise InputError(f"{origin} is not a readable workbook: {error}") from None
    for row, column, error_text in _error_cells(file, str(chosen)):
        grid[row - top_row][column - left_column] = error_text
    lines = enumerate(grid, 1 + top_row)
    rows = [Line(line, list(map(cell_text, cells))) for line, cells in lines]
    skipped = [row for row in rows if row.number <= options.skip_lines]
    rows = [row for row in rows[len(skipped) :] if not is_filler(row.cells)]
    heading = find_heading(rows[:SAMPLE_ROWS], options.header, wanted, origin, skipped)
    block = text_block(heading.names, [row for row in rows if row.number > heading.last_line], origin)
    yield replace(block, unit="row")


def _error_cells(file: BinaryIO, sheet_name: str) -> Iterator[tuple[int, int, str]]:
    """The row, the column and the text of each cell such as #DIV/0! in an xlsx sheet, counting from 0.

    calamine gives these as empty, which would pass a broken formula off as a missing value.
    """
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        sheets = fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        sheet = next(sheet for sheet in sheets if sheet.get("name") == sheet_name)
        link_id = next(value for key, value in sheet.items() if key.endswith("}id"))
        links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
        content = archive.read("xl/" + target.removeprefix("/").removeprefix("xl/"))
    if b't="e"' not in content:
        return
    row = -1
    for row_element in fromstring(content).iterfind(".//{*}row"):
        # A row or a cell that does not give its place follows the one before.
        row = int(row_element.get("r", row + 2)) - 1
        column = -1
        for cell in row_element:
            letters = cell.get("r", "").rstrip(digits)
            column = _column_number(letters) if letters else column + 1
            if cell.get("t") == "e" and (text := cell.findtext("{*}v")):
                yield row, column, text


def _column_number(letters: str) -> int:
    """0 for A, and 26 for AA."""
    number = 0
    for letter in letters.upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1
