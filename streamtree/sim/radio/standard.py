"""The link layer for IEEE 802.15.4 and LoRa: each node's queue of messages, above the compiled MAC.

Only a frame to one recipient can be acknowledged, so a message to several goes to each in turn. A node that
restarts has lost the fragments that it had. It still acknowledges the rest, so the sender never finds out.

Frames are far too many to be SimPy events, so the compiled simulation in `air` has timers of its own. It runs
ahead of SimPy up to SimPy's next event, before which no node can send or crash. It stops early when it leaves
a *notice* for a host, such as that a message has arrived, and the notice is delivered at that time in SimPy.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamtree.protocol import LinkReport, Send
from streamtree.sim.clock import Clock
from streamtree.sim.radio.air import mac
from streamtree.sim.radio.air import state as codes
from streamtree.sim.radio.air.building import build_air
from streamtree.sim.radio.link_layer import LinkLayer, LossCause, RadioState, Traffic
from streamtree.sim.radio.settings import StandardRadio
from streamtree.sim.topology.graph import Topology


class Activity(NamedTuple):
    """A frame that a radio sent, or followed to its end."""

    node: int
    is_sending: bool
    began_s: float
    ended_s: float


@dataclass
class _Outgoing:
    """A message in a queue."""

    payload: bytes
    addresses: deque[int]  # the recipients that are left; the MAC is sending to the first
    unreached: set[int]  # named recipients that do not have it


@dataclass
class _Queue:
    """What one node has to send. It is replaced when the node is switched off."""

    messages: deque[_Outgoing] = field(default_factory=deque)
    refused: list[Send] = field(default_factory=list)  # by a full queue, and not yet reported to the sender


class StandardLinkLayer(LinkLayer):
    """IEEE 802.15.4 or LoRa. A node's messages leave in order, and every named recipient is reported on.

    With `traces`, each frame that is sent or heard is recorded in `trace`, for tests of the MAC's rules.
    """

    def __init__(
        self,
        clock: Clock,
        topology: Topology,
        radio: StandardRadio,
        seed: int,
        on_mains: Iterable[int] = (),
        traces: bool = False,
    ) -> None:
        super().__init__(clock, len(topology))
        self.trace: list[Activity] = []
        self._radio = radio
        self._neighbours = topology.neighbours
        self._air = build_air(topology, radio, seed, list(on_mains), traces)
        # Plain arrays, as a record array's fields are slow to reach from Python.
        self._notices = np.asarray(self._air.notices)
        self._frames_done = np.asarray(self._air.macs)["frames_done"]
        self._transmissions = np.asarray(self._air.macs)["transmissions"]
        self._payload_bytes = radio._payload_bytes
        self._queues = [_Queue() for _ in range(len(topology))]
        self._alarm_s = math.inf  # the time of the SimPy event that runs the air next

    def send(self, sender: int, message: Send) -> None:
        if not self.is_on[sender] or not self._neighbours[sender] or message.to == ():
            return
        queue = self._queues[sender]
        addresses = deque([codes.EVERYBODY] if message.to is None else dict.fromkeys(message.to))
        if len(queue.messages) >= self._radio.queue_messages:
            queue.refused.append(message)
            self._air.lost[sender, codes.FULL_QUEUE] += self._n_frames(message.payload) * len(addresses)
            self._traffic.messages_lost += message.to is not None
            return
        queue.messages.append(_Outgoing(message.payload, addresses, set(message.to or ())))
        self._traffic.messages += 1
        if len(queue.messages) == 1:
            self._hand_to_mac(sender)

    def switch_off(self, node: int) -> None:
        super().switch_off(node)
        self._queues[node] = _Queue()
        self._air.n_notices[0] = 0
        mac.switch_off(self._air, node, self.clock.now)
        # A frame that was broken off belongs in the trace too.
        for notice in self._notices[: self._air.n_notices[0]].tolist():
            self._act_on(notice, self._queues[node], self.clock.now)

    def switch_on(self, node: int) -> None:
        if not self.is_on[node]:
            mac.switch_on(self._air, node, self.clock.now)
        super().switch_on(node)

    def cut(self, links: Iterable[int]) -> None:
        super().cut(links)
        self._mark_cuts()

    def heal(self, links: Iterable[int]) -> None:
        super().heal(links)
        self._mark_cuts()

    def _mark_cuts(self) -> None:
        paths = self._air.paths
        paths["is_cut"] = np.isin(paths["direction"] // 2, list(self.cuts))

    # Measurements.

    @property
    def traffic(self) -> Traffic:
        self._traffic.sent_bytes = self._air.radios["sent_bytes"].tolist()
        self._traffic.received_bytes = self._air.radios["received_bytes"].tolist()
        return self._traffic

    def backlog_s(self) -> np.ndarray:
        backlog = np.zeros(len(self._queues))
        full_s = self._air.airtime_s[self._air.rules.full_bytes]
        for node, queue in enumerate(self._queues):
            for message in queue.messages:
                once_s = (self._n_frames(message.payload) - 1) * full_s
                once_s += self._air.airtime_s[self._last_bytes(message.payload)]
                backlog[node] += once_s * len(message.addresses)
            if queue.messages:
                backlog[node] -= self._frames_done[node] * full_s
        return backlog.clip(0)

    def seconds_in(self, state: RadioState, node: int | None = None) -> np.ndarray | float:
        mac.book_all(self._air, float(self.clock.now))
        rules = self._air.rules
        seconds = self._air.seconds.T if node is None else self._air.seconds[node]
        # Checks of an empty channel are not simulated one by one: they are a fixed share of the dozing time.
        checking = rules.check_s / rules.check_interval_s if rules.check_interval_s else 0.0
        match state:
            case RadioState.SENDING:
                return seconds[codes.SENDING].copy()
            case RadioState.RECEIVING:
                return seconds[codes.RECEIVING].copy()
            case RadioState.OVERHEARING:
                return seconds[codes.OVERHEARING].copy()
            case RadioState.LISTENING:
                return seconds[codes.LISTENING] + checking * seconds[codes.DOZING]
            case RadioState.SLEEP:
                return (1 - checking) * seconds[codes.DOZING]
            case RadioState.OFF:
                return seconds[codes.OFF].copy()

    def lost_frames(self) -> dict[LossCause, np.ndarray]:
        return dict(zip(LossCause, self._air.lost.T.copy(), strict=True))

    def frames_on_air(self) -> list[Activity]:
        """Return the frames that are being sent right now, which `trace` does not have yet."""
        radios = self._air.radios
        senders = np.flatnonzero(radios["transmitter"] == codes.ON_AIR).tolist()
        return [Activity(node, True, float(radios["began_s"][node]), self.clock.now) for node in senders]

    # Fragments.

    def _n_frames(self, payload: bytes) -> int:
        return max(-(-len(payload) // self._payload_bytes), 1)

    def _last_bytes(self, payload: bytes) -> int:
        """Return the size of a message's last frame, with its headers."""
        room = self._n_frames(payload) * self._payload_bytes - len(payload)
        return self._air.rules.full_bytes - room

    def _hand_to_mac(self, sender: int) -> None:
        message = self._queues[sender].messages[0]
        address = int(message.addresses[0])
        n_frames = self._n_frames(message.payload)
        last_bytes = self._last_bytes(message.payload)
        now_s = float(self.clock.now)
        self._set_alarm(mac.take_message(self._air, int(sender), address, n_frames, last_bytes, now_s))

    # Keeping step with SimPy.

    def _set_alarm(self, at_s: float) -> None:
        if at_s < self._alarm_s:
            self._alarm_s = at_s
            self.clock.call_after(max(at_s - self.clock.now, 0.0), self._on_alarm, at_s)

    def _on_alarm(self, at_s: float) -> None:
        if at_s == self._alarm_s:
            self._run_ahead(at_s)

    def _run_ahead(self, now_s: float) -> None:
        """Advance the air up to SimPy's next event. Its own time, `now_s`, may differ by rounding."""
        at_s, n_notices = mac.advance(self._air, float(max(self.clock.peek(), now_s)))
        if n_notices:
            self._alarm_s = -math.inf  # no alarm is needed until these notices are delivered
            notices = self._notices[:n_notices].tolist()
            queues = [self._queues[sender] for _, _, sender, _ in notices]
            self.clock.call_after(
                max(at_s - self.clock.now, 0.0), self._deliver_notices, notices, queues, at_s
            )
        else:
            self._alarm_s = math.inf
            self._set_alarm(at_s)

    def _deliver_notices(self, notices: list[tuple], queues: list[_Queue], now_s: float) -> None:
        for notice, queue in zip(notices, queues, strict=True):
            self._act_on(notice, queue, now_s)
        self._run_ahead(now_s)

    def _act_on(self, notice: tuple, queue: _Queue, now_s: float) -> None:
        kind, node, sender, began_s = notice
        if kind >= codes.FRAME_SENT:
            self.trace.append(Activity(node, kind == codes.FRAME_SENT, began_s, now_s))
        elif queue is not self._queues[sender] or not self.is_on[node]:
            return  # switched off at this very instant
        elif kind == codes.MESSAGE_HEARD:
            message = queue.messages[0]
            message.unreached.discard(node)
            self.users[node].receive(sender, message.payload)
        else:
            self._finish(sender, queue)

    def _finish(self, sender: int, queue: _Queue) -> None:
        """Give the MAC its next recipient or message, and report the finished one to the host."""
        message = queue.messages[0]
        address = message.addresses.popleft()
        reports = []
        if address != codes.EVERYBODY:
            acknowledged = self._frames_done.item(sender)
            delivered = acknowledged == self._n_frames(message.payload)
            transmissions = self._transmissions.item(sender)
            reports.append(LinkReport(address, message.payload, transmissions, acknowledged, delivered))
        if not message.addresses:
            queue.messages.popleft()
            self._traffic.messages_lost += bool(message.unreached)
            # Refusals are reported only now, or a node that reacts by resending would never let time pass.
            for payload, to in queue.refused:
                reports += [LinkReport(neighbour, payload, 0, 0, False) for neighbour in to or ()]
            queue.refused.clear()
        if queue.messages:
            self._hand_to_mac(sender)
        for report in reports:
            self.users[sender].link_report(report)
            if not report.delivered:
                self.users[sender].undelivered(report.neighbour)
        if self.on_activity is not None:
            self.on_activity([sender, *self._neighbours[sender]])
