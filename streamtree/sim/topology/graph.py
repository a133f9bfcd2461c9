"""The `Topology`: a connected, undirected graph of which nodes can hear each other, and how it is built."""

import logging
import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress, pairwise
from numbers import Integral
from pathlib import Path

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from streamtree._errors import InputError
from streamtree._words import counted, listed
from streamtree.sim.topology.files.graphs import read_graph
from streamtree.sim.topology.hops import find_centre, hop_layout, hops
from streamtree.sim.topology.measurements import Measurements
from streamtree.sim.topology.names import find_names, in_natural_order
from streamtree.sim.topology.qualities import measurements_in
from streamtree.sim.topology.shapes import (
    RANDOM_SHAPES,
    SHAPE_NAMES,
    Shape,
    build_shape,
    check_size,
    shape_name,
)

DEFAULT_NODES = 20
_NOTHING_MEASURED = "min_delivery needs measured links: a topology with a delivery ratio or a loss for each."
_MOST_NAMED = 30

_log = logging.getLogger("streamtree")


@dataclass(frozen=True)
class Topology:
    """A network's nodes and links. Node i is `names[i]`, and all else refers to nodes by index.

    `positions` has a row (x, y) for each node, or is None where the graph has no geometry. `metres` has
    the nodes' real places, and is None too where the positions are generated and have no unit.
    `left_out` are the nodes of the user's graph that could not be reached.

    >>> line = build_topology("line", names=["s10", "s2", "s1"])
    >>> line.names, line.neighbours
    (('s1', 's2', 's10'), ((1,), (0, 2), (1,)))
    >>> line.centre
    1
    """

    names: tuple[Hashable, ...]
    neighbours: tuple[tuple[int, ...], ...] = field(repr=False)
    positions: np.ndarray | None = field(default=None, repr=False, compare=False)
    metres: np.ndarray | None = field(default=None, repr=False, compare=False)
    measured: Measurements | None = field(default=None, repr=False, compare=False)
    left_out: tuple[Hashable, ...] = field(default=(), repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """The symmetric node-by-node matrix with 1 for each link."""
        starts = np.cumsum([0, *map(len, self.neighbours)], dtype=np.int32)
        ends = np.fromiter(chain.from_iterable(self.neighbours), dtype=np.int32)
        return sparse.csr_array((np.ones(len(ends)), ends, starts), shape=(len(self), len(self)))

    @cached_property
    def links(self) -> np.ndarray:
        """Each link once, as a row (i, j) with i < j, sorted."""
        return np.column_stack(sparse.triu(self.adjacency).nonzero())

    @cached_property
    def centre(self) -> int:
        """The node with the fewest hops to its farthest node, as `find_centre` chooses it."""
        return find_centre(self.adjacency)

    def direction(self, sender: np.ndarray, receiver: np.ndarray) -> np.ndarray:
        """Return the number of each directed link from `sender` to `receiver`, or -1 where there is none.

        Row k of `links` has the number 2k from its lower index to its higher, and 2k + 1 the other way.
        """
        n = len(self)
        wanted = np.minimum(sender, receiver).astype(np.int64) * n + np.maximum(sender, receiver)
        link = np.searchsorted(self._link_keys, wanted)
        return np.where(self._link_keys[link] == wanted, 2 * link + (sender > receiver), -1)

    @cached_property
    def _link_keys(self) -> np.ndarray:
        """A sorted key for each link, for binary search, and a last one that is above any pair's key."""
        return np.append(self.links @ [len(self), 1], len(self) ** 2)

    def find_direction(self, ends: tuple[Hashable, Hashable]) -> int:
        """Return the number of the directed link from one named node to another."""
        direction = int(self.direction(*self.indices_of(ends)))
        if direction < 0:
            raise InputError(f"the topology has no link between {ends[0]!r} and {ends[1]!r}")
        return direction

    def hops_from(self, node: int) -> np.ndarray:
        """Return the fewest hops from `node` to each node."""
        return hops(self.adjacency, node)

    def indices_of(self, names: Sequence[Hashable]) -> np.ndarray:
        """Return the index of each name. Names match as text too, so 7 finds "7"."""
        found = [self._index_of_text.get(str(name)) for name in names]
        if None in found:
            found = find_names(names, self.names)
        if missing := [name for name, index in zip(names, found, strict=True) if index is None]:
            raise InputError(
                f"The topology has no node {listed(missing, quoted=False)}. "
                f"It has {listed(self.names, quoted=False)}."
            )
        return np.array(found, dtype=np.int32)

    @cached_property
    def _index_of_text(self) -> dict[str, int]:
        return {str(name): index for index, name in enumerate(self.names)}

    def layout(self, seed: int = 0) -> np.ndarray:
        """Return positions for drawing: the topology's own if it has any, or else some made from hops."""
        return hop_layout(self.adjacency, seed) if self.positions is None else self.positions


def build_topology(
    spec: str | os.PathLike[str] | nx.Graph | None = "geometric",
    *,
    nodes: int | None = None,
    names: Sequence[Hashable] | None = None,
    degree: float | None = None,
    radio_range: float | None = None,
    trace_channel: int | None = None,
    min_delivery: float | None = None,
    drop_unreachable: bool = False,
    seed: int = 0,
) -> Topology:
    """Build a named topology, or check the user's own: a networkx graph or a file.

    `names` are the nodes that occur in the data. A named topology gets just those. A graph or file must hold
    them all, and its other nodes only relay. Of measured links, those are kept that deliver `min_delivery`
    both ways. With `drop_unreachable`, the network is the graph's largest connected part.
    """
    if nodes is not None and (isinstance(nodes, bool) or not isinstance(nodes, Integral)):
        raise InputError(f"nodes must be a whole number, not {nodes!r}.")
    spec = "geometric" if spec is None else spec
    name = shape_name(spec) if isinstance(spec, str) else None
    if degree is not None and name not in RANDOM_SHAPES:
        raise InputError(f"degree applies only to the topologies {' and '.join(RANDOM_SHAPES)}.")
    if radio_range is not None and (name or isinstance(spec, nx.Graph)):
        raise InputError("radio_range applies only when the topology is a file of positions.")
    if trace_channel is not None and (name or isinstance(spec, nx.Graph)):
        raise InputError("trace_channel applies only when the topology is a k7 trace.")
    if name and min_delivery:
        raise InputError(_NOTHING_MEASURED)
    if name:
        ordered = _names_for_shape(nodes, names)
        return _assemble(ordered, build_shape(name, len(ordered), degree, seed))

    graph = spec if isinstance(spec, nx.Graph) else read_graph(_file(spec), radio_range, trace_channel)
    whole = _from_graph(graph, min_delivery or 0.0)
    topology = _connected(whole, drop_unreachable, graph.graph.get("advice", ""))
    if nodes is not None and nodes != len(topology):
        raise InputError(f"nodes is {nodes}, but the topology has {len(topology)} nodes. Leave nodes out.")
    if names is not None:
        whole.indices_of(in_natural_order(names))
    return topology


def _file(spec: object) -> Path:
    if not isinstance(spec, str | os.PathLike):
        raise InputError(f"A topology is a name, a networkx graph or a file, not a {type(spec).__name__}.")
    if not (path := Path(spec).expanduser()).is_file():
        raise InputError(f"The topology '{spec}' is neither a file nor one of {', '.join(SHAPE_NAMES)}.")
    return path


def _names_for_shape(nodes: int | None, names: Sequence[Hashable] | None) -> tuple[Hashable, ...]:
    """Return the nodes of a named topology: those that the data names, or else 0, 1, 2 and so on."""
    if names is None:
        nodes = DEFAULT_NODES if nodes is None else nodes
        check_size(nodes)
        return tuple(range(nodes))
    distinct = set(names)
    check_size(len(distinct))
    if nodes is not None and nodes != len(distinct):
        raise InputError(f"nodes is {nodes}, but the node column names {len(distinct)}. Leave nodes out.")
    return in_natural_order(distinct)


def _from_graph(graph: nx.Graph, min_delivery: float) -> Topology:
    """Convert a user's graph to a `Topology` in natural order. It need not be connected yet."""
    check_size(len(graph), graph.number_of_edges())
    names = in_natural_order(graph)
    index = {name: i for i, name in enumerate(names)}
    measured = graph.graph.get("measured")
    if not isinstance(measured, Measurements):
        measured = measurements_in(graph)
    if measured is not None:
        measured = measured.renumbered(np.array([index[name] for name in graph]))
        links = _measured_links(measured, names, min_delivery)
    elif min_delivery:
        raise InputError(_NOTHING_MEASURED)
    else:
        if graph.is_directed() and not all(graph.has_edge(b, a) for a, b in graph.edges()):
            _log.warning("The topology has one-way links. Every link is used in both directions.")
        links = np.array([(index[a], index[b]) for a, b in graph.edges()], dtype=int).reshape(-1, 2)
    positions = _positions([graph.nodes[name] for name in names])
    places = graph.graph.get("metres")
    metres = np.array([places[name] for name in names]) if isinstance(places, dict) else positions
    return replace(_assemble(names, Shape(links, positions)), metres=metres, measured=measured)


def _measured_links(measured: Measurements, names: Sequence[Hashable], min_delivery: float) -> np.ndarray:
    """Return the pairs that deliver both ways, since acknowledgements and answers must come back."""
    pairs, _ = measured.heard_pairs()
    heard = {(sender, receiver) for sender, receiver in pairs.tolist()}
    if one_way := [f"{names[a]} to {names[b]}" for a, b in sorted(heard) if (b, a) not in heard]:
        _log.warning("What is heard one way only is no link: %s.", listed(one_way, 3, quoted=False))
    links = measured.two_way_links(len(names), min_delivery)
    check_size(len(names), len(links))
    if min_delivery:
        two_way = counted((len(heard) - len(one_way)) // 2, "link")
        _log.info("Of %s, min_delivery keeps %s.", two_way, f"{len(links):,}")
    return links


def _connected(whole: Topology, drop_unreachable: bool, advice: str) -> Topology:
    """Return the topology if it is connected. Otherwise refuse it, or if asked return its largest part."""
    _, part_of = csgraph.connected_components(whole.adjacency, directed=False)
    reached = part_of == np.bincount(part_of).argmax()
    if reached.all():
        return whole
    left_out = tuple(compress(whole.names, ~reached))
    named = f"{len(left_out):,} of {len(whole):,} nodes: {listed(left_out, _MOST_NAMED, quoted=False)}"
    way_out = "To run on the largest part alone, set drop_unreachable (--drop-unreachable)."
    if not drop_unreachable and whole.measured is not None:
        raise InputError(f"The topology is not connected: its measured links do not reach {named}. {way_out}")
    if not drop_unreachable:
        parts = describe_parts(whole.adjacency, whole.names)
        raise InputError(f"The topology is not connected: {parts}. {advice}".strip() + f" {way_out}")
    _log.warning("Left out as unreachable are %s.", named)
    new_index = np.where(reached, np.cumsum(reached) - 1, -1)
    links = new_index[whole.links[reached[whole.links[:, 0]]]]
    positions = None if whole.positions is None else whole.positions[reached]
    return replace(
        _assemble(tuple(compress(whole.names, reached)), Shape(links, positions)),
        metres=None if whole.metres is None else whole.metres[reached],
        measured=None if whole.measured is None else whole.measured.renumbered(new_index),
        left_out=left_out,
    )


def _positions(attributes: list[dict]) -> np.ndarray | None:
    """Return positions from the attribute `pos`, or `x` and `y`, if every node has numbers there."""
    places = [node.get("pos", (node.get("x"), node.get("y"))) for node in attributes]
    try:
        positions = np.array(places, dtype=float)[:, [0, 1]]
    except (TypeError, ValueError, IndexError):
        return None
    return positions if np.isfinite(positions).all() else None


def _assemble(names: tuple[Hashable, ...], shape: Shape) -> Topology:
    """Make a `Topology` of a shape's links, without self-loops and repeats."""
    links = shape.links[shape.links[:, 0] != shape.links[:, 1]]
    both_ways = np.vstack([links, links[:, ::-1]])
    matrix = sparse.csr_array((np.ones(len(both_ways)), tuple(both_ways.T)), shape=(len(names), len(names)))
    matrix.sum_duplicates()
    ends = matrix.indices.tolist()
    starts = matrix.indptr.tolist()
    return Topology(names, tuple(tuple(ends[a:b]) for a, b in pairwise(starts)), shape.positions)


def describe_parts(adjacency: sparse.csr_array, names: Sequence[Hashable]) -> str | None:
    """Name a graph's components, smallest first, or return None if it has just one."""
    count, part_of = csgraph.connected_components(adjacency, directed=False)
    if count == 1:
        return None
    parts: list[list[Hashable]] = [[] for _ in range(count)]
    for name, part in zip(names, part_of, strict=True):
        parts[part].append(name)
    in_braces = ["{" + listed(part, 5, quoted=False) + "}" for part in sorted(parts, key=len)]
    return f"it has {count} components, {listed(in_braces, 5, quoted=False)}"
