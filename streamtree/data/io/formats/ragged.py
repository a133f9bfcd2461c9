"""Reading edge lists, positions and matrices as lines of cells.

These files are cut into cells by the same rules as tables. They stop short of becoming columns because their
rows may differ in length, their cells are names even where they look like numbers or like "NA", and only the
caller can tell whether the first row is a header.
"""

import logging
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

from streamtree._errors import InputError
from streamtree.data.io.blocks import Line
from streamtree.data.io.formats.dialect import SPACES, Dialect, find_separator
from streamtree.data.io.formats.header import is_filler, is_totals
from streamtree.data.io.opening import small_file

log = logging.getLogger("streamtree")

# Comment lines, comments after a blank, and the attribute dictionaries that networkx writes after an edge.
_COMMENT = re.compile(r"^\s*(?:#|%|//).*|\s#(?:\s.*)?$|[\s,;]\{(?:'.*)?\}\s*$")
_SAMPLE_LINES = 20  # taken from the end, far from any title


def read_lines(path: Path, is_header: Callable[[Line], bool]) -> list[Line]:
    """Return the lines that hold cells, without comments, a title of one cell, units or totals.

    There is at least one line. Cells are trimmed, and empty ones at a line's end are dropped. NumPy writes a
    header as a comment, so the comment just above the first line is kept if `is_header` accepts it.
    """
    try:
        text = small_file(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    # Names are tidied as in a table, or they would not match those of the data's node column.
    written = unicodedata.normalize("NFC", text).replace("\0", "").splitlines()
    bare = (_COMMENT.sub("", text) for text in written)
    filled = [(number, text) for number, text in enumerate(bare, 1) if not is_filler([text.strip(" \t,;")])]
    if not filled:
        raise InputError(f"{path} is empty.")
    dialect = _dialect_of([text for _, text in filled[-_SAMPLE_LINES:]], path)
    lines = [_line(dialect, number, text) for number, text in filled]

    first, last = lines[0], lines[-1]
    if len(lines) > 2 and is_header(first) and _is_units(lines[1].cells):
        del lines[1]
    if (
        len(lines) > 1
        and len(last.cells) > 2
        and is_totals(last.cells[0])
        and all(last.cells[0] not in cells for _, cells in lines[:-1])
    ):
        log.warning("%s, line %d is taken as a row of totals, and left out", path, lines.pop().number)
    above = first.number - 1
    text_above = written[above - 1].lstrip("#%/ ") if above else ""
    comment = _line(_dialect_of([text_above], path), above, text_above)
    if len(comment.cells) == len(first.cells) and is_header(comment) and not is_header(first):
        return [comment, *lines]
    has_title = len(lines) > 1 and len(first.cells) == 1 and dialect.separator != SPACES
    return lines[1:] if has_title else lines


def _is_units(cells: list[str]) -> bool:
    return not any(cells[:1]) and not re.search(r"\d", "".join(cells))


def _dialect_of(sample: list[str], path: Path) -> Dialect:
    return Dialect(find_separator("\n".join(sample), has_columns=True), str(path))


def _line(dialect: Dialect, number: int, text: str) -> Line:
    cells = list(map(str.strip, dialect.cells(text, number)))
    while cells and not cells[-1]:
        cells.pop()
    return Line(number, cells)
