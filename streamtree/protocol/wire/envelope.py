"""What keeps a node from trusting bytes.

A payload is a message and then a CRC-32 of it, which starts from a fingerprint of the deployment. So one
check turns away what is cut, garbled, or meant for another network. It is no defence against an enemy.
"""

import zlib
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import msgspec

from streamtree.models.messages import MalformedMessage, Record, encode

CHECK_BYTES = 4


class Envelope:
    """Seals one deployment's messages, and opens those of the kinds that a protocol knows."""

    def __init__(self, fingerprint: int, kinds: Any) -> None:
        self._fingerprint = fingerprint
        self._open = _opener(kinds)

    def seal(self, message: Record) -> bytes:
        body = encode(message)
        return body + zlib.crc32(body, self._fingerprint).to_bytes(CHECK_BYTES)

    def open(self, payload: bytes) -> Any:
        """The message, or else a `MalformedMessage` is raised."""
        return self._open(bytes(payload), self._fingerprint)


@cache
def _opener(kinds: Any) -> Callable[[bytes, int], Any]:
    decode = msgspec.msgpack.Decoder(kinds).decode

    # Records are frozen, so all the simulated hearers of a payload share one decoding.
    @lru_cache(maxsize=256)
    def open_(payload: bytes, fingerprint: int) -> Any:
        body = payload[:-CHECK_BYTES]
        if zlib.crc32(body, fingerprint).to_bytes(CHECK_BYTES) != payload[-CHECK_BYTES:]:
            raise MalformedMessage("the check fails: it is damaged, or from another deployment")
        try:
            return decode(body)
        except (msgspec.DecodeError, RecursionError) as error:
            raise MalformedMessage(str(error)) from None

    return open_
