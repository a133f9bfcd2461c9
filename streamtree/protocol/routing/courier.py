"""Reliable delivery to neighbours, on top of a radio that gives up after a few tries.

A protocol hands its messages to a `Courier`, which seals them (see `wire.envelope`) and sends them in one of
four ways:

| method | acknowledged | on failure |
| --- | --- | --- |
| `send` | yes | retransmitted until it arrives or the neighbour is lost |
| `probe` | yes | the neighbour counts as lost at once |
| `broadcast` | no | nothing |
| `spread` | if need be | enough is sent that each neighbour has a stated chance to get the message |

**Retransmission.** When the radio reports a failure, the payload waits in a queue for that neighbour, and
goes again after a pause that doubles. If so many frames have failed that the link looks dead, a tiny `Ping`
goes first, so that a long message is not wasted on it. `LinkQuality` decides when the neighbour is *lost*.
The queue is then dropped, and the protocol is told. An acknowledgement can be lost too, so a message may
arrive twice.

**Segments.** The radio fails a whole message when one of its frames fails. So a long message that broke off
midway goes again as `Segment`s of one frame each, and a later failure costs only one of them. On a link where
that keeps happening, long messages go in segments from the start.

**Spreading.** Consensus sends the same long message to every neighbour. On good links one broadcast is
enough. On lossy links `spread` broadcasts segments with spare ones from an erasure code (see `erasure`), so
that neighbours that miss different frames can all rebuild the message.
"""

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

# The first retransmission waits this long, and each later one twice as long as the last, up to a limit.
_RETRY_PERIODS = 0.002
_LONGEST_RETRY_PERIODS = 0.064
# A link scores 1 for each long message that breaks off, and -0.5 for each that arrives. From this score on it
# is fragile, and long messages go in segments from the start.
_BREAKS_UNTIL_FRAGILE = 3
_SEGMENT_HEADER_BYTES = 9 + CHECK_BYTES
_MOST_SEGMENTS = 1 << 16
_SERIALS = 128
# This many incomplete messages are kept for each neighbour. Older ones are forgotten.
_MOST_PARTIAL_MESSAGES = 16
# A broadcast takes at most this many times the frames of its message.
_MOST_REDUNDANCY = 4


class Segment(Record, frozen=True, tag=-1):
    """A piece of a sealed message that fits one frame. A `place` of `count` or more marks a spare piece."""

    serial: Annotated[int, Meta(ge=0, lt=_SERIALS)]  # of the message
    place: Natural
    count: Annotated[int, Meta(ge=1, le=_MOST_SEGMENTS)]
    piece: bytes


class Ping(Record, frozen=True, tag=-3):
    """An empty message, which tests a doubtful link before a long message is spent on it."""


class Retry(NamedTuple):
    """The tag of the timer after which a neighbour's failed payloads are retransmitted."""

    neighbour: int


class Courier:
    """Seals and sends one node's messages, retransmits those that fail, and opens those that arrive.

    `kinds` is the union of the protocol's message types. `on_lost` is called with a neighbour whose messages
    have been dropped because it no longer answers.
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
        """Send a message to some neighbours with acknowledgements. Return the payload's size in bytes."""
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
        """Send a message once to whoever hears it. Return the payload's size in bytes."""
        payload = self._envelope.seal(message)
        self._node.broadcast(payload)
        return len(payload)

    def spread(self, message: Record, least_delivery: float, but: int | None = None) -> int:
        """Send a message so that each neighbour except `but` gets it with the chance `least_delivery`.

        One broadcast is enough if few frames are lost. Otherwise the message is broadcast in segments, with
        spare ones. If that would take too many, it is sent with acknowledgements. Return the bytes sent.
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
        """Send once to neighbours that may be gone. They count as lost unless they acknowledge or reply."""
        if recipients := tuple(to):
            self.links.lost.update(recipients)
            self._node.send(self._envelope.seal(message), recipients)

    def due_for_probe(self, missing: Sequence[int], period: int) -> list[int]:
        """Return the missing neighbours to probe in this period. For each, the gaps between probes double.

        These probes are how the parts of a partitioned network find each other again.
        """
        if not (missing or self._missing_since):
            return []
        self._missing_since = {n: self._missing_since.get(n, period - 1) for n in missing}
        waits = {neighbour: period - since for neighbour, since in self._missing_since.items()}
        # A link that has never carried a frame probably does not exist, so every other probe is skipped.
        return [
            neighbour
            for neighbour, waited in waits.items()
            if waited > 1
            and waited.bit_count() == 1
            and (waited.bit_length() % 2 or self.links.has_worked(neighbour))
        ]

    def link_report(self, report: LinkReport) -> None:
        """Record the outcome of a send, and queue its payload for retransmission if it failed."""
        neighbour = report.neighbour
        # A full queue refuses the rest of a long message's segments at once. That is one failure, not many.
        if report.transmissions or neighbour not in self._failed or report.payload == self._ping:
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
        """Give a neighbour up at once if a send failed with no `link_report`, as the payload is unknown."""
        if self._reported_failure != neighbour:
            self.links.lost.add(neighbour)
            self._give_up(neighbour)
        self._reported_failure = None

    def wake(self, retry: Retry) -> None:
        """Retransmit a neighbour's queued payloads, or ping it first if its link is doubtful."""
        if retry.neighbour in self._failed and self.links.is_doubtful(retry.neighbour):
            self._pinged.add(retry.neighbour)
            self._node.send(self._ping, [retry.neighbour])
        else:
            self._resend(retry.neighbour)

    def begin_period(self) -> None:
        """Retransmit to the neighbours that were pinged: a ping that succeeds at once may not be reported."""
        for neighbour in sorted(self._pinged):
            self._resend(neighbour)

    @property
    def is_quiet(self) -> bool:
        """Whether `begin_period` has nothing to do."""
        return not self._pinged

    def resume(self) -> None:
        """Forget the queued payloads after the node was switched off."""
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
        """Open a payload. Return None for a ping or an incomplete message. May raise `MalformedMessage`."""
        message = self._envelope.open(payload)
        self.links.lost.discard(sender)
        if type(message) is Ping:
            return None
        if type(message) is not Segment:
            return message
        whole = self._assemble(sender, message)
        return None if whole is None else self._envelope.open(whole)

    def _assemble(self, sender: int, segment: Segment) -> bytes | None:
        """Store a segment, and return the whole payload once enough of its segments have come."""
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
    """Return how many frames to send so that `count` arrive with `least_chance`, or None if too many."""
    chance = 0.0
    for sent in range(count, min(_MOST_REDUNDANCY * count, erasure.MOST_PIECES) + 1):
        chance += math.comb(sent - 1, count - 1) * delivery**count * (1 - delivery) ** (sent - count)
        if chance >= least_chance:
            return sent
    return None
