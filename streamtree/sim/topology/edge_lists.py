"""A graph from a file with one link a line. What only looks like such a file is refused."""

import re
from pathlib import Path

import networkx as nx

from streamtree._errors import InputError
from streamtree.data.io.blocks import Line
from streamtree.data.io.values.numbers import as_number
from streamtree.sim.topology.headings import NODE_WORDS, named_columns, plain_heading, required_cells
from streamtree.sim.topology.shapes import check_size

_OTHER_EDGE_HEADERS = re.compile(rf"u v|i j|a b|v1 v2|({NODE_WORDS})[1aiu]? (?:\1[2bjv]|neighbou?r)")


def edge_columns(lines: list[Line]) -> list[int]:
    """The columns that the first line names as a link's two ends, unless those words are nodes below."""
    header = lines[0].cells
    # pandas heads the columns of a bare list of pairs so.
    columns = [1, 2] if header == ["", "0", "1"] else named_columns(lines[0], "source", "target")
    words = {header[i] for i in columns if not header[i].isdigit()}
    return [] if any(words.intersection(line.cells) for line in lines[1:]) else columns


def read_edges(path: Path, lines: list[Line]) -> nx.Graph:
    """The links in the columns that a header names, or else the first two. Nodes' names stay text."""
    columns = edge_columns(lines)
    if columns or _has_other_edge_header(lines):
        lines = lines[1:]
    if not columns:
        _check_is_edge_list(path, lines)
    check_size(1, len(lines) // 2)  # A file may list each link in both directions.
    graph = nx.Graph(advice=f"{path} was read as an edge list. If it holds positions, give radio_range.")
    graph.add_edges_from(
        required_cells(path, line, columns or [0, 1], "the two ends of a link") for line in lines
    )
    return graph


def _has_other_edge_header(lines: list[Line]) -> bool:
    """Whether the first line is words above numbers, or a usual pair of headings unlike the names below."""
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
    """What names of one series share: s1 and s20 are both "s0", and single letters are "a"."""
    return "a" if len(name) == 1 and name.isalpha() else re.sub(r"\d+", "0", name)


def _check_is_edge_list(path: Path, lines: list[Line]) -> None:
    """Adjacency lists and matrices would pass for edge lists with further columns, and lose their links."""
    advice = "Save one link a line, or name the two columns source and target."
    if _is_adjacency_matrix(lines):
        raise InputError(f"{path} looks like an adjacency matrix. {advice}")
    if _is_adjacency_list(lines):
        raise InputError(f"{path} looks like an adjacency list. {advice}")


def _is_adjacency_matrix(lines: list[Line]) -> bool:
    """Whether the lines are as long as they are many, and hold numbers past the first row and column."""
    if len(lines) < 3 or any(len(line.cells) < len(lines) for line in lines[1:]):
        return False
    body = {as_number(cell) for line in lines[1:] for cell in line.cells[1:]}
    return body <= {0, 1} or (len(lines) > 3 and None not in body)


def _is_adjacency_list(lines: list[Line]) -> bool:
    """One line a node: ragged with no sign of weights, or with every link listed from both its ends."""
    heard = {line.cells[0]: set(line.cells[1:]) for line in lines}
    widths = {len(line.cells) for line in lines}
    if max(widths, default=0) < 3 or len(heard) < len(lines):
        return False
    if len(widths) > 1:
        return not any("." in cell for line in lines for cell in line.cells[2:])
    return all(node in heard.get(other, ()) for node, others in heard.items() for other in others)
