"""Where a map draws each node, link and name. The page and the figure share it."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow.compute as pc

from streamtree.report import series, words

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
# Where a name may stand beside its node, best first.
_SIDES = np.array([(0, -1), (0, 1), (1, 0), (-1, 0), (0.8, -0.8), (-0.8, -0.8), (0.8, 0.8), (-0.8, 0.8)])


class MapLayout(NamedTuple):
    """A network fitted into a map that is `WIDTH` across. Nodes keep the order of `result.positions`."""

    height: int
    radius: float
    places: np.ndarray  # nodes by x and y
    links: np.ndarray  # pairs of node indices; of more than can be told apart, an even sample
    nodes: list[str]


def lay_out(result: "Result") -> MapLayout:
    """Scale the nodes' positions to the map, keeping their proportions."""
    points = np.column_stack([result.positions[axis].to_numpy() for axis in "xy"])
    points -= points.min(axis=0)
    points /= points.max() or 1.0
    extent = points.max(axis=0)
    scale = (([WIDTH, _MOST_HEIGHT] - 2 * _MARGINS) / np.maximum(extent, 1e-9)).min()
    _, needed_height = extent * scale + 2 * _MARGINS
    height = max(round(needed_height), _LEAST_HEIGHT)
    places = (points - extent / 2) * [scale, -scale] + [WIDTH / 2, height / 2]
    radius = round(float(np.clip(58 / np.sqrt(len(places)) + 1.5, 2, 12)), 1)
    if len(places) <= _MOST_NUDGED:
        places = _nudged_apart(places, 2 * radius + 2, np.array([WIDTH, height]))

    names = result.positions["node"].combine_chunks()
    links = result.links.take(series.spaced(len(result.links), _MOST_LINKS))
    ends = np.column_stack([pc.index_in(links[end], names).to_numpy() for end in "ab"]).astype(int)
    return MapLayout(height, radius, places.round(1), ends, names.to_pylist())


def _nudged_apart(places: np.ndarray, distance: float, size: np.ndarray) -> np.ndarray:
    """Move nodes that would hide each other, and no others."""
    # Nodes in one spot need a direction to part in.
    turns = np.arange(len(places)) * 2.4
    places = places + 1e-3 * np.column_stack([np.cos(turns), np.sin(turns)])
    for _ in range(30):
        between = places[:, None] - places
        lengths = np.linalg.norm(between, axis=2, keepdims=True)
        places = places + 0.4 * (between * np.maximum(distance / (lengths + 1e-9) - 1, 0)).sum(axis=1)
        places = places.clip(distance / 2, size - distance / 2)
    return places


def place_names(layout: MapLayout, size: float = NAME_SIZE) -> list[tuple[str, float, float]]:
    """Names with their centres. Each takes the first side of its node that is free, if any is."""
    if len(layout.nodes) > _MOST_NAMED:
        return []
    # The boxes that are taken, as centres and half sizes: the nodes, and then each name that is placed.
    centres = layout.places
    halves = np.full(layout.places.shape, layout.radius * 0.9)
    placed = []
    for name, place in zip(layout.nodes, layout.places, strict=True):
        label = words.shortened(name, 18)
        half = np.array([0.3 * words.width(label) + 0.1, 0.5]) * size
        for centre in place + _SIDES * (layout.radius + 3) + np.sign(_SIDES) * half:
            inside = (half <= centre).all() and (centre + half <= [WIDTH, layout.height]).all()
            clear = (abs(centres - centre) >= halves + half).any(axis=1).all()
            if inside and clear:
                centres = np.vstack([centres, centre])
                halves = np.vstack([halves, half])
                x, y = centre.round(1).tolist()
                placed.append((label, x, y))
                break
    return placed
