"""Reading a topology from GraphML, an edge list, or a table of positions."""

import io
import math
import re
from pathlib import Path
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np
from scipy.spatial import KDTree

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.sim.topology import geometry
from streamtree.sim.topology.cells import Line, as_number, read_bytes, read_lines
from streamtree.sim.topology.shapes import check_size

_NODE = r"(?:node|station|sensor|mote|site|vertex|location|device|name|label|id)+"
_END = rf"(?:{_NODE})?(?:{{}})(?:{_NODE})?"
# What each column may be called, in lower case, with all but letters and digits removed.
_COLUMNS = {
    "source": _END.format("source|src|from|start|origin|sender|tx"),
    "target": _END.format("target|dst|dest|destination|to|end|receiver|rx"),
    "x": r"(?:pos|position|coord)?x(?:pos|coord|m|km|cm|ft)?|easting",
    "y": r"(?:pos|position|coord)?y(?:pos|coord|m|km|cm|ft)?|northing",
    "z": r"(?:pos|position|coord)?z(?:pos|coord|m|km|cm|ft)?",
    "longitude": r"(?:lon|lng|long|longitude)(?:deg|degrees|dd)?",
    "latitude": r"(?:lat|latitude)(?:deg|degrees|dd)?",
    "node": _NODE,
}
_OTHER_EDGE_HEADERS = re.compile(rf"u v|i j|a b|v1 v2|({_NODE})[1aiu]? (?:\1[2bjv]|neighbou?r)")


def read_graph(path: Path, radio_range: float | None) -> nx.Graph:
    """The graph in a file. Its attribute `advice`, if any, says what to try should it be disconnected."""
    if {".graphml", ".xml"} & {suffix.lower() for suffix in path.suffixes}:
        if radio_range is not None:
            raise InputError(f"radio_range applies to a table of positions, and {path} is GraphML.")
        return _read_graphml(path)
    lines = _from_header(read_lines(path, _names_its_columns))
    if radio_range is not None or _holds_positions(lines):
        return _read_positions(path, lines, radio_range)
    return _read_edges(path, lines)


