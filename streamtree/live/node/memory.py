"""Everything that a node keeps over a restart. It can be loaded without running the node."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamtree._errors import InputError
from streamtree.data.steps import LogSteps, remember_steps
from streamtree.data.task import Task
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.node.folder import NodeFolder
from streamtree.live.node.host import LiveHost
from streamtree.live.node.journal import read_journal
from streamtree.live.node.state_file import read_state, write_state
from streamtree.live.rows.history import Labelled
from streamtree.live.rows.intake import Intake
from streamtree.live.rows.outputs import Prediction
from streamtree.live.rows.sources.lines import Position
from streamtree.protocol.node import replica_of
from streamtree.protocol.sharing import SharingNode

_CHANGES = {
    "name": "by another node",
    "schema": "with another schema than the fleet now declares",
    "model": "with another model, or other settings, than the fleet now declares",
    "learner": "under a protocol whose nodes keep another kind of model",
    "forecast": "with other lags, or another horizon, threshold or calendar, than the fleet now declares",
}
# The settings of a forecast that give a feature or a label its meaning.
_FORECAST_KEYS = ("lags", "horizon_rows", "horizon_s", "interval_s")


class NodeMemory:
    """A node's model, waiting rows and counts, which are saved together with its place in the input.

    It holds no route or message, so a fleet's protocol, nodes and links may change between two runs.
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
        self._identity = self._identify()

    def take(self, lines: Sequence[bytes]) -> list[Prediction]:
        """Predict the rows among these lines, learn the labels, and return the predictions."""
        predictions: list[Prediction] = []
        for batch in self.intake.take(lines):
            if batch.ids:
                predicted = self._as_forecasts(
                    self.host.predict(batch.X, self.intake.labels_are_late), batch.X
                )
                predictions += map(Prediction, batch.ids, self._as_labels(predicted))
            self.host.learn(self._as_changes(batch.labelled))
        return predictions

    def load(self) -> bool:
        """Restore the saved state, and take the journal's lines again. Return whether there was a state."""
        path = self.folder.state_path
        if not path.exists():
            return False
        try:
            state = read_state(path)
            if changed := [key for key, value in self._identity.items() if state["identity"][key] != value]:
                raise InputError(f"it was saved {_CHANGES[changed[0]]}")
            self.host.restore(state["host"])
            self.intake.restore(state["intake"])
            self.positions = [state["position"]]
            self.counts.update(state["counts"])
        except (KeyError, TypeError, ValueError) as error:
            cause = error if isinstance(error, InputError) else f"it is damaged ({error!r})"
            raise InputError(f"cannot go on from {path}: {cause}. To start afresh, move it away") from None
        for entry in read_journal(self.folder.journal_path):
            if entry.lines_before == self.counts["lines"]:  # or else the state holds it already
                self.take(entry.lines)
                self.positions.append(entry.progress)
        return True

    def save(self, position: Position) -> None:
        """Write the state. `position` is the place in the input after the last line that was taken."""
        state = {
            "identity": self._identity,
            "host": self.host.state(),
            "intake": self.intake.state(),
            "position": position,
            "counts": dict(self.counts),
        }
        write_state(self.folder.state_path, state)

    def status(self) -> dict[str, Any]:
        """Return the part of the status that a stopped node has too."""
        structure = replica_of(self.host.node).structure()
        return {
            "node": self.fleet.names[self.index],
            "running": False,
            "protocol": self.fleet.kind.name,
            "period": self.host.period,
            "model": structure.digest.hex()[:16],
            "leaves": structure.n_leaves,
            "rows_awaiting_labels": len(self.intake.waiting),
            "counts": dict(sorted((+self.counts).items())),
        }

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

    def _as_forecasts(self, predicted: np.ndarray, X: np.ndarray) -> np.ndarray:
        """Undo `_as_changes` for the predictions of these rows."""
        if self._present is None:
            return predicted
        present = self._present.or_usual(X[:, self.fleet.readings.index(self._present.feature)])
        return self._present.forecasts(predicted, present, self._learned_rows())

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

    def _identify(self) -> dict[str, Any]:
        """Return the settings that must stay the same for a saved state to keep its meaning."""
        declared = self.fleet.deployment.to_dict()
        forecast = self.fleet.file.input.forecast.of_node(self.fleet.names[self.index])
        meaning = {name: getattr(forecast, name) for name in _FORECAST_KEYS}
        # These count only where they are used, so that a state of an earlier release keeps its digest.
        later = {"above": forecast.above, "calendar": forecast.calendar, "present": self._present and True}
        return {
            "name": self.fleet.names[self.index],
            "schema": _digest(declared["schema"]),
            "model": _digest([declared["model"], declared["settings"]]),
            "learner": "shared" if issubclass(self.fleet.kind, SharingNode) else self.fleet.kind.name,
            "forecast": _digest(
                meaning | {name: value for name, value in later.items() if value is not None}
            ),
        }


def _digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()
