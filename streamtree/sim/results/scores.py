"""Score a run's predictions, and the baselines that need no model. Each kind of label has a `Scorer`.

A scorer gives counts, which add up over nodes and periods, and turns any sum of them into rates. Every table
of a result is thus scored in the same way. `data.metrics` has the rule for a row with no prediction.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree.data import metrics
from streamtree.data.anomalies import mean_of_known, ranking_by_node
from streamtree.data.task import Task
from streamtree.sim.results.baselines import own_guesses
from streamtree.sim.results.blocks import RATES
from streamtree.sim.results.choice import OWN, OWN_ERROR
from streamtree.sim.results.older import empty_table
from streamtree.sim.run import Run
from streamtree.sim.world import World

Columns = dict[str, Any]


class Details(NamedTuple):
    """The scores that do not come from sums of counts: more summary columns, and two tables of classes."""

    summary: Columns
    classes: Columns
    confusion: Columns


class Scorer(ABC):
    """Scores all runs in one world. `baselines` holds the summary's columns that all of them share."""

    baselines: Columns

    def __init__(self, world: World) -> None:
        self._world = world

    @abstractmethod
    def row_counts(self, run: Run) -> dict[str, np.ndarray]:
        """Return what each row adds to the counts of its node's own rows."""

    @abstractmethod
    def sample_counts(self, run: Run) -> dict[str, np.ndarray]:
        """Return what each node adds, in each period, to the counts of the global sample."""

    @abstractmethod
    def rates(self, counts: dict[str, np.ndarray]) -> Columns:
        """Return the scores that follow from sums of those counts."""

    @abstractmethod
    def details(self, run: Run, nodes: Columns) -> Details:
        """Return the run's further scores. `nodes` is the table of nodes, and may gain columns."""

    @abstractmethod
    def as_column(self, labels: np.ndarray) -> pa.Array:
        """Convert labels or predictions to a table's column, with null where there is none."""

    def predictions(self, run: Run, node_names: pa.Array) -> Columns:
        """Return the table of each observed row's prediction. It is empty unless the scenario asks."""
        world = self._world
        rows = np.flatnonzero(run.observed & world.scenario.predictions)
        return {
            "row": rows,
            "period": world.row_periods[rows].astype(np.int32),
            "node": node_names.take(world.arrivals.node[rows]),
            "label": self.as_column(self._truth()[rows]),
            "predicted": self.as_column(run.predicted[rows]),
        }

    def _at_unlabelled_nodes(self, nodes: Columns, count: str) -> pa.Array:
        """Return a count's mean over the scored rows of the nodes that get no labels, or null if none."""
        which = self._world.is_unlabelled
        return _rate(nodes[count][which].sum(keepdims=True), nodes["rows"][which].sum(keepdims=True))

    def _truth(self) -> np.ndarray:
        """Return the labels against which the rows are scored."""
        return self._world.rows.y

    def _baseline_predictions(self) -> np.ndarray:
        """Return each baseline's guesses for the scored rows."""
        world = self._world
        guesses = own_guesses(world.rows.y, world.arrivals.node, world.releases)
        if world.present is not None:  # the last label is the present value, even where labels are held back
            guesses[-1] = world.rows.X[:, world.rows.schema.features.index(world.present.feature)]
        return guesses[:, world.is_scored]


