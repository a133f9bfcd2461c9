"""Reading a topology from a file: telling its kind, and GraphML."""

import io
import re
from pathlib import Path
from xml.etree.ElementTree import ParseError

import networkx as nx

from streamtree._errors import InputError
from streamtree.data.io.formats.ragged import read_lines
from streamtree.data.io.opening import small_file
from streamtree.sim.topology.edge_lists import read_edges
from streamtree.sim.topology.headings import from_header, names_its_columns
from streamtree.sim.topology.positions import holds_positions, read_positions


def read_graph(path: Path, radio_range: float | None) -> nx.Graph:
    """The graph in a file. Its attribute `advice`, if any, says what to try should it be disconnected."""
    if {".graphml", ".xml"} & {suffix.lower() for suffix in path.suffixes}:
        if radio_range is not None:
            raise InputError(f"radio_range applies to a table of positions, and {path} is GraphML.")
        return _read_graphml(path)
    lines = from_header(read_lines(path, names_its_columns))
    if radio_range is not None or holds_positions(lines):
        return read_positions(path, lines, radio_range)
    return read_edges(path, lines)


def _read_graphml(path: Path) -> nx.Graph:
    content = io.BytesIO(small_file(path))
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
