"""Reading CSV and other delimited text as blocks of text cells.

The first chunk of the file shows its separator (`dialect`) and its header (`header`). Each chunk ends at the
end of a row. Arrow parses a chunk in which every line is one full row, which is nearly all of them. Any other
chunk goes through Python's `csv` module, which is slower, but lets comments be skipped, gaps be found, and a
bad row be named by its line.
"""

import csv
import logging
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamtree._errors import InputError
from streamtree._words import counted
from streamtree.data.io.blocks import Block, Line, text_block
from streamtree.data.io.bookkeeping import UNNAMED_FIRST
from streamtree.data.io.column_names import numbered
from streamtree.data.io.formats.damage import UNDECODED, BadLines, RepeatedHeadings, check_last_word
from streamtree.data.io.formats.dialect import (
    MAX_CELL_CHARS,
    SPACES,
    Dialect,
    ended,
    find_separator,
    whole_lines,
)
from streamtree.data.io.formats.gaps import with_gaps
from streamtree.data.io.formats.header import SAMPLE_ROWS, Heading, find_heading
from streamtree.data.io.opening import without_bom
from streamtree.data.options import ReadOptions

log = logging.getLogger("streamtree")

_CHUNK_CHARS = 1 << 21
_CHUNK_CHARS_PER_COLUMN = 1 << 14  # so that the work for each column of a wide file is done on enough rows
_COUNTER = re.compile(r"id|index|n[or]?\.?|row|#", re.IGNORECASE)
_SEPARATOR_LINE = re.compile(r'"?sep=(?P<separator>.)"?[,;\t]*\n')  # as Excel writes and reads it


def read_delimited(file: TextIO, origin: str, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Block]:
    """Yield the rows below the header, in bounded memory."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
    skipped = deque(enumerate(islice(file, options.skip_lines), 1), maxlen=SAMPLE_ROWS)
    line = options.skip_lines + 1  # the line on which `text` starts
    text = without_bom("".join(islice(file, SAMPLE_ROWS)) + whole_lines(file, _CHUNK_CHARS))
    top_line = text.partition("\n")[0]
    if "\0" in top_line or (options.skip_bad_lines and UNDECODED in top_line):
        raise InputError(f"{origin} is not {options.encoding} text; see --encoding (utf-16?) and --format")

    bad_lines = BadLines(origin) if options.skip_bad_lines else None
    is_ended = text.endswith("\n")
    text = bad_lines.blanked(text, line) if bad_lines else ended(text)

    separator = options._delimiter
    if declared := _SEPARATOR_LINE.match(text):
        separator = separator or declared["separator"]
        text = text[declared.end() :]
        line += 1
    dialect = Dialect(separator or find_separator(text), origin)
    text = dialect.complete(text, file, line)

    sample = list(islice(dialect.rows(text, line), SAMPLE_ROWS))
    above = [Line(number, dialect.cells(without_bom(written), number)) for number, written in skipped]
    heading = find_heading(sample, options.header, wanted, origin, above)
    lines_above = heading.last_line + 1 - line
    text = "".join(text.split("\n", lines_above)[lines_above:])
    line += lines_above
    if _has_row_names(heading, sample, text, dialect):
        heading = heading._replace(names=[UNNAMED_FIRST, *heading.names])

    size = min(max(_CHUNK_CHARS, _CHUNK_CHARS_PER_COLUMN * len(heading.names)), MAX_CELL_CHARS)
    heading_lines = [row for row in sample if row.number <= heading.last_line]
    heading_lines += [row for row in above if "".join(row.cells).startswith("#")]
    repeats = RepeatedHeadings(heading_lines if heading.is_named else [])
    try:
        while True:
            block = _block(dialect, text, line, heading.names, bad_lines)
            block = repeats.left_out(block)
            if bad_lines:
                block = bad_lines.sound_rows(block)
            elif not is_ended:
                check_last_word(block)
            yield block
            line += text.count("\n")
            if not (text := whole_lines(file, size)):
                break
            is_ended = text.endswith("\n")
            text = dialect.complete(bad_lines.blanked(text, line) if bad_lines else ended(text), file, line)
    finally:
        if bad_lines:
            bad_lines.report()
        if repeats.n_lines:
            log.info(
                "%s: left out %s of the heading, written again", origin, counted(repeats.n_lines, "line")
            )


def _has_row_names(heading: Heading, sample: list[Line], body: str, dialect: Dialect) -> bool:
    """Say whether each row begins with a name that has no cell in the header, as R's write.table leaves it.

    Those names are quoted, or else count the rows. Between commas, a count is not enough: a decimal comma in
    each row would give the same lengths.
    """
    rows = [row.cells for row in sample if row.number > heading.last_line]
    width = len(heading.names) + 1
    if not (rows and heading.is_named and all(len(cells) == width for cells in rows)):
        return False
    firsts = [cells[0] for cells in rows]
    if len(set(firsts)) < len(rows) or not any(cells[-1].strip() for cells in rows):
        return False
    is_counting = firsts == numbered(len(rows))
    if dialect.separator == ",":
        return body.startswith('"') and (is_counting or not all(cells[-1].isdigit() for cells in rows))
    return body.startswith('"') or (is_counting and not _COUNTER.fullmatch(heading.names[0]))


def _block(
    dialect: Dialect, text: str, first_line: int, names: list[str], bad_lines: BadLines | None
) -> Block:
    """Parse one chunk: by Arrow if it is regular, and otherwise line by line."""
    table = _regular_table(dialect, text, names)
    if table is not None:
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        return Block(columns, dialect.origin, first_line + np.arange(len(table)))
    rows = dialect.rows(text, first_line, lone_cells=len(names) == 1)
    # A comment on a line of its own is no row, unless rows have just one cell.
    kept = [row for row in rows if len(names) == 1 or len(row.cells) > 1 or not row.cells[0].startswith("#")]
    if dialect.separator == SPACES:
        kept = with_gaps(kept, text, first_line, len(names), may_end_early=bad_lines is None)
    if bad_lines:
        kept = bad_lines.full_rows(kept, len(names))
    return text_block(names, kept, dialect.origin)


def _regular_table(dialect: Dialect, text: str, names: list[str]) -> pa.Table | None:
    """Parse a chunk with Arrow, or return None unless each line is one full row."""
    if dialect.separator == SPACES or ('"' in text and f'{dialect.separator} "' in text):
        return None
    data = text.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=dialect.separator, quote_char=dialect.quoted and '"'),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return table if len(table) == text.count("\n") and not _has_filler(table) else None


def _has_filler(table: pa.Table) -> bool:
    """Say whether some row may be empty, a rule of dashes or a Markdown fence."""
    suspects = pc.indices_nonzero(pc.match_substring_regex(table.column(0), r"^[-=+:|\s]*$|^```"))
    for column in table.columns[1:]:
        if not len(suspects):
            break
        suspects = suspects.filter(
            pc.match_substring_regex(column.take(suspects), r"^[-=+:|\s]*$").combine_chunks()
        )
    return len(suspects) > 0
