"""Small text files that are no tables, such as edge lists and matrices, as lines of cells.

Their rows may differ in length, their cells are names even where they look like numbers or like "NA", and
only the caller can tell whether the first row is a header.
"""

import re
from collections.abc import Callable
from pathlib import Path

from streamtree._errors import InputError
from streamtree.data.io.blocks import Line
from streamtree.data.io.formats.dialect import SPACES, Dialect, find_separator
from streamtree.data.io.opening import small_file

# Comment lines, comments after a blank, and the attribute dictionaries that networkx writes after an edge.
_COMMENT = re.compile(r"^\s*(?:#|%|//).*|\s#(?:\s.*)?$|[\s,;]\{(?:'.*)?\}\s*$")
_SAMPLE_LINES = 20  # taken from the end, far from any title


def read_lines(path: Path, is_header: Callable[[Line], bool]) -> list[Line]:
    """The lines that hold cells, of which there is at least one, without comments or a one-cell title.

    Cells are trimmed, and empty ones at a line's end are dropped. NumPy writes a header as a comment, so the
    comment just above the first line is kept if `is_header`.
    """
    try:
        written = small_file(path).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    bare = (_COMMENT.sub("", text) for text in written)
    filled = [(number, text) for number, text in enumerate(bare, 1) if text.strip(" \t,;")]
    if not filled:
        raise InputError(f"{path} is empty.")
    dialect = _dialect_of([text for _, text in filled[-_SAMPLE_LINES:]], path)
    lines = [_line(dialect, number, text) for number, text in filled]

    first = lines[0]
    above = first.number - 1
    text_above = written[above - 1].lstrip("#%/ ") if above else ""
    comment = _line(_dialect_of([text_above], path), above, text_above)
    if len(comment.cells) == len(first.cells) and is_header(comment) and not is_header(first):
        return [comment, *lines]
    has_title = len(lines) > 1 and len(first.cells) == 1 and dialect.separator != SPACES
    return lines[1:] if has_title else lines


def _dialect_of(sample: list[str], path: Path) -> Dialect:
    return Dialect(find_separator("\n".join(sample), ragged=True), str(path))


def _line(dialect: Dialect, number: int, text: str) -> Line:
    cells = list(map(str.strip, dialect.cells(text, number)))
    while cells and not cells[-1]:
        cells.pop()
    return Line(number, cells)
