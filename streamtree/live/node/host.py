"""The host that drives a protocol's node in a live process. The simulator's is `sim/host.py`."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from streamtree.data.rows import Rows
from streamtree.data.task import Task
from streamtree.live.limits import Complaints
from streamtree.live.rows.history import Labelled
from streamtree.protocol import LinkReport, Node, Send, Wake
from streamtree.protocol.node import class_probabilities, has_protocol, node_state, replica_of, restore_node
from streamtree.protocol.sensors.guarded import GuardedNode

# Labelled rows wait for their period. Past so many cells, no more are read until it begins.
MOST_HELD_CELLS = 1_000_000


class LiveHost:
    """Drives one node through its public events, by this machine's own clock.

    A row is predicted as it comes. Its label goes to `adapt` at once, and to `observe` as the next period
    begins. `send` is given each of the node's messages.
    """

    def __init__(self, node: Node, period_s: float, counts: Counter[str]) -> None:
        self.node = node
        self.send: Callable[[Send], None] = lambda message: None
        self.period = 0
        self._period_s = period_s
        self._counts = counts
        self._complaints = Complaints()
        self._held: list[Labelled] = []
        self._held_cells = 0
        self._reported_bytes = 0
        self._is_on = False
        self._detector: Any = None

    @property
    def holds_rows(self) -> bool:
        return bool(self._held) or (isinstance(self.node, GuardedNode) and self.node.guard.has_waiting_rows)

    @property
    def is_full(self) -> bool:
        return self._held_cells >= MOST_HELD_CELLS

    def switch_on(self) -> None:
        """Start carrying out the node's requests. Until then they are dropped."""
        self._is_on = True
        self._reported_bytes = self._counts["bytes"]
        # An empty call tells the node that labels come by `adapt`. Otherwise `observe` would teach its
        # correction the rows held from before a restart a second time.
        self.node.adapt(*self._typed(Labelled.joined([], self.node.setup.n_features)))
        self.node.resume()
        self._carry_out_requests()

    def switch_off(self) -> None:
        self._is_on = False

    def predict(self, X: np.ndarray, labels_are_late: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a prediction for each row and, if they are classes, the probability of each."""
        predicted = self.node.predict(X)
        self.node.inspect(X)
        probabilities = None
        if self.node.setup.deployment.schema.task is Task.CLASSIFICATION:
            probabilities = class_probabilities(self.node, X)[np.arange(len(X)), predicted]
        if labels_are_late:
            self.node.await_labels(X)
            self._carry_out_requests()
        return predicted, probabilities

    def detect(self, X: np.ndarray) -> Any:
        """Return an anomaly detector's `Findings` in new rows.

        A row's score depends on the rows just before it, which the node learns only as the next period
        begins. So a copy of its detector runs ahead, and learns each row at once.
        """
        schema = self.node.setup.deployment.schema
        if self._detector is None:
            self._detector = replica_of(self.node).estimator()
            self._detector.findings(Rows(schema, *Labelled.joined(self._held, X.shape[1])))
        return self._detector.findings(Rows(schema, X, schema.task.no_labels(len(X))))

    def learn(self, rows: Labelled) -> None:
        """Teach the node's correction now, and hold the rows for the shared model until the next period."""
        if not len(rows.y):
            return
        self.node.adapt(*self._typed(rows))
        if has_protocol(type(self.node)):
            self._hold(rows)
        else:
            # A node that learns alone has no use for periods, so it learns at once.
            self.node.observe(self.period, *self._typed(rows))
        self._carry_out_requests()

    def begin_period(self, save: Callable[[], None]) -> None:
        """Give the node the held rows, and call `save` before any message about them goes out.

        So a crash cannot make the node report the same rows to its neighbours twice.
        """
        if self.node.setup.deployment.budget is not None:
            self.node.bytes_report(self._counts["bytes"] - self._reported_bytes)
            self._reported_bytes = self._counts["bytes"]
        rows = Labelled.joined(self._held, self.node.setup.n_features)
        self._held = []
        self._held_cells = 0
        self.node.observe(self.period, *self._typed(rows))
        self._detector = None
        self.period += 1
        save()
        self._carry_out_requests()

    def receive(self, sender: int, payload: bytes) -> None:
        dropped = self.node.payloads_dropped
        try:
            self.node.receive(sender, payload)
            if self.node.payloads_dropped > dropped:
                self._complaints.warn("a message from a neighbour is malformed, and dropped")
        except Exception as error:
            # Only a holder of the key gets this far. One that is faulty must not stop its neighbours.
            self.node.payloads_dropped += 1
            self._complaints.warn(f"a message from a neighbour failed: {error!r}")
        self._carry_out_requests()

    def link_report(self, report: LinkReport) -> None:
        if self._is_on:
            self.node.link_report(report)
            if not report.delivered:
                self.node.undelivered(report.neighbour)
            self._carry_out_requests()

    def state(self) -> dict[str, Any]:
        held = Labelled.joined(self._held, self.node.setup.n_features)
        return {"period": self.period, "held": held._asdict(), "node": node_state(self.node)}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.period = state["period"]
        self._hold(Labelled(**state["held"]))
        restore_node(self.node, state["node"])

    def _hold(self, rows: Labelled) -> None:
        self._held.append(rows)
        # An array's own overhead counts too, as rows may come one by one.
        self._held_cells += rows.X.size + 50

    def _typed(self, rows: Labelled) -> tuple[np.ndarray, np.ndarray]:
        return rows.X, rows.y.astype(self.node.setup.deployment.schema.task.label_dtype)

    def _carry_out_requests(self) -> None:
        requests = self.node.take_requests()
        for request in requests if self._is_on else ():
            if isinstance(request, Wake):
                delay_s = request.after_periods * self._period_s
                asyncio.get_running_loop().call_later(delay_s, self._wake, request.tag)
            else:
                self.send(request)

    def _wake(self, tag: Hashable) -> None:
        if self._is_on:
            self.node.wake(tag)
            self._carry_out_requests()
