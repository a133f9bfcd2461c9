"""Joins delivery, sessions and a transport for one node, limits their rate, and explains what is refused."""

import asyncio
import logging
import random
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from streamtree.live.fleet.fleet import OPERATOR, Fleet
from streamtree.live.fleet.keys import read_key
from streamtree.live.limits import TokenBucket
from streamtree.live.links.delivery import Delivery
from streamtree.live.links.mqtt import BrokerConnection, MqttTransport
from streamtree.live.links.sealing import claimed_header, unencrypted_sender
from streamtree.live.links.serial import DEFAULT_BAUD, MoteLinks
from streamtree.live.links.sessions import Channel, Sessions
from streamtree.live.links.udp import UdpTransport
from streamtree.protocol import LinkReport, Send
from streamtree.protocol.node import agreed_terms, fingerprint
from streamtree.protocol.wire.envelope import WIRE_VERSION

_LEAST_BURST_BYTES = 2**18
# A longer term travels as its checksum, so that all terms fit one frame.
_MOST_TERM_CHARS = 30
# If one of these terms differs, the other differences follow from it.
_LEADING_TERMS = ("wire version", "name", "protocol")

_log = logging.getLogger("streamtree")


class LinkStack:
    """One node's links. Frames beyond the fleet's rate are dropped, and so retransmitted later.

    `send` takes the protocol's messages, and `control` those about the fleet itself, such as its status.
    The count `bytes`, which a budget limits, has whole frames without the headers of UDP, TCP or IP.
    `status_bytes` is the part of it that `control` sent.

    Args:
        number: The node's number, or `OPERATOR`, who is linked to every node through the broker.
        loss: A share of frames to throw away as they are sent, for rehearsals.
        ports: The serial lines to the motes among the neighbours, which run at `baud`.
    """

    def __init__(
        self,
        fleet: Fleet,
        number: int,
        broker: BrokerConnection | None,
        counts: Counter[str],
        loss: float,
        ports: Sequence[str] = (),
        baud: int = DEFAULT_BAUD,
    ) -> None:
        file = fleet.file
        loop = asyncio.get_running_loop()
        self.shut_out: dict[int, str] = {}  # for each neighbour with which nothing is shared, the reason
        self.other_terms: dict[int, list[str]] = {}  # for those that have told, the terms that differ
        self.neighbours = fleet.neighbours_of(number)
        self.sealed = [neighbour for neighbour in self.neighbours if neighbour not in fleet.motes]
        self._fleet = fleet
        self._counts = counts
        self._loss = loss
        self._random = random.Random(number)
        peers = [*self.sealed, OPERATOR] if file.transport == "mqtt" else self.sealed
        burst_bytes = max(file.max_bytes_per_s, _LEAST_BURST_BYTES)
        self._outward = TokenBucket(file.max_bytes_per_s, burst_bytes)
        self._inward = {peer: TokenBucket(file.max_bytes_per_s, burst_bytes) for peer in peers}

        self._key = read_key(fleet.folder / file.key_file)
        terms = link_terms(fleet)
        self._terms = msgspec.msgpack.decode(terms)
        self._sessions = Sessions(self._key, terms, number, peers, self._transmit, counts, loop.time)
        self._sessions.on_terms = self._note_terms
        self._sessions.on_unauthentic = self._explain_unauthentic
        self.delivery = Delivery(self._sessions.learning, self.sealed, fleet.piece_bytes, counts, loop)
        self.control = Delivery(self._sessions.control, peers, fleet.piece_bytes, Counter(), loop)
        self._limit_inward_rate(self._sessions.learning)
        self._limit_inward_rate(self._sessions.control)

        self._transport: UdpTransport | MqttTransport
        if file.transport == "udp":
            addresses = {fleet.numbers[index]: address for index, address in fleet.addresses.items()}
            self._transport = UdpTransport(addresses, number, self._sessions.receive, counts)
        else:
            assert broker is not None
            self._transport = MqttTransport(broker, fleet.frame_topics(), number, self._sessions.receive)
            broker.on_connected = self.greet_all

        motes = [neighbour for neighbour in self.neighbours if neighbour in fleet.motes]
        self.serial = MoteLinks(ports, baud, number, motes, fingerprint(fleet.kind, fleet.deployment), counts)
        self.serial.on_terms = self._note_motes_terms

    def listen(
        self, on_message: Callable[[int, bytes], None], on_report: Callable[[LinkReport], None]
    ) -> None:
        """Say where the protocol's messages go as they come, and the reports on those that it has sent."""
        self.delivery.on_message = self.serial.delivery.on_message = on_message
        self.delivery.on_report = on_report
        # An empty message is a ping, and not the protocol's.
        self.serial.delivery.on_report = lambda report: on_report(report) if report.payload else None

    def send(self, message: Send) -> None:
        """Carry out one of the protocol's requests, over the links that reach its recipients."""
        for delivery, reached in (self.delivery, self.sealed), (self.serial.delivery, self.serial.motes):
            if to := tuple(neighbour for neighbour in message.to or reached if neighbour in reached):
                delivery.send(Send(message.payload, message.to and to))

    def greet_all(self) -> None:
        for neighbour in self.sealed:
            self._sessions.greet(neighbour)

    def silence_s(self, neighbour: int) -> float | None:
        """Return how long ago a neighbour was last heard on either channel, or None if it never was."""
        if neighbour in self.serial.motes:
            return self.serial.delivery.silence_s(neighbour)
        silences_s = (self.delivery.silence_s(neighbour), self.control.silence_s(neighbour))
        return min((silence_s for silence_s in silences_s if silence_s is not None), default=None)

    def longest_round_trip_s(self) -> float:
        """Return the longest smoothed round-trip time of the protocol's messages to any neighbour."""
        return max(self.delivery.longest_round_trip_s(), self.serial.delivery.longest_round_trip_s())

    def close(self) -> None:
        self.serial.close()
        self.delivery.close()
        self.control.close()
        self._transport.close()

    def _transmit(self, neighbour: int, frame: bytes) -> None:
        if not self._outward.take(len(frame)):
            self._counts["frames_over_rate"] += 1
            return
        self._counts["bytes"] += len(frame)
        if self._sessions.control.carries(frame):
            self._counts["status_bytes"] += len(frame)
        if self._random.random() >= self._loss:
            self._transport.transmit(neighbour, frame)

    def _limit_inward_rate(self, channel: Channel) -> None:
        """Check the rate after the tag and the window, so that a stranger cannot use up a neighbour's."""
        deliver = channel.on_body

        def admit(sender: int, body: bytes) -> None:
            if self._inward[sender].take(len(body)):
                deliver(sender, body)
            else:
                self._counts["frames_over_rate"] += 1

        channel.on_body = admit

    def _note_terms(self, neighbour: int, packed: bytes) -> None:
        """Take note of a neighbour's terms, which are empty if they are this node's own."""
        if not packed or neighbour == OPERATOR:
            self.other_terms.pop(neighbour, None)
            if self.shut_out.pop(neighbour, None):
                _log.info("neighbour %r now agrees with this node", self._fleet.name_of[neighbour])
            return
        try:
            theirs = msgspec.msgpack.decode(packed, type=dict[str, str])
        except msgspec.DecodeError:
            theirs = {}
        differing = [name for name, own in self._terms.items() if theirs.get(name, own) != own]
        differing = [name for name in _LEADING_TERMS if name in differing][:1] or differing
        self.other_terms[neighbour] = differing
        causes = [_difference(name, theirs[name], self._terms[name]) for name in differing]
        remedy = "release" if differing == ["wire version"] else "fleet.toml"
        self._shut_out(neighbour, "; ".join(causes) or "it has other settings", remedy)

    def _note_motes_terms(self, mote: int, agrees: bool) -> None:
        if agrees:
            self._note_terms(mote, b"")
        else:
            self._shut_out(mote, "it was exported from another file, or by another release", "fleet.toml")

    def _explain_unauthentic(self, frame: bytes) -> None:
        """Say what a bad frame shows about a neighbour. Anyone can send one, so only the status changes."""
        numbers = self._fleet.numbers
        place = unencrypted_sender(frame, self._key, self._fleet.file.name)
        if place is not None and place < len(numbers) and self._is_unheard(numbers[place]):
            cause = f"wire version is 1 (not encrypted) there and {WIRE_VERSION} here"
            self._shut_out(numbers[place], cause, "release")
        elif (header := claimed_header(frame)) is not None and self._is_unheard(header.sender):
            self._shut_out(header.sender, "frames in its name are not sealed with this node's key", "key")

    def _is_unheard(self, number: int) -> bool:
        return number in self.sealed and self.silence_s(number) is None and number not in self.shut_out

    def _shut_out(self, neighbour: int, cause: str, remedy: str) -> None:
        if self.shut_out.get(neighbour) != cause:
            self.shut_out[neighbour] = cause
            name = self._fleet.name_of[neighbour]
            _log.warning(
                "nothing is shared with neighbour %r: %s. Give both nodes the same %s", name, cause, remedy
            )


def link_terms(fleet: Fleet) -> bytes:
    """Return what neighbours must agree on, as it travels in their greetings."""
    terms = agreed_terms(fleet.kind, fleet.deployment) | {"wire version": WIRE_VERSION}
    return msgspec.msgpack.encode({name: _shortened(value) for name, value in terms.items()}, order="sorted")


def _difference(name: str, theirs: str, ours: str) -> str:
    """Say how a term differs. A value that has been shortened would tell a reader nothing."""
    if "... (CRC " in theirs + ours:
        return f"the setting {name!r} differs"
    return f"{name} is {theirs:.60} there and {ours} here"


def _shortened(term: Any) -> str:
    text = msgspec.json.encode(term, enc_hook=str, order="sorted").decode()
    return text if len(text) <= _MOST_TERM_CHARS else f"{text[:15]}... (CRC {zlib.crc32(text.encode()):08x})"
