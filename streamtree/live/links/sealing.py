"""Encrypts and authenticates frames with ChaCha20-Poly1305 (RFC 8439).

A frame is a header, which is readable and is authenticated as associated data; the encrypted body; and a tag.

Each run of a node draws a random *session*. HKDF-SHA-256 (RFC 5869) derives a key from the fleet's, with the
sender's session as its salt, and the numbers of the sender and the recipient as its context. So each run has
a key of its own for each direction of each link. The nonce is the count of the frames sealed under that key,
and therefore never repeats, although nothing about it is stored.

Later releases must keep this format, so that they can tell each other what differs. See `sessions`.
"""

import hmac
import struct
from functools import lru_cache
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

# Among a million runs of one node, two have the same session with a chance below 1e-12.
SESSION_BYTES = 10

_HEADER = struct.Struct(f"!BI{SESSION_BYTES}s{SESSION_BYTES}sQ")
_TAG_BYTES = 16
_NONCE_BYTES = 12
_PURPOSE = b"streamtree sealed frames\0"
_MOST_CACHED_KEYS = 4_096

OVERHEAD_BYTES = _HEADER.size + _TAG_BYTES


class Header(NamedTuple):
    """The part of a frame that anyone can read."""

    kind: int
    sender: int
    sender_session: bytes
    recipient_session: bytes
    number: int  # must rise with every frame that this session sends to this recipient


class Sealer:
    """Seals the frames that one node sends, and opens those that are meant for it.

    >>> header = Header(0, 1, b"0123456789", b"9876543210", number=1)
    >>> frame = Sealer(bytes(32), 1).seal(header, 2, b"21.5")
    >>> Sealer(bytes(32), 2).open(frame) == (header, b"21.5"), Sealer(bytes(32), 3).open(frame)
    (True, None)
    """

    def __init__(self, fleet_key: bytes, own_number: int) -> None:
        self._fleet_key = fleet_key
        self._own_number = own_number
        self._cipher = lru_cache(_MOST_CACHED_KEYS)(self._derive_cipher)

    def seal(self, header: Header, recipient: int, body: bytes) -> bytes:
        packed = _HEADER.pack(*header)
        cipher = self._cipher(header.sender_session, header.sender, recipient)
        return packed + cipher.encrypt(header.number.to_bytes(_NONCE_BYTES), body, packed)

    def open(self, frame: bytes) -> tuple[Header, bytes] | None:
        """Return a frame's header and body, or None unless a holder of the key sealed it for this node."""
        if (header := claimed_header(frame)) is None:
            return None
        cipher = self._cipher(header.sender_session, header.sender, self._own_number)
        nonce = header.number.to_bytes(_NONCE_BYTES)
        try:
            return header, cipher.decrypt(nonce, frame[_HEADER.size :], frame[: _HEADER.size])
        except InvalidTag:
            return None

    def _derive_cipher(self, session: bytes, sender: int, recipient: int) -> ChaCha20Poly1305:
        context = _PURPOSE + struct.pack("!II", sender, recipient)
        return ChaCha20Poly1305(HKDF(SHA256(), 32, salt=session, info=context).derive(self._fleet_key))


def claimed_header(frame: bytes) -> Header | None:
    """Return a frame's header without checking it, or None if the frame is too short."""
    return Header._make(_HEADER.unpack_from(frame)) if len(frame) >= OVERHEAD_BYTES else None


def unencrypted_sender(frame: bytes, fleet_key: bytes, fleet_name: str) -> int | None:
    """Return the sender's place in the fleet's file, if the frame is from a release that did not encrypt.

    Such a frame is never acted on. Recognising it only lets a node say why that neighbour is ignored.
    """
    key = hmac.digest(fleet_key, b"streamtree frames 1\0" + fleet_name.encode(), "sha256")
    tag = hmac.digest(key, frame[:-_TAG_BYTES], "sha256")[:_TAG_BYTES]
    return int.from_bytes(frame[1:3]) if hmac.compare_digest(tag, frame[-_TAG_BYTES:]) else None
