"""Authenticates frames, so that only a holder of the key can make one, and each is accepted only once.

A frame is a header, a body and a tag: HMAC-SHA-256 of the rest, cut to 128 bits. Nothing is read from a
frame until its tag is found right.

Each run of a node draws a random *session*, and numbers its frames. A frame names its sender's session and
its recipient's, and is taken only if both are current and a sliding window has not seen its number. So
what was recorded before a restart of either end is void after it, with no need of a disk or a clock.

A node learns a neighbour's current session by a challenge, since a recording could show an old one:

    ------ HELLO (number n) ------>
    <----- WELCOME (echo of n) ----     believed only if n was sent after the last one that was believed

Nodes must also have the same *terms*, such as the protocol and the schema. A HELLO carries a checksum of its
sender's. If that is not the recipient's own, the WELCOME spells out the recipient's terms, and opens no
session. Each end challenges the other, so both learn what differs.
"""

import hmac
import secrets
import struct
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple

from streamtree.live.limits import TokenBucket

TAG_BYTES = 16
# A frame may be overtaken by so many later ones, and still be taken.
WINDOW_FRAMES = 1_024

_SESSION_BYTES = 8
_UNKNOWN = bytes(_SESSION_BYTES)
_HEADER = struct.Struct("!BHH8s8sQ")
_ECHO = struct.Struct("!Q")
# A change to any layer's format changes this, so that releases which differ refuse each other's frames.
_PURPOSE = b"streamtree frames 2\0"
_GREETINGS_PER_S = 50

OVERHEAD_BYTES = _HEADER.size + TAG_BYTES


class _Kind(IntEnum):
    DATA = 0
    HELLO = 1
    WELCOME = 2


class _Header(NamedTuple):
    kind: int
    sender: int
    recipient: int
    sender_session: bytes
    recipient_session: bytes
    number: int


class ReplayWindow:
    """Remembers which recent frame numbers have been seen, as IPsec does."""

    def __init__(self) -> None:
        self._highest = 0
        self._seen = 0  # bit k stands for the number k below the highest

    def admit(self, number: int) -> bool:
        """Return whether the number is new. One that is older than the window is refused."""
        if number > self._highest:
            shift = min(number - self._highest, WINDOW_FRAMES)
            self._seen = (self._seen << shift) % (1 << WINDOW_FRAMES)
            self._highest = number
        age = self._highest - number
        if age >= WINDOW_FRAMES or self._seen >> age & 1:
            return False
        self._seen |= 1 << age
        return True


