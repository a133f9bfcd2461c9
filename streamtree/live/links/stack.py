"""Joins delivery, sessions and a transport for one node, and limits their rate."""

import asyncio
import logging
import random
import zlib
from collections import Counter
from typing import Any

import msgspec

from streamtree.live.fleet.fleet import Fleet
from streamtree.live.fleet.keys import read_key
from streamtree.live.limits import TokenBucket
from streamtree.live.links.delivery import Delivery
from streamtree.live.links.mqtt import BrokerConnection, MqttTransport
from streamtree.live.links.sessions import Sessions
from streamtree.live.links.udp import UdpTransport
from streamtree.protocol.node import agreed_terms

_LEAST_BURST_BYTES = 2**18
# A longer term travels as its checksum, so that all terms fit one frame.
_MOST_TERM_CHARS = 30

_log = logging.getLogger("streamtree")


class LinkStack:
    """One node's links. Frames beyond the fleet's rate are dropped, and so retransmitted later.

    The count `bytes`, which a budget limits, has whole frames without the headers of UDP, TCP or IP.
    `loss` is a share of frames to throw away as they are sent, for rehearsals.
    """

    def __init__(
        self, fleet: Fleet, index: int, broker: BrokerConnection | None, counts: Counter[str], loss: float
    ) -> None:
        file = fleet.file
        loop = asyncio.get_running_loop()
        self.shut_out: dict[int, str] = {}  # for each neighbour with other terms, what differs
        self._names = fleet.names
        self._neighbours = fleet.setup(index).neighbours
        self._counts = counts
        self._loss = loss
        self._random = random.Random(index)
        burst_bytes = max(file.max_bytes_per_s, _LEAST_BURST_BYTES)
        self._outward = TokenBucket(file.max_bytes_per_s, burst_bytes)
        self._inward = {n: TokenBucket(file.max_bytes_per_s, burst_bytes) for n in self._neighbours}

        key = read_key(fleet.folder / file.key_file)
        terms = link_terms(fleet)
        self._terms = msgspec.msgpack.decode(terms)
        self._sessions = Sessions(
            key, file.name, terms, index, self._neighbours, self._transmit, counts, loop.time
        )
        self.delivery = Delivery(self._sessions, self._neighbours, fleet.piece_bytes, counts, loop)
        # The rate is checked after the tag and the window, so that a stranger cannot use up a neighbour's.
        self._deliver = self._sessions.on_body
        self._sessions.on_body = self._admit
        self._sessions.on_other_terms = self._note_other_terms

        self._transport: UdpTransport | MqttTransport
        if file.transport == "udp":
            self._transport = UdpTransport(fleet.addresses, index, self._sessions.receive, counts)
        else:
            assert broker is not None and file.mqtt is not None
            prefix = file.mqtt.topic_prefix
            self._transport = MqttTransport(broker, prefix, file.name, index, self._sessions.receive)
            broker.on_connected = self.greet_all

    def greet_all(self) -> None:
        for neighbour in self._neighbours:
            self._sessions.greet(neighbour)

    def close(self) -> None:
        self.delivery.close()
        self._transport.close()

    def _transmit(self, neighbour: int, frame: bytes) -> None:
        if not self._outward.take(len(frame)):
            self._counts["frames_over_rate"] += 1
            return
        self._counts["bytes"] += len(frame)
        if self._random.random() >= self._loss:
            self._transport.transmit(neighbour, frame)

    def _admit(self, sender: int, body: bytes) -> None:
        if self.shut_out.pop(sender, None):
            _log.info("neighbour %r now agrees with this node", self._names[sender])
        if self._inward[sender].take(len(body)):
            self._deliver(sender, body)
        else:
            self._counts["frames_over_rate"] += 1

    def _note_other_terms(self, neighbour: int, packed: bytes) -> None:
        try:
            theirs = msgspec.msgpack.decode(packed, type=dict[str, str])
        except msgspec.DecodeError:
            theirs = {}
        differing = [name for name, own in self._terms.items() if theirs.get(name, own) != own]
        if "protocol" in differing:
            differing = ["protocol"]  # the other differences follow from that one
        causes = [f"{name} is {theirs[name]!s:.60} there and {self._terms[name]} here" for name in differing]
        cause = "; ".join(causes) or "it has other settings"
        if self.shut_out.get(neighbour) != cause:
            self.shut_out[neighbour] = cause
            _log.warning(
                "nothing is shared with neighbour %r: %s. Give both nodes the same fleet.toml",
                self._names[neighbour],
                cause,
            )


def link_terms(fleet: Fleet) -> bytes:
    """Return what neighbours must agree on, as it travels in their greetings."""
    terms = agreed_terms(fleet.kind, fleet.deployment)
    return msgspec.msgpack.encode({name: _shortened(value) for name, value in terms.items()}, order="sorted")


def _shortened(term: Any) -> str:
    text = msgspec.json.encode(term, enc_hook=str, order="sorted").decode()
    return text if len(text) <= _MOST_TERM_CHARS else f"{text[:15]}... (CRC {zlib.crc32(text.encode()):08x})"
