"""Everything that a node keeps over a restart. It can be loaded without running the node."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from streamtree._errors import InputError
from streamtree._version import __version__
from streamtree.data.series.present import rows_to_trust
from streamtree.data.steps import LogSteps, remember_steps
from streamtree.data.task import Task
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.node.changes import declaration, former_deployment
from streamtree.live.node.folder import NodeFolder
from streamtree.live.node.health import Arrivals, Scores
from streamtree.live.node.host import LiveHost
from streamtree.live.node.journal import read_journal
from streamtree.live.node.state_file import read_state, write_state
from streamtree.live.rows.history import Labelled
from streamtree.live.rows.intake import Batch, Intake
from streamtree.live.rows.outputs import Prediction, iso_times
from streamtree.live.rows.sources.lines import Position
from streamtree.models.handover import carried_over
from streamtree.protocol.node import predict_uncorrected, replica_of


class NodeMemory:
    """A node's model, waiting rows and counts, which are saved together with its place in the input.

    It holds no route or message, so a fleet's protocol, nodes and links may change between two runs.
    `changes` says what else may.
    """

    def __init__(self, fleet: Fleet, index: int, folder: NodeFolder) -> None:
        self.fleet = fleet
        self.index = index
        self.folder = folder
        self.counts: Counter[str] = Counter()
        self.host = LiveHost(fleet.kind(fleet.setup(index)), fleet.file.period_s, self.counts)
        self.intake = Intake(fleet, index, self.counts)
        self.positions: list[Position] = []  # in the input: the saved one, and the journal's progress since
        self._present = fleet.file.input.forecast.present
        self.arrivals = Arrivals(fleet.file.period_s)
        self._task = fleet.deployment.schema.task
        self._scores = Scores(self._task)
        self._declaration = declaration(fleet, index)
        forecast = fleet.file.input.forecast.of_node(fleet.names[index])
        self._horizon_s = forecast.horizon_s or (forecast.horizon_rows or 0) * (forecast.interval_s or 0)

    def take(self, lines: Sequence[bytes]) -> list[Prediction]:
        """Predict the rows among these lines, learn the labels, and return the predictions."""
        predictions: list[Prediction] = []
        for batch in self.intake.take(lines):
            predicted = np.empty(0)
            if batch.ids and self._task is Task.UNSUPERVISED:
                predictions += self._detected(batch)
            elif batch.ids:
                predicted, probabilities = self.host.predict(batch.X, self.intake.labels_are_late)
                predicted = self._as_forecasts(predicted, batch.X, self.fleet.deployment.personal)
                described = self._described(batch, predicted, probabilities)
                shared = self._as_forecasts(predict_uncorrected(self.host.node, batch.X), batch.X, False)
                for line, label in zip(described, self._as_labels(shared), strict=True):
                    line.shared = label
                predictions += described
                predicted = np.where(self._task.is_label(predicted), predicted, np.nan)
            if self._task is not Task.UNSUPERVISED:
                self._scores.add(batch, predicted, self.intake.labels_are_late)
            self.host.learn(self._as_changes(batch.labelled))
        return predictions

    def check_state(self) -> None:
        """Refuse a saved state that is damaged, or that the fleet's file no longer fits. This is quick."""
        if self.folder.state_path.exists():
            with self._explaining():
                former_deployment(read_state(self.folder.state_path), self.fleet, self.index)

    def load(self) -> bool:
        """Restore the saved state, and take the journal's lines again. Return whether there was a state."""
        if not self.folder.state_path.exists():
            return False
        with self._explaining():
            state = read_state(self.folder.state_path)
            former = former_deployment(state, self.fleet, self.index)
            node = carried_over(state["host"]["node"], former._factory, self.fleet.deployment._factory)
            self.host.restore(state["host"] | {"node": node})
            self.intake.restore(state["intake"])
            self.positions = [state["position"]]
            self.counts.update(state["counts"])
            if "scores" in state:  # an earlier release kept none
                self._scores.restore(state["scores"])
                self.arrivals.restore(state["arrivals"])
        for entry in read_journal(self.folder.journal_path):
            if entry.lines_before == self.counts["lines"]:  # or else the state holds it already
                self.take(entry.lines)
                self.positions.append(entry.progress)
        return True

    def save(self, position: Position) -> None:
        """Write the state. `position` is the place in the input after the last line that was taken."""
        state = {
            "declaration": self._declaration,
            "scores": self._scores.state(),
            "arrivals": self.arrivals.state(),
            "host": self.host.state(),
            "intake": self.intake.state(),
            "position": position,
            "counts": dict(self.counts),
        }
        write_state(self.folder.state_path, state)

    def status(self) -> dict[str, Any]:
        """Return the part of the status that a stopped node has too."""
        replica = replica_of(self.host.node)
        structure = replica.structure()
        last_s = self.arrivals.last_s
        return {
            "node": self.fleet.names[self.index],
            "running": False,
            "healthy": False,
            "problems": {"stopped": "it has stopped"},
            "version": __version__,
            "protocol": self.fleet.kind.name,
            "period": self.host.period,
            "model": structure.digest.hex()[:16],
            "model_version": replica.version.revision,
            "leaves": structure.n_leaves,
            "last_row_at": last_s and iso_times(np.array([round(last_s, 3)]))[0],
            **self._scores.status(),
            "rows_awaiting_labels": len(self.intake.waiting),
            "counts": dict(sorted((+self.counts).items())),
        }

    def problems(self) -> dict[str, str]:
        """Return, by kind, what is wrong with a running node's rows and model."""
        problems = {}
        if (silence_s := self.arrivals.silence_s()) is not None:
            problems["silent_sensor"] = f"its sensor is silent: no reading has come for {silence_s:,.1f} s"
        if (baseline := (scores := self._scores.status())["behind"]) is not None:
            errors = scores["errors"]
            problems["behind_baseline"] = (
                f"its model is behind the baseline {baseline!r}: the error of the last {errors['rows']} rows "
                f"is {errors['model']:.3g}, against {errors[baseline]:.3g}"
            )
        for suspect in self.host.node.suspects:
            problem = (
                f"column {suspect.column!r} looks wrong since period {suspect.since:,}: {suspect.reason}"
            )
            problems["suspect_columns"] = "; ".join(filter(None, [problems.get("suspect_columns"), problem]))
        return problems

    def estimator(self) -> Any:
        """Return the shared model as an estimator, without this node's own correction."""
        model = replica_of(self.host.node).estimator()
        columns = self.fleet.file.input
        steps = msgspec.structs.replace(
            LogSteps.of_reading(columns.read),
            readings=self.fleet.readings,
            forecast=columns.forecast,
            node=columns.node,
            time=columns.time,
        )
        remember_steps(model, steps.with_present(self._present and self._present.after(self._learned_rows())))
        return model

    def _as_changes(self, rows: Labelled) -> Labelled:
        """Return the rows with their labels' changes, if forecasts start from the present value."""
        if self._present is None:
            return rows
        present = rows.X[:, self.fleet.readings.index(self._present.feature)]
        return Labelled(rows.X, self._present.changes(rows.y, present))

    def _as_forecasts(self, predicted: np.ndarray, X: np.ndarray, is_corrected: bool) -> np.ndarray:
        """Undo `_as_changes` for the predictions of these rows."""
        if self._present is None:
            return predicted
        present = self._present.or_usual(X[:, self.fleet.readings.index(self._present.feature)])
        rows = rows_to_trust(self._learned_rows(), self.counts["rows_labelled"], is_corrected)
        return self._present.forecasts(predicted, present, rows)

    def _learned_rows(self) -> int:
        """Return how many rows the node knows its model to have learned: its own, or the network's."""
        return max(self.counts["rows_labelled"], replica_of(self.host.node).version.rows)

    def _as_labels(self, predicted: np.ndarray) -> list[Any]:
        """Return predictions as classes or numbers, with None where there is none."""
        schema = self.fleet.deployment.schema
        are_labels = schema.task.is_label(predicted).tolist()
        values = predicted.tolist()
        if schema.task is Task.CLASSIFICATION:
            values = [schema.classes[code] for code in values]
        return [value if is_label else None for value, is_label in zip(values, are_labels, strict=True)]

    def _detected(self, batch: Batch) -> list[Prediction]:
        """Return a batch's lines of output under an anomaly detector, whose prediction is the score."""
        scores, alarms, blamed = self.host.detect(batch.X)
        lines = self._described(batch, scores, None)
        for line, alarm, column in zip(lines, alarms.tolist(), blamed, strict=True):
            line.alarm, line.blamed = alarm, str(column) if alarm else None
        self.counts["alarms"] += int(alarms.sum())
        return lines

    def _described(
        self, batch: Batch, predicted: np.ndarray, probabilities: np.ndarray | None
    ) -> list[Prediction]:
        """Return a batch's lines of output."""
        rows = batch.decoded
        replica = replica_of(self.host.node)
        nothing: Any = repeat(None)
        forecast_times = lows = highs = shares = nothing
        if not np.isnan(rows.time_s).any():
            times = iso_times(rows.time_s)
            forecast_times = iso_times(rows.time_s + self._horizon_s) if self._horizon_s else nothing
        else:
            (now,) = iso_times(np.array([round(time.time(), 3)]))
            times = [text or now for text in rows.time_texts]
        if probabilities is not None:
            shares = [share or None for share in probabilities.round(4).tolist()]
        elif self._task is Task.REGRESSION and (reach := self._scores.half_width()) is not None:
            lows, highs = self._as_labels(predicted - reach), self._as_labels(predicted + reach)
        missing: list[tuple[str, ...]] = [()] * len(predicted)
        for row, column in np.argwhere(np.isnan(rows.readings)).tolist():
            missing[row] += (str(self.fleet.readings[column]),)
        model = repeat(replica.structure().digest.hex()[:16]), repeat(replica.version.revision)
        labels = self._as_labels(predicted)
        return list(
            map(Prediction, batch.ids, labels, times, forecast_times, *model, shares, lows, highs, missing)
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turn any failure to read the state into a message that names the file and the ways on."""
        try:
            yield
        except (KeyError, TypeError, ValueError) as error:
            cause = error if isinstance(error, InputError) else f"it is damaged ({error!r})"
            path = self.folder.state_path
            raise InputError(f"cannot go on from {path}: {cause}. To start afresh, move it away") from None
