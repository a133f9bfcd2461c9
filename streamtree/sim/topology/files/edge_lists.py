"""Reading a graph from a file with one link on each line.

Node names are words, as headings are, so a header is hard to tell from a first link. The first line is taken
for a header only if it has usual headings, or words above numbers, and those words never come again as nodes.
Adjacency lists and matrices look like edge lists with further columns, and are refused.
"""

import logging
import re
from itertools import pairwise
from pathlib import Path

import networkx as nx
import numpy as np

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.io.blocks import Line
from streamtree.data.io.values.numbers import as_number
from streamtree.sim.topology.files.headings import (
    NODE_WORDS,
    named_columns,
    plain_heading,
    plays_role,
    required_cells,
)
from streamtree.sim.topology.measurements import Measurements
from streamtree.sim.topology.qualities import QualityNames, steady_measurements, strengths_dbm
from streamtree.sim.topology.shapes import check_size

_OTHER_EDGE_HEADERS = re.compile(rf"u v|i j|a b|v1 v2|({NODE_WORDS})[1aiu]? (?:\1[2bjv]|neighbou?r)")
_END_ROLES = (("source", "target"), ("child", "parent"), ("node", "parent"))

_log = logging.getLogger("streamtree")


def edge_columns(lines: list[Line]) -> list[int]:
    """Return the columns that the first line names as a link's ends, unless those words are nodes below."""
    header = lines[0].cells
    named = (named_columns(lines[0], *roles) for roles in _END_ROLES)
    # pandas heads the columns of a bare list of pairs so.
    columns = [1, 2] if header == ["", "0", "1"] else next(filter(None, named), [])
    words = {header[i] for i in columns if not header[i].isdigit()}
    return [] if any(words.intersection(line.cells) for line in lines[1:]) else columns


