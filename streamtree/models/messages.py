"""How a message becomes bytes, and the messages that speak of the shared model.

A message is a MessagePack array: its tag, and then all of its fields. Tags below 9 are taken by the
messages that protocols share. A protocol numbers its own from 9, in its own file.
"""

import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import msgspec

encode = msgspec.msgpack.Encoder().encode

# What a model has encoded for itself. It lies in a message as it is, and no protocol looks inside.
Opaque = msgspec.Raw
Natural = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
# A part's name. Sixty-four bits are more than msgspec can state a bound for.
Key = Annotated[int, msgspec.Meta(ge=0)]


class Record(msgspec.Struct, frozen=True, array_like=True):
    """The base of messages and of their parts. Fields travel in order, without their names."""


class Version(NamedTuple):
    """Names a state of the shared model. Of two the greater wins: first, the one decided on more rows."""

    rows: Natural = 0  # on which its updates were decided
    revision: Natural = 0  # the number of those updates
    digest: Natural = 0  # of the last

    def after(self, update: "Update") -> "Version":
        if update.is_empty:
            return self
        return Version(self.rows + update.rows, self.revision + 1, zlib.crc32(encode(update)))


class Update(Record, frozen=True, tag=3):
    """The changes that one node decided, and that every node of the same version applies."""

    base: Natural  # the digest of the version that it changes
    period: Natural  # the network's age when it was decided
    rows: Natural  # on which the changes were decided
    changes: Opaque  # an array

    @classmethod
    def of(cls, version: Version, period: int, rows: int, changes: Sequence[Any]) -> "Update":
        return cls(version.digest, period, rows, Opaque(encode(changes)))

    @property
    def is_empty(self) -> bool:
        return self.changes == _NO_CHANGES


class Snapshot(Record, frozen=True, tag=6):
    """The whole shared model, without any node's own counts."""

    version: Version
    state: Opaque
    age: Natural = 0  # the network's, as far as the sender knows


_NO_CHANGES = Opaque(encode(()))


def decoder_for(kinds: Any) -> Callable[[bytes], Any]:
    """A function that decodes a type, or a union of messages.

    Records are frozen, so all the simulated hearers of a payload share one decoding.
    """
    return lru_cache(maxsize=256)(msgspec.msgpack.Decoder(kinds).decode)
