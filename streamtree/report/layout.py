"""Where a map draws each node, link and name. The page and the figure share it."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow.compute as pc

from streamtree.report import series, words

if TYPE_CHECKING:
    from streamtree.sim import Result

# Sizes are in the page's pixels, and y runs downwards.
WIDTH, NAME_SIZE = 760, 11
_MOST_HEIGHT, _MARGINS = 580, np.array([56, 30])
_MOST_NAMED, _MOST_NUDGED, _MOST_LINKS = 80, 500, 6000
_SIDES = np.array([(0, -1), (0, 1), (1, 0), (-1, 0), (0.8, -0.8), (-0.8, -0.8), (0.8, 0.8), (-0.8, 0.8)])


class Layout(NamedTuple):
    height: int
    radius: float
    places: np.ndarray  # nodes by x and y
    links: np.ndarray  # pairs of node indices; of more than can be told apart, an even sample
    nodes: list[str]


def lay_out(result: "Result") -> Layout:
    points = np.column_stack([result.positions[axis].to_numpy() for axis in "xy"])
    points -= points.min(axis=0)
    points /= points.max() or 1.0
    extent = points.max(axis=0)
    scale = (([WIDTH, _MOST_HEIGHT] - 2 * _MARGINS) / np.maximum(extent, 1e-9)).min()
    height = max(round(extent[1] * scale + 2 * _MARGINS[1]), 240)
    places = (points - extent / 2) * [scale, -scale] + [WIDTH / 2, height / 2]
    radius = round(float(np.clip(58 / np.sqrt(len(places)) + 1.5, 2, 12)), 1)
    if len(places) <= _MOST_NUDGED:
        places = _nudged_apart(places, 2 * radius + 2, np.array([WIDTH, height]))

    names = result.positions["node"].combine_chunks()
    links = result.links.take(series.spaced(len(result.links), _MOST_LINKS))
    ends = np.column_stack([pc.index_in(links[end], names).to_numpy() for end in "ab"]).astype(int)
    return Layout(height, radius, places.round(1), ends, names.to_pylist())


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


def place_names(layout: Layout, size: float = NAME_SIZE) -> list[tuple[str, float, float]]:
    """Names with their centres. Each takes the first side of its node that is free, if any is."""
    if len(layout.nodes) > _MOST_NAMED:
        return []
    centres, halves, placed = layout.places, np.full(layout.places.shape, layout.radius * 0.9), []
    for name, place in zip(layout.nodes, layout.places, strict=True):
        label = words.shortened(name, 18)
        half = np.array([0.3 * words.width(label) + 0.1, 0.5]) * size
        for centre in place + _SIDES * (layout.radius + 3) + np.sign(_SIDES) * half:
            inside = (half <= centre).all() and (centre + half <= [WIDTH, layout.height]).all()
            if inside and (abs(centres - centre) >= halves + half).any(axis=1).all():
                centres, halves = np.vstack([centres, centre]), np.vstack([halves, half])
                x, y = centre.round(1).tolist()
                placed.append((label, x, y))
                break
    return placed
