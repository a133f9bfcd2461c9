"""The medium: it carries nodes' messages and wake-ups through simulated time, and counts every byte."""

import random
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import simpy

from streamtree._errors import InputError
from streamtree.protocol.node import Node, Send, Wake
from streamtree.sim.radio import channel
from streamtree.sim.radio.settings import Radio
from streamtree.sim.topology.graph import Topology


class Network:
    def __init__(
        self, nodes: list[Node], topology: Topology, radio: Radio, period_s: float, seed: int
    ) -> None:
        self.clock, self.nodes = simpy.Environment(), nodes
        self._neighbours, self._radio, self._period_s = topology.neighbours, radio, period_s
        self._byte_s = radio._byte_s
        self._links, self._random = channel.make_links(topology, radio, seed), random.Random(seed)
        self._lossless = not self._links.loss_after_success.any()
        self._link_to: list[dict[int, int]] = [{} for _ in nodes]
        for link, (a, b) in enumerate(topology.links.tolist()):
            self._link_to[a][b] = self._link_to[b][a] = link

        n = len(nodes)
        self.alive = [True] * n
        self.cuts: Counter[int] = Counter()  # for each link that is down, the faults that hold it down
        self.drained_at_s: dict[int, float] = {}
        self.sent_bytes, self.received_bytes = [0] * n, [0] * n
        self.messages = self.messages_lost = 0
        self._queues: list[deque[Send]] = [deque() for _ in nodes]
        self._free_at_s, self._last_arrival_s = [0.0] * n, [0.0] * n
        self._boots = [0] * n  # what a node set going before a crash is void

    def flush(self, index: int) -> None:
        """Carry out what a node has asked for."""
        requests = self.nodes[index]._outbox
        for request in requests:
            if type(request) is Send:
                self._enqueue(index, request)
            elif type(request) is Wake:
                delay_s = request.after_periods * self._period_s
                self._after(delay_s, self._ring, index, self._boots[index], request.tag)
        requests.clear()

    def stop(self, index: int) -> None:
        self.alive[index] = False
        self._boots[index] += 1
        self._queues[index].clear()
        self._free_at_s[index] = self._last_arrival_s[index] = self.clock.now

    def backlog_s(self) -> np.ndarray:
        """For each node, the least airtime that it needs for what it has already been given to send."""
        backlog = np.maximum(np.subtract(self._free_at_s, self.clock.now), 0.0)
        for index in np.flatnonzero(backlog):
            backlog[index] += self._byte_s * sum(len(send.payload) for send in self._queues[index])
        return backlog

    def energy_j(self, sent_bytes: Any, received_bytes: Any) -> Any:
        return self._byte_s * (self._radio.send_w * sent_bytes + self._radio.receive_w * received_bytes)

    def _after(self, delay_s: float, action: Callable[..., None], *arguments: Any) -> None:
        self.clock.timeout(delay_s).callbacks.append(lambda _: action(*arguments))

    def _ring(self, index: int, boot: int, tag: Hashable) -> None:
        if self.clock.peek() == self.clock.now:
            # A message that arrives at this very instant comes before the time-out.
            self._after(0, self._wake, index, boot, tag)
        else:
            self._wake(index, boot, tag)

    def _wake(self, index: int, boot: int, tag: Hashable) -> None:
        if boot == self._boots[index]:
            self.nodes[index].wake(tag)
            self.flush(index)

    def _enqueue(self, index: int, send: Send) -> None:
        if type(send.payload) is not bytes:
            raise InputError(f"nodes exchange only bytes, not {type(send.payload).__name__}")
        if not all(map(self._link_to[index].__contains__, send.to or ())):
            raise InputError(
                f"node {index} sent to {send.to}, but its neighbours are {self._neighbours[index]}"
            )
        queue = self._queues[index]
        queue.append(send)
        if len(queue) == 1:
            self._send_next(index, self._boots[index])

    def _send_next(self, index: int, boot: int, waited: bool = False) -> None:
        """A node sends one message at a time."""
        queue = self._queues[index]
        while queue and boot == self._boots[index]:
            if not waited and (wait_s := self._free_at_s[index] - self.clock.now) > 0:
                self._after(wait_s, self._send_next, index, boot, True)
                return
            waited, send = False, queue.popleft()
            if self._neighbours[index] and self.alive[index]:
                self._send(index, send)

    def _send(self, index: int, send: Send) -> None:
        radio, now, boot = self._radio, self.clock.now, self._boots[index]
        recipients = self._neighbours[index] if send.to is None else send.to
        airtime_s, heard, unconfirmed = self._put_on_air(index, send, recipients)
        self.messages += 1
        self.messages_lost += send.to is not None and len(heard) < len(recipients)
        delay_s = airtime_s + radio.latency_s + radio.jitter_s * self._random.random()
        if radio.reorder and self._random.random() < radio.reorder:
            delay_s += radio.reorder_delay_s * self._random.random()
        else:
            if now + delay_s <= self._last_arrival_s[index]:
                delay_s = self._last_arrival_s[index] - now + self._byte_s
            self._last_arrival_s[index] = now + delay_s
        self._after(delay_s, self._arrive, index, boot, send.payload, heard, unconfirmed)
        if radio.duplicate and self._random.random() < radio.duplicate:
            again_s, heard, _ = self._put_on_air(index, send, recipients)
            airtime_s, delay_s = airtime_s + again_s, delay_s + again_s
            delay_s += radio.reorder_delay_s * self._random.random()
            self._after(delay_s, self._arrive, index, boot, send.payload, heard, ())
        self._free_at_s[index] = now + airtime_s
        if radio.battery_j is not None:
            self._drain([index, *recipients], radio.battery_j)

    def _put_on_air(
        self, index: int, send: Send, recipients: tuple[int, ...]
    ) -> tuple[float, Sequence[int], Sequence[int]]:
        """Count a message's frames. Returns its airtime, who got all of it, and who did not say so."""
        radio, degree, acknowledged = self._radio, len(self._neighbours[index]), send.to is not None
        # A header names one neighbour or all. Any other choice costs a list, or a bit for each neighbour.
        size = len(send.payload)
        if 1 < len(recipients) < degree:
            size += min(2 * len(recipients) - 2, (degree + 7) // 8)
        n_frames = max(-(-size // radio._payload_bytes), 1)
        size += n_frames * radio.header_bytes
        sent, received = self.sent_bytes, self.received_bytes

        if self._lossless and not self.cuts and all(map(self.alive.__getitem__, recipients)):
            ack_bytes = n_frames * radio.ack_bytes * acknowledged
            for recipient in recipients:
                received[recipient] += size
                sent[recipient] += ack_bytes
            sent[index] += size
            received[index] += ack_bytes * len(recipients)
            return (size + ack_bytes * len(recipients)) * self._byte_s, recipients, ()

        last_bytes = size - (n_frames - 1) * radio.frame_bytes
        tries = min(radio.first_frame_tries, radio.max_tries), radio.max_tries
        frames = channel.Frames(n_frames, radio.frame_bytes, last_bytes, *tries, acknowledged)
        routes = np.array([self._route(index, recipient) for recipient in recipients], np.int64)
        outcome = np.zeros((len(recipients), channel.OUTCOME_COLUMNS), np.int64)
        sent_bytes, acks_awaited, acks_heard = channel.transmit(self._links, frames, routes, outcome)
        sent[index] += sent_bytes
        received[index] += acks_heard * radio.ack_bytes
        heard, unconfirmed = [], []
        for recipient, row in zip(recipients, outcome.tolist(), strict=True):
            received[recipient] += row[channel.HEARD_BYTES]
            sent[recipient] += row[channel.ACKS_SENT] * radio.ack_bytes
            if row[channel.FRAMES_HEARD] == n_frames:
                heard.append(recipient)
            if acknowledged and row[channel.FRAMES_CONFIRMED] < n_frames:
                unconfirmed.append(recipient)
        return (sent_bytes + acks_awaited * radio.ack_bytes) * self._byte_s, heard, unconfirmed

    def _route(self, sender: int, recipient: int) -> int:
        link = self._link_to[sender][recipient]
        return link if self.alive[recipient] and link not in self.cuts else channel.UNREACHABLE

    def _arrive(
        self, sender: int, boot: int, payload: bytes, heard: Sequence[int], unconfirmed: Sequence[int]
    ) -> None:
        if boot != self._boots[sender]:
            return
        for recipient in heard:
            if self.alive[recipient]:
                node = self.nodes[recipient]
                node.receive(sender, payload)
                if node._outbox:
                    self.flush(recipient)
        for recipient in unconfirmed:
            if boot == self._boots[sender]:
                self.nodes[sender].undelivered(recipient)
                self.flush(sender)

    def _drain(self, indices: list[int], battery_j: float) -> None:
        for index in indices:
            if (
                self.alive[index]
                and self.energy_j(self.sent_bytes[index], self.received_bytes[index]) >= battery_j
            ):
                self.drained_at_s[index] = self.clock.now
                self.stop(index)
