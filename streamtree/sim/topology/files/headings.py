"""Recognising the columns of an edge list or a table of positions by their headings."""

import re
from pathlib import Path

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.io.blocks import Line

NODE_WORDS = r"(?:node|station|sensor|mote|site|vertex|location|device|name|label|id)+"
_END = rf"(?:{NODE_WORDS})?(?:{{}})(?:{NODE_WORDS})?"
_SHARE = (
    r"(?:mean|avg|average|measured)?(?:link|packet|pkt|frame)?(?:{})"
    r"(?:ratio|rate|prob|probability|share|fraction)?(?:mean|avg)?(?:pct|percent|percentage)?"
)
# What each column may be called, in lower case, with all but letters and digits removed.
_COLUMNS = {
    "source": _END.format("source|src|from|start|origin|sender|tx"),
    "target": _END.format("target|dst|dest|destination|to|end|receiver|rx"),
    "x": r"(?:pos|position|coord)?x(?:pos|coord|m|km|cm|ft)?|easting",
    "y": r"(?:pos|position|coord)?y(?:pos|coord|m|km|cm|ft)?|northing",
    "z": r"(?:pos|position|coord)?z(?:pos|coord|m|km|cm|ft)?",
    "longitude": r"(?:lon|lng|long|longitude)(?:deg|degrees|dd)?",
    "latitude": r"(?:lat|latitude)(?:deg|degrees|dd)?",
    "node": NODE_WORDS,
    "child": rf"(?!(?:id|name|label)$){NODE_WORDS}|" + _END.format("child"),
    "parent": _END.format("parent|neighbou?r|nexthop|peer"),
    "time": r"date|time|datetime|timestamp|epoch|ts|times|timems|seconds",
    "channel": r"channel|chan|ch",
    "delivery": _SHARE.format("pdr|prr|psr|delivery|reception|success|reliability"),
    "loss": _SHARE.format("loss|plr|per|fer|error(?=rat)|drop(?=rat|prob)"),
    "strength": r"(?:mean|avg|average|median)?rssi?(?:mean|avg)?(?:dbm)?",
}
_MOST_TITLE_LINES = 3


def plain_heading(cell: str) -> str:
    """Return a heading in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", cell.casefold())


def plays_role(heading: str, role: str) -> bool:
    """Say whether a heading is a usual name for a role, such as "src" for the role "source"."""
    return bool(re.fullmatch(_COLUMNS[role], plain_heading(heading)))


def named_columns(header: Line, *roles: str) -> list[int]:
    """Return the index of the column for each role, or an empty list unless all the roles are there."""
    found = [[i for i, cell in enumerate(header.cells) if plays_role(cell, role)] for role in roles]
    return [columns[0] for columns in found] if all(found) else []


def names_its_columns(line: Line) -> bool:
    """Say whether a line is surely the header of an edge list or of a table of positions."""
    headers = ("source", "target"), ("child", "parent"), ("longitude", "latitude"), ("x", "y", "node")
    return any(named_columns(line, *roles) for roles in headers)


def from_header(lines: list[Line]) -> list[Line]:
    """Drop a title of a few lines, if a header follows and no cell of the title comes again as a node."""
    for i, line in enumerate(lines[: _MOST_TITLE_LINES + 1]):
        if names_its_columns(line):
            title = {cell for above in lines[:i] for cell in above.cells}
            return lines if any(title.intersection(below.cells) for below in lines[i:]) else lines[i:]
    return lines


def required_cells(path: Path, line: Line, columns: list[int], expected: str) -> list[str]:
    """Return a line's cells in these columns. If one is empty, the error says what was `expected`."""
    if max(columns) >= len(line.cells) or not all(line.cells[i] for i in columns):
        raise InputError(
            f"Line {line.number} of {path} should hold {expected}, "
            f"but has: {listed(line.cells, quoted=False)}."
        )
    return [line.cells[i] for i in columns]
