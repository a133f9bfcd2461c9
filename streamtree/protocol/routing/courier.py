"""Sending a message until it arrives or its neighbour is lost, whatever the radio gives up on."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from streamtree.models.messages import Natural, Record
from streamtree.protocol.node import LinkReport, Node, fingerprint
from streamtree.protocol.routing import erasure
from streamtree.protocol.routing.link_quality import LinkQuality
from streamtree.protocol.wire.envelope import CHECK_BYTES, Envelope

# The first repeat waits this long, and each later one twice as long as the last, up to a limit.
_RETRY_PERIODS = 0.002
_LONGEST_RETRY_PERIODS = 0.064
# Long messages go in segments from the start, once a link has broken off this many more than half as many
# as it has carried.
_BREAKS_UNTIL_FRAGILE = 3
_SEGMENT_HEADER_BYTES = 9 + CHECK_BYTES
_MOST_SEGMENTS = 1 << 16
_SERIALS = 128
# Of each neighbour, so many messages may be partly here. Older ones are forgotten.
_MOST_PARTIAL_MESSAGES = 16
# A broadcast takes at most this many times the frames of its message.
_MOST_REDUNDANCY = 4


class Segment(Record, frozen=True, tag=-1):
    """A piece of a sealed message, small enough for one frame. Places from `count` on are those of spares."""

    serial: Annotated[int, Meta(ge=0, lt=_SERIALS)]  # of the message
    place: Natural
    count: Annotated[int, Meta(ge=1, le=_MOST_SEGMENTS)]
    piece: bytes


class Ping(Record, frozen=True, tag=-3):
    """The least that can be acknowledged. It tries a doubtful link, before much is spent on it."""


class Retry(NamedTuple):
    """The tag of the wait after which a neighbour's failed payloads go again."""

    neighbour: int