class _Peer:
    """The session with one neighbour."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.session = _UNKNOWN
        self.window = ReplayWindow()
        self.last_sent = 0  # the number of the last frame to it
        self.stale_up_to = 0  # an echo of a frame up to this one proves nothing new
        self.hellos = TokenBucket(_GREETINGS_PER_S, _GREETINGS_PER_S, now)
        self.welcomes = TokenBucket(_GREETINGS_PER_S, _GREETINGS_PER_S, now)


class Sessions:
    """One node's authenticated links. They may lose and reorder bodies, and never forge or repeat one.

    `transmit` sends a frame toward a neighbour. What is refused is counted in `counts`, by its cause.
    `on_other_terms` is called with the terms of a neighbour that is shut out.
    """

    def __init__(
        self,
        key: bytes,
        fleet_name: str,
        terms: bytes,
        index: int,
        neighbours: Iterable[int],
        transmit: Callable[[int, bytes], None],
        counts: Counter[str],
        now: Callable[[], float],
    ) -> None:
        self.on_body: Callable[[int, bytes], None] = lambda sender, body: None
        self.on_new_session: Callable[[int], None] = lambda neighbour: None
        self.on_other_terms: Callable[[int, bytes], None] = lambda neighbour, terms: None
        self._terms = terms
        self._terms_checksum = zlib.crc32(terms).to_bytes(4)
        self._key = hmac.digest(key, _PURPOSE + fleet_name.encode(), "sha256")
        self._index = index
        self._session = secrets.token_bytes(_SESSION_BYTES)
        self._peers = {neighbour: _Peer(now) for neighbour in neighbours}
        self._transmit = transmit
        self._counts = counts

    def greet(self, neighbour: int) -> None:
        """Send a HELLO, to learn the neighbour's current session."""
        if self._peers[neighbour].hellos.take():
            self._send(_Kind.HELLO, neighbour, _UNKNOWN, self._terms_checksum)

    def send(self, neighbour: int, body: bytes) -> None:
        """Send a body. If the neighbour has no session yet, drop the body and send a HELLO instead."""
        session = self._peers[neighbour].session
        if session == _UNKNOWN:
            self.greet(neighbour)
        else:
            self._send(_Kind.DATA, neighbour, session, body)

    def receive(self, frame: bytes) -> None:
        """Check a frame and act on it. It may be any bytes at all, from anyone."""
        signed = frame[:-TAG_BYTES]
        if len(frame) < OVERHEAD_BYTES or not hmac.compare_digest(self._tag(signed), frame[-TAG_BYTES:]):
            self._counts["frames_unauthentic"] += 1
            return
        header = _Header._make(_HEADER.unpack_from(signed))
        body = signed[_HEADER.size :]
        if header.recipient != self._index or header.sender not in self._peers:
            self._counts["frames_misdirected"] += 1
        elif header.kind == _Kind.HELLO:
            self._hear_hello(header, body)
        elif header.kind == _Kind.WELCOME:
            self._hear_welcome(header, body)
        else:
            self._hear_data(header, body)

    def _hear_hello(self, header: _Header, terms_checksum: bytes) -> None:
        peer = self._peers[header.sender]
        # Our own challenge goes first, so that its answer is back before any data.
        if header.sender_session != peer.session and header.recipient_session == _UNKNOWN:
            self._challenge(header)
        if peer.welcomes.take():
            terms = b"" if terms_checksum == self._terms_checksum else self._terms
            self._send(_Kind.WELCOME, header.sender, header.sender_session, _ECHO.pack(header.number) + terms)

    def _challenge(self, header: _Header) -> None:
        """Send a HELLO that names the other's session, which marks it as a reply that needs no HELLO back."""
        if self._peers[header.sender].hellos.take():
            self._send(_Kind.HELLO, header.sender, header.sender_session, self._terms_checksum)

    def _hear_welcome(self, header: _Header, body: bytes) -> None:
        peer = self._peers[header.sender]
        echo, other_terms = body[: _ECHO.size], body[_ECHO.size :]
        if header.recipient_session != self._session or int.from_bytes(echo) <= peer.stale_up_to:
            return
        peer.stale_up_to = peer.last_sent
        if other_terms:
            peer.session = _UNKNOWN
            self.on_other_terms(header.sender, other_terms)
        elif header.sender_session != peer.session:
            peer.session = header.sender_session
            peer.window = ReplayWindow()
            self.on_new_session(header.sender)

    def _hear_data(self, header: _Header, body: bytes) -> None:
        peer = self._peers[header.sender]
        if header.sender_session != peer.session or header.recipient_session != self._session:
            # Either a recording, or one end has restarted. A greeting tells which.
            self._counts["frames_stale"] += 1
            self.greet(header.sender)
        elif peer.window.admit(header.number):
            self.on_body(header.sender, body)
        else:
            self._counts["frames_replayed"] += 1

    def _send(self, kind: _Kind, neighbour: int, their_session: bytes, body: bytes) -> None:
        peer = self._peers[neighbour]
        peer.last_sent += 1
        signed = (
            _HEADER.pack(kind, self._index, neighbour, self._session, their_session, peer.last_sent) + body
        )
        self._transmit(neighbour, signed + self._tag(signed))

    def _tag(self, signed: bytes) -> bytes:
        return hmac.digest(self._key, signed, "sha256")[:TAG_BYTES]
