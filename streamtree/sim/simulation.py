"""The simulator's front door."""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from streamtree._errors import InputError
from streamtree._warnings import collect_warnings
from streamtree.protocol.node import Node, replica_of
from streamtree.protocol.registry import find_protocol, name_of
from streamtree.sim.results.final_trees import FinalTrees
from streamtree.sim.results.result import Result
from streamtree.sim.results.scores import scorer_for
from streamtree.sim.results.tables import RunTables, tabulate
from streamtree.sim.run import Run
from streamtree.sim.scenario import (
    Scenario,
    is_scenario_file,
    make_scenario,
    merged,
    read_settings,
    scenario_toml,
    with_listening_in_radio,
)
from streamtree.sim.world import World, build_world

Progress = Callable[[str, int, int], None]

_log = logging.getLogger("streamtree")


def simulate(
    source: Any = None,
    *,
    label: Hashable | None = None,
    node: Hashable | None = None,
    time: Hashable | Sequence[Hashable] | None = None,
    drop: Sequence[Hashable] | None = None,
    rows: int | None = None,
    nodes: int | None = None,
    topology: Any = None,
    protocols: Sequence[str | type[Node]] | None = None,
    period: int | str | None = None,
    rounds: int | None = None,
    loss: float | None = None,
    adaptive: bool | None = None,
    seed: int | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Result:
    """Run each protocol on the same network and rows, and return the tables and the nodes' trees.

    `source` is a file, a scenario (.toml), a built-in stream's name, a table or data frame, a pair
    (X, y), or a river stream. The other arguments are a scenario's keys, and take the place of the
    file's; `settings` are its further keys, with dicts for its tables. `loss` is short for
    `radio={"loss": ...}`. `progress` is called with the protocol, the periods done and their number.

    >>> result = simulate("sea", rows=5000, nodes=9, topology="grid", protocols=["central", "exact"])
    >>> result.summary["distinct_trees"].to_pylist()
    [1, 1]
    >>> result.trees["exact"][4].predict_one({0: 9.0, 1: 9.0, 2: 5.0}) in (0, 1)
    True
    """
    stored = read_settings(source) if is_scenario_file(source) else {"source": source}
    data = {"label": label, "node": node, "time": time, "drop": drop, "rows": rows, "period": period}
    network = {"nodes": nodes, "topology": topology, "protocols": protocols, "rounds": rounds}
    given = merged(settings, data | network | {"adaptive": adaptive, "seed": seed, "radio": {"loss": loss}})
    return run_scenario(make_scenario(merged(merged({}, with_listening_in_radio(stored)), given)), progress)


def run_scenario(scenario: Scenario, progress: Progress | None = None) -> Result:
    """Build the scenario's world once, and play each protocol in it."""
    with collect_warnings() as warnings:
        result = _compare_protocols(scenario, progress)
    return replace(result, warnings=tuple(warnings))


def _compare_protocols(scenario: Scenario, progress: Progress | None) -> Result:
    kinds = {name_of(kind): kind for kind in map(find_protocol, scenario.protocols)}
    if not kinds:
        raise InputError("name at least one protocol")
    world = build_world(scenario)
    topology = world.topology
    scorer = scorer_for(world)
    if not len(world.sample.rows):
        _log.warning(
            "There is no global %s, as it needs rows after the first period; see --period.",
            _score_name(world),
        )
    run_tables = []
    trees = {}
    for name, kind in kinds.items():
        run = Run(world, kind).play(partial(_report, progress, name, world.n_periods))
        run_tables.append(tabulate(name, run, scorer))
        _explain_blanks(name, run)
        trees[name] = FinalTrees.of(topology.names, map(replica_of, run.network.nodes), world.rows.steps)

    names = pa.array(map(str, topology.names), pa.string())
    x, y = topology.layout(scenario.seed).T
    tables: Mapping[str, Any] = {
        name: pa.concat_tables(getattr(tables, name) for tables in run_tables) for name in RunTables._fields
    }
    return Result(
        **tables,
        positions=pa.table({"node": names, "x": x.astype(float), "y": y.astype(float)}),
        links=pa.table({"a": names.take(topology.links[:, 0]), "b": names.take(topology.links[:, 1])}),
        trees=trees,
        scenario=scenario_toml(world.scenario),
        rows=len(world.rows),
        period_s=world.period_s,
        label=world.rows.label,
        spectral_gap=1.0 - max(map(abs, world.deployment.spectrum)),
    )


def _explain_blanks(protocol: str, run: Run) -> None:
    if run.labelled_rows and run.sample_rows.any() and not run.answered_sample:
        _log.warning(
            "%s has no global %s, as its `predict` never named a %s. A protocol with a model of its "
            "own must override `predict`, through which it is also scored when labels are late or scarce.",
            protocol,
            _score_name(run.world),
            "number" if run.world.scenario.regression else "class",
        )


def _score_name(world: World) -> str:
    return "error" if world.scenario.regression else "accuracy"


def _report(progress: Progress | None, protocol: str, n_periods: int, period: int) -> None:
    if progress is not None:
        progress(protocol, period + 1, n_periods)