class Courier:
    """Seals and sends a node's messages, repeats those that fail, and opens those that come.

    A long message that breaks off is sent again in segments, so that a later failure costs only one of them.
    A message may arrive twice. `on_lost` is called with a neighbour to which messages have been given up.
    """

    def __init__(self, node: Node, kinds: Any, on_lost: Callable[[int], None]) -> None:
        deployment = node.setup.deployment
        self.links = LinkQuality()
        self._node = node
        self._envelope = Envelope(fingerprint(type(node), deployment), kinds | Segment | Ping)
        self._on_lost = on_lost
        self._frame_bytes = max(deployment.frame_payload_bytes, 2 * _SEGMENT_HEADER_BYTES)
        self._failed: dict[int, list[bytes]] = {}
        self._ping = self._envelope.seal(Ping())
        self._pinged: set[int] = set()
        self._breaks: dict[int, float] = {}
        self._reported_failure: int | None = None
        self._missing_since: dict[int, int] = {}
        self._serial = 0
        self._partial: dict[int, dict[tuple[int, int], dict[int, bytes]]] = {}
        self._last_joined: dict[int, tuple[int, int]] = {}

    # Sending.

    def send(self, message: Record, to: Iterable[int]) -> int:
        """Returns the size of the payload."""
        recipients = tuple(to)
        if not recipients:
            return 0
        payload = self._envelope.seal(message)
        if self._breaks:
            fragile = [n for n in recipients if self._breaks.get(n, 0) >= _BREAKS_UNTIL_FRAGILE]
            recipients = tuple(n for n in recipients if n not in fragile)
            self._send_in_segments(payload, fragile)
        self._node.send(payload, recipients)
        return len(payload)

    def broadcast(self, message: Record) -> int:
        """Once, with no acknowledgement. Returns the size of the payload."""
        payload = self._envelope.seal(message)
        self._node.broadcast(payload)
        return len(payload)

    def spread(self, message: Record, least_delivery: float, but: int | None = None) -> int:
        """Tell all neighbours, so that each has at least this chance to get it. Returns the bytes sent.

        One broadcast does if little is lost. Otherwise it goes in segments, with spares that stand in for
        any that are missed. If too many would be needed, it goes to each neighbour with acknowledgements.
        """
        payload = self._envelope.seal(message)
        neighbours = self._node.setup.neighbours
        if neighbours == (but,):
            return len(payload)
        delivery = self.links.frame_delivery() if self.links.has_seen_loss else 1.0
        if delivery ** math.ceil(len(payload) / self._frame_bytes) >= least_delivery:
            self._node.broadcast(payload)
            return len(payload)

        count = 1 if len(payload) <= self._frame_bytes else self._count_segments(payload)
        n_frames = _frames_needed(count, round(delivery, 2), least_delivery)
        hearers = [n for n in neighbours if n != but and n not in self.links.lost]
        if n_frames is None or len(hearers) < 2:
            self.send(message, hearers)
            return len(payload)
        frames = [payload] * n_frames if count == 1 else self._segments(payload, count, n_frames - count)
        for frame in frames:
            self._node.broadcast(frame)
        return sum(map(len, frames))

    def probe(self, message: Record, to: Iterable[int]) -> None:
        """Send to neighbours that may well be gone, and take the first failure to mean that they are."""
        if recipients := tuple(to):
            self.links.lost.update(recipients)
            self._node.send(self._envelope.seal(message), recipients)

    def due_for_probe(self, missing: Sequence[int], period: int) -> list[int]:
        """Those of the missing neighbours to try in this period. For each the gaps double, as in Trickle.

        Parts of a network that was cut find each other again by these probes.
        """
        if not (missing or self._missing_since):
            return []
        self._missing_since = {n: self._missing_since.get(n, period - 1) for n in missing}
        waits = {neighbour: period - since for neighbour, since in self._missing_since.items()}
        # A link that has never carried a frame is probably no link, so it skips every other try.
        return [
            neighbour
            for neighbour, waited in waits.items()
            if waited > 1
            and waited.bit_count() == 1
            and (waited.bit_length() % 2 or self.links.has_worked(neighbour))
        ]

    def link_report(self, report: LinkReport) -> None:
        neighbour = report.neighbour
        self.links.record(report)
        if report.delivered:
            if report.acknowledged > 1 and neighbour in self._breaks:
                self._breaks[neighbour] = max(self._breaks[neighbour] - 0.5, 0)
            if neighbour in self._pinged:
                self._resend(neighbour)
            return
        self._reported_failure = neighbour
        if report.acknowledged:
            self._breaks[neighbour] = self._breaks.get(neighbour, 0) + 1
        if neighbour in self.links.lost:
            self._give_up(neighbour)
            return
        was_ping = report.payload == self._ping
        if was_ping or neighbour not in self._failed:
            self._pinged.discard(neighbour)
            pause = min(_RETRY_PERIODS * 2 ** self.links.failures(neighbour), _LONGEST_RETRY_PERIODS)
            self._node.wake_after(pause, Retry(neighbour))
        if not was_ping:
            self._failed.setdefault(neighbour, []).append(report.payload)

    def undelivered(self, neighbour: int) -> None:
        """A host that makes no reports does not say what failed, so there is nothing to repeat."""
        if self._reported_failure != neighbour:
            self.links.lost.add(neighbour)
            self._give_up(neighbour)
        self._reported_failure = None

    def wake(self, retry: Retry) -> None:
        if retry.neighbour in self._failed and self.links.is_doubtful(retry.neighbour):
            self._pinged.add(retry.neighbour)
            self._node.send(self._ping, [retry.neighbour])
        else:
            self._resend(retry.neighbour)

    def begin_period(self) -> None:
        """A ping that got through at the first try may never be reported."""
        for neighbour in sorted(self._pinged):
            self._resend(neighbour)

    @property
    def is_quiet(self) -> bool:
        """Whether `begin_period` has nothing to do."""
        return not self._pinged

    def resume(self) -> None:
        self._failed.clear()
        self._pinged.clear()

    def _resend(self, neighbour: int) -> None:
        self._pinged.discard(neighbour)
        for payload in self._failed.pop(neighbour, []):
            if self._breaks.get(neighbour):
                self._send_in_segments(payload, [neighbour])
            else:
                self._node.send(payload, [neighbour])

    def _give_up(self, neighbour: int) -> None:
        self._pinged.discard(neighbour)
        self._failed.pop(neighbour, None)
        self._on_lost(neighbour)

    def _send_in_segments(self, payload: bytes, to: list[int]) -> None:
        count = self._count_segments(payload)
        if not to or len(payload) <= self._frame_bytes or count > _MOST_SEGMENTS:
            self._node.send(payload, to)
            return
        for segment in self._segments(payload, count):
            self._node.send(segment, to)

    def _count_segments(self, payload: bytes) -> int:
        return erasure.count_pieces(payload, self._frame_bytes - _SEGMENT_HEADER_BYTES)

    def _segments(self, payload: bytes, count: int, n_spares: int = 0) -> list[bytes]:
        self._serial = (self._serial + 1) % _SERIALS
        pieces = enumerate(erasure.cut(payload, count, n_spares))
        return [self._envelope.seal(Segment(self._serial, place, count, piece)) for place, piece in pieces]

    # Receiving.

    def receive(self, sender: int, payload: bytes) -> Any:
        """The message, or None if there is none for the protocol yet. Raises `MalformedMessage`."""
        message = self._envelope.open(payload)
        self.links.lost.discard(sender)
        if type(message) is Ping:
            return None
        if type(message) is not Segment:
            return message
        whole = self._assemble(sender, message)
        return None if whole is None else self._envelope.open(whole)

    def _assemble(self, sender: int, segment: Segment) -> bytes | None:
        identity = (segment.serial, segment.count)
        if segment.place >= segment.count and self._last_joined.get(sender) == identity:
            return None
        partial = self._partial.setdefault(sender, {})
        pieces = partial.setdefault(identity, {})
        pieces[segment.place] = segment.piece
        if len(pieces) == segment.count:
            del partial[identity]
            self._last_joined[sender] = identity
            return erasure.join(pieces, segment.count)
        # A repeated segment of a finished message starts one that never ends, so old ones are cleared.
        for serial, count in list(partial):
            apart = (segment.serial - serial) % _SERIALS
            same_serial_before = not apart and count != segment.count
            if same_serial_before or min(apart, _SERIALS - apart) >= _MOST_PARTIAL_MESSAGES:
                del partial[serial, count]
        return None


@lru_cache(maxsize=1024)
def _frames_needed(count: int, delivery: float, least_chance: float) -> int | None:
    """The fewest of which `count` arrive with this chance, or None if that would be too many."""
    chance = 0.0
    for sent in range(count, min(_MOST_REDUNDANCY * count, erasure.MOST_PIECES) + 1):
        chance += math.comb(sent - 1, count - 1) * delivery**count * (1 - delivery) ** (sent - count)
        if chance >= least_chance:
            return sent
    return None
