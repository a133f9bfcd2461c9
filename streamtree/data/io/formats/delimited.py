"""CSV and its kin, read a chunk at a time as text cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamtree._errors import InputError
from streamtree.data.io.blocks import Block, text_block
from streamtree.data.io.formats.damage import UNDECODED, BadLines, warn_of_cut_end
from streamtree.data.io.formats.dialect import (
    MAX_CELL_CHARS,
    SPACES,
    Dialect,
    ended,
    find_separator,
    whole_lines,
)
from streamtree.data.io.formats.header import SAMPLE_ROWS, find_heading
from streamtree.data.io.opening import without_bom
from streamtree.data.options import ReadOptions

_CHUNK_CHARS = 1 << 21
_CHUNK_CHARS_PER_COLUMN = 1 << 14  # so that the work for each column of a wide file is done on enough rows
_SEPARATOR_LINE = re.compile(r'"?sep=(?P<separator>.)"?[,;\t]*\n')  # as Excel writes and reads it


def read_delimited(file: TextIO, origin: str, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Block]:
    """The rows below the header, in bounded memory. The first chunk shows the separator and the header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
    line = 1 + sum(1 for _ in islice(file, options.skip_lines))  # the line on which `text` starts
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
    heading = find_heading(sample, options.header, wanted, origin)
    lines_above = heading.last_line + 1 - line
    text = "".join(text.split("\n", lines_above)[lines_above:])
    line += lines_above

    size = min(max(_CHUNK_CHARS, _CHUNK_CHARS_PER_COLUMN * len(heading.names)), MAX_CELL_CHARS)
    heading_lines = [row for row in sample if row.number <= heading.last_line]
    try:
        while True:
            block = _block(dialect, text, line, heading.names, bad_lines)
            if bad_lines:
                block = bad_lines.sound_rows(block, heading_lines)
            elif not is_ended:
                warn_of_cut_end(block)
            yield block
            line += text.count("\n")
            if not (text := whole_lines(file, size)):
                break
            is_ended = text.endswith("\n")
            text = dialect.complete(bad_lines.blanked(text, line) if bad_lines else ended(text), file, line)
    finally:
        if bad_lines:
            bad_lines.report()


def _block(
    dialect: Dialect, text: str, first_line: int, names: list[str], bad_lines: BadLines | None
) -> Block:
    """The rows of one chunk: by Arrow if it is regular, and else line by line."""
    table = _regular_table(dialect, text, names)
    if table is not None:
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        return Block(columns, dialect.origin, first_line + np.arange(len(table)))
    rows = dialect.rows(text, first_line, lone_cells=len(names) == 1)
    # A comment on a line of its own is no row, unless rows have just one cell.
    kept = [row for row in rows if len(names) == 1 or len(row.cells) > 1 or not row.cells[0].startswith("#")]
    if bad_lines:
        kept = bad_lines.full_rows(kept, len(names))
    return text_block(names, kept, dialect.origin)


def _regular_table(dialect: Dialect, text: str, names: list[str]) -> pa.Table | None:
    """The quick way, or None unless each line is one full row."""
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
    """Whether some row is empty, or a Markdown fence."""
    suspects = pc.indices_nonzero(pc.match_substring_regex(table.column(0), r"^\s*$|^```"))
    for column in table.columns[1:]:
        if not len(suspects):
            break
        suspects = suspects.filter(pc.match_substring_regex(column.take(suspects), r"^\s*$").combine_chunks())
    return len(suspects) > 0
