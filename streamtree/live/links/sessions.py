"""Keeps a session with each neighbour, so that a frame is accepted only once. `sealing` has the cipher.

Each run of a node draws a random *session*, and numbers its frames. A frame names its sender's session and
its recipient's, and is taken only if both are current and a sliding window has not seen its number. So
what was recorded before a restart of either end is void after it, with no need of a disk or a clock.

A node learns a neighbour's current session by a challenge, since a recording could show an old one:

    ------ HELLO (number n) ------>
    <----- WELCOME (echo of n) ----     believed only if n was sent after the last one that was believed

Nodes must also have the same *terms*, such as the protocol and the schema. A HELLO carries a checksum of its
sender's. If that is not the recipient's own, the WELCOME spells out the recipient's terms. Each end
challenges the other, so both learn what differs. Their session then carries only the `control` channel.
"""

import secrets
import struct
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import partial

from streamtree.live.limits import TokenBucket
from streamtree.live.links.sealing import SESSION_BYTES, Header, Sealer

# A frame may be overtaken by so many later ones, and still be taken.
WINDOW_FRAMES = 1_024

_UNKNOWN = bytes(SESSION_BYTES)
_ECHO = struct.Struct("!Q")
_GREETINGS_PER_S = 50


class _Kind(IntEnum):
    LEARNING = 0
    HELLO = 1
    WELCOME = 2
    CONTROL = 3


class Channel:
    """One kind of traffic over the sessions. It may lose and reorder bodies, and never forges or repeats one.

    `send(neighbour, body)` drops the body, and greets the neighbour instead, if it has no session yet.
    """

    def __init__(self, kind: int, send: Callable[[int, int, bytes], None]) -> None:
        self.on_body: Callable[[int, bytes], None] = lambda sender, body: None
        self.on_new_session: Callable[[int], None] = lambda neighbour: None
        self.send: Callable[[int, bytes], None] = partial(send, kind)
        self._kind = kind

    def carries(self, frame: bytes) -> bool:
        """Return whether a sealed frame belongs to this channel."""
        return frame[0] == self._kind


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
        self.agrees = False  # whether it has this node's terms
        self.window = ReplayWindow()
        self.last_sent = 0  # the number of the last frame to it
        self.stale_up_to = 0  # an echo of a frame up to this one proves nothing new
        self.hellos = TokenBucket(_GREETINGS_PER_S, _GREETINGS_PER_S, now)
        self.welcomes = TokenBucket(_GREETINGS_PER_S, _GREETINGS_PER_S, now)


class Sessions:
    """One node's encrypted links, with a channel for `learning` and one for `control`.

    `transmit` sends a frame toward a neighbour. What is refused is counted in `counts`, by its cause.
    `on_terms` is called with a neighbour's terms, or with no bytes if they are this node's own.
    """

    def __init__(
        self,
        key: bytes,
        terms: bytes,
        number: int,
        neighbours: Iterable[int],
        transmit: Callable[[int, bytes], None],
        counts: Counter[str],
        now: Callable[[], float],
    ) -> None:
        self.learning = Channel(_Kind.LEARNING, self._send_body)
        self.control = Channel(_Kind.CONTROL, self._send_body)
        self.on_terms: Callable[[int, bytes], None] = lambda neighbour, terms: None
        self.on_unauthentic: Callable[[bytes], None] = lambda frame: None
        self._terms = terms
        self._terms_checksum = zlib.crc32(terms).to_bytes(4)
        self._sealer = Sealer(key, number)
        self._number = number
        self._session = secrets.token_bytes(SESSION_BYTES)
        self._peers = {neighbour: _Peer(now) for neighbour in neighbours}
        self._transmit = transmit
        self._counts = counts

    def greet(self, neighbour: int) -> None:
        """Send a HELLO, to learn the neighbour's current session."""
        if self._peers[neighbour].hellos.take():
            self._send(_Kind.HELLO, neighbour, _UNKNOWN, self._terms_checksum)

    def receive(self, frame: bytes) -> None:
        """Check a frame and act on it. It may be any bytes at all, from anyone."""
        if (opened := self._sealer.open(frame)) is None:
            self._counts["frames_unauthentic"] += 1
            self.on_unauthentic(frame)
            return
        header, body = opened
        if header.sender not in self._peers:
            self._counts["frames_misdirected"] += 1
        elif header.kind == _Kind.HELLO:
            self._hear_hello(header, body)
        elif header.kind == _Kind.WELCOME:
            self._hear_welcome(header, body)
        else:
            self._hear_data(header, body)

    def _hear_hello(self, header: Header, terms_checksum: bytes) -> None:
        peer = self._peers[header.sender]
        # Our own challenge goes first, so that its answer is back before any data.
        if header.sender_session != peer.session and header.recipient_session == _UNKNOWN:
            self._challenge(header)
        if peer.welcomes.take():
            terms = b"" if terms_checksum == self._terms_checksum else self._terms
            self._send(_Kind.WELCOME, header.sender, header.sender_session, _ECHO.pack(header.number) + terms)

    def _challenge(self, header: Header) -> None:
        """Send a HELLO that names the other's session, which marks it as a reply that needs no HELLO back."""
        if self._peers[header.sender].hellos.take():
            self._send(_Kind.HELLO, header.sender, header.sender_session, self._terms_checksum)

    def _hear_welcome(self, header: Header, body: bytes) -> None:
        peer = self._peers[header.sender]
        echo, other_terms = body[: _ECHO.size], body[_ECHO.size :]
        if header.recipient_session != self._session or int.from_bytes(echo) <= peer.stale_up_to:
            return
        peer.stale_up_to = peer.last_sent
        peer.agrees = not other_terms
        self.on_terms(header.sender, other_terms)
        if header.sender_session != peer.session:
            peer.session = header.sender_session
            peer.window = ReplayWindow()
            self.control.on_new_session(header.sender)
            if peer.agrees:
                self.learning.on_new_session(header.sender)

    def _hear_data(self, header: Header, body: bytes) -> None:
        peer = self._peers[header.sender]
        if header.sender_session != peer.session or header.recipient_session != self._session:
            # Either a recording, or one end has restarted. A greeting tells which.
            self._counts["frames_stale"] += 1
            self.greet(header.sender)
        elif not peer.window.admit(header.number):
            self._counts["frames_replayed"] += 1
        elif header.kind == _Kind.CONTROL:
            self.control.on_body(header.sender, body)
        elif header.kind == _Kind.LEARNING and peer.agrees:
            self.learning.on_body(header.sender, body)

    def _send_body(self, kind: int, neighbour: int, body: bytes) -> None:
        peer = self._peers[neighbour]
        if peer.session == _UNKNOWN or (kind == _Kind.LEARNING and not peer.agrees):
            self.greet(neighbour)
        else:
            self._send(kind, neighbour, peer.session, body)

    def _send(self, kind: int, neighbour: int, their_session: bytes, body: bytes) -> None:
        peer = self._peers[neighbour]
        peer.last_sent += 1
        header = Header(kind, self._number, self._session, their_session, peer.last_sent)
        self._transmit(neighbour, self._sealer.seal(header, neighbour, body))