class ClassScorer(Scorer):
    """Scores classes. The baselines are a node's commonest label, and its latest."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        rows = world.rows
        # Classes may be of any type, so the tables have them as text, like the nodes' names.
        self._labels = pa.array(map(str, rows.schema.classes), pa.string())
        self.baselines = {}
        guesses = self._baseline_predictions()
        for name, predicted in zip(OWN.baselines, guesses, strict=True):
            confusion = metrics.confusion_matrix(rows.y[world.is_scored], predicted, len(self._labels))
            self.baselines[f"{name}_accuracy"] = [metrics.accuracy(confusion)]
            self.baselines[f"{name}_macro_f1"] = [metrics.macro_f1(confusion)]
            if world.class_costs is not None:
                y = rows.y[world.is_scored]
                self.baselines[f"{name}_cost"] = [float(np.mean(world.class_costs[y] * (predicted != y)))]

    def row_counts(self, run: Run) -> dict[str, np.ndarray]:
        y = self._world.rows.y
        counts = {"correct": run.predicted == y, "shared_correct": run.dealer.uncorrected == y}
        costs = self._world.class_costs
        return counts if costs is None else counts | {"total_cost": costs[y] * (run.predicted != y)}

    def sample_counts(self, run: Run) -> dict[str, np.ndarray]:
        counts = {"sample_correct": run.sample_correct.astype(np.int64)}
        return counts if self._world.class_costs is None else counts | {"sample_cost": run.sample_cost}

    def rates(self, counts: dict[str, np.ndarray]) -> Columns:
        return {
            "accuracy": _rate(counts["correct"], counts["rows"]),
            "shared_accuracy": _rate(counts["shared_correct"], counts["rows"]),
            "global_accuracy": _rate(counts["sample_correct"], counts["sample_rows"]),
            **{
                name: _rate(counts[RATES[name].total], counts[RATES[name].rows])
                for name in ("cost", "global_cost")
                if RATES[name].total in counts
            },
        }

    def details(self, run: Run, nodes: Columns) -> Details:
        scored = scored_rows(run)
        labels = self._labels
        confusion = metrics.confusion_matrix(self._world.rows.y[scored], run.predicted[scored], len(labels))
        summary = {
            "worst_node_accuracy": _number(pc.min(nodes["accuracy"]).as_py()),
            "unlabelled_accuracy": self._at_unlabelled_nodes(nodes, "correct"),
            "kappa": [metrics.kappa(confusion)],
            "macro_f1": [metrics.macro_f1(confusion)],
            "global_macro_f1": _number(metrics.macro_f1(run.sample_margins) if run.answered_sample else None),
        }
        precision, recall, f1 = metrics.per_class(confusion)
        rows = confusion.sum(axis=1)
        classes = {"label": labels, "rows": rows, "precision": precision, "recall": recall, "f1": f1}
        # List only the pairs that occur, since a thousand classes have a million pairs.
        true, predicted = np.nonzero(confusion)
        pairs = {
            "label": labels.take(true),
            "predicted": self.as_column(predicted),
            "rows": confusion[true, predicted],
        }
        return Details(summary, classes, pairs)

    def as_column(self, labels: np.ndarray) -> pa.Array:
        return self._labels.take(pa.array(labels, mask=(labels < 0) | (labels >= len(self._labels))))


class NumberScorer(Scorer):
    """Scores numbers. The baselines are a node's mean label, and its latest."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.baselines = {}
        guesses = self._baseline_predictions()
        for name, predicted in zip(OWN_ERROR.baselines, guesses, strict=True):
            errors = world.errors(predicted, world.is_scored)
            self.baselines[f"{name}_mae"] = [float(errors.mean())]
            self.baselines[f"{name}_rmse"] = [float(np.sqrt(np.mean(errors**2)))]

    def row_counts(self, run: Run) -> dict[str, np.ndarray]:
        errors = self._world.errors(run.predicted)
        shared = self._world.errors(run.dealer.uncorrected)
        return {"absolute_error": errors, "squared_error": errors**2, "shared_absolute_error": shared}

    def sample_counts(self, run: Run) -> dict[str, np.ndarray]:
        return {"sample_absolute_error": run.sample_absolute_error * run.answered_sample}

    def rates(self, counts: dict[str, np.ndarray]) -> Columns:
        return {
            "mae": _rate(counts["absolute_error"], counts["rows"]),
            "rmse": pc.sqrt(_rate(counts["squared_error"], counts["rows"])),
            "shared_mae": _rate(counts["shared_absolute_error"], counts["rows"]),
            "global_mae": _rate(counts["sample_absolute_error"], counts["sample_rows"]),
        }

    def details(self, run: Run, nodes: Columns) -> Details:
        y = self._world.rows.y[scored_rows(run)]
        varies = len(y) and np.ptp(y)
        summary = {
            "worst_node_mae": _number(pc.max(nodes["mae"]).as_py()),
            "unlabelled_mae": self._at_unlabelled_nodes(nodes, "absolute_error"),
            "r2": _number(1 - nodes["squared_error"].sum() / (len(y) * y.var()) if varies else None),
        }
        return Details(summary, _no_rows("classes"), _no_rows("confusion"))

    def as_column(self, labels: np.ndarray) -> pa.Array:
        return pa.array(labels, mask=~np.isfinite(labels))


