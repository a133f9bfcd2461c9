"""The ideal link layer: frames, loss and repeats, but no contention.

Senders never collide or back off, a radio hears while it sends, and several neighbours can acknowledge one
frame. So nothing that happens later can affect a message, and its outcome is drawn at the moment of sending.
"""

import random
from collections import deque
from collections.abc import Sequence

import numpy as np

from streamtree.protocol import LinkReport, Send
from streamtree.sim.clock import Clock
from streamtree.sim.links.chains import NO_LINK
from streamtree.sim.links.losses import is_lossless, make_losses
from streamtree.sim.radio import channel
from streamtree.sim.radio.link_layer import LinkLayer, RadioState
from streamtree.sim.radio.settings import Radio
from streamtree.sim.topology.graph import Topology

_ADDRESS_BYTES = 2
# The result of sending a message once: its airtime, the nodes that get all of it, and the sender's reports.
_Outcome = tuple[float, Sequence[int], Sequence[LinkReport]]


class IdealLinkLayer(LinkLayer):
    """Each node sends one message at a time. They arrive in order, unless the radio is set to reorder."""

    def __init__(self, clock: Clock, topology: Topology, radio: Radio, seed: int) -> None:
        n_nodes = len(topology)
        super().__init__(clock, n_nodes)
        self._radio = radio
        self._byte_s = radio._byte_s
        self._payload_bytes = radio._payload_bytes
        self._neighbours = topology.neighbours
        self._losses = make_losses(topology, radio, seed)
        self._lossless = is_lossless(self._losses)
        self._random = random.Random(seed)
        self._direction_to: list[dict[int, int]] = [{} for _ in range(n_nodes)]
        for link, (a, b) in enumerate(topology.links.tolist()):
            self._direction_to[a][b] = 2 * link
            self._direction_to[b][a] = 2 * link + 1

        self._queues: list[deque[Send]] = [deque() for _ in range(n_nodes)]
        self._free_at_s = [0.0] * n_nodes
        self._last_arrival_s = [0.0] * n_nodes
        self._boots = [0] * n_nodes  # events carry this count, so those from before a switch-off are ignored

    def send(self, sender: int, message: Send) -> None:
        queue = self._queues[sender]
        now_s = self.clock.now
        if queue:
            queue.append(message)
        elif self._free_at_s[sender] > now_s:
            queue.append(message)
            self._work_through_queue(sender, self._boots[sender])
        elif self._neighbours[sender] and self.is_on[sender]:
            self._transmit(sender, message, now_s)

    def switch_off(self, node: int) -> None:
        super().switch_off(node)
        self._boots[node] += 1
        self._queues[node].clear()
        self._free_at_s[node] = self.clock.now
        self._last_arrival_s[node] = self.clock.now

    def backlog_s(self) -> np.ndarray:
        backlog = np.maximum(np.subtract(self._free_at_s, self.clock.now), 0.0)
        for node in np.flatnonzero(backlog):
            backlog[node] += self._byte_s * sum(len(message.payload) for message in self._queues[node])
        return backlog

    def seconds_in(self, state: RadioState, node: int | None = None) -> np.ndarray | float:
        """Return the time spent sending or receiving, or else 0: this radio never listens or overhears."""
        if state not in (RadioState.SENDING, RadioState.RECEIVING):
            return np.zeros(len(self.is_on)) if node is None else 0.0
        counted = self._traffic.sent_bytes if state is RadioState.SENDING else self._traffic.received_bytes
        return self._byte_s * (np.array(counted) if node is None else counted[node])

    def _work_through_queue(self, sender: int, boot: int, has_waited: bool = False) -> None:
        queue = self._queues[sender]
        while queue and boot == self._boots[sender]:
            if not has_waited and (wait_s := self._free_at_s[sender] - self.clock.now) > 0:
                self.clock.call_after(wait_s, self._work_through_queue, sender, boot, True)
                return
            has_waited = False
            message = queue.popleft()
            if self._neighbours[sender] and self.is_on[sender]:
                self._transmit(sender, message, self.clock.now)

    def _transmit(self, sender: int, message: Send, now_s: float) -> None:
        radio = self._radio
        boot = self._boots[sender]
        recipients = self._neighbours[sender] if message.to is None else message.to
        airtime_s, heard_by, reports = self._send_frames(sender, message, recipients)
        self._traffic.messages += 1
        self._traffic.messages_lost += message.to is not None and len(heard_by) < len(recipients)
        delay_s = self._delay_s(sender, airtime_s, now_s)
        self.clock.call_after(delay_s, self._arrive, sender, boot, message.payload, heard_by, reports)

        if radio.duplicate and self._random.random() < radio.duplicate:
            again_s, heard_again_by, _ = self._send_frames(sender, message, recipients)
            airtime_s += again_s
            delay_s += again_s
            delay_s += radio.reorder_delay_s * self._random.random()
            self.clock.call_after(delay_s, self._arrive, sender, boot, message.payload, heard_again_by, ())

        self._free_at_s[sender] = now_s + airtime_s
        if self.on_activity is not None:
            self.on_activity([sender, *recipients])

    def _delay_s(self, sender: int, airtime_s: float, now: float) -> float:
        """Return the time from now until a message arrives."""
        radio = self._radio
        delay_s = airtime_s + radio.latency_s + radio.jitter_s * self._random.random()
        if radio.reorder and self._random.random() < radio.reorder:
            return delay_s + radio.reorder_delay_s * self._random.random()
        # Jitter must not let this message overtake the previous one.
        if now + delay_s <= self._last_arrival_s[sender]:
            delay_s = self._last_arrival_s[sender] - now + self._byte_s
        self._last_arrival_s[sender] = now + delay_s
        return delay_s

    def _send_frames(self, sender: int, message: Send, recipients: tuple[int, ...]) -> _Outcome:
        """Cut a message into frames, draw their losses, and add their bytes to the traffic."""
        size = len(message.payload)
        degree = len(self._neighbours[sender])
        # A header names one neighbour or all. Any other choice costs a list, or a bit for each neighbour.
        if 1 < len(recipients) < degree:
            size += min(_ADDRESS_BYTES * (len(recipients) - 1), (degree + 7) // 8)
        n_frames = max(-(-size // self._payload_bytes), 1)
        size += n_frames * self._radio.header_bytes
        acknowledged = message.to is not None
        if not self._lossless or self.cuts or not all(map(self.is_on.__getitem__, recipients)):
            return self._send_frames_with_loss(sender, message, recipients, size, n_frames)
        airtime_s = self._send_frames_without_loss(sender, recipients, size, n_frames, acknowledged)
        if not (self.always_reports and acknowledged):
            return airtime_s, recipients, ()
        reports = [LinkReport(to, message.payload, n_frames, n_frames, True) for to in recipients]
        return airtime_s, recipients, reports

    def _send_frames_without_loss(
        self, sender: int, recipients: tuple[int, ...], size: int, n_frames: int, acknowledged: bool
    ) -> float:
        """Add a message that all recipients hear at once to the traffic, and return its airtime."""
        sent = self._traffic.sent_bytes
        received = self._traffic.received_bytes
        ack_bytes = n_frames * self._radio.ack_bytes if acknowledged else 0
        for recipient in recipients:
            received[recipient] += size
            sent[recipient] += ack_bytes
        sent[sender] += size
        received[sender] += ack_bytes * len(recipients)
        return (size + ack_bytes * len(recipients)) * self._byte_s

    def _send_frames_with_loss(
        self, sender: int, message: Send, recipients: tuple[int, ...], size: int, n_frames: int
    ) -> _Outcome:
        radio = self._radio
        acknowledged = message.to is not None
        frames = channel.Frames(
            n_frames,
            full_bytes=radio.frame_bytes,
            last_bytes=size - (n_frames - 1) * radio.frame_bytes,
            first_tries=min(radio.first_frame_tries, radio.max_tries),
            later_tries=radio.max_tries,
            acknowledged=acknowledged,
        )
        routes = np.array([self._route(sender, recipient) for recipient in recipients], np.int64)
        outcome = np.zeros((len(recipients), channel.OUTCOME_COLUMNS), np.int64)
        sent_bytes, acks_awaited, acks_heard = channel.transmit(
            self._losses, frames, routes, float(self.clock.now), outcome
        )

        traffic = self._traffic
        traffic.sent_bytes[sender] += sent_bytes
        traffic.received_bytes[sender] += acks_heard * radio.ack_bytes
        heard_by = []
        reports = []
        for recipient, theirs in zip(recipients, outcome.tolist(), strict=True):
            traffic.received_bytes[recipient] += theirs[channel.HEARD_BYTES]
            traffic.sent_bytes[recipient] += theirs[channel.ACKS_SENT] * radio.ack_bytes
            if theirs[channel.FRAMES_HEARD] == n_frames:
                heard_by.append(recipient)
            if acknowledged:
                tries = theirs[channel.TRANSMISSIONS]
                confirmed = theirs[channel.FRAMES_CONFIRMED]
                reports.append(
                    LinkReport(recipient, message.payload, tries, confirmed, confirmed == n_frames)
                )
        return (sent_bytes + acks_awaited * radio.ack_bytes) * self._byte_s, heard_by, reports

    def _route(self, sender: int, recipient: int) -> int:
        """Return the link's direction, or `NO_LINK` if the recipient is off or the link is cut."""
        direction = self._direction_to[sender][recipient]
        return direction if self.is_on[recipient] and direction // 2 not in self.cuts else NO_LINK

    def _arrive(
        self, sender: int, boot: int, payload: bytes, heard_by: Sequence[int], reports: Sequence[LinkReport]
    ) -> None:
        if boot != self._boots[sender]:
            return
        for recipient in heard_by:
            if self.is_on[recipient]:
                self.users[recipient].receive(sender, payload)
        for report in reports:
            # The sender's reaction to one report may empty its battery before the next.
            if boot == self._boots[sender]:
                self.users[sender].link_report(report)
            if boot == self._boots[sender] and not report.delivered:
                self.users[sender].undelivered(report.neighbour)
