"""The records in which a model's changes travel, and how any record becomes bytes.

A record is encoded as a MessagePack array: its tag, if it has one, and then all of its fields in order.
The protocols' messages are records too. Tags below 9 belong to the messages that all protocols share, and
each protocol numbers its own from 9.
"""

import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import msgspec

encode = msgspec.msgpack.Encoder().encode

# MessagePack that a model has encoded. A message embeds it unchanged, and no protocol looks inside.
Opaque = msgspec.Raw
Natural = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
# The name of a part of a model. It takes 64 bits, which is more than msgspec can state a bound for.
Key = Annotated[int, msgspec.Meta(ge=0)]


class MalformedMessage(ValueError):
    """A received message makes no sense. Code that raises this must not have changed any state."""


class Record(msgspec.Struct, frozen=True, array_like=True):
    """The base class of messages and of their parts. Fields travel in order, without their names."""


class Version(NamedTuple):
    """Identifies a state of the shared model. The greater version wins: the one decided on more rows."""

    rows: Natural = 0  # the rows on which its updates were decided
    revision: Natural = 0  # the number of those updates
    digest: Natural = 0  # the CRC-32 of the last update

    def after(self, update: "Update") -> "Version":
        """Return the version that an update leads to."""
        if update.is_empty:
            return self
        return Version(self.rows + update.rows, self.revision + 1, zlib.crc32(encode(update)))


class Update(Record, frozen=True, tag=3):
    """The changes that one node decided, and that every node of the same version applies.

    Attributes:
        base: The digest of the version that it changes.
        period: The network's age when it was decided.
        rows: The number of rows on which the changes were decided.
        changes: A MessagePack array, which only the model understands.
    """

    base: Natural
    period: Natural
    rows: Natural
    changes: Opaque

    @classmethod
    def of(cls, version: Version, period: int, rows: int, changes: Sequence[Any]) -> "Update":
        """Make an update to `version` from changes that msgspec can encode."""
        return cls(version.digest, period, rows, Opaque(encode(changes)))

    @property
    def is_empty(self) -> bool:
        """Whether it holds no changes."""
        return self.changes == _NO_CHANGES


class Snapshot(Record, frozen=True, tag=6):
    """The whole shared model, without any node's own counts. A node that has fallen behind fetches one.

    Attributes:
        version: The model's version.
        state: MessagePack, which only the model understands.
        age: The network's age in periods, as far as the sender knows.
        first: A snapshot travels to and from motes in pages, each with a stretch of the array in `state`.
            This is the number of its items on earlier pages.
        later: The number of its items on later pages.
    """

    version: Version
    state: Opaque
    age: Natural = 0
    first: Natural = 0
    later: Natural = 0


_NO_CHANGES = Opaque(encode(()))


def decoder_for(kinds: Any) -> Callable[[bytes], Any]:
    """Return a function that decodes a type, and raises `MalformedMessage` for bytes that do not fit it.

    The function caches its results. Records are frozen, so simulated receivers can share one decoding.
    """
    decode = msgspec.msgpack.Decoder(kinds).decode

    @lru_cache(maxsize=256)
    def checked_decode(payload: bytes) -> Any:
        try:
            return decode(payload)
        except msgspec.DecodeError as error:
            raise MalformedMessage(str(error)) from None

    return checked_decode