def read_edges(path: Path, lines: list[Line]) -> nx.Graph:
    """Read the links from the columns that a header names, or else the first two. Names stay text.

    Where a column gives their quality, the graph's attribute `measured` has it.
    """
    columns = edge_columns(lines)
    header: list[str] = []
    if columns or _has_other_edge_header(lines) or _heads_further_columns(lines):
        header = lines[0].cells
        lines = lines[1:]
    columns = columns or _columns_past_the_first_two(path, header)
    quality = QualityNames.among([name for at, name in enumerate(header) if at not in (columns or [0, 1])])
    if not columns and not quality:
        _check_is_edge_list(path, lines)
    columns = columns or [0, 1]
    check_size(min(len(lines), 1), len(lines) // 2)  # A file may list each link in both directions.
    ends = [required_cells(path, line, columns, "the two ends of a link") for line in lines]
    graph = nx.Graph(advice=f"{path} was read as an edge list. If it holds positions, give radio_range.")
    graph.add_edges_from(ends)
    if quality:
        index = {name: i for i, name in enumerate(graph)}
        pairs = np.array([(index[sender], index[receiver]) for sender, receiver in ends])
        graph.graph["measured"] = _measurements(path, header, lines, quality, pairs)
    _say_what_was_used(path, header, lines, columns, quality)
    return graph


def _measurements(
    path: Path, header: list[str], lines: list[Line], quality: QualityNames, pairs: np.ndarray
) -> Measurements:
    """Read each link's delivery ratio and signal strength."""

    def cells_of(name: str | None) -> list[str]:
        at = len(header) if name is None else header.index(name)
        return [line.cells[at] if at < len(line.cells) else "" for line in lines]

    # With commas between the cells, the decimal comma of 0,95 would leave a ratio of 0.
    if long := next((line for line in lines if len(line.cells) > len(header)), None):
        raise InputError(
            f"Line {long.number} of {path} has more cells than the header: {listed(long.cells)}."
        )
    delivery = quality.deliveries(cells_of(quality.share), lambda at: f"Line {lines[at].number} of {path}")
    return steady_measurements(pairs, delivery, strengths_dbm(cells_of(quality.strength)))


def _say_what_was_used(
    path: Path, header: list[str], lines: list[Line], ends: list[int], quality: QualityNames | None
) -> None:
    """Log which columns gave the links and their quality, and which were ignored."""
    width = max(len(line.cells) for line in lines)
    names = dict(enumerate(header))
    words = [repr(names[at]) if names.get(at) else f"column {at + 1}" for at in range(width)]
    used = {*ends, *(at for at, name in names.items() if name in (quality or ()))}
    unused = [word for at, word in enumerate(words) if at not in used]
    message = f"{path}: links from {words[ends[0]]} to {words[ends[1]]}{f', {quality}' if quality else ''}."
    if unused:
        message += f" Not used: {listed(unused, quoted=False)}."
    if unused and not quality:
        message += " A link's quality is read from a column headed delivery or loss."
    _log.info("%s", message)


def _heads_further_columns(lines: list[Line]) -> bool:
    """Say whether the first line names a time or a quality, in a word that does not come again below."""
    roles = ("time", "delivery", "loss")
    known = {cell for cell in lines[0].cells if any(plays_role(cell, role) for role in roles)}
    is_words = len(lines[0].cells) > 2 and all(as_number(cell) is None for cell in lines[0].cells)
    return is_words and bool(known) and not any(known.intersection(line.cells) for line in lines[1:])


def _columns_past_the_first_two(path: Path, header: list[str]) -> list[int]:
    """Return the columns of a link's ends if the header shows that they are not the first two."""
    for at, pair in enumerate(pairwise(map(plain_heading, header))):
        if _OTHER_EDGE_HEADERS.fullmatch(" ".join(pair)):
            return [at, at + 1] if at else []
    roles = ("time", "channel", "delivery", "loss", "strength")
    if len(header) > 2 and any(plays_role(name, role) for name in header[:2] for role in roles):
        raise InputError(
            f"{path} has the columns {listed(header)}, which do not show a link's two ends. "
            "Name those source and target."
        )
    return []


def _has_other_edge_header(lines: list[Line]) -> bool:
    """Say whether the first line is words above numbers, or usual headings unlike the names below."""
    first = lines[0].cells[:2]
    below = {cell for line in lines[1:] for cell in line.cells[:2]}
    if not below or below.intersection(first):
        return False
    if all(cell.isdigit() for cell in below):
        return not any(cell.isdigit() for cell in first)
    forms = {_name_form(cell) for cell in below}
    return _name_form(first[0]) not in forms and bool(
        _OTHER_EDGE_HEADERS.fullmatch(" ".join(map(plain_heading, first)))
    )


def _name_form(name: str) -> str:
    """Return the pattern of a series of names: s1 and s20 both give "s0", and single letters "a"."""
    return "a" if len(name) == 1 and name.isalpha() else re.sub(r"\d+", "0", name)


def _check_is_edge_list(path: Path, lines: list[Line]) -> None:
    """Refuse an adjacency list or matrix, which would lose most of its links if read as an edge list."""
    advice = "Save one link a line, or name the two columns source and target."
    if _is_adjacency_matrix(lines):
        raise InputError(f"{path} looks like an adjacency matrix. {advice}")
    if _is_adjacency_list(lines):
        raise InputError(f"{path} looks like an adjacency list. {advice}")


def _is_adjacency_matrix(lines: list[Line]) -> bool:
    """Say whether the lines form a square, with numbers past the first row and column."""
    if len(lines) < 3 or any(len(line.cells) < len(lines) for line in lines[1:]):
        return False
    body = {as_number(cell) for line in lines[1:] for cell in line.cells[1:]}
    return body <= {0, 1} or (len(lines) > 3 and None not in body)


def _is_adjacency_list(lines: list[Line]) -> bool:
    """Say whether each node has one line, and lines vary in length or list each link from both ends."""
    heard = {line.cells[0]: set(line.cells[1:]) for line in lines}
    widths = {len(line.cells) for line in lines}
    if max(widths, default=0) < 3 or len(heard) < len(lines):
        return False
    if len(widths) > 1:
        return not any("." in cell for line in lines for cell in line.cells[2:])
    return all(node in heard.get(other, ()) for node, others in heard.items() for other in others)
