"""A C node behind the interface of `Node`, and the set of them that one run has."""

import ctypes
from collections.abc import Container, Hashable
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.data.task import Task
from streamtree.export.mote_export import mote_sources
from streamtree.export.mote_memory import parse_ram
from streamtree.models.base import RowAccount, SharedModel, Structure
from streamtree.models.messages import Opaque, Snapshot, Version
from streamtree.protocol.deployment import Deployment
from streamtree.protocol.node import LinkReport, Node, Send, Setup, Suspect, Wake
from streamtree.protocol.sensors.guard import reason_for
from streamtree.sim.motes import processor
from streamtree.sim.motes.build import required_compiler
from streamtree.sim.motes.library import Facts, SendRequest, SuspectReport, mote_library
from streamtree.sim.world import World

_MOST_UINT32 = 2**32 - 1


def check_motes(ram: str | int, protocols: Container[str]) -> None:
    """Refuse a run with motes for what is known before its rows are read."""
    parse_ram(ram)
    if MoteNode.name not in protocols:
        raise InputError("motes run only exact, so --motes needs --protocol exact")
    required_compiler()


class Motes:
    """What the motes of one run share: their compiled code, and the meter of their processors."""

    def __init__(self, world: World) -> None:
        assert world.scenario.motes is not None
        most_neighbours = max(map(len, world.topology.neighbours))
        self.sources = mote_sources(world.deployment, parse_ram(world.scenario.motes), most_neighbours)
        self.library: Any = mote_library(self.sources)
        self.processor_j = np.zeros(len(world.topology))
        self._instruction_j = processor.COULOMBS_AN_INSTRUCTION * world.scenario.radio.volts
        self._deployment = world.deployment
        self.replica_of = lru_cache(maxsize=16)(self._restored)

    def charge(self, index: int, instructions: float) -> None:
        self.processor_j[index] += instructions * self._instruction_j

    def _restored(self, records: bytes | None) -> SharedModel:
        """Return a Python replica with the tree of a mote's snapshot, or a blank one."""
        replica = self._deployment._factory()
        if records is not None:
            replica.restore(Snapshot(Version(), Opaque(records)))
        return replica


