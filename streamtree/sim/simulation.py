"""`simulate`: build one world, play each protocol in it, and gather the results."""

import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from streamtree._errors import InputError
from streamtree._warnings import collect_warnings
from streamtree.data.steps import remember_steps
from streamtree.data.task import Task
from streamtree.models import SharedModel
from streamtree.protocol.node import Node
from streamtree.protocol.registry import find_protocol, name_of
from streamtree.sim.jobs import Progress, check_jobs, play_all
from streamtree.sim.motes.node import Motes, check_motes
from streamtree.sim.results.final_trees import FinalTrees
from streamtree.sim.results.result import Result
from streamtree.sim.results.suspects import sentences_on, suspects_in
from streamtree.sim.results.tables import RunTables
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

_log = logging.getLogger("streamtree")


def simulate(
    source: Any = None,
    *,
    label: Hashable | None = None,
    node: Hashable | Sequence[Hashable] | None = None,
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
    jobs: int | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Result:
    """Run several protocols on the same simulated network and rows, and compare them.

    Every keyword but `jobs`, `progress` and `loss` is a key of a scenario, and replaces that key of a
    scenario file. One seed gives one result, whatever `jobs` is.

    Args:
        source: One or more files, a scenario (.toml), a built-in stream's name, a table or data frame, a
            pair `(X, y)`, or a river stream. The default is the stream "sea".
        label: The column to predict. By default it is the last.
        node: The column, or columns, that name each row's node. Without it, rows are dealt at random.
        time: The column, or columns, by which the rows are ordered.
        drop: Columns to leave out.
        rows: Use only this many rows, the earliest.
        nodes: The number of nodes, if neither `node` nor the topology gives it. The default is 20.
        topology: A name such as "grid", a file of links or positions, or a networkx graph.
        protocols: Names such as "exact", or your own subclasses of `Node`. By default, all built-in ones
            but "consensus-printed".
        period: The step of time: a number of rows over the whole network (500), or a duration such as "7d".
        rounds: The rounds in each averaging of "consensus". By default they follow from the graph.
        loss: The chance that a frame is lost. It is short for `radio={"loss": ...}`.
        adaptive: Whether the model follows concept drift.
        seed: Seeds the built-in streams, the topology, the dealing of rows and the radio.
        jobs: The most processes that run protocols side by side, or -1 for one on each core. By default,
            as many as the cores and the free memory allow. Your own classes always run in this process.
        progress: Called with the protocol's name, the periods that are done, and the number of all periods.
        **settings: Any other key of a scenario, with a dict for a table. `model` may be your own subclass
            of `SharedModel`, whose settings then go in `tree`.

    Returns:
        The tables of scores and costs, and each node's final model.

    Examples:
        >>> result = simulate("sea", rows=5000, nodes=9, topology="grid", protocols=["central", "exact"])
        >>> result.summary["distinct_trees"].to_pylist()
        [1, 1]
        >>> result.trees["exact"][4].predict_one({0: 9.0, 1: 9.0, 2: 5.0}) in (0, 1)
        True
    """
    check_jobs(jobs)
    stored = read_settings(source) if is_scenario_file(source) else {"source": source}
    data = {"label": label, "node": node, "time": time, "drop": drop, "rows": rows, "period": period}
    network = {"nodes": nodes, "topology": topology, "protocols": protocols, "rounds": rounds}
    given = merged(settings, data | network | {"adaptive": adaptive, "seed": seed, "radio": {"loss": loss}})
    scenario = make_scenario(merged(merged({}, with_listening_in_radio(stored)), given))
    return run_scenario(scenario, progress, jobs)


def run_scenario(scenario: Scenario, progress: Progress | None = None, jobs: int | None = 1) -> Result:
    """Simulate a checked scenario, and keep the warnings that are logged meanwhile in the result."""
    with collect_warnings() as warnings:
        result = _compare_protocols(scenario, progress, jobs)
    return replace(result, warnings=tuple(warnings))


def _compare_protocols(scenario: Scenario, progress: Progress | None, jobs: int | None) -> Result:
    """Build the scenario's world once, and play each protocol in it."""
    kinds = {name_of(kind): kind for kind in map(find_protocol, scenario.protocols)}
    if not kinds:
        raise InputError("name at least one protocol")
    if scenario.motes is not None:
        check_motes(scenario.motes, kinds)
    world = build_world(scenario)
    if scenario.motes is not None:
        Motes(world)  # so that a refusal comes before any protocol has run
    topology = world.topology
    if not len(world.sample.rows) and world.task is not Task.UNSUPERVISED:
        _log.warning(
            "There is no global %s, as it needs rows after the first period; see --period.",
            _score_name(world),
        )
    played = play_all(world, kinds, jobs, progress)
    run_tables = [run.tables for run in played.values()]
    trees = {}
    for name, run in played.items():
        if run.is_unscored:
            _warn_unscored(name, world)
        models = dict(zip(topology.names, run.models, strict=True))
        trees[name] = FinalTrees(models, partial(_estimator_of, steps=world.rows.steps))

    names = pa.array(map(str, topology.names), pa.string())
    x, y = topology.layout(scenario.seed).T
    tables: Mapping[str, Any] = {
        name: pa.concat_tables(getattr(tables, name) for tables in run_tables) for name in RunTables._fields
    }
    suspects = suspects_in([spell for run in played.values() for spell in run.spells])
    for sentence in sentences_on(suspects, run_tables[0].periods["start"]):
        _log.warning("%s", sentence)
    return Result(
        **tables,
        positions=pa.table({"node": names, "x": x.astype(float), "y": y.astype(float)}),
        links=pa.table({"a": names.take(topology.links[:, 0]), "b": names.take(topology.links[:, 1])}),
        trees=trees,
        suspects=suspects,
        scenario=scenario_toml(world.scenario),
        rows=len(world.rows),
        period_s=world.period_s,
        label=world.rows.label,
        spectral_gap=1.0 - max(map(abs, world.deployment.spectrum)),
    )


def _estimator_of(source: tuple[SharedModel, int], steps: Any) -> Any:
    """Return a node's model as an estimator, which remembers the steps that made rows of a raw log."""
    replica, learned_rows = source
    estimator = replica.estimator()
    if steps is not None and (present := steps.forecast.present) is not None:
        steps = steps.with_present(present.after(learned_rows))
    remember_steps(estimator, steps)
    return estimator


def _warn_unscored(protocol: str, world: World) -> None:
    _log.warning(
        "%s has no global %s, as its `predict` never gave a prediction. A protocol with a model of its "
        "own must override `predict`, through which it is also scored when labels are late or scarce.",
        protocol,
        _score_name(world),
    )


def _score_name(world: World) -> str:
    return "accuracy" if world.task is Task.CLASSIFICATION else "error"
