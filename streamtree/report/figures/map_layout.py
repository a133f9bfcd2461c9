"""The places of nodes, links and names on a map. The page's map and `plot_network` both use them."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree.report import series, words
from streamtree.report.node_table import node_table

if TYPE_CHECKING:
    from streamtree.sim import Result

# Sizes are in the page's pixels, and y runs downwards.
WIDTH = 760
NAME_SIZE = 11
_MOST_HEIGHT = 580
_LEAST_HEIGHT = 240
_MARGINS = np.array([56, 30])  # in x and y
_MOST_NAMED = 80
_MOST_NUDGED = 500
_MOST_LINKS = 6000
MOST_NODES = 3000
_CELL = 11  # past MOST_NODES, one node is drawn in each square of this side
# Where a name may stand beside its node, best first.
_SIDES = np.array([(0, -1), (0, 1), (1, 0), (-1, 0), (0.8, -0.8), (-0.8, -0.8), (0.8, 0.8), (-0.8, 0.8)])
_LEADER_LENGTHS = (10, 22, 36)
# Without a leader, any other node must be this many times as far from a name as its own.
_CLEAR_LEAD = 1.15


class MapLayout(NamedTuple):
    """A network fitted into a map that is `WIDTH` across. Nodes keep the order of `result.positions`."""

    height: int
    radius: float
    places: np.ndarray  # nodes by x and y
    links: np.ndarray  # pairs of node indices; an even sample, if there are too many to draw
    nodes: list[str]
    drawn: np.ndarray  # each node's row in `result.positions`. If some are left out, so are all links


class PlacedName(NamedTuple):
    """A node's name on the map. `x` and `y` are the centre of the text."""

    text: str
    x: float
    y: float
    leader: tuple[float, ...] | None  # x1, y1, x2, y2 of the line to its node, if it needs one


def lay_out(result: "Result") -> MapLayout:
    """Scale the nodes' positions to fit the map, keeping their proportions, and thin out a large network."""
    points = np.column_stack([result.positions[axis].to_numpy() for axis in "xy"])
    points -= points.min(axis=0)
    points /= points.max() or 1.0
    extent = points.max(axis=0)
    scale = (([WIDTH, _MOST_HEIGHT] - 2 * _MARGINS) / np.maximum(extent, 1e-9)).min()
    _, needed_height = extent * scale + 2 * _MARGINS
    height = max(round(needed_height), _LEAST_HEIGHT)
    places = (points - extent / 2) * [scale, -scale] + [WIDTH / 2, height / 2]
    names = result.positions["node"].combine_chunks()
    if len(places) > MOST_NODES:
        drawn = np.union1d(_one_a_cell(places), pc.index_in(_notable_nodes(result), names).to_numpy())
        no_links = np.empty((0, 2), int)
        return MapLayout(
            height, _CELL / 2 - 1, places[drawn].round(1), no_links, names.take(drawn).to_pylist(), drawn
        )

    radius = round(float(np.clip(58 / np.sqrt(len(places)) + 1.5, 2, 12)), 1)
    if len(places) <= _MOST_NUDGED:
        places = _nudged_apart(places, 2 * radius + 2, np.array([WIDTH, height]))

    links = result.links.take(series.spaced(len(result.links), _MOST_LINKS))
    ends = np.column_stack([pc.index_in(links[end], names).to_numpy() for end in "ab"]).astype(int)
    return MapLayout(height, radius, places.round(1), ends, names.to_pylist(), np.arange(len(places)))


def _one_a_cell(places: np.ndarray) -> np.ndarray:
    """Return, for each occupied square of a grid, the node that is nearest to the square's middle."""
    cells, within = np.divmod(places, _CELL)
    central_first = np.argsort(np.linalg.norm(within - _CELL / 2, axis=1), kind="stable")
    _, firsts = np.unique(cells[central_first] @ [1, WIDTH], return_index=True)
    return central_first[firsts]


def _notable_nodes(result: "Result") -> pa.Array:
    """Return the names of each protocol's worst and busiest nodes, which the page's text mentions."""
    tables = [node_table(result, protocol) for protocol in series.protocols_of(result)]
    return pa.array(
        [row["node"] for table in tables for row in (table.worst, table.busiest) if row], pa.string()
    )


def _nudged_apart(places: np.ndarray, distance: float, size: np.ndarray) -> np.ndarray:
    """Return the places after pushing apart any nodes that are closer than `distance`."""
    # Nodes in one spot need a direction to part in.
    turns = np.arange(len(places)) * 2.4
    places = places + 1e-3 * np.column_stack([np.cos(turns), np.sin(turns)])
    for _ in range(30):
        between = places[:, None] - places
        lengths = np.linalg.norm(between, axis=2, keepdims=True)
        places = places + 0.4 * (between * np.maximum(distance / (lengths + 1e-9) - 1, 0)).sum(axis=1)
        places = places.clip(distance / 2, size - distance / 2)
    return places


def place_names(layout: MapLayout, size: float = NAME_SIZE) -> list[PlacedName]:
    """Find a place for each node's name, in letters `size` pixels high.

    A name takes the first free side of its node where no other node is as near. Failing that, it stands
    further off, with a line (a *leader*) to its node. A name that finds no room is left out.
    """
    if len(layout.nodes) > _MOST_NAMED:
        return []
    # The boxes that are taken, as centres and half sizes: the nodes, and then each name that is placed.
    centres = layout.places
    halves = np.full(layout.places.shape, layout.radius * 0.9)
    placed: dict[int, PlacedName] = {}
    for length in (0, *_LEADER_LENGTHS):
        for node in sorted(set(range(len(layout.nodes))) - set(placed)):
            label = words.shortened(layout.nodes[node], 18)
            half = np.array([0.3 * words.width(label) + 0.1, 0.5]) * size
            for side in _SIDES:
                start = layout.places[node] + side * layout.radius / np.linalg.norm(side)
                end = layout.places[node] + side * (layout.radius + 3 + length)
                centre = end + np.sign(side) * half
                inside = (half <= centre).all() and (centre + half <= [WIDTH, layout.height]).all()
                if not inside or not _is_free(centre, half, centres, halves):
                    continue
                on_leader = np.linspace(start, end, 8)[2:]
                if length:
                    is_plain = all(_is_free(point, np.zeros(2), centres, halves) for point in on_leader)
                else:
                    is_plain = _is_nearest(layout.places, node, centre, half)
                if is_plain:
                    taken = on_leader if length else np.empty((0, 2))
                    centres = np.vstack([centres, centre, taken])
                    halves = np.vstack([halves, half, np.ones_like(taken)])
                    leader = tuple(np.r_[start, end].round(1).tolist()) if length else None
                    x, y = centre.round(1).tolist()
                    placed[node] = PlacedName(label, x, y, leader)
                    break
    return [placed[node] for node in sorted(placed)]


def _is_free(centre: np.ndarray, half: np.ndarray, centres: np.ndarray, halves: np.ndarray) -> bool:
    """Tell whether a box, given by its centre and half size, overlaps none of the other boxes."""
    return bool((abs(centres - centre) >= halves + half).any(axis=1).all())


def _is_nearest(places: np.ndarray, node: int, centre: np.ndarray, half: np.ndarray) -> bool:
    """Tell whether `node` is clearly the nearest node both to a box's centre and to its edge."""
    for offsets in places - centre, np.maximum(abs(places - centre) - half, 0):
        distances = np.linalg.norm(offsets, axis=1)
        if (np.delete(distances, node) < _CLEAR_LEAD * distances[node]).any():
            return False
    return True
