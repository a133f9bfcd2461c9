"""A run's scores by class, and the baselines that need no model."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamtree.data import metrics
from streamtree.sim.run import UNOBSERVED, Run
from streamtree.sim.world import World
from streamtree.stream.evaluation.scores import Baselines

BASELINES = ("majority", "repeat")


def scored_rows(run: Run) -> np.ndarray:
    """For each row, whether a live node observed it and it has a label."""
    return (run.predicted != UNOBSERVED) & run.world.rows.labelled


def confusion_of(run: Run) -> np.ndarray:
    """True classes by predicted ones, and then a column for the rows that had no prediction."""
    rows = run.world.rows
    scored = scored_rows(run)
    return metrics.confusion_matrix(rows.y[scored], run.predicted[scored], len(rows.schema.classes))


def baseline_columns(world: World) -> dict[str, list[float]]:
    """The scores of each node's commonest label so far, and of its latest, as the labels really come."""
    rows = world.rows
    columns = {}
    for name, predicted in zip(BASELINES, _baseline_predictions(world), strict=True):
        confusion = metrics.confusion_matrix(
            rows.y[rows.labelled], predicted[rows.labelled], len(rows.schema.classes)
        )
        columns[f"{name}_accuracy"] = [metrics.accuracy(confusion)]
        columns[f"{name}_macro_f1"] = [metrics.macro_f1(confusion)]
    return columns


def _baseline_predictions(world: World) -> np.ndarray:
    """A row of class codes for each of `BASELINES`. It is -1 until a node has had a label."""
    n_nodes = len(world.topology)
    node = world.arrivals.node
    by_node = np.argsort(node, kind="stable")
    own_rows = np.split(by_node, np.searchsorted(node[by_node], np.arange(1, n_nodes)))
    released, starts = world.releases.in_order(node, n_nodes)
    predicted = np.empty((len(BASELINES), len(node)), np.int64)
    for own, known in zip(own_rows, np.split(released, starts[1:-1]), strict=True):
        # Column k has the guesses after k labels. The label that is appended is never looked at.
        guesses = Baselines(delay=0).predict(np.append(world.rows.y[known], 0))
        predicted[:, own] = guesses[:, np.searchsorted(world.releases.from_row[known], own, side="right")]
    return predicted


def class_columns(run: Run, confusion: np.ndarray) -> dict[str, Any]:
    precision, recall, f1 = metrics.per_class(confusion)
    rows = confusion.sum(axis=1)
    return {"label": _labels(run), "rows": rows, "precision": precision, "recall": recall, "f1": f1}


def confusion_columns(run: Run, confusion: np.ndarray) -> dict[str, Any]:
    """Only the pairs that occur, as a thousand classes have a million."""
    true, predicted = np.nonzero(confusion)
    labels = _labels(run)
    return {
        "label": labels.take(true),
        "predicted": labels.take(pa.array(predicted, mask=predicted == len(labels))),
        "rows": confusion[true, predicted],
    }


def prediction_columns(run: Run, node_names: pa.Array) -> dict[str, Any]:
    """Each row that a live node observed, or none unless the scenario asks for them."""
    world = run.world
    rows = np.flatnonzero((run.predicted != UNOBSERVED) & world.scenario.predictions)
    labels = _labels(run)

    def named(codes: np.ndarray) -> pa.Array:
        return labels.take(pa.array(codes, mask=(codes < 0) | (codes >= len(labels))))

    return {
        "row": rows,
        "period": world.row_periods[rows].astype(np.int32),
        "node": node_names.take(world.arrivals.node[rows]),
        "label": named(world.rows.y[rows]),
        "predicted": named(run.predicted[rows]),
    }


def _labels(run: Run) -> pa.Array:
    """As text, like the nodes' names, since classes may be of any type."""
    return pa.array(map(str, run.world.rows.schema.classes), pa.string())