class MoteModel(SharedModel):
    """A view of a mote's model, for measuring it. Nothing here changes the mote, or costs it energy."""

    def __init__(self, deployment: Deployment, motes: Motes, memory: Any) -> None:
        super().__init__(deployment.schema)
        self._motes = motes
        self._library = motes.library
        self._memory = memory
        self._label_type = np.float32 if deployment.schema.task is Task.REGRESSION else np.int32
        self._structure: tuple[Version, Structure] | None = None

    def facts(self) -> Facts:
        facts = Facts()
        self._library.host_read_facts(self._memory, facts)
        return facts

    @property
    def version(self) -> Version:  # type: ignore[override]
        facts = self.facts()
        return Version(facts.rows, facts.revision, facts.digest)

    def pass_rows(self, function: Any, X: np.ndarray, *y: np.ndarray) -> np.ndarray:
        """Call one of host.c's functions on some rows, and return the predictions."""
        arrays = [np.ascontiguousarray(X, np.float32), *(labels.astype(self._label_type) for labels in y)]
        predicted = np.empty(len(X), self._label_type)
        function(self._memory, *(array.ctypes.data for array in arrays), len(X), predicted.ctypes.data)
        return predicted.astype(self.schema.task.label_dtype)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.pass_rows(self._library.host_score, X)

    def structure(self) -> Structure:
        version = self.version
        if self._structure is None or self._structure[0] != version:
            self._structure = version, self._in_python().structure()
        return self._structure[1]

    def estimator(self) -> Any:
        """Return the shared tree as the mote holds it, without what its leaves have adapted to since."""
        return self._in_python().estimator()

    def own_rows(self) -> dict[int, int]:
        """Return the rows that this node has counted in each leaf, by key."""
        leaves = np.empty((self.facts().n_leaves, 2), np.uint64)
        self._library.host_read_leaves(self._memory, leaves.ctypes.data)
        return dict(leaves.tolist())

    @property
    def account(self) -> RowAccount:
        facts = self.facts()
        return RowAccount(sum(self.own_rows().values()), facts.retired_rows, facts.discarded_rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return itemgetter(0), ([self._in_python()],)  # compiled code cannot go to another process

    def _in_python(self) -> SharedModel:
        """Return a Python replica of the mote's tree. It is blank while the mote has only a part of one."""
        if self.facts().is_rebuilding:
            return self._motes.replica_of(None)
        room = ctypes.create_string_buffer(ctypes.sizeof(self._memory))
        size = self._library.host_write_snapshot(self._memory, room, len(room))
        return self._motes.replica_of(ctypes.string_at(room, size))


class MoteGuard:
    """A view of a mote's guard, which also remembers the columns that were mended, as a `Guard` does."""

    def __init__(self, deployment: Deployment, motes: Motes, model: MoteModel) -> None:
        _, self._names = deployment._numeric_columns
        self._library = motes.library
        self._model = model
        self.suspects: dict[int, Suspect] = {}
        self.mended: list[tuple[Suspect, int]] = []

    @property
    def rows_held_back(self) -> int:
        return self._model.facts().rows_held_back

    def look(self, period: int) -> None:
        """Note the columns that have become suspects, or have been mended, in this period."""
        found = SuspectReport()
        for column, name in enumerate(self._names):
            if not self._library.st_node_suspect(self._model._memory, column, found):
                if column in self.suspects:
                    self.mended.append((self.suspects.pop(column), period))
            elif column not in self.suspects:
                reason = reason_for(found.symptom, found.latest, found.own, found.usual)
                self.suspects[column] = Suspect(name, period, reason)


class MoteNode(Node):
    """Passes each event to a C node, and takes its requests. It has no correction of its own."""

    name = "exact"
    counts_own_rows = True
    _replica: MoteModel

    def __init__(self, setup: Setup, motes: Motes) -> None:
        self._motes = motes
        self._library = motes.library
        self._memory = (ctypes.c_uint64 * -(-self._library.host_node_bytes() // 8))()
        self._sent_bytes = 0
        super().__init__(setup)
        self._correction = None
        self._period = 0
        self.guard = MoteGuard(self._deployment, motes, self._replica)
        self._boot()

    @property
    def suspects(self) -> tuple[Suspect, ...]:
        return tuple(self.guard.suspects.values())

    def _make_replica(self) -> MoteModel:
        return MoteModel(self._deployment, self._motes, self._memory)

    def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        X, y = self._deployment._checked_rows(X, y)
        predicted = self._replica.pass_rows(self._library.host_learn, X, y) if len(y) else y
        self._motes.charge(self.setup.index, processor.row_instructions(X.size, are_learned=True))
        self._library.st_node_begin_period(self._memory, self._sent_bytes)
        self._period = period
        self.guard.look(period)
        self._finish_event()
        return predicted

    def inspect(self, X: np.ndarray) -> None:
        """Have the mote predict rows of its own that have no label. `predict` only measures it."""
        X = self._deployment._checked_features(X)
        self._motes.charge(self.setup.index, processor.row_instructions(X.size, are_learned=False))
        self._replica.pass_rows(self._library.host_predict, X)

    def receive(self, sender: int, payload: bytes) -> None:
        self._library.st_node_receive(self._memory, sender, payload, len(payload))
        self._finish_event(len(payload))

    def wake(self, tag: Hashable) -> None:
        self._library.st_node_wake(self._memory, tag)
        self.guard.look(self._period)
        self._finish_event()

    def link_report(self, report: LinkReport) -> None:
        neighbour, _, *outcome = report
        self._library.st_node_report(self._memory, neighbour, *outcome)
        self._finish_event()

    def bytes_report(self, sent_bytes: int) -> None:
        self._sent_bytes = min(sent_bytes, _MOST_UINT32)

    def resume(self) -> None:
        """Start as after a reset, from a state that was saved as the power failed."""
        flash = ctypes.string_at(self._library.st_node_save(self._memory), self._library.host_saved_bytes())
        self._boot()
        if not self._library.st_node_restore(self._memory, flash, len(flash)):
            raise RuntimeError("a mote has refused the state that it saved")

    def ask_for_model(self) -> bool:
        """Ask the neighbours for the model, if this node has none. Return whether it asked."""
        has_asked = self._library.st_node_ask_for_model(self._memory)
        self._finish_event()
        return has_asked

    def _boot(self) -> None:
        setup, deployment = self.setup, self._deployment
        neighbours = (ctypes.c_uint32 * len(setup.neighbours))(*setup.neighbours)
        heartbeat_periods = min(deployment._heartbeat_periods, _MOST_UINT32)
        network = setup.n_nodes, heartbeat_periods, deployment.frame_payload_bytes, deployment.budget or 0
        if not self._library.host_init(self._memory, setup.index, neighbours, len(neighbours), *network):
            raise InputError(f"a mote cannot wait {deployment._heartbeat_periods:,} periods for a heartbeat")

    def _finish_event(self, n_bytes: int = 0) -> None:
        """Take the C node's requests, and charge the work of the event, which brought `n_bytes`."""
        timer, periods, send = ctypes.c_int(), ctypes.c_float(), SendRequest()
        while self._library.st_node_next_timer(self._memory, timer, periods):
            self._requests.append(Wake(periods.value, timer.value))
        while self._library.st_node_next_send(self._memory, send):
            payload = ctypes.string_at(send.payload, send.size)
            self._requests.append(Send(payload, tuple(send.to[: send.n_to]) or None))
            n_bytes += len(payload)
        self._motes.charge(self.setup.index, processor.event_instructions(n_bytes))
