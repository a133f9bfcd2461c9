"""Delivers whole messages over links that lose frames.

A message is cut into pieces. Each neighbour has a queue, whose first message is under way: a few of its
pieces at a time, each retransmitted until it is acknowledged. The timeout follows the measured
round trip, as in TCP (RFC 6298), and doubles while the neighbour is silent. A broadcast goes to each
neighbour once.

Short messages that have queued up go on together, as one *bundle*. If each took a round trip of its own, the
queue of a slow link would grow for ever, and the neighbour would hear only stale news.
"""

import asyncio
import struct
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from streamtree.live.links.sessions import Channel
from streamtree.protocol import LinkReport, Send

MOST_MESSAGE_BYTES = 16 * 2**20
MOST_QUEUED_BYTES = 2 * MOST_MESSAGE_BYTES  # for each neighbour
MOST_QUEUED_MESSAGES = 1_024
MOST_TRIES = 7

_PIECES_IN_FLIGHT = 16
_FIRST_TIMEOUT_S = 0.1
_LEAST_TIMEOUT_S = 0.03
_LEAST_MOTE_TIMEOUT_S = 0.5
_MOST_TIMEOUT_S = 10.0
_MOST_BACK_OFF = 8
_PIECE = struct.Struct("!BIHHI")
_LENGTH = struct.Struct("!I")  # before each message in a bundle
_WRAP = 2**32

HEADER_BYTES = _PIECE.size


class _Kind(IntEnum):
    PIECE = 0
    ACKNOWLEDGEMENT = 1
    BROADCAST_PIECE = 2
    BUNDLE_PIECE = 3


class _Piece(NamedTuple):
    """The header before a piece's bytes. An acknowledgement echoes it."""

    kind: int
    serial: int  # of the message
    place: int
    n_pieces: int
    sent_ms: int  # by the sender's own clock


class _RoundTrip:
    """Estimates a link's round-trip time and its deviation, and from them the retransmission timeout."""

    def __init__(self) -> None:
        self.timeout_s = _FIRST_TIMEOUT_S
        self.mean_s: float | None = None
        self._deviation_s = 0.0

    def add(self, sample_s: float) -> None:
        if self.mean_s is None:
            self.mean_s = sample_s
            self._deviation_s = sample_s / 2
        self._deviation_s += (abs(sample_s - self.mean_s) - self._deviation_s) / 4
        self.mean_s += (sample_s - self.mean_s) / 8
        self.timeout_s = min(max(self.mean_s + 4 * self._deviation_s, _LEAST_TIMEOUT_S), _MOST_TIMEOUT_S)


@dataclass
class _Transfer:
    """A message, or a bundle of them, that is under way to one neighbour."""

    messages: list[bytes]
    payload: bytes
    serial: int
    n_pieces: int
    next_place: int = 0
    transmissions: int = 0
    acknowledged: int = 0
    timers: dict[int, asyncio.TimerHandle] = field(default_factory=dict)  # of the pieces in flight


@dataclass
class _Assembly:
    """The pieces so far of a neighbour's latest message. Its earlier ones are finished or given up."""

    serial: int = -1
    n_pieces: int = 0
    pieces: dict[int, bytes] = field(default_factory=dict)
    is_whole: bool = False


@dataclass
class _Link:
    """The state of sending to one neighbour, and of receiving from it."""

    waiting: deque[bytes] = field(default_factory=deque)
    waiting_bytes: int = 0
    transfer: _Transfer | None = None
    last_serial: int = 0
    round_trip: _RoundTrip = field(default_factory=_RoundTrip)
    assemblies: dict[bool, _Assembly] = field(default_factory=dict)  # by whether it is a broadcast
    heard_at_s: float | None = None


