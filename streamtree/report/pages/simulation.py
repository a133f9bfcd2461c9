"""The page of one simulation."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc

from streamtree.data.task import Task
from streamtree.report import series
from streamtree.report.figures import curves, totals
from streamtree.report.figures.map_layout import lay_out
from streamtree.report.figures.network import measures_on_page
from streamtree.report.figures.scores import plot_confusion
from streamtree.report.figures.style import protocol_colours
from streamtree.report.incidents import events_of, incidents_of
from streamtree.report.node_table import columns_of, node_table
from streamtree.report.pages.anomalies import network_page
from streamtree.report.pages.markup import render, svg
from streamtree.report.pages.models import tree_section
from streamtree.report.pages.network_player import network_frames, network_map
from streamtree.report.pages.radios import radio_section
from streamtree.report.recommendation import compare, none_copes, recommend, trouble_in
from streamtree.report.words import predicting, source_name, warm_up
from streamtree.sim.scenario import FROM_PYTHON
from streamtree.sim.topology.names import natural_key
from streamtree.tree.frozen import Freezable

if TYPE_CHECKING:
    from streamtree.sim import Result

_MOST_EVENTS = 40
_MOST_CLASSES = 30
_MEANINGS = {
    "local": "each node learns from its own rows, and sends nothing",
    "central": "rows travel to one node, which learns the model and sends it back",
    "central-packed": "like central, with the rows compressed",
    "consensus": "neighbours average their statistics, and all update the model from the averages",
    "consensus-printed": "consensus exactly as its paper describes it",
    "exact": "statistics are summed up a spanning tree, whose root updates the model",
    "sampled": "like central, but only a shrinking sample of the rows is sent, compressed and weighted",
    "gossip": "neighbours average linear models, and no tree is grown",
}


def simulation_page(result: "Result") -> str:
    """Return the HTML that recommends a protocol, and shows the comparison, the network and the trees."""
    if result._aim().task is Task.UNSUPERVISED:
        return network_page(result)
    advice = recommend(result)
    comparison = compare(result)
    facts = result.to_dict()
    settings = tomllib.loads(result.scenario)
    source = settings["source"]
    topology = settings["topology"]
    # A generated layout of real stations could be mistaken for their true places, so the caption says so.
    made_up = "node" in settings and topology != FROM_PYTHON and not Path(topology).is_absolute()
    layout = lay_out(result)
    trees = _trees(result, advice.protocol)
    plots = (curves.plot_traffic, curves.plot_disagreement, totals.plot_cost, totals.plot_spread)
    figures = {plot.__name__.removeprefix("plot_"): svg(plot, result) for plot in plots}
    figures |= {name: svg(curves.plot_accuracy, result, name) for name in ("global_accuracy", "accuracy")}
    return render(
        "simulation.html",
        title="your data" if source == FROM_PYTHON else source_name(source),
        predicting=predicting(
            result.label or settings.get("label"), settings.get("horizon"), settings.get("above")
        ),
        dates=series.period_dates(result),
        trouble=trouble_in(comparison.rows),
        none_copes=none_copes(comparison.rows),
        gaps={row["protocol"]: comparison.gap(row) for row in comparison.rows},
        warnings=result.warnings,
        incidents=incidents_of(result),
        distinct_trees={name: series.distinct_trees(result, name)[-1] for name in facts["protocols"]},
        node_tables={name: node_table(result, name) for name in facts["protocols"]},
        node_columns=columns_of(result),
        motes=settings.get("motes"),
        warm_up=warm_up(settings.get("score_from")),
        is_personal=settings.get("personal", False),
        result=result,
        facts=facts,
        n_periods=facts["periods"] - settings["settle_periods"],
        advice=advice,
        aim=result._aim(),
        judged=comparison.aim,
        confusion=_confusion(result, advice.protocol),
        most_classes=_MOST_CLASSES,
        meanings=_MEANINGS,
        made_up=made_up and topology,
        colours=protocol_colours(list(facts["protocols"])),
        measures=list(measures_on_page(result).values()),
        map=network_map(layout),
        frames=network_frames(result, layout),
        figures=figures,
        radios=radio_section(result),
        events=events_of(result),
        most_events=_MOST_EVENTS,
        trees=trees,
        # A result of the first format stored no trees, but its tables count their leaves.
        has_leaves=bool(trees) or any(row["leaves"] > 1 for row in comparison.rows),
    )


def _trees(result: "Result", chosen: str) -> dict[str, dict[str, Any]]:
    """Return the section on each protocol's commonest tree, with the chosen protocol's first.

    A model that is not made of trees has none. The first section starts open. If its tree has no split,
    so does the section of the largest tree.
    """
    names = sorted(series.protocols_of(result), key=lambda name: name != chosen)
    held = {
        name: tree
        for name in names
        if (tree := result._commonest_tree(name)) and isinstance(tree.model, Freezable)
    }
    sections = {name: tree_section(tree.model) | tree._asdict() for name, tree in held.items()}
    opened = {chosen}
    if sections and (chosen not in sections or sections[chosen]["leaves"] == 1):
        opened.add(max(sections, key=lambda name: sections[name]["leaves"]))
    return {name: section | {"is_open": name in opened} for name, section in sections.items()}


def _confusion(result: "Result", protocol: str) -> str | None:
    """Draw a protocol's confusion matrix, or return None if the result has none."""
    is_ours = pc.field("protocol") == protocol
    labels = sorted(result.classes.filter(is_ours)["label"].to_pylist(), key=natural_key)
    place = {label: index for index, label in enumerate(labels)}
    matrix = np.zeros((len(labels), len(labels)), np.int64)
    for pair in result.confusion.filter(is_ours & pc.field("predicted").is_valid()).to_pylist():
        matrix[place[pair["label"]], place[pair["predicted"]]] += pair["rows"]
    return svg(plot_confusion, matrix, labels) if matrix.any() else None
