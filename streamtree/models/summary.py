"""Summaries of rows, and the codec that adds them up and turns them into bytes.

A model is made of *parts*, which a network collects and decides on separately. A tree's parts are its
leaves, and most other models have a single part. A part's *key* is an integer that names it at every node.
"""

import zlib
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from streamtree.models.messages import MalformedMessage


class Summary(NamedTuple):
    """What a model has counted of some rows, in a form that can be added up over nodes.

    Attributes:
        keys: The parts whose statistics are included.
        tallies: A few counts that cover the whole model, and are cheap enough to send every time. They
            include the rows in each part. The last one is the number of rows since the previous summary.
        statistics: One row of numbers for each key. These make up most of the bytes.
    """

    keys: tuple[int, ...]
    tallies: np.ndarray
    statistics: np.ndarray

    @property
    def new_rows(self) -> float:
        """The number of rows that were counted since the previous summary."""
        return self.tallies[-1]

    def zeros(self) -> "Summary":
        """Return a summary of no rows, with the same shape."""
        return Summary(self.keys, np.zeros(self.tallies.shape), np.zeros(self.statistics.shape))

    def copy(self) -> "Summary":
        """Return a copy that shares no array with this summary."""
        return Summary(self.keys, self.tallies.copy(), self.statistics.copy())

    def without_tallies(self) -> "Summary":
        """Return a view without the tallies, which only replicas of the same version could interpret."""
        return self._replace(tallies=np.zeros(0))

    def narrowed(self, keys: Sequence[int]) -> "Summary":
        """Return a summary with the same tallies, and the statistics of only these parts."""
        place_of = {key: place for place, key in enumerate(self.keys)}
        return Summary(tuple(keys), self.tallies, self.statistics[[place_of[key] for key in keys]])

    def part(self, place: int) -> "Summary":
        """Return a view of the statistics of the part at one position in `keys`."""
        span = slice(place, place + 1)
        return Summary(self.keys[span], np.zeros(0), self.statistics[span])


class Codec:
    """Adds up one model's summaries, and encodes them for the radio.

    This class adds element by element, and sends every number exactly, compressed with zlib. Subclass it to
    send fewer bytes, or for statistics that are not plain sums. `exact` needs `merge`, `encode` and `decode`.
    Only `consensus` uses the methods for averaging.

    Args:
        part_size: The length of one part's statistics, of which the first is its number of rows.

    Examples:
        >>> codec = Codec(part_size=2)
        >>> summary = Summary((0,), np.array([3.0, 3.0]), np.array([[3.0, 7.5]]))
        >>> codec.merge(summary, codec.decode(codec.encode(summary), (0,), n_tallies=2))
        >>> summary.statistics.tolist()
        [[6.0, 15.0]]
    """

    def __init__(self, part_size: int) -> None:
        self.part_size = part_size

    def merge(self, target: Summary, other: Summary, factor: float = 1.0) -> None:
        """Add `factor` times `other` to `target`, in place. The order of merges must not matter."""
        target.tallies[:] += factor * other.tallies
        target.statistics[:] += factor * other.statistics

    def rows_in(self, summary: Summary) -> np.ndarray:
        """Return the number of rows behind each part's statistics."""
        return summary.statistics[:, 0]

    def encode(self, summary: Summary) -> bytes:
        """Encode a sum of nodes' summaries. Counts must arrive exactly, and real numbers may be rounded."""
        return pack_numbers(np.append(summary.tallies, summary.statistics))

    def decode(self, payload: bytes, keys: tuple[int, ...], n_tallies: int) -> Summary:
        """Decode the result of `encode`. Raise `MalformedMessage` if the payload is not of this shape."""
        numbers = unpack_numbers(payload, n_tallies + len(keys) * self.part_size)
        return Summary(keys, numbers[:n_tallies], numbers[n_tallies:].reshape(len(keys), self.part_size))

    # Averaging.

    def encode_change(self, change: Summary, level: Summary, rounding: float) -> bytes:
        """Encode a change in a node's estimate of the mean summary.

        Args:
            change: The estimate, minus what the node has sent of it so far. A codec that rounds it must also
                round it in place, so that it equals what the receivers decode. The caller then leaves it so.
            level: The whole current estimate, from which a codec can tell the sampling noise.
            rounding: The largest acceptable rounding step, as a share of that noise.
        """
        return self.encode(change)

    def decode_change(
        self, payload: bytes, keys: tuple[int, ...], n_tallies: int, rounding: float
    ) -> Summary:
        """Decode the result of `encode_change`. The caller does not modify it, so it may be cached."""
        return self.decode(payload, keys, n_tallies)

    def scale_to_totals(self, mean: Summary, n_nodes: int) -> None:
        """Turn an estimate of the nodes' mean summary into an estimate of their sum, in place."""
        mean.tallies[:] *= n_nodes
        mean.statistics[:] *= n_nodes

    def rows_by_class(self, summary: Summary) -> np.ndarray | None:
        """Return the number of rows of each class in a summary, or None if the codec cannot tell.

        `consensus` runs fewer rounds of averaging when the nodes have similar shares of the classes.
        """
        return None


def merge_common(
    codec: Codec, target: Summary, other: Summary, factor: float, among: Container[int] | None = None
) -> None:
    """Add `factor` times `other` to `target` in place, where the two may cover different parts.

    The tallies are always added. A part's statistics are added only if its key is in both summaries, and in
    `among` if that is given.
    """
    if other.keys == target.keys and among in (None, target.keys):
        codec.merge(target, other, factor)
        return
    np.add(target.tallies, factor * other.tallies, out=target.tallies)
    their_place = {key: place for place, key in enumerate(other.keys) if among is None or key in among}
    for place, key in enumerate(target.keys):
        if key in their_place:
            codec.merge(target.part(place), other.part(their_place[key]), factor)


def pack_numbers(numbers: np.ndarray) -> bytes:
    """Compress 64-bit floats without loss."""
    # Most bytes of a whole number are zero, so grouping the bytes by significance gives long runs.
    by_significance = np.ascontiguousarray(numbers, "<f8").view(np.uint8).reshape(-1, 8).T
    return zlib.compress(by_significance.tobytes(), wbits=-zlib.MAX_WBITS)


def unpack_numbers(payload: bytes, count: int) -> np.ndarray:
    """Decode the result of `pack_numbers`. Raise `MalformedMessage` unless it is `count` finite numbers."""
    try:
        raw = zlib.decompressobj(-zlib.MAX_WBITS).decompress(payload, 8 * count + 1)
    except zlib.error as error:
        raise MalformedMessage(str(error)) from None
    if len(raw) != 8 * count:
        raise MalformedMessage(f"the payload does not hold {count} numbers")
    numbers = np.frombuffer(raw, np.uint8).reshape(8, count).T.copy().view("<f8").ravel()
    if not np.isfinite(numbers).all():
        raise MalformedMessage("a number is not finite")
    return numbers
