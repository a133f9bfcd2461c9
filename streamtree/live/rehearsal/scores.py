"""Runs a rehearsal, and scores it under the same names as the simulator's summary."""

import logging
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from streamtree.data.anomalies import mean_of_known, ranking_by_node
from streamtree.data.metrics import confusion_matrix, kappa, macro_f1
from streamtree.data.task import Task
from streamtree.live.fleet.file import Transport
from streamtree.live.rehearsal.stage import Stage
from streamtree.protocol import Send, Wake, find_protocol
from streamtree.sim.results.scores import scorer_for
from streamtree.sim.results.tables import tabulate
from streamtree.sim.run import Run
from streamtree.sim.world import World

_MOST_SLOW_SHARE = 0.2  # of all nodes' periods

_log = logging.getLogger("streamtree")


def rehearse(
    world: World, transport: Transport, period_s: float, progress: Callable[[str, int, int], None]
) -> dict[str, Any]:
    """Run a world in the simulator and then as processes, and return what `fleet rehearse --json` prints.

    `protocols` has the processes' scores, and `simulated` the simulator's. Both have `payload_bytes`: the
    nodes' messages, each counted once and without headers. Timing is real, so two rehearsals differ a little.
    """
    (protocol,) = world.scenario.protocols
    loss = getattr(world.scenario.radio, "loss", 0.0)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Stage(world, Path(scratch), transport, period_s, loss) as stage,
    ):
        # The simulator goes first, so that the kernels are compiled once and not by every process.
        simulated = simulated_scores(world)
        _log.info("starting %d nodes, to play %d periods of %g s", stage.n_nodes, world.n_periods, period_s)
        for index in range(stage.n_nodes):
            stage.start(index)
        stage.wait_until_up(range(stage.n_nodes))
        stage.play(lambda period: progress(protocol, period + 1, world.n_periods))
        live = live_scores(stage, stage.stop())
    return {
        "rows": len(world.rows),
        "nodes": stage.n_nodes,
        "periods": world.n_periods,
        "period_s": period_s,
        "transport": transport,
        "protocols": {protocol: live},
        "simulated": {protocol: simulated},
    }


def simulated_scores(world: World) -> dict[str, Any]:
    """Return the simulator's summary, with the payload bytes that the nodes asked to send."""
    (protocol,) = world.scenario.protocols
    run = Run(world, find_protocol(protocol))
    sizes: list[int] = []

    def counting(take_requests: Callable[[], list[Send | Wake]]) -> Callable[[], list[Send | Wake]]:
        def take() -> list[Send | Wake]:
            requests = take_requests()
            sizes.extend(len(request.payload) for request in requests if isinstance(request, Send))
            return requests

        return take

    for node in run.network.nodes:
        node.take_requests = counting(node.take_requests)  # type: ignore[method-assign]
    (summary,) = (
        tabulate(protocol, run.play(), scorer_for(run.world)).summary.drop_columns("protocol").to_pylist()
    )
    return summary | {"payload_bytes": sum(sizes)}


def live_scores(stage: Stage, statuses: list[dict[str, Any]]) -> dict[str, Any]:
    """Score the predictions that the nodes wrote, and add up the counts in their final statuses."""
    rows = stage.world.rows
    schema = rows.schema
    codes = {label: code for code, label in enumerate(schema.classes)}
    predicted, shared = (schema.task.no_labels(len(rows)) for _ in range(2))
    n_predicted = 0
    for index in range(stage.n_nodes):
        for row, line in stage.predictions(index).items():
            n_predicted += 1
            for column, label in (predicted, line["prediction"]), (shared, line.get("shared")):
                if label is not None:
                    column[row] = codes[label] if schema.task is Task.CLASSIFICATION else label
    if n_predicted < len(rows):
        _log.warning("the nodes fell behind, and predicted only %d rows; choose a longer --pace", n_predicted)
    is_scored = stage.world.is_scored
    y = rows.y[is_scored]
    if schema.task is Task.REGRESSION:
        scores = _error_scores(stage.world.errors(predicted)[is_scored])
        scores["shared_mae"] = _error_scores(stage.world.errors(shared)[is_scored])["mae"]
    elif schema.task is Task.UNSUPERVISED:
        marks = None if rows.is_anomaly is None else np.where(is_scored, rows.is_anomaly, np.nan)
        rankings = ranking_by_node(marks, predicted, stage.world.arrivals.node, stage.n_nodes)
        scores = {name: mean_of_known(values) for name, values in rankings.items()}
        scores["alarms"] = int((predicted[is_scored] > 1).sum())
    else:
        scores = _class_scores(y, predicted[is_scored], stage.world.arrivals.node[is_scored], len(codes))
        scores["shared_accuracy"] = float(np.mean(shared[is_scored] == y))
    counts = sum((Counter(status["counts"]) for status in statuses), Counter[str]())
    if counts["periods_with_slow_links"] > _MOST_SLOW_SHARE * sum(status["period"] for status in statuses):
        _log.warning(
            "the nodes were slow to answer each other, which stunts the tree; choose a longer --pace"
        )
    return scores | {
        "distinct_trees": len({status["model"] for status in statuses}),
        "leaves": float(np.mean([status["leaves"] for status in statuses])),
        "rows": len(y),
        "rows_counted": counts["rows_labelled"],
        **{name: counts[name] for name in ("bytes", "payload_bytes", "messages", "frames_repeated")},
    }


def _class_scores(y: np.ndarray, predicted: np.ndarray, nodes: np.ndarray, n_classes: int) -> dict[str, Any]:
    """Score predicted classes. A row with no prediction counts as wrong."""
    correct = predicted == y
    confusion = confusion_matrix(y, predicted, n_classes)
    return {
        "accuracy": float(correct.mean()),
        "worst_node_accuracy": min(float(correct[nodes == node].mean()) for node in np.unique(nodes)),
        "macro_f1": macro_f1(confusion),
        "kappa": kappa(confusion),
    }


def _error_scores(errors: np.ndarray) -> dict[str, Any]:
    if not len(errors):
        return {"mae": None, "rmse": None}
    return {"mae": float(errors.mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}
