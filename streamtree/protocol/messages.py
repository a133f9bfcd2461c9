"""Everything that travels. Each message is a MessagePack array that begins with its tag."""

from functools import lru_cache
from typing import NamedTuple

import msgspec

from streamtree.stream.growth.splitting import Split


class _Record(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    pass


class Version(NamedTuple):
    """Names a tree. Of two, the greater wins: first, the one that was decided on more rows."""

    rows: int = 0
    revision: int = 0
    digest: int = 0


class Predictor(_Record, frozen=True):
    quarter_weights: tuple[int, ...] = ()  # four times each class's weight
    hits: tuple[int, ...] = ()
    gaussians: bytes = b""
    categories: bytes = b""


class Test(_Record, frozen=True):
    feature: int
    threshold: float
    missing_left: bool
    importance: int
    categories: tuple[int, ...] = ()

    @property
    def split(self) -> Split:
        return Split(self.feature, self.threshold, self.categories, self.missing_left)


# Changes to a tree. A `key` names a node by its path, so it means the same in every tree.


class Grow(_Record, frozen=True, tag=0):
    key: int
    test: Test
    widths: bytes
    left: Predictor
    right: Predictor


class Refresh(_Record, frozen=True, tag=1):
    key: int
    predictor: Predictor


class Verdict(_Record, frozen=True, tag=2):
    """Start an alternative at a node, swap it in, or drop it."""

    key: int
    verdict: int


Change = Grow | Refresh | Verdict


class Update(_Record, frozen=True, tag=3):
    base: int  # the digest of the version that it changes
    period: int
    rows: int
    changes: tuple[Change, ...]


class Leaf(_Record, frozen=True):
    born: int  # the last period whose rows it did not see
    widths: bytes
    inherited: Predictor
    refreshed: Predictor | None = None

    @property
    def shared_weight(self) -> float:
        """The weight behind the predictor that all nodes were last sent."""
        return sum((self.refreshed or self.inherited).quarter_weights) / 4


class Place(_Record, frozen=True):
    """A node of a tree. Its alternative follows it, and then its left and right subtrees."""

    key: int
    has_alternative: bool
    test: Test | None
    leaf: Leaf | None = None


# Catching up with a neighbour whose tree is ahead.


class Beacon(_Record, frozen=True, tag=4):
    version: Version


class Fetch(_Record, frozen=True, tag=5):
    version: Version


class Snapshot(_Record, frozen=True, tag=6):
    version: Version
    places: tuple[Place, ...]


# The spanning tree.


class Announce(_Record, frozen=True, tag=7):
    version: Version
    term: int
    root_rank: int
    hops: int
    parent: int | None = None


class Heartbeat(_Record, frozen=True, tag=8):
    period: int


# `central`


class Batch(_Record, frozen=True, tag=9):
    period: int
    serial: int
    n_rows: int
    rows: bytes


# `exact`


class Poll(_Record, frozen=True, tag=10):
    period: int
    digest: int
    wanted: tuple[int, ...] = ()  # leaves, by their place in the order of keys


class Answer(_Record, frozen=True, tag=11):
    period: int
    sums: bytes = b""
    unsettled: bool = False


# `consensus`


class Mix(_Record, frozen=True, tag=12):
    version: Version
    episode: int
    round: int
    ticket: int
    contributors: bytes  # a bit for each node whose rows are in the sums
    keys: tuple[int, ...]
    n_tallies: int
    sums: bytes


class Proposal(_Record, frozen=True, tag=13):
    episode: int
    ticket: int
    update: Update
    due: tuple[tuple[int, int], ...]  # for each leaf that was checked, the rows that it needs for the next
    next_period: int
    next_keys: tuple[int, ...]


Message = Update | Beacon | Fetch | Snapshot | Announce | Heartbeat | Batch | Poll | Answer | Mix | Proposal

encode = msgspec.msgpack.Encoder().encode
# Messages are frozen, so the neighbours of a simulated sender can share one decoding.
decode = lru_cache(maxsize=256)(msgspec.msgpack.Decoder(Message).decode)
