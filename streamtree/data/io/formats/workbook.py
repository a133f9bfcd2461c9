"""A sheet of an Excel or OpenDocument workbook, read as the text that its CSV would hold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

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
        top_row, _ = sheet.start or (0, 0)
        lines = enumerate(sheet.to_python(), 1 + top_row)
    except CalamineError as error:
        raise InputError(f"{origin} is not a readable workbook: {error}") from None
    rows = [Line(line, list(map(cell_text, cells))) for line, cells in lines if line > options.skip_lines]
    rows = [row for row in rows if not is_filler(row.cells)]
    heading = find_heading(rows[:SAMPLE_ROWS], options.header, wanted, origin)
    block = text_block(heading.names, [row for row in rows if row.number > heading.last_line], origin)
    yield replace(block, unit="row")
