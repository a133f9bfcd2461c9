"""The records that a tree puts into updates and snapshots.

A *key* names a node of the tree by a hash of the splits on its path, so it means the same in every replica.
docs/reference/wire.md specifies all of these. Node states hold the leaves and the trunk as they travel, so a
change to their bytes needs a migration.
"""

import struct
from functools import lru_cache

from streamtree.models.messages import Record, Version, decoder_for
from streamtree.stream.growth.splits.splitting import Split

ROOT_KEY = 0
# The constants of the 64-bit FNV-1a hash, which takes a few lines on a microcontroller.
_FNV_OFFSET = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3


class PackedPredictor(Record, frozen=True):
    """A leaf's predictor, as `PredictorCodec` encodes it. The default one has seen no rows."""

    quarter_weights: tuple[int, ...] = ()  # four times each class's weight
    hits: tuple[int, ...] = ()
    gaussians: bytes = b""
    categories: bytes = b""
    model: bytes = b""
    errors: int = 0  # how many of the rows behind it were predicted wrongly; 0 in regression

    @property
    def weight(self) -> float:
        """The total weight of the rows behind the predictor."""
        return sum(self.quarter_weights) / 4

    @property
    def error_rate(self) -> float:
        """The share of those rows that were predicted wrongly, with one imaginary row of each outcome."""
        return (self.errors + 1) / (self.weight + 2)


class PackedSplit(Record, frozen=True):
    """A split. Its importance is its gain times the rows that it was decided on."""

    feature: int
    threshold: float
    missing_left: bool
    importance: int
    categories: tuple[int, ...] = ()

    @classmethod
    def of(cls, split: Split, importance: int) -> "PackedSplit":
        return cls(split.feature, split.threshold, split.missing_left, importance, split.categories)

    def unpacked(self) -> Split:
        return Split(self.feature, self.threshold, self.categories, self.missing_left)


class Grow(Record, frozen=True, tag=0):
    """Split a leaf."""

    key: int
    split: PackedSplit
    widths: bytes  # of the finest bins that the children may use
    left: PackedPredictor
    right: PackedPredictor


class Refresh(Record, frozen=True, tag=1):
    """Replace a leaf's predictor by one that is fitted to more of the network's rows."""

    key: int
    predictor: PackedPredictor


class Verdict(Record, frozen=True, tag=2):
    """Start an alternative subtree at a node, swap it in, or drop it."""

    key: int
    verdict: int


class Trunk(Record, frozen=True, tag=3):
    """Replace the class counts of all nodes' rows, and the linear model that is fitted to those rows."""

    class_rows: tuple[int, ...]
    model: bytes = b""


class Rest(Record, frozen=True, tag=4):
    """Have a leaf rest, so that nodes need not keep its statistics, or else have it count from zero."""

    key: int
    is_resting: bool


Change = Grow | Refresh | Verdict | Trunk | Rest


class SharedLeaf(Record, frozen=True):
    """What all replicas know about a leaf: the predictor that it began with, and any later one."""

    born: int  # the last period whose rows it did not see
    widths: bytes
    inherited: PackedPredictor
    refreshed: PackedPredictor | None = None
    is_resting: bool = False

    @property
    def predictor(self) -> PackedPredictor:
        """The predictor that all nodes were last sent."""
        return self.refreshed or self.inherited


class SnapshotNode(Record, frozen=True):
    """A node of the tree in a snapshot. Its alternative follows it, and then its left and right subtrees."""

    key: int
    has_alternative: bool
    split: PackedSplit | None
    leaf: SharedLeaf | None = None
    trunk: Trunk | None = None  # only at the root


decode_changes = decoder_for(tuple[Change, ...])
decode_nodes = decoder_for(tuple[SnapshotNode, ...])


@lru_cache(maxsize=256)
def child_keys(key: int, split: PackedSplit) -> tuple[int, int]:
    """Return the keys of the two leaves that a split makes."""
    path = struct.pack(
        f"<QId?{len(split.categories)}I",
        key,
        split.feature,
        split.threshold,
        split.missing_left,
        *split.categories,
    )
    return _hash(b"<" + path), _hash(b">" + path)


def alternative_key(key: int, period: int, version: Version) -> int:
    """Return the key of a new alternative. It differs from earlier ones', so their counts cannot mix."""
    return _hash(struct.pack("<QqQQQ", key, period, *version))


def _hash(path: bytes) -> int:
    key = _FNV_OFFSET
    for byte in path:
        key = (key ^ byte) * _FNV_PRIME % 2**64
    return key
