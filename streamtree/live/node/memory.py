"""All that a node keeps over a restart, whether or not it is running."""

import hashlib
from collections import Counter
from typing import Any

import msgspec

from streamtree._errors import InputError
from streamtree.data.forecast import Forecast
from streamtree.data.steps import LogSteps, remember_steps
from streamtree.live.fleet.fleet import Fleet
from streamtree.live.node.folder import NodeFolder
from streamtree.live.node.host import LiveHost
from streamtree.live.node.state_file import read_state, write_state
from streamtree.live.rows.intake import Intake
from streamtree.protocol.node import replica_of
from streamtree.protocol.sharing import SharingNode

_CHANGES = {
    "name": "by another node",
    "schema": "with another schema than the fleet now declares",
    "model": "with another model, or other settings, than the fleet now declares",
    "learner": "under a protocol whose nodes keep another kind of model",
    "forecast": "with other lags, or another horizon, than the fleet now declares",
}


class NodeMemory:
    """The model, the rows that wait, the place in the input and the counts: saved together, or not at all.

    It holds no route or message, so a fleet's protocol, nodes and links may change between two runs.
    """

    def __init__(self, fleet: Fleet, index: int, folder: NodeFolder) -> None:
        self.fleet = fleet
        self.index = index
        self.folder = folder
        self.counts: Counter[str] = Counter()
        self.host = LiveHost(fleet.kind(fleet.setup(index)), fleet.file.period_s, self.counts)
        self.intake = Intake(fleet, index, self.counts)
        self.position: dict[str, Any] = {}
        self._identity = self._identify()

    def load(self) -> bool:
        """Take the saved state, and return whether there was one."""
        path = self.folder.state_path
        if not path.exists():
            return False
        try:
            state = read_state(path)
            if changed := [key for key, value in self._identity.items() if state["identity"][key] != value]:
                raise InputError(f"it was saved {_CHANGES[changed[0]]}")
            self.host.restore(state["host"])
            self.intake.restore(state["intake"])
            self.position = state["position"]
            self.counts.update(state["counts"])
        except (KeyError, TypeError, ValueError) as error:
            cause = error if isinstance(error, InputError) else f"it is damaged ({error!r})"
            raise InputError(f"cannot go on from {path}: {cause}. To start afresh, move it away") from None
        return True

    def save(self) -> None:
        state = {
            "identity": self._identity,
            "host": self.host.state(),
            "intake": self.intake.state(),
            "position": self.position,
            "counts": dict(self.counts),
        }
        write_state(self.folder.state_path, state)

    def status(self) -> dict[str, Any]:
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
        """The shared model, without this node's own correction."""
        model = replica_of(self.host.node).estimator()
        columns = self.fleet.file.input
        if columns.forecast != Forecast():
            steps = LogSteps(
                readings=self.fleet.readings,
                forecast=columns.forecast,
                node=columns.node,
                time=columns.time,
                time_unit=columns.read.time_unit,
                missing=columns.read.missing,
            )
            remember_steps(model, steps)
        return model

    def _identify(self) -> dict[str, Any]:
        """What the saved counts would be wrong without."""
        declared = self.fleet.deployment.to_dict()
        return {
            "name": self.fleet.names[self.index],
            "schema": _digest(declared["schema"]),
            "model": _digest([declared["model"], declared["settings"]]),
            "learner": "shared" if issubclass(self.fleet.kind, SharingNode) else self.fleet.kind.name,
            "forecast": _digest(self.fleet.file.input.forecast),
        }


def _digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()
