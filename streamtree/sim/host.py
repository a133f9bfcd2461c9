"""What a simulated node runs on."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.protocol import LinkReport, Node, Send, Wake
from streamtree.sim.radio.link_layer import LinkLayer


class Host:
    """Drives one node through its public interface: it calls an event, and carries out the requests.

    It knows nothing of the node's protocol, or of how the link layer carries a message.
    """

    def __init__(self, node: Node, link_layer: LinkLayer, period_s: float) -> None:
        self.node = node
        self.is_on = True
        self.clock_rate = 1.0  # of the node's own clock, on which its waits run
        # Called with the node's index, by whoever has left it to sleep through some periods.
        self.before_next_event: Callable[[int], None] | None = None
        self._index = node.setup.index
        self._neighbours = frozenset(node.setup.neighbours)
        self._link_layer = link_layer
        self._clock = link_layer.clock
        self._period_s = period_s
        self._has_budget = node.setup.deployment.budget is not None
        self._reported_bytes = 0
        self._boot = 0  # a wait from before the node was switched off is void

    def switch_off(self) -> None:
        self.is_on = False
        self._boot += 1
        self._link_layer.switch_off(self._index)

    def switch_on(self) -> None:
        self.is_on = True
        self._link_layer.switch_on(self._index)
        self.node.resume()
        self._carry_out_requests()

    def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self._has_budget:
            self._report_bytes()
        predicted = self.node.observe(period, X, y)
        if predicted is None or len(predicted) != len(y):
            raise InputError(f"{type(self.node).__name__}.observe must return one prediction for each row")
        self._carry_out_requests()
        return predicted

    def begin_period(self, period: int, X: np.ndarray, y: np.ndarray) -> int:
        """`observe` for a node in a crowd, which has had its rows. Returns the node's `quiet_periods`."""
        node: Any = self.node
        if self._has_budget:
            self._report_bytes()
        node.begin_period(period, X, y)
        self._carry_out_requests()
        return node.quiet_periods()

    def predict(self, X: np.ndarray) -> np.ndarray:
        predicted = self.node.predict(X)
        if predicted is None or len(predicted) != len(X):
            raise InputError(f"{type(self.node).__name__}.predict must return one prediction for each row")
        return predicted

    def await_labels(self, X: np.ndarray) -> None:
        self.node.await_labels(X)
        self._carry_out_requests()

    def adapt(self, X: np.ndarray, y: np.ndarray) -> None:
        self.node.adapt(X, y)
        self._carry_out_requests()

    def receive(self, sender: int, payload: bytes) -> None:
        if self.before_next_event is not None:
            self.before_next_event(self._index)
        self.node.receive(sender, payload)
        self._carry_out_requests()

    def undelivered(self, neighbour: int) -> None:
        if self.before_next_event is not None:
            self.before_next_event(self._index)
        self.node.undelivered(neighbour)
        self._carry_out_requests()

    def link_report(self, report: LinkReport) -> None:
        if self.before_next_event is not None:
            self.before_next_event(self._index)
        self.node.link_report(report)
        self._carry_out_requests()

    def _report_bytes(self) -> None:
        total = int(self._link_layer.traffic.sent_bytes[self._index])
        self.node.bytes_report(total - self._reported_bytes)
        self._reported_bytes = total

    def _carry_out_requests(self) -> None:
        for request in self.node.take_requests():
            if isinstance(request, Wake):
                delay_s = request.after_periods * self._period_s / self.clock_rate
                self._clock.call_after(delay_s, self._ring, self._boot, request.tag)
            else:
                self._send(request)

    def _send(self, message: Send) -> None:
        if type(message.payload) is not bytes:
            raise InputError(f"nodes exchange only bytes, not {type(message.payload).__name__}")
        if message.to and not self._neighbours.issuperset(message.to):
            neighbours = self.node.setup.neighbours
            raise InputError(f"node {self._index} sent to {message.to}, but its neighbours are {neighbours}")
        self._link_layer.send(self._index, message)

    def _ring(self, boot: int, tag: Hashable) -> None:
        if self._clock.peek() == self._clock.now:
            # A message that arrives at this very instant comes before the time-out.
            self._clock.call_after(0, self._wake, boot, tag)
        else:
            self._wake(boot, tag)

    def _wake(self, boot: int, tag: Hashable) -> None:
        if self.before_next_event is not None:
            self.before_next_event(self._index)
        if boot == self._boot:
            self.node.wake(tag)
            self._carry_out_requests()
