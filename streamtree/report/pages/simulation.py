"""The page of one simulation."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc

from streamtree.report.figures import curves, totals
from streamtree.report.figures.network import MEASURES
from streamtree.report.figures.scores import plot_confusion
from streamtree.report.figures.style import protocol_colours
from streamtree.report.pages.markup import render, svg
from streamtree.report.pages.models import tree_section
from streamtree.report.pages.network_player import network_frames, network_map
from streamtree.report.pages.radios import radio_section
from streamtree.report.recommendation import recommend
from streamtree.report.words import source_name
from streamtree.sim.scenario import FROM_PYTHON
from streamtree.sim.topology.names import natural_key

if TYPE_CHECKING:
    from streamtree.sim import Result

_MOST_EVENTS = 40
_MOST_CLASSES = 30
_MEANINGS = {
    "local": "each node learns from its own rows, and sends nothing",
    "central": "rows travel to one node, which learns the tree and sends it back",
    "central-packed": "as central, with the rows compressed",
    "consensus": "neighbours average their leaves' counts, and all grow the tree from the averages",
    "consensus-printed": "consensus as its paper prints it",
    "exact": "leaves' counts are summed up a spanning tree, whose root decides the splits",
    "sampled": "as central, on a falling share of the rows, packed and weighted",
    "gossip": "neighbours average linear models, and no tree is grown",
}


def simulation_page(result: "Result") -> str:
    """The HTML that recommends a protocol, and shows the comparison, the network and the tree."""
    advice = recommend(result)
    facts = result.to_dict()
    settings = tomllib.loads(result.scenario)
    source = settings["source"]
    topology = settings["topology"]
    # Real stations in a generated layout would pass for a map.
    made_up = "node" in settings and topology != FROM_PYTHON and not Path(topology).is_absolute()
    plots = (curves.plot_traffic, curves.plot_disagreement, totals.plot_cost, totals.plot_spread)
    figures = {plot.__name__.removeprefix("plot_"): svg(plot, result) for plot in plots}
    figures |= {name: svg(curves.plot_accuracy, result, name) for name in ("global_accuracy", "accuracy")}
    return render(
        "simulation.html",
        title="your data" if source == FROM_PYTHON else source_name(source),
        result=result,
        facts=facts,
        advice=advice,
        aim=result._aim(),
        confusion=_confusion(result, advice.protocol),
        most_classes=_MOST_CLASSES,
        meanings=_MEANINGS,
        made_up=made_up and topology,
        colours=protocol_colours(list(facts["protocols"])),
        measures=list(MEASURES.values()),
        map=network_map(result),
        frames=network_frames(result),
        figures=figures,
        radios=radio_section(result),
        events=[event for event in result.events.to_pylist() if event["protocol"] == advice.protocol],
        most_events=_MOST_EVENTS,
        tree=_commonest_tree(result, advice.protocol),
    )


def _commonest_tree(result: "Result", protocol: str) -> dict[str, Any] | None:
    """The section on the tree that most live nodes hold at the end, or None if the result has none."""
    held = result._commonest_tree(protocol)
    return None if held is None else tree_section(held.model) | held._asdict()


def _confusion(result: "Result", protocol: str) -> str | None:
    """The picture of a protocol's confusion matrix, or None if the result has none."""
    is_ours = pc.field("protocol") == protocol
    labels = sorted(result.classes.filter(is_ours)["label"].to_pylist(), key=natural_key)
    place = {label: index for index, label in enumerate(labels)}
    matrix = np.zeros((len(labels), len(labels)), np.int64)
    for pair in result.confusion.filter(is_ours & pc.field("predicted").is_valid()).to_pylist():
        matrix[place[pair["label"]], place[pair["predicted"]]] += pair["rows"]
    return svg(plot_confusion, matrix, labels) if matrix.any() else None
