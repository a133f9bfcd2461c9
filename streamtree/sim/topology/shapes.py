"""The topologies that have a name. Each gives its links, and positions where it has a geometry."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import networkx as nx
import numpy as np

from streamtree._errors import InputError
from streamtree.sim.topology.geometry import shortest_connected_links

MAX_NODES = 200_000
MAX_LINKS = 1_000_000
DEFAULT_DEGREE = 6
_REWIRED_SHARE = 0.1
_SEED_TAG = 0x70B0  # keeps these draws apart from those of a stream that has the same seed


class Shape(NamedTuple):
    """Links as rows of two node indices, and a row (x, y) for each node if there is a geometry."""

    links: np.ndarray
    positions: np.ndarray | None = None


def check_size(nodes: int, links: int = 0) -> None:
    """Refuse a network that is empty or past the limits, before it is built."""
    if nodes < 1:
        raise InputError(f"A network needs at least one node, and this one has {nodes}.")
    if nodes > MAX_NODES:
        raise InputError(f"The network has {nodes:,} nodes, and the limit is {MAX_NODES:,}.")
    if links > MAX_LINKS:
        raise InputError(f"The network has {links:,} links, and the limit is {MAX_LINKS:,}.")


def check_shape_size(name: str, n: int, degree: float | None) -> None:
    """Refuse a named topology that would be past the limits."""
    check_size(n)
    if name == "complete":
        check_size(n, n * (n - 1) // 2)
    elif name in RANDOM_SHAPES and degree is not None and math.isfinite(degree):
        check_size(n, _link_count(n, degree))


def shape_name(spelling: str) -> str | None:
    """Return the standard name of the topology that the user spelled, or None if there is none."""
    letters = re.sub(r"[-_\s]", "", spelling).casefold()
    known = {name.replace("-", ""): name for name in SHAPE_NAMES} | _OTHER_SPELLINGS
    return known.get(letters)


def build_shape(name: str, n: int, degree: float | None, seed: int) -> Shape:
    """Build the named topology on `n` nodes. It is connected. Only random ones use `degree` and `seed`."""
    check_shape_size(name, n, degree)
    if name in FIXED_SHAPES:
        return FIXED_SHAPES[name](n)
    degree = DEFAULT_DEGREE if degree is None else degree
    if not 2 <= degree < math.inf:
        raise InputError(f"degree must be at least 2 for the network to be connected, not {degree}.")
    return RANDOM_SHAPES[name](n, degree, np.random.default_rng([seed % 2**64, _SEED_TAG]))


def _link_count(n: int, degree: float) -> int:
    return round(n * min(degree, n - 1) / 2)


def _geometric(n: int, degree: float, rng: np.random.Generator) -> Shape:
    points = rng.random((n, 2))
    return Shape(shortest_connected_links(points, _link_count(n, degree)), points)


def _small_world(n: int, degree: float, rng: np.random.Generator) -> Shape:
    if degree >= n - 1:
        return _complete(n)
    if degree < 4 or degree % 2:
        raise InputError(f"A small-world network needs an even degree of 4 or more, not {degree:g}.")
    graph = nx.connected_watts_strogatz_graph(n, int(degree), _REWIRED_SHARE, seed=int(rng.integers(2**32)))
    return Shape(np.array(graph.edges))


def _ring(n: int) -> Shape:
    node = np.arange(n)
    angle = 2 * np.pi * node / n
    return Shape(np.column_stack([node, (node + 1) % n]), np.column_stack([np.cos(angle), np.sin(angle)]))


def _lattice(n: int, width: int) -> Shape:
    """Fill rows of `width` nodes, and link each node to the one on its left and the one above."""
    node = np.arange(n)
    row, column = np.divmod(node, width)
    across = np.column_stack([node - 1, node])[column > 0]
    down = np.column_stack([node - width, node])[row > 0]
    return Shape(np.vstack([across, down]), np.column_stack([column, -row]).astype(float))


def _star(n: int) -> Shape:
    return Shape(np.column_stack([np.zeros(n - 1, dtype=int), np.arange(1, n)]))


def _complete(n: int) -> Shape:
    return Shape(np.column_stack(np.triu_indices(n, 1)))


RANDOM_SHAPES = {"geometric": _geometric, "small-world": _small_world}
FIXED_SHAPES: dict[str, Callable[[int], Shape]] = {
    "ring": _ring,
    "line": lambda n: _lattice(n, width=n),
    "grid": lambda n: _lattice(n, width=math.ceil(math.sqrt(n))),
    "star": _star,
    "complete": _complete,
}
SHAPE_NAMES = (*RANDOM_SHAPES, *FIXED_SHAPES)
_OTHER_SPELLINGS = {"randomgeometric": "geometric", "cycle": "ring", "path": "line"}
