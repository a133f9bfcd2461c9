"""Telling which kind of graph file a path holds, and reading GraphML and GML through networkx."""

import io
import re
from collections.abc import Hashable
from pathlib import Path
from xml.etree.ElementTree import ParseError

import networkx as nx

from streamtree._errors import InputError
from streamtree.data.io.formats.ragged import read_lines
from streamtree.data.io.opening import small_file
from streamtree.sim.topology.files.edge_lists import read_edges
from streamtree.sim.topology.files.headings import from_header, names_its_columns
from streamtree.sim.topology.files.positions import holds_positions, read_positions
from streamtree.sim.topology.files.traces import is_trace, read_trace


def read_graph(path: Path, radio_range: float | None, trace_channel: int | None = None) -> nx.Graph:
    """Read the graph in a file of any supported kind.

    It may have three attributes: `advice` on what to try should it be disconnected, each node's place in
    `metres`, and the links' `measured` quality, with the nodes numbered in the graph's order.
    """
    suffixes = {suffix.lower() for suffix in path.suffixes}
    is_k7 = is_trace(path)
    if trace_channel is not None and not is_k7:
        raise InputError(f"trace_channel applies to a k7 trace, and {path} is none.")
    if radio_range is not None and (is_k7 or suffixes & {".graphml", ".xml", ".gml"}):
        raise InputError(f"radio_range applies to a table of positions, and {path} lists its own links.")
    if is_k7:
        return read_trace(path, trace_channel)
    if suffixes & {".graphml", ".xml"}:
        return _read_graphml(path)
    if ".gml" in suffixes:
        return _read_gml(path)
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
    return _with_given_names(graph) if all(re.fullmatch(r"n\d+", node) for node in graph) else graph


def _read_gml(path: Path) -> nx.Graph:
    content = small_file(path)
    try:
        graph = nx.parse_gml(content.decode("utf-8-sig"), label="id")
    except (nx.NetworkXError, AttributeError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid GML: {error}.") from error
    return nx.relabel_nodes(_with_given_names(graph), str)


def _with_given_names(graph: nx.Graph) -> nx.Graph:
    """Rename the nodes to their attribute `name` or `label`, if each has a different one."""
    for attribute in ("name", "label"):
        given = nx.get_node_attributes(graph, attribute)
        if all(isinstance(name, Hashable) for name in given.values()) and len(set(given.values())) == len(
            graph
        ):
            return nx.relabel_nodes(graph, given)
    return graph
