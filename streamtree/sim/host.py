"""The simulated machine on which a node runs."""

from collections.abc import Callable, Hashable

from streamtree._errors import InputError
from streamtree.protocol import LinkReport, Node, Send, Wake
from streamtree.sim.radio.link_layer import LinkLayer


class Host:
    """Passes the radio's events and the timers to one node, and carries out the node's requests.

    It knows nothing of the node's protocol, or of how the link layer carries a message. Rows come from the
    `Dealer`.
    """

    def __init__(self, node: Node, link_layer: LinkLayer, period_s: float) -> None:
        self.node = node
        self.is_on = True
        self.clock_rate = 1.0  # how fast the node's own clock runs, which times its waits
        # While the dealer lets the node sleep, this wakes it. It is called with the node's index.
        self.before_next_event: Callable[[int], None] | None = None
        self._index = node.setup.index
        self._neighbours = frozenset(node.setup.neighbours)
        self._link_layer = link_layer
        self._clock = link_layer.clock
        self._period_s = period_s
        self._has_budget = node.setup.deployment.budget is not None
        self._reported_bytes = 0
        self._boot = 0  # counts switch-offs, which cancel all earlier waits

    def switch_off(self) -> None:
        if self.before_next_event is not None:
            self.before_next_event(self._index)
        self.is_on = False
        self._boot += 1
        self._link_layer.switch_off(self._index)

    def switch_on(self) -> None:
        self.is_on = True
        self._link_layer.switch_on(self._index)
        self.node.resume()
        self.carry_out_requests()

    def receive(self, sender: int, payload: bytes) -> None:
        if self.before_next_event is not None:
            self.before_next_event(self._index)
        self.node.receive(sender, payload)
        self.carry_out_requests()

    def undelivered(self, neighbour: int) -> None:
        if self.before_next_event is not None:
            self.before_next_event(self._index)
        self.node.undelivered(neighbour)
        self.carry_out_requests()

    def link_report(self, report: LinkReport) -> None:
        if self.before_next_event is not None:
            self.before_next_event(self._index)
        self.node.link_report(report)
        self.carry_out_requests()

    def report_bytes(self) -> None:
        """Under a budget, tell the node how many bytes its radio has sent since the last report."""
        if not self._has_budget:
            return
        total = int(self._link_layer.traffic.sent_bytes[self._index])
        self.node.bytes_report(total - self._reported_bytes)
        self._reported_bytes = total

    def carry_out_requests(self) -> None:
        """Send the messages and start the waits that the node has asked for."""
        for request in self.node.take_requests():
            if isinstance(request, Wake):
                delay_s = request.after_periods * self._period_s / self.clock_rate
                self._clock.call_after(delay_s, self._end_wait, self._boot, request.tag)
            else:
                self._send(request)

    def _send(self, message: Send) -> None:
        if type(message.payload) is not bytes:
            raise InputError(f"nodes exchange only bytes, not {type(message.payload).__name__}")
        if message.to and not self._neighbours.issuperset(message.to):
            neighbours = self.node.setup.neighbours
            raise InputError(f"node {self._index} sent to {message.to}, but its neighbours are {neighbours}")
        self._link_layer.send(self._index, message)

    def _end_wait(self, boot: int, tag: Hashable) -> None:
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
            self.carry_out_requests()
