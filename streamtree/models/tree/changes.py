"""What a tree puts into updates and snapshots.

A *key* names a node of the tree by a hash of its path, so it means the same in every replica.
"""

import hashlib
from functools import lru_cache

from streamtree.models.messages import Record, Version, decoder_for, encode
from streamtree.stream.growth.splits.splitting import Split

ROOT_KEY = 0


class PackedPredictor(Record, frozen=True):
    """A leaf's predictor, as `PredictorCodec` rounds it. By default it has seen no rows."""

    quarter_weights: tuple[int, ...] = ()  # four times each class's weight
    hits: tuple[int, ...] = ()
    gaussians: bytes = b""
    categories: bytes = b""
    model: bytes = b""

    @property
    def weight(self) -> float:
        return sum(self.quarter_weights) / 4


class PackedSplit(Record, frozen=True):
    """A split, with its gain times the rows that it was decided on."""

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
    """Replace a leaf's predictor by one that stands on more of the network's rows."""

    key: int
    predictor: PackedPredictor


class Verdict(Record, frozen=True, tag=2):
    """Start an alternative at a node, swap it in, or drop it."""

    key: int
    verdict: int


class Trunk(Record, frozen=True, tag=3):
    """Replace what stands on all the network's rows: their number in each class, and their linear model."""

    class_rows: tuple[int, ...]
    model: bytes = b""


Change = Grow | Refresh | Verdict | Trunk


class SharedLeaf(Record, frozen=True):
    """What all replicas know alike of a leaf."""

    born: int  # the last period whose rows it did not see
    widths: bytes
    inherited: PackedPredictor
    refreshed: PackedPredictor | None = None

    @property
    def predictor(self) -> PackedPredictor:
        """The one that all nodes were last sent."""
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
    path = encode((key, split.feature, split.threshold, split.missing_left, split.categories))
    return _hash(path + b"<"), _hash(path + b">")


def alternative_key(key: int, period: int, version: Version) -> int:
    """New for each alternative, so that no counts of an earlier one at that node are taken for its own."""
    return _hash(encode((key, period, version)))


def _hash(path: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(path, digest_size=8).digest())