def _read_graphml(path: Path) -> nx.Graph:
    content = io.BytesIO(read_bytes(path))
    try:
        graph = nx.read_graphml(content)
    except (ParseError, nx.NetworkXError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not valid GraphML: {error}.") from error
    # igraph and yEd number the nodes n0, n1, ... and keep the user's names in an attribute.
    if all(re.fullmatch(r"n\d+", node) for node in graph):
        for attribute in ("name", "label"):
            given = nx.get_node_attributes(graph, attribute)
            if len(set(given.values())) == len(graph):
                return nx.relabel_nodes(graph, given)
    return graph


def _plain(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _named_columns(header: Line, *roles: str) -> list[int]:
    """The column that plays each role, or nothing unless all are there."""
    plain = [_plain(cell) for cell in header.cells]
    found = [[i for i, cell in enumerate(plain) if re.fullmatch(_COLUMNS[role], cell)] for role in roles]
    return [columns[0] for columns in found] if all(found) else []


def _names_its_columns(line: Line) -> bool:
    headers = ("source", "target"), ("longitude", "latitude"), ("x", "y", "node")
    return any(_named_columns(line, *roles) for roles in headers)


def _from_header(lines: list[Line]) -> list[Line]:
    """Drop a title of a few lines, if a header that names its columns follows."""
    for i, line in enumerate(lines[:4]):
        if _names_its_columns(line):
            title = {cell for above in lines[:i] for cell in above.cells}
            return lines if any(title.intersection(below.cells) for below in lines[i:]) else lines[i:]
    return lines


def _pick(path: Path, line: Line, columns: list[int], expected: str) -> list[str]:
    if max(columns) >= len(line.cells) or not all(line.cells[i] for i in columns):
        raise InputError(
            f"Line {line.number} of {path} should hold {expected}, "
            f"but has: {listed(line.cells, quoted=False)}."
        )
    return [line.cells[i] for i in columns]


def _edge_columns(lines: list[Line]) -> list[int]:
    """The columns that the first line names as a link's two ends, unless those words are nodes below."""
    header = lines[0].cells
    # pandas heads the columns of a bare list of pairs so.
    columns = [1, 2] if header == ["", "0", "1"] else _named_columns(lines[0], "source", "target")
    words = {header[i] for i in columns if not header[i].isdigit()}
    return [] if any(words.intersection(line.cells) for line in lines[1:]) else columns


def _read_edges(path: Path, lines: list[Line]) -> nx.Graph:
    columns = _edge_columns(lines)
    if columns or _has_other_edge_header(lines):
        lines = lines[1:]
    if not columns:
        _check_is_edge_list(path, lines)
    check_size(1, len(lines) // 2)  # A file may list each link in both directions.
    graph = nx.Graph(advice=f"{path} was read as an edge list. If it holds positions, give radio_range.")
    graph.add_edges_from(_pick(path, line, columns or [0, 1], "the two ends of a link") for line in lines)
    return graph


def _has_other_edge_header(lines: list[Line]) -> bool:
    """Whether the first line is words above numbers, or a usual pair of headings unlike the names below."""
    first = lines[0].cells[:2]
    below = {cell for line in lines[1:] for cell in line.cells[:2]}
    if not below or below.intersection(first):
        return False
    if all(cell.isdigit() for cell in below):
        return not any(cell.isdigit() for cell in first)
    patterns = {_pattern(cell) for cell in below}
    return _pattern(first[0]) not in patterns and bool(
        _OTHER_EDGE_HEADERS.fullmatch(" ".join(map(_plain, first)))
    )


def _pattern(name: str) -> str:
    return "a" if len(name) == 1 and name.isalpha() else re.sub(r"\d+", "0", name)


def _check_is_edge_list(path: Path, lines: list[Line]) -> None:
    """Adjacency lists and matrices would pass for edge lists with further columns, and lose their links."""
    advice = "Save one link a line, or name the two columns source and target."
    if _is_adjacency_matrix(lines):
        raise InputError(f"{path} looks like an adjacency matrix. {advice}")
    if _is_adjacency_list(lines):
        raise InputError(f"{path} looks like an adjacency list. {advice}")


def _is_adjacency_matrix(lines: list[Line]) -> bool:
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


def _holds_positions(lines: list[Line]) -> bool:
    if _edge_columns(lines):
        return False
    if _named_columns(lines[0], "longitude", "latitude"):
        return True
    if len(lines[0].cells) > 2 and _named_columns(lines[0], "x", "y"):
        return as_number(lines[0].cells[-1]) is None
    # Without a header, a fraction that is never a line's first cell is a coordinate and not a node's name.
    first = {line.cells[0] for line in lines}
    second = {line.cells[1] for line in lines if len(line.cells) > 2}
    fractions = {cell for cell in second if (as_number(cell) or 0) % 1 > 0}
    return bool(fractions) and first.isdisjoint(fractions)


def _read_positions(path: Path, lines: list[Line], radio_range: float | None) -> nx.Graph:
    header = lines[0]
    degrees = _named_columns(header, "longitude", "latitude")
    axes = degrees or _named_columns(header, "x", "y", "z") or _named_columns(header, "x", "y")
    if axes:
        lines = lines[1:]
        others = [i for i in range(len(header.cells)) if i not in axes]
        name_column = (_named_columns(header, "node") or [i for i in others if header.cells[i]] or others)[:1]
    elif len(header.cells) == 3 and as_number(header.cells[-1]) is not None:
        name_column, axes = [0], [1, 2]
    else:
        raise InputError(
            f"With radio_range, {path} should have the columns node, x, y or node, lat, lon. "
            f"It starts with: {listed(header.cells, quoted=False)}."
        )
    check_size(len(lines))
    points = np.array([_coordinates(path, line, axes, bool(degrees)) for line in lines])
    names = _node_names(path, lines, name_column)
    return _link_in_range(path, names, points, radio_range, bool(degrees))


def _node_names(path: Path, lines: list[Line], column: list[int]) -> list[str]:
    if not column:
        return [str(i) for i in range(len(lines))]
    line_of: dict[str, int] = {}
    for line in lines:
        (name,) = _pick(path, line, column, "a node's name")
        if line_of.setdefault(name, line.number) != line.number:
            raise InputError(f"{path} places node {name} twice, on lines {line_of[name]} and {line.number}.")
    return list(line_of)


def _coordinates(path: Path, line: Line, axes: list[int], in_degrees: bool) -> list[float]:
    point = []
    for cell in _pick(path, line, axes, "a node's position"):
        if (number := as_number(cell)) is None or not abs(number) < 1e100:
            raise InputError(f"Line {line.number} of {path} has '{cell}' where a coordinate should be.")
        point.append(number)
    if in_degrees and (abs(point[0]) > 360 or abs(point[1]) > 90):
        raise InputError(
            f"Line {line.number} of {path} has longitude {point[0]:g} and latitude {point[1]:g}, "
            "which is no place in degrees. Are the columns swapped?"
        )
    return point


def _link_in_range(
    path: Path, names: list[str], points: np.ndarray, radio_range: float | None, in_degrees: bool
) -> nx.Graph:
    if in_degrees:
        points = geometry.on_globe(points)
    longest = geometry.link_lengths(points, geometry.shortest_spanning_links(points)).max(initial=0)
    enough = f"{geometry.arc_km(longest) * 1.0001:.5g} km" if in_degrees else f"{longest * 1.0001:.5g}"
    advice = f"A radio_range of {enough} connects all nodes."
    if radio_range is None:
        raise InputError(f"{path} holds positions, so it needs a radio_range. {advice}")
    if not 0 < radio_range <= math.inf:
        raise InputError(f"radio_range must be above zero, not {radio_range}. {advice}")
    # The margin keeps nodes exactly one range apart, such as 0.2 and 0.3 at range 0.1, within reach.
    reach = (geometry.chord_km(radio_range) if in_degrees else radio_range) * (1 + 1e-9)
    index = KDTree(points)
    check_size(len(names), (index.count_neighbors(index, reach) - len(names)) // 2)
    graph = nx.Graph(advice=advice)
    flat = geometry.flat_map(points) if in_degrees else points[:, :2]
    graph.add_nodes_from((name, {"pos": place}) for name, place in zip(names, flat, strict=True))
    graph.add_edges_from((names[i], names[j]) for i, j in index.query_pairs(reach, output_type="ndarray"))
    return graph
