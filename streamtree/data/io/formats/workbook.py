"""Reading a sheet of an Excel or OpenDocument workbook as the text that its CSV export would hold."""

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
    """Yield the named sheet, or the only one that has cells, as one block."""
    from python_calamine import CalamineError, CalamineWorkbook, CellError

    def cell_text(value: Any) -> str:
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", options.decimal or ".")
        return value.value if isinstance(value, CellError) else str(value)

    try:
        book = CalamineWorkbook.from_filelike(file)
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
        filled = [name for name, sheet in sheets.items() if sheet.height]
        chosen = match_name(filled, options.sheet) if options.sheet else next(iter(filled), None)
        if chosen is None or (options.sheet is None and len(filled) > 1):
            raise InputError(f"{origin} has cells on these sheets: [{listed(filled)}]; name one with --sheet")
        sheet = sheets[str(chosen)]
        # An error such as #DIV/0! would otherwise be an empty cell, and pass for a missing value.
        grid: list[Any] = sheet.to_python(preserve_errors=True)
    except CalamineError as error:
        raise InputError(f"{origin} is not a readable workbook: {error}") from None
    top_row, _ = sheet.start or (0, 0)
    rows = [Line(number, list(map(cell_text, cells))) for number, cells in enumerate(grid, 1 + top_row)]
    skipped = [row for row in rows if row.number <= options.skip_lines]
    rows = [row for row in rows[len(skipped) :] if not is_filler(row.cells)]
    heading = find_heading(rows[:SAMPLE_ROWS], options.header, wanted, origin, skipped)
    block = text_block(heading.names, [row for row in rows if row.number > heading.last_line], origin)
    yield replace(block, unit="row")
