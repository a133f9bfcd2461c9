"""Reading a table of the nodes' positions, and linking those within radio range of each other."""

import logging
import math
from pathlib import Path

import networkx as nx
import numpy as np
import pyarrow as pa
from scipy.spatial import KDTree

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.io.blocks import Line
from streamtree.data.io.values.numbers import as_number, usual_mark
from streamtree.sim.topology import geometry
from streamtree.sim.topology.files.edge_lists import edge_columns
from streamtree.sim.topology.files.headings import named_columns, plain_heading, required_cells
from streamtree.sim.topology.shapes import check_size
from streamtree.sim.topology.spanning import shortest_spanning_links

_METRES_IN = {"km": 1000.0, "cm": 0.01, "ft": 0.3048}

_log = logging.getLogger("streamtree")


def holds_positions(lines: list[Line]) -> bool:
    """Say whether the lines give the nodes' positions rather than their links."""
    if edge_columns(lines):
        return False
    if named_columns(lines[0], "longitude", "latitude"):
        return True
    if len(lines[0].cells) > 2 and named_columns(lines[0], "x", "y"):
        return as_number(lines[0].cells[-1]) is None
    # Without a header, a fraction that is never a line's first cell is a coordinate and not a node's name.
    first = {line.cells[0] for line in lines}
    second = {line.cells[1] for line in lines if len(line.cells) > 2}
    fractions = {cell for cell in second if (as_number(cell) or 0) % 1 > 0}
    return bool(fractions) and first.isdisjoint(fractions)


def read_positions(path: Path, lines: list[Line], radio_range: float | None) -> nx.Graph:
    """Return the graph, with each node's `pos`. With latitudes and longitudes, `radio_range` is in km."""
    header = lines[0]
    degrees = named_columns(header, "longitude", "latitude")
    axes = degrees or named_columns(header, "x", "y", "z") or named_columns(header, "x", "y")
    if axes:
        lines = lines[1:]
        others = [i for i in range(len(header.cells)) if i not in axes]
        headed = [i for i in others if header.cells[i]]
        name_column = (named_columns(header, "node") or headed or others)[:1]
    elif len(header.cells) == 3 and as_number(header.cells[-1]) is not None:
        name_column = [0]
        axes = [1, 2]
    else:
        raise InputError(
            f"With radio_range, {path} should have the columns node, x, y or node, lat, lon. "
            f"It starts with: {listed(header.cells, quoted=False)}."
        )
    check_size(len(lines))
    cells = [required_cells(path, line, axes, "a node's position") for line in lines]
    mark = usual_mark(pa.array(cells).flatten())
    points = np.array([_coordinates(path, line, axes, mark, bool(degrees)) for line in lines])
    names = _node_names(path, lines, name_column)
    graph = _link_in_range(path, names, points, radio_range, bool(degrees))
    if degrees:
        metres = geometry.on_globe(points) * _METRES_IN["km"]
    else:
        metres = points * [_METRES_IN.get(plain_heading(header.cells[axis])[-2:], 1.0) for axis in axes]
    graph.graph["metres"] = dict(zip(names, metres, strict=True))
    used = [f"column {at + 1}" if lines[0] is header else repr(header.cells[at]) for at in name_column + axes]
    _log.info("%s: nodes and their positions from %s.", path, listed(used, quoted=False))
    return graph


def _node_names(path: Path, lines: list[Line], column: list[int]) -> list[str]:
    """Return the names in `column`, which must all differ, or 0, 1, 2 and so on if there is none."""
    if not column:
        return [str(i) for i in range(len(lines))]
    line_of: dict[str, int] = {}
    for line in lines:
        (name,) = required_cells(path, line, column, "a node's name")
        if line_of.setdefault(name, line.number) != line.number:
            raise InputError(f"{path} places node {name} twice, on lines {line_of[name]} and {line.number}.")
    return list(line_of)


def _coordinates(path: Path, line: Line, axes: list[int], mark: str | None, in_degrees: bool) -> list[float]:
    """Return one line's position, which in degrees is a longitude and a latitude."""
    point = []
    for cell in (line.cells[axis] for axis in axes):
        if (number := as_number(cell, mark)) is None or not abs(number) < 1e100:
            raise InputError(f"Line {line.number} of {path} has '{cell}' where a coordinate should be.")
        point.append(number)
    if not in_degrees:
        return point
    longitude, latitude = point
    if abs(longitude) > 360 or abs(latitude) > 90:
        raise InputError(
            f"Line {line.number} of {path} has longitude {longitude:g} and latitude {latitude:g}, "
            "which is no place in degrees. Are the columns swapped?"
        )
    return point


def _link_in_range(
    path: Path, names: list[str], points: np.ndarray, radio_range: float | None, in_degrees: bool
) -> nx.Graph:
    """Link each pair within range. Any refusal advises the shortest range that connects all nodes."""
    if in_degrees:
        points = geometry.on_globe(points)
    longest = geometry.link_lengths(points, shortest_spanning_links(points)).max(initial=0)
    spare = 1.0001  # so that rounding to five digits cannot leave the advice short
    enough = f"{geometry.arc_km(longest) * spare:.5g} km" if in_degrees else f"{longest * spare:.5g}"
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
    pairs = index.query_pairs(reach, output_type="ndarray").tolist()
    graph.add_edges_from((names[i], names[j]) for i, j in pairs)
    return graph