class Delivery:
    """Carries out a node's `Send`s. A message arrives whole or not at all, and once in a session.

    Every message to a named neighbour ends in one call of `on_report`, which never comes from within `send`.
    """

    def __init__(
        self,
        channel: Channel,
        neighbours: Iterable[int],
        piece_bytes: int,
        counts: Counter[str],
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self.on_message: Callable[[int, bytes], None] = lambda sender, payload: None
        self.on_report: Callable[[LinkReport], None] = lambda report: None
        self._channel = channel
        self._links = {neighbour: _Link() for neighbour in neighbours}
        self._piece_bytes = piece_bytes
        self._most_pieces = -(-MOST_MESSAGE_BYTES // piece_bytes)
        self._counts = counts
        self._loop = loop
        channel.on_body = self._hear
        channel.on_new_session = self._restart_link

    def silence_s(self, neighbour: int) -> float | None:
        """Return how long ago a neighbour was last heard, or None if it never was."""
        heard_at_s = self._links[neighbour].heard_at_s
        return None if heard_at_s is None else self._loop.time() - heard_at_s

    def longest_round_trip_s(self) -> float:
        """Return the longest smoothed round-trip time to any neighbour."""
        return max((link.round_trip.mean_s or 0.0 for link in self._links.values()), default=0.0)

    def close(self) -> None:
        for link in self._links.values():
            self._end_transfer(link)

    # Sending.

    def send(self, message: Send) -> None:
        self._counts["messages"] += 1
        self._counts["payload_bytes"] += len(message.payload)
        if message.to is not None:
            for neighbour in message.to:
                self._enqueue(neighbour, message.payload)
        elif len(message.payload) <= MOST_MESSAGE_BYTES:
            for neighbour, link in self._links.items():
                transfer = self._new_transfer(link, [message.payload])
                for place in range(transfer.n_pieces):
                    self._transmit(_Kind.BROADCAST_PIECE, neighbour, transfer, place)

    def _enqueue(self, neighbour: int, payload: bytes) -> None:
        link = self._links[neighbour]
        room_bytes = min(MOST_QUEUED_BYTES - link.waiting_bytes, MOST_MESSAGE_BYTES)
        if len(payload) > room_bytes or len(link.waiting) >= MOST_QUEUED_MESSAGES:
            self._report(LinkReport(neighbour, payload, transmissions=0, acknowledged=0, delivered=False))
            return
        link.waiting.append(payload)
        link.waiting_bytes += len(payload)
        self._advance(neighbour)

    def _new_transfer(self, link: _Link, messages: list[bytes]) -> _Transfer:
        link.last_serial = (link.last_serial + 1) % _WRAP
        payload = messages[0] if len(messages) == 1 else _bundled(messages)
        n_pieces = max(-(-len(payload) // self._piece_bytes), 1)
        return _Transfer(messages, payload, link.last_serial, n_pieces)

    def _take_waiting(self, link: _Link) -> list[bytes]:
        """Dequeue the first message, and as many more as can be in flight together with it."""
        messages: list[bytes] = []
        room_bytes = _PIECES_IN_FLIGHT * self._piece_bytes
        while link.waiting:
            room_bytes -= _LENGTH.size + len(link.waiting[0])
            if messages and room_bytes < 0:
                break
            link.waiting_bytes -= len(link.waiting[0])
            messages.append(link.waiting.popleft())
        return messages

    def _advance(self, neighbour: int) -> None:
        """Begin the next transfer if none is under way, and put more of its pieces in flight."""
        link = self._links[neighbour]
        if link.transfer is None and link.waiting:
            link.transfer = self._new_transfer(link, self._take_waiting(link))
        if (transfer := link.transfer) is None:
            return
        while transfer.next_place < transfer.n_pieces and len(transfer.timers) < _PIECES_IN_FLIGHT:
            self._try(neighbour, transfer, transfer.next_place, tries=0)
            transfer.next_place += 1

    def _try(self, neighbour: int, transfer: _Transfer, place: int, tries: int) -> None:
        """Send one piece and set the timer for its next try, or give up after `MOST_TRIES`."""
        if tries == MOST_TRIES:
            self._give_up(neighbour, transfer)
            return
        transfer.transmissions += 1
        self._counts["frames_repeated"] += tries > 0
        wait_s = self._wait_s(self._links[neighbour], transfer, tries)
        transfer.timers[place] = self._loop.call_later(
            wait_s, self._try, neighbour, transfer, place, tries + 1
        )
        kind = _Kind.PIECE if len(transfer.messages) == 1 else _Kind.BUNDLE_PIECE
        self._transmit(kind, neighbour, transfer, place)

    def _wait_s(self, link: _Link, transfer: _Transfer, tries: int) -> float:
        """Return how long to wait for the acknowledgement of a piece that has had so many earlier tries."""
        wait_s = link.round_trip.timeout_s * min(2**tries, _MOST_BACK_OFF)
        if link.heard_at_s is None:
            return wait_s
        # While the neighbour is heard, a loss is bad luck, and a longer wait only holds up the queue.
        return min(wait_s, max(self._loop.time() - link.heard_at_s, link.round_trip.timeout_s))

    def _transmit(self, kind: _Kind, neighbour: int, transfer: _Transfer, place: int) -> None:
        header = _PIECE.pack(kind, transfer.serial, place, transfer.n_pieces, self._now_ms())
        start = place * self._piece_bytes
        self._channel.send(neighbour, header + transfer.payload[start : start + self._piece_bytes])

    def _hear_acknowledgement(self, neighbour: int, piece: _Piece) -> None:
        link = self._links[neighbour]
        link.round_trip.add((self._now_ms() - piece.sent_ms) % _WRAP / 1000)
        transfer = link.transfer
        if transfer is None or transfer.serial != piece.serial or piece.place not in transfer.timers:
            return
        transfer.timers.pop(piece.place).cancel()
        transfer.acknowledged += 1
        if transfer.acknowledged == transfer.n_pieces:
            self._end_transfer(link)
            for message in transfer.messages:
                self._report(LinkReport(neighbour, message, transfer.transmissions, transfer.n_pieces, True))
        self._advance(neighbour)

    def _give_up(self, neighbour: int, transfer: _Transfer) -> None:
        """Report a transfer and all queued messages as failed, or a dead neighbour's queue would grow."""
        link = self._links[neighbour]
        self._end_transfer(link)
        first, *others = transfer.messages
        self._report(LinkReport(neighbour, first, transfer.transmissions, transfer.acknowledged, False))
        for payload in (*others, *link.waiting):
            self._report(LinkReport(neighbour, payload, transmissions=0, acknowledged=0, delivered=False))
        link.waiting.clear()
        link.waiting_bytes = 0

    def _restart_link(self, neighbour: int) -> None:
        """Begin the current transfer again, as a restarted neighbour has lost the pieces that it had."""
        link = self._links[neighbour]
        link.assemblies.clear()
        link.heard_at_s = self._loop.time()
        if (transfer := link.transfer) is not None:
            self._end_transfer(link)
            link.transfer = self._new_transfer(link, transfer.messages)
            self._advance(neighbour)

    def _end_transfer(self, link: _Link) -> None:
        if link.transfer is not None:
            for timer in link.transfer.timers.values():
                timer.cancel()
        link.transfer = None

    def _report(self, report: LinkReport) -> None:
        self._counts["messages_undelivered"] += not report.delivered
        self._loop.call_soon(self.on_report, report)

    def _now_ms(self) -> int:
        return int(self._loop.time() * 1000) % _WRAP

    # Receiving.

    def _hear(self, sender: int, body: bytes) -> None:
        if not HEADER_BYTES <= len(body) <= HEADER_BYTES + self._piece_bytes:
            self._counts["frames_malformed"] += 1
            return
        piece = _Piece._make(_PIECE.unpack_from(body))
        if piece.kind > max(_Kind) or not piece.place < piece.n_pieces <= self._most_pieces:
            self._counts["frames_malformed"] += 1
            return
        self._links[sender].heard_at_s = self._loop.time()
        if piece.kind == _Kind.ACKNOWLEDGEMENT:
            self._hear_acknowledgement(sender, piece)
            return
        if piece.kind != _Kind.BROADCAST_PIECE:
            self._channel.send(sender, _PIECE.pack(*piece._replace(kind=_Kind.ACKNOWLEDGEMENT)))
        self._assemble(sender, piece, body[HEADER_BYTES:])

    def _assemble(self, sender: int, piece: _Piece, content: bytes) -> None:
        assemblies = self._links[sender].assemblies
        is_broadcast = piece.kind == _Kind.BROADCAST_PIECE
        assembly = assemblies.get(is_broadcast)
        if assembly is None or 0 < (piece.serial - assembly.serial) % _WRAP < _WRAP // 2:
            assembly = assemblies[is_broadcast] = _Assembly(piece.serial, piece.n_pieces)
        if assembly.is_whole or (piece.serial, piece.n_pieces) != (assembly.serial, assembly.n_pieces):
            return
        assembly.pieces[piece.place] = content
        if len(assembly.pieces) == assembly.n_pieces:
            assembly.is_whole = True
            payload = b"".join(assembly.pieces.pop(place) for place in range(piece.n_pieces))
            for message in _unbundled(payload) if piece.kind == _Kind.BUNDLE_PIECE else [payload]:
                self.on_message(sender, message)


class WholeDelivery(Delivery):
    """Delivery to motes, over a slow line. Each message is one piece, and is never bundled.

    A mote counts its messages afresh when it restarts, so a repeat cannot be told from a new message, and is
    passed on too. Protocols allow for that.
    """

    def __init__(
        self,
        channel: Channel,
        neighbours: Iterable[int],
        most_bytes: int,
        counts: Counter[str],
        bytes_per_s: float,
    ) -> None:
        super().__init__(channel, neighbours, most_bytes, counts, asyncio.get_running_loop())
        self._most_pieces = 1
        self._bytes_per_s = bytes_per_s

    def _take_waiting(self, link: _Link) -> list[bytes]:
        link.waiting_bytes -= len(link.waiting[0])
        return [link.waiting.popleft()]

    def _wait_s(self, link: _Link, transfer: _Transfer, tries: int) -> float:
        # A mote acknowledges only between its own transmissions and computations.
        wait_s = max(super()._wait_s(link, transfer, tries), _LEAST_MOTE_TIMEOUT_S)
        return wait_s + len(transfer.payload) / self._bytes_per_s

    def _assemble(self, sender: int, piece: _Piece, content: bytes) -> None:
        self.on_message(sender, content)


def _bundled(messages: list[bytes]) -> bytes:
    return b"".join(_LENGTH.pack(len(message)) + message for message in messages)


def _unbundled(bundle: bytes) -> Iterator[bytes]:
    """Yield a bundle's messages. Even a malformed bundle yields no more than a queue can hold."""
    end = 0
    for _ in range(MOST_QUEUED_MESSAGES):
        if (start := end + _LENGTH.size) > len(bundle):
            return
        end = start + _LENGTH.unpack_from(bundle, end)[0]
        yield bundle[start:end]
