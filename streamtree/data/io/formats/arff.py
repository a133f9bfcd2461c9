"""Weka's ARFF, with dense or sparse rows."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree.data.io.blocks import Block, batched, text_block
from streamtree.data.io.opening import stripped_lines
from streamtree.data.io.values.text import without

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+(?P<name>{_QUOTED}|[^\s{{]+)\s*(?P<kind>.*)", re.IGNORECASE)
_CELL = re.compile(rf"(?:^|,)\s*((?:\d+\s+)?(?:{_QUOTED})|[^,]*)")
_DATE = re.compile(r"date\s+(?P<pattern>.+)", re.IGNORECASE)
# ARFF declares dates in the patterns of Java's SimpleDateFormat. These are their fields for `strptime`.
_JAVA_TOKEN = re.compile(r"'[^']*'|(?P<field>([A-Za-z])\2*)|.")
_JAVA_FIELDS = {
    field: directive
    for directive, fields in {
        "%Y": "yyyy y",
        "%y": "yy",
        "%m": "M MM",
        "%b": "MMM",
        "%B": "MMMM",
        "%d": "d dd",
        "%j": "D DDD",
        "%a": "E EEE",
        "%A": "EEEE",
        "%H": "H HH h hh",
        "%p": "a",
        "%M": "m mm",
        "%S": "s ss",
        "%f": "SSS",
        "%z": "Z XX XXX",
    }.items()
    for field in fields.split()
}


def read_arff(file: TextIO, origin: str) -> Iterator[Block]:
    """Yield the rows below @data.

    An attribute with a list of values is categorical, and a date follows its declared pattern. Other
    attributes stay text, and get their kind from their cells as in a CSV file.
    """
    lines = ((number, line) for number, line in stripped_lines(file) if line and not line.startswith("%"))
    declared: dict[str, str] = {}  # each attribute's type, such as "numeric" or "{wet, dry}"
    for number, line in lines:
        if line.lower().startswith("@data"):
            break
        if attribute := _ATTRIBUTE.match(line):
            name = _unquote(attribute["name"])
            if name in declared:
                raise InputError(f"{origin}, line {number}: two attributes are named {name!r}")
            declared[name] = attribute["kind"]
    else:
        raise InputError(f"{origin} has no @data line; if it is not ARFF, pass --format")
    # What a sparse row leaves out is 0, or the first of the listed values.
    omitted = [_cells(kind.strip("{} "), [])[0] if kind[:1] == "{" else "0" for kind in declared.values()]
    for batch in batched(lines):
        block = text_block(list(declared), [(at, _cells(line, omitted)) for at, line in batch], origin)
        for name, kind in declared.items():
            if kind.startswith("{"):
                cells = without(pc.utf8_trim_whitespace(block.columns[name]), ["?", ""])
                block.columns[name] = cells.dictionary_encode()
            elif date := _DATE.fullmatch(kind):
                block.columns[name] = _dates(block, name, _unquote(date["pattern"]))
        yield block


def _dates(block: Block, name: str, pattern: str) -> pa.Array:
    """Parse a column by its declared pattern, or leave it as text if `strptime` lacks one of the fields."""
    fields = _JAVA_FIELDS | ({"h": "%I", "hh": "%I"} if "a" in pattern else {})
    directives = ""
    for token in _JAVA_TOKEN.finditer(pattern):
        if token["field"] and token["field"] not in fields:
            return block.columns[name]
        directives += fields.get(token["field"]) or token[0].strip("'").replace("%", "%%")
    coded = without(pc.utf8_trim_whitespace(block.columns[name]), ["?", ""]).dictionary_encode()
    moments = []
    for code, cell in enumerate(coded.dictionary.to_pylist()):
        try:
            moment = datetime.strptime(cell, directives)
        except (ValueError, re.error):
            where = block.where(pc.index(coded.indices, code).as_py())
            raise InputError(
                f"{where}, column {name!r}: {cell[:60]!r} is not a date like {pattern}"
            ) from None
        moments.append(moment if "y" in pattern else moment.replace(year=1970))
    return pa.array(moments, pa.timestamp("us")).take(coded.indices)


def _cells(line: str, omitted: list[str]) -> list[str]:
    """Return the cells of a dense row, or of a sparse one such as `{1 5, 3 wet}`, filled from `omitted`."""
    if not line.startswith("{"):
        if "'" in line or '"' in line:
            return [_unquote(cell) for cell in _CELL.findall(line)]
        return line.split(",")
    cells = list(omitted)
    for entry in filter(None, _CELL.findall(line.strip("{} "))):
        index, _, value = entry.partition(" ")
        if not index.isdecimal() or int(index) >= len(cells):
            return [line]  # refused, with its line, for having too few cells
        cells[int(index)] = _unquote(value)
    return cells


def _unquote(cell: str) -> str:
    cell = cell.strip()
    if len(cell) < 2 or cell[0] not in "'\"" or cell[-1] != cell[0]:
        return cell
    return re.sub(r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), cell[1:-1])
