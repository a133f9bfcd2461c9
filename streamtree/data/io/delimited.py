"""CSV and its kin, read a chunk at a time as text cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamtree._errors import InputError
from streamtree.data.io.blocks import Block, text_block
from streamtree.data.io.header import SAMPLE_ROWS, NumberedRow, find_heading, is_filler
from streamtree.data.options import ReadOptions

_CHUNK_CHARS = 1 << 21
_CHUNK_CHARS_PER_COLUMN = 1 << 14  # so that the work for each column of a wide file is done on enough rows
MAX_CELL_CHARS = 1 << 26
_SPACES = " "  # as a separator, any run of spaces and tabs


def read_delimited(file: TextIO, origin: str, options: ReadOptions, wanted: Sequence[str]) -> Iterator[Block]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
    line = 1 + sum(1 for _ in islice(file, options.skip_lines))
    text = ("".join(islice(file, SAMPLE_ROWS)) + _read(file, _CHUNK_CHARS)).removeprefix("\ufeff")
    if "\0" in text.partition("\n")[0]:
        raise InputError(f"{origin} is not {options.encoding} text; see --encoding (utf-16?) and --format")
    separator = options._delimiter
    if told := re.match(r'"?sep=(.)"?[,;\t]*\n', text):
        separator, text, line = separator or told[1], text[told.end() :], line + 1
    dialect = _Dialect(separator or _find_separator(text), origin)
    text = dialect.complete(text, file, line)
    heading = find_heading(
        list(islice(dialect.rows(text, line), SAMPLE_ROWS)), options.header, wanted, origin
    )
    text = "".join(text.split("\n", heading.last_line + 1 - line)[heading.last_line + 1 - line :])
    line = heading.last_line + 1
    size = min(max(_CHUNK_CHARS, _CHUNK_CHARS_PER_COLUMN * len(heading.names)), MAX_CELL_CHARS)
    while True:
        yield dialect.block(text, line, heading.names)
        line += text.count("\n")
        if not (text := dialect.complete(_read(file, size), file, line)):
            return


def _read(file: TextIO, size: int) -> str:
    """About `size` characters, in whole lines."""
    text = file.read(size) + file.readline()
    return text + "\n" if text and not text.endswith("\n") else text


class _Dialect:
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
        """`text`, and as much more as closes a quoted cell that it ends in."""
        end = 0
        while self.quoted and '"' in text:
            sound = self._sound.match(text, end)
            if sound is None or (end := sound.end()) == len(text):
                break
            is_open = self._unclosed.fullmatch(text, end) and len(text) - end < MAX_CELL_CHARS
            if is_open and (more := _read(file, len(text) - end)):
                text += more
            elif self.separator == "\t":
                self.quoted = False  # many programs write tab-separated text with its quotes as they come
            else:
                line += text.count("\n", 0, end)
                raise InputError(f"{self.origin}, line {line}: a quote opens a cell, and does not close it")
        return text

    def rows(self, text: str, first_line: int, *, lone_cells: bool = False) -> Iterator[NumberedRow]:
        """The slow way, which knows each row's line and lets rows differ in length."""
        lines: Iterator[str] = io.StringIO(text)
        if self.separator == _SPACES:
            lines = (line.replace("\t", " ").strip() for line in lines)
        # In a table of one column, only its quotes tell an empty cell from an empty line.
        written = text.split("\n") if lone_cells else None
        quote = '"' if self.quoted else None
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, quotechar=quote)
        try:
            for cells in reader:
                if not is_filler(cells) or (
                    written and len(cells) == 1 and '"' in written[reader.line_num - 1]
                ):
                    yield first_line + reader.line_num - 1, cells
        except csv.Error as error:
            raise InputError(f"{self.origin}, line {first_line + reader.line_num - 1}: {error}") from None

    def block(self, text: str, first_line: int, names: list[str]) -> Block:
        table = self._regular_table(text, names)
        if table is None:
            # An empty cell or a remark on a line of its own is no row, unless rows have just one cell.
            rows = self.rows(text, first_line, lone_cells=len(names) == 1)
            kept = [row for row in rows if len(names) == 1 or len(row[1]) > 1 or row[1][0][0] != "#"]
            return text_block(names, kept, self.origin)
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        return Block(columns, self.origin, first_line + np.arange(len(table)))

    def _regular_table(self, text: str, names: list[str]) -> pa.Table | None:
        """The quick way, or None unless each line is one full row."""
        if self.separator == _SPACES or ('"' in text and f'{self.separator} "' in text):
            return None
        data = text.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.separator, quote_char=self.quoted and '"'),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        return table if len(table) == text.count("\n") and not _has_filler(table) else None


def _has_filler(table: pa.Table) -> bool:
    suspects = pc.indices_nonzero(pc.match_substring_regex(table.column(0), r"^\s*$|^```"))
    for column in table.columns[1:]:
        if not len(suspects):
            break
        suspects = suspects.filter(pc.match_substring_regex(column.take(suspects), r"^\s*$").combine_chunks())
    return len(suspects) > 0


def _find_separator(text: str) -> str:
    """The separator that gives the most rows the same number of cells, of two or more."""
    head = text[: text.find("\n", _CHUNK_CHARS // 16) + 1 or None]

    def agreement(separator: str) -> float:
        rows = [cells for _, cells in islice(_Dialect(separator, "").rows(head, 1), SAMPLE_ROWS)]
        if separator == _SPACES:  # sentences have spaces too
            rows = [row if 2 * sum(cell[-1:].isdigit() for cell in row) >= len(row) else [] for row in rows]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(widths.values(), default=0) / max(len(rows), 1)

    # A comma loses a tie, as it may be the decimal mark.
    shares = {separator: agreement(separator) for separator in "\t;|,"}
    best = max(shares, key=shares.__getitem__)
    if shares[best] <= 0.5 and agreement(_SPACES) >= max(0.5, shares[best] + 0.01):
        return _SPACES
    return best if shares[best] else ","
