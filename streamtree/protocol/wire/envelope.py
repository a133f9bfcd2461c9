"""Seal messages with a checksum, and check it before any byte is believed.

A payload is a message followed by its CRC-32, which is seeded with a fingerprint of the deployment. So one
check rejects payloads that are cut short, garbled, or meant for another network. It does not stop an
attacker: a live node's links authenticate each frame for that.
"""

import zlib
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

import msgspec

from streamtree.models.messages import MalformedMessage, Record, encode

# Raise this with any change to the bytes of a message, or of a live link's pieces.
WIRE_VERSION = 3
CHECK_BYTES = 4


def fingerprint_of(terms: Mapping[str, Any]) -> int:
    """Return the CRC-32 of some terms as a MessagePack map with sorted keys, seeded with the wire version."""
    return zlib.crc32(msgspec.msgpack.encode(terms, enc_hook=str, order="sorted"), WIRE_VERSION)


class Envelope:
    """Seals and opens one deployment's messages. `kinds` is the union of the message types to accept."""

    def __init__(self, fingerprint: int, kinds: Any) -> None:
        self._fingerprint = fingerprint
        self._open = _opener(kinds)

    def seal(self, message: Record) -> bytes:
        """Return the payload for a message."""
        body = encode(message)
        return body + zlib.crc32(body, self._fingerprint).to_bytes(CHECK_BYTES)

    def open(self, payload: bytes) -> Any:
        """Return the message in a payload, or raise `MalformedMessage`."""
        return self._open(bytes(payload), self._fingerprint)


@cache
def _opener(kinds: Any) -> Callable[[bytes, int], Any]:
    """Return a function that checks and decodes a payload, given the deployment's fingerprint."""
    decode = msgspec.msgpack.Decoder(kinds).decode

    # Records are frozen, so all simulated nodes that receive a payload can share one decoded copy.
    @lru_cache(maxsize=256)
    def open_(payload: bytes, fingerprint: int) -> Any:
        body = payload[:-CHECK_BYTES]
        if zlib.crc32(body, fingerprint).to_bytes(CHECK_BYTES) != payload[-CHECK_BYTES:]:
            raise MalformedMessage("the checksum fails: the payload is damaged, or from another deployment")
        try:
            return decode(body)
        except (msgspec.DecodeError, RecursionError) as error:
            raise MalformedMessage(str(error)) from None

    return open_
