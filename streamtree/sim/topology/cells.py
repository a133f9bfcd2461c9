"""Small text files as rows of cells.

Edge lists and matrices are not tables: their rows may be ragged, their cells are names even where they look
like numbers or like "NA", and only the reader of each kind can tell whether the first row is a header.
"""

import csv
import gzip
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from streamtree._errors import InputError

MAX_FILE_BYTES = 100_000_000

# Comment lines, comments after a blank, and the attribute dictionaries that networkx writes after an edge.
_REMARK = re.compile(r"^\s*(?:#|%|//).*|\s#(?:\s.*)?$|[\s,;]\{(?:'.*)?\}\s*$")


class Line(NamedTuple):
    number: int
    cells: list[str]


def read_bytes(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB for a network's files.")
    return content


def read_lines(path: Path, is_header: Callable[[Line], bool]) -> list[Line]:
    """The lines that hold cells, without comments or a one-cell title above them.

    NumPy writes a header as a comment, so the comment just above the first line is kept if `is_header`.
    """
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    written = text.splitlines()
    bare = (_REMARK.sub("", line) for line in written)
    numbered = [(number, line) for number, line in enumerate(bare, 1) if line.strip(" \t,;")]
    if not numbered:
        raise InputError(f"{path} is empty.")
    separator = _separator([line for _, line in numbered[-20:]])
    try:
        lines = [Line(number, _split(line, separator)) for number, line in numbered]
        above = lines[0].number - 1
        remark = written[above - 1].lstrip("#%/ ") if above else ""
        comment = Line(above, _split(remark, _separator([remark])))
    except csv.Error as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    if len(comment.cells) == len(lines[0].cells) and is_header(comment) and not is_header(lines[0]):
        return [comment, *lines]
    has_title = len(lines) > 1 and len(lines[0].cells) == 1 and separator != " "
    return lines[has_title:]


def _separator(sample: list[str]) -> str:
    unquoted = [re.sub(r'"[^"]*"', "", line).strip() for line in sample]
    return next((mark for mark in "\t;,|" if 2 * sum(mark in line for line in unquoted) >= len(sample)), " ")


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def as_number(cell: str) -> float | None:
    """Reads 0.25, 0,25 and 1/4."""
    above, slash, below = cell.replace(",", ".").partition("/")
    try:
        return float(above) / float(below) if slash else float(above)
    except (ValueError, ZeroDivisionError):
        return None