class AnomalyScorer(Scorer):
    """Counts alarms, which are scores above 1, and ranks each node's scores against any labels."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.baselines = {}
        marks = world.rows.is_anomaly
        self._marks = np.full(len(world.rows), np.nan) if marks is None else marks

    def row_counts(self, run: Run) -> dict[str, np.ndarray]:
        scores = np.nan_to_num(run.predicted)
        return {"alarms": scores > 1, "score_sum": scores, "anomalies": self._marks == 1}

    def sample_counts(self, run: Run) -> dict[str, np.ndarray]:
        return {}

    def rates(self, counts: dict[str, np.ndarray]) -> Columns:
        return {"alarm_rate": _rate(counts["alarms"], counts["rows"])}

    def details(self, run: Run, nodes: Columns) -> Details:
        world = self._world
        marks = np.where(scored_rows(run), self._marks, np.nan)
        rankings = ranking_by_node(marks, run.predicted, world.arrivals.node, len(world.topology))
        nodes |= {name: pa.array(values, pa.float64()) for name, values in rankings.items()}
        summary = {name: _number(mean_of_known(values)) for name, values in rankings.items()}
        return Details(summary, _no_rows("classes"), _no_rows("confusion"))

    def as_column(self, labels: np.ndarray) -> pa.Array:
        return pa.array(labels, mask=np.isnan(labels))

    def _truth(self) -> np.ndarray:
        return self._marks


_SCORERS: dict[Task, Callable[[World], Scorer]] = {
    Task.CLASSIFICATION: ClassScorer,
    Task.REGRESSION: NumberScorer,
    Task.UNSUPERVISED: AnomalyScorer,
}


def scorer_for(world: World) -> Scorer:
    return _SCORERS[world.task](world)


def scored_rows(run: Run) -> np.ndarray:
    """Mark the rows that a live node observed, and that count in the scores."""
    return run.observed & run.world.is_scored


def unpredicted_rows(run: Run) -> np.ndarray:
    """Mark the rows after the warm-up, labelled or not, that a live node observed and did not predict.

    A number that is predicted before any label has come does not count as a prediction.
    """
    world = run.world
    is_late_enough = np.arange(len(world.rows)) >= world.warm_up_rows
    return run.observed & is_late_enough & (~_is_predicted(run) | (world.is_judged & ~world.is_scored))


def nodes_without_predictions(run: Run) -> np.ndarray:
    """Mark the nodes that observed rows, with labels or without, and never predicted one."""
    node, n_nodes = run.world.arrivals.node, len(run.world.topology)
    return (np.bincount(node, run.observed, n_nodes) > 0) & ~(
        np.bincount(node, _is_predicted(run), n_nodes) > 0
    )


def _is_predicted(run: Run) -> np.ndarray:
    return np.isfinite(run.predicted) & run.world.task.is_label(run.predicted)


def _rate(total: np.ndarray, rows: np.ndarray) -> pa.Array:
    return pa.array(total / np.maximum(rows, 1), mask=rows == 0)


def _number(value: float | None) -> pa.Array:
    return pa.array([value], pa.float64())


def _no_rows(name: str) -> Columns:
    table = empty_table(name).drop_columns("protocol")
    return dict(zip(table.column_names, table.columns, strict=True))
