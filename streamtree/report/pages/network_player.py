"""The data for the page's animated map: its geometry for the template, and its frames for `network.js`.

A frame here is one picture of the animation, and has nothing to do with the radio's frames. To keep the page
small, each measure has a list of the distinct values that it displays, with their colours. A node's *level*
in a frame is an index into that list.
"""

import base64
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.colors import to_hex

from streamtree._words import number
from streamtree.report import series, words
from streamtree.report.figures.map_layout import NAME_SIZE, WIDTH, MapLayout, place_names
from streamtree.report.figures.network import Shading, measures_on_page, period_names, shade
from streamtree.sim.topology.names import natural_key

if TYPE_CHECKING:
    from streamtree.sim import Result

# Two special levels: for a node with no value yet, and for one that is down.
_UNKNOWN = 0xFFFE
_DOWN = 0xFFFF
_RAMP_STEPS = 60
# Nodes times frames, for each protocol and measure. It bounds the page's size.
_MOST_NODE_STATES = 20_000
_MOST_FRAMES = 200
# What each kind of event adds to its nodes' count of failed links.
_CUTS = {"link": 1, "partition": 1, "heal": -1}


def network_map(layout: MapLayout) -> dict[str, Any]:
    """Return where the template draws each node, link and name."""
    segments = layout.places[layout.links].reshape(-1, 4).tolist()
    return layout._asdict() | {
        "width": WIDTH,
        "name_size": NAME_SIZE,
        "nodes": list(zip(layout.nodes, layout.places.tolist(), strict=True)),
        "nodes_by_name": sorted(layout.nodes, key=natural_key),
        "index_of": {name: index for index, name in enumerate(layout.nodes)},
        "names": place_names(layout),
        "path": "".join(f"M{x1:g} {y1:g}L{x2:g} {y2:g}" for x1, y1, x2, y2 in segments),
    }


def network_frames(result: "Result", layout: MapLayout) -> dict[str, Any]:
    """Return what the script needs to colour the map's nodes in any frame."""
    drawn = layout.drawn
    n_frames = int(np.clip(_MOST_NODE_STATES // len(drawn), 5, _MOST_FRAMES))
    periods = series.spaced(series.count_periods(result), n_frames)
    shadings = [_of_nodes(shade(result, measure, periods), drawn) for measure in measures_on_page(result)]
    steps = [_distinct_values(shading) for shading in shadings]
    names = period_names(result)
    return {
        "periods": periods.tolist(),
        "names": [names[period] for period in periods],
        "unknown": _UNKNOWN,
        "down": _DOWN,
        "cut": _ends_of_cut_links(result, periods, drawn),
        "scales": list(map(_scale, shadings, steps)),
        "protocols": [
            _protocol_frames(result, name, periods, drawn, shadings, steps)
            for name in series.protocols_of(result)
        ],
    }


def _of_nodes(shading: Shading, nodes: np.ndarray) -> Shading:
    """Return a shading with only the values of these nodes."""
    return shading._replace(values={name: values[:, nodes] for name, values in shading.values.items()})


def _ends_of_cut_links(result: "Result", periods: np.ndarray, drawn: np.ndarray) -> list[list[int]]:
    """List, for each frame, the drawn nodes that have a failed link. This is the same for all protocols."""
    index_of = {name: index for index, name in enumerate(result.positions["node"].to_pylist())}
    cuts = np.zeros((len(periods), len(index_of)), int)
    first = series.protocols_of(result)[0]
    for event in result.events.to_pylist():
        if event["protocol"] == first and event["kind"] in _CUTS:
            later = np.searchsorted(periods, int(event["period"]))
            cuts[later:, [index_of[name] for name in event["nodes"]]] += _CUTS[event["kind"]]
    return [np.flatnonzero(frame).tolist() for frame in cuts[:, drawn]]


def _protocol_frames(
    result: "Result",
    name: str,
    periods: np.ndarray,
    drawn: np.ndarray,
    shadings: list[Shading],
    steps: list[np.ndarray],
) -> dict[str, Any]:
    """Return one protocol's levels for each measure, the figures beside the map, and the slider's marks."""
    alive = series.by_node(result, name, "alive")[periods]
    trees = series.distinct_trees(result, name)
    leaves, sent = (series.by_protocol(result.periods, name, key) for key in ("leaves", "bytes"))
    facts = zip(alive.sum(axis=1), trees[periods], leaves[periods], sent.cumsum()[periods], strict=True)
    marks = series.marks_of(result, name)
    return {
        "name": words.shortened(name, 30),
        "levels": [
            _levels(values, shading.values[name], alive[:, drawn])
            for shading, values in zip(shadings, steps, strict=True)
        ],
        "facts": [[*map(number, counts), words.size(total)] for *counts, total in facts],
        "marks": [marks[index] for index in series.spaced(len(marks), _MOST_FRAMES)],
    }


def _distinct_values(shading: Shading) -> np.ndarray:
    """Return the sorted values, keeping only the smallest of those that are spelled alike."""
    values = np.unique(list(shading.values.values()))
    runs = groupby(values[~np.isnan(values)].tolist(), shading.spell)
    return np.array([next(run) for _, run in runs])


def _levels(steps: np.ndarray, values: np.ndarray, alive: np.ndarray) -> str:
    """Encode each node's level in each frame, as 16 bits in base64. `steps` are the distinct values."""
    places = np.searchsorted(steps, values, side="right") - 1
    levels = np.where(alive, np.where(np.isnan(values), _UNKNOWN, places), _DOWN)
    return base64.b64encode(levels.astype("<u2").tobytes()).decode()


def _scale(shading: Shading, steps: np.ndarray) -> dict[str, Any]:
    """Return a measure's key: the colour and text of each level, and the colour ramp with its ticks."""
    norm = shading.norm
    # Each tick stands under the middle of an equal part of the ramp.
    places = np.asarray(norm(shading.ticks))
    half = (places[1] - places[0]) / 2
    ramp = np.linspace(places[0] - half, places[-1] + half, _RAMP_STEPS)
    return {
        "title": shading.title.replace("\n", " "),
        "fills": list(map(to_hex, shading.colours(norm(np.clip(steps, norm.vmin, norm.vmax))))),
        "words": list(map(shading.spell, steps)),
        "ramp": list(map(to_hex, shading.colours(ramp))),
        "ticks": shading.tick_labels,
    }
