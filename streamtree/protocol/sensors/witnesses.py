"""The messages in which nodes swap profiles, and the profiles that a node has heard."""

import struct
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from streamtree.models.messages import MalformedMessage, Record
from streamtree.protocol.sensors.profiles import BLOCK_ROWS, ENTRY

MOST_WITNESSES = 8
_MOST_PASSED_ON = 3
_HEAD = struct.Struct("<3H")
_LARGEST = 0xFFFF

# What a message asks of those who hear it.
NOTHING, THEIR_OWN, THEIR_WITNESSES_TOO = range(3)


class Profiles(Record, frozen=True, tag=-4):
    """The sender's testimony, and then any that it passes on."""

    asks: Annotated[int, Meta(ge=NOTHING, le=THEIR_WITNESSES_TOO)]
    testimonies: bytes


class Testimony(NamedTuple):
    """One node's profile. The numbers have 16 bits."""

    node: int  # the low bits of its index
    period_rows: int  # how many it has in a period
    rows_seen: int  # in all, so that the later of two testimonies has more
    profile: bytes

    def __bytes__(self) -> bytes:
        counts = min(self.period_rows, _LARGEST), min(self.rows_seen, _LARGEST)
        return _HEAD.pack(self.node & _LARGEST, *counts) + self.profile


class Witnesses:
    """The latest testimony of the few nodes that have been heard of last."""

    def __init__(self, own_index: int, n_columns: int) -> None:
        self._own_node = own_index & _LARGEST
        self._testimony_bytes = _HEAD.size + n_columns * ENTRY.itemsize
        # Neighbours come last, in the order in which they spoke. So they are kept longest, and passed on.
        self._by_node: dict[int, Testimony] = {}

    def __len__(self) -> int:
        return len(self._by_node)

    def hear(self, testimonies: bytes) -> None:
        """Keep what is news in a message, or raise `MalformedMessage`."""
        size = self._testimony_bytes
        if len(testimonies) % size or not 1 <= len(testimonies) // size <= 1 + _MOST_PASSED_ON:
            raise MalformedMessage("the profiles have another number of columns")
        for start in range(len(testimonies) - size, -1, -size):
            profile = testimonies[start + _HEAD.size : start + size]
            heard = Testimony._make((*_HEAD.unpack_from(testimonies, start), profile))
            if heard.node == self._own_node:
                continue
            if not start:  # the sender's own is always fresh, though it has seen few rows after a restart
                self._by_node.pop(heard.node, None)
                self._by_node[heard.node] = heard
            elif heard.node not in self._by_node:
                self._by_node = {heard.node: heard} | self._by_node
            elif heard.rows_seen >= self._by_node[heard.node].rows_seen:
                self._by_node[heard.node] = heard
            if len(self._by_node) > MOST_WITNESSES:
                del self._by_node[next(iter(self._by_node))]

    def to_pass_on(self) -> bytes:
        return b"".join(map(bytes, list(self._by_node.values())[-_MOST_PASSED_ON:]))

    def period_rows(self) -> list[int]:
        return [witness.period_rows for witness in self._by_node.values()]

    def profiles(self) -> tuple[np.ndarray, int, int]:
        """Return a row for each witness, how many at the top have seen a block, and their median rows."""
        in_order = sorted(self._by_node.values(), key=lambda witness: -witness.rows_seen)
        n_full = sum(witness.rows_seen >= BLOCK_ROWS for witness in in_order)
        profiles = np.frombuffer(b"".join(witness.profile for witness in in_order), ENTRY)
        return profiles.reshape(len(self), -1), n_full, in_order[n_full // 2].rows_seen
