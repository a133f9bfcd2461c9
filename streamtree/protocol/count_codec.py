"""Tallies and leaf statistics as bits.

Whole counts take an Exp-Golomb code whose order follows the counts before them, so an empty cell
costs a bit or two. Averages take 32-bit floats. One kernel both writes and reads, so that the two
directions cannot disagree.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamtree._intrinsics import trailing_zeros
from streamtree._kernel import fixed_types, hot_kernel, lean_kernel
from streamtree.protocol.sums import Sums
from streamtree.stream.leaves.layout import (
    MAX_BINS,
    LeafLayout,
    Statistics,
    count_categories,
    count_features,
    statistics_of,
    statistics_size,
    unsigned,
)

_MOST_WORDS_A_NUMBER = 2
_LARGEST_KEY = 2.0**31
_NO_FLOATS = np.empty(0, np.float32)


class _Tape(NamedTuple):
    writing: bool
    whole: bool
    words: np.ndarray  # of 64 bits, the lowest first, and one to spare
    floats: np.ndarray
    at: np.ndarray  # the bit in `words`, and the place in `floats`


class CountCodec:
    def __init__(self, layout: LeafLayout) -> None:
        self._layout, self._size = layout, statistics_size(layout)
        # What this returns is shared between the hearers of one message, and must not be changed.
        self.decode_averages = lru_cache(maxsize=256)(self._decode_averages)

    def encode_counts(self, sums: Sums) -> bytes:
        return self._write(sums, whole=True)[0]

    def decode_counts(self, payload: bytes, n_tallies: int, n_leaves: int) -> Sums:
        return self._read(payload, _NO_FLOATS, n_tallies, n_leaves, whole=True)

    def encode_averages(self, sums: Sums) -> bytes:
        """This also rounds `sums`, in place, to just what the hearers will read."""
        bits, floats = self._write(sums, whole=False)
        return len(bits).to_bytes(3, "little") + bits + floats.astype("<f4", copy=False).tobytes()

    def _decode_averages(self, payload: bytes, n_tallies: int, n_leaves: int) -> Sums:
        end = 3 + int.from_bytes(payload[:3], "little")
        floats = np.frombuffer(payload, "<f4", offset=end).astype(np.float32)
        return self._read(payload[3:end], floats, n_tallies, n_leaves, whole=False)

    def _write(self, sums: Sums, whole: bool) -> tuple[bytes, np.ndarray]:
        numbers = sums.tallies.size + sums.statistics.size
        words, floats = np.empty(numbers * _MOST_WORDS_A_NUMBER + 2, np.uint64), np.empty(numbers, np.float32)
        words[0], tape = 0, _Tape(True, whole, words, floats, np.zeros(2, np.int64))
        _transcode(self._layout, tape, *sums)
        n_bits, n_floats = tape.at.tolist()
        return words.view(np.uint8)[: (n_bits + 7) // 8].tobytes(), floats[:n_floats]

    def _read(self, packed: bytes, floats: np.ndarray, n_tallies: int, n_leaves: int, whole: bool) -> Sums:
        sums = Sums(np.zeros(n_tallies), np.zeros((n_leaves, self._size)))
        words = np.frombuffer(bytearray(packed) + bytes(16 - len(packed) % 8), np.uint64)
        _transcode(self._layout, _Tape(False, whole, words, floats, np.zeros(2, np.int64)), *sums)
        return sums


@fixed_types
@lean_kernel
def _transcode(layout: LeafLayout, tape: _Tape, tallies: np.ndarray, leaves: np.ndarray) -> None:
    _series(tape, tallies, 1, 4.0)
    for leaf in range(len(leaves)):
        statistics = statistics_of(layout, leaves[leaf])
        _series(tape, statistics.class_weights, 1, 16.0)
        _series(tape, statistics.hits, 1, statistics.class_weights[0])
        for feature in range(count_features(layout)):
            room = count_categories(layout, feature)
            used = min(_natural(tape, int(statistics.used[feature]), 2), room if room else MAX_BINS)
            statistics.used[feature] = used
            if used:
                start = layout.first_bin[feature]
                if not room:
                    _grid(tape, statistics, feature, statistics.edges[start : start + used])
                _cells(tape, statistics, start, used)


@hot_kernel
def _grid(tape: _Tape, statistics: Statistics, feature: int, edges: np.ndarray) -> None:
    """Edges travel as steps from one cell to the next where they can, and otherwise as floats."""
    width = statistics.widths[feature]
    if _natural(tape, int(width == 0.0), 0) == 0:
        width = statistics.widths[feature] = 2.0 ** _signed(tape, math.log2(width) if tape.writing else 0.0)
    step, irregular = width if width else 1.0, 0
    per_step = 1 / step  # exact, as a step is a power of two
    for cell in range(len(edges) * tape.writing):
        steps = edges[cell] * per_step
        irregular |= (abs(steps) > _LARGEST_KEY) | (steps != np.rint(steps))
    if _natural(tape, irregular, 0):
        for cell in range(len(edges)):
            pattern = _field(tape, int(np.float32(edges[cell]).view(np.uint32)), 32)
            edges[cell] = np.uint32(pattern).view(np.float32)
        return
    edges[0] = step * _signed(tape, edges[0] / step)
    for cell in range(1, len(edges)):
        skipped = _natural(tape, int((edges[cell] - edges[cell - 1]) * per_step) - 1, 0)
        edges[cell] = edges[cell - 1] + step * (skipped + 1)


@hot_kernel
def _cells(tape: _Tape, statistics: Statistics, start: int, used: int) -> None:
    n_classes = len(statistics.class_weights)
    for label in range(n_classes):
        total = statistics.class_weights[label]
        if total == 0.0:
            continue
        counts = statistics.counts[start * n_classes + label : (start + used) * n_classes]
        # The last whole count follows from the number of missing values, which is mostly 0.
        last = (used - tape.whole) * n_classes
        rest = total - _series(tape, counts[:last], n_classes, total / used)
        if tape.whole:
            counts[last] = rest - _natural(tape, int(rest - counts[last]), 0)


@lean_kernel
def _series(tape: _Tape, values: np.ndarray, stride: int, expected: float) -> float:
    """Transcode every `stride`-th value, and return their sum."""
    total, place = 0.0, tape.at[1]
    for at in range(0, len(values), stride):
        value = values[unsigned(at)]
        if tape.whole:
            value = _natural(tape, int(value), _top_bit(max(expected + 0.5, 1.0)))
            expected = 0.6 * expected + 0.4 * value
        elif place < len(tape.floats):
            if tape.writing:
                tape.floats[unsigned(place)] = value
            value, place = tape.floats[unsigned(place)], place + 1
        values[unsigned(at)] = value
        total += value
    tape.at[1] = place
    return total


@hot_kernel
def _signed(tape: _Tape, value: float) -> float:
    number = int(np.rint(value))
    folded = _natural(tape, (number << 1) ^ (number >> 63), 2)
    return float((folded >> 1) ^ -(folded & 1))


@hot_kernel
def _natural(tape: _Tape, value: int, order: int) -> int:
    """Exp-Golomb: a zero for each bit that `value + 2**order` has beyond `order + 1`, then that number."""
    if tape.writing and value < 0:
        raise ValueError(
            "these sums cannot be sent: a count is negative, or cells hold more than their class"
        )
    shifted = value + (1 << order)
    zeros = _top_bit(shifted) - order if tape.writing else trailing_zeros(_peek(tape) | np.uint64(1 << 52))
    _field(tape, 1 << zeros, zeros + 1)
    return (1 << order + zeros) + _field(tape, shifted, order + zeros) - (1 << order)


@hot_kernel
def _top_bit(number: float) -> int:
    return int(np.float64(number).view(np.int64) >> 52) - 1023


@hot_kernel
def _field(tape: _Tape, value: int, length: int) -> int:
    """The low `length` bits of a number."""
    mask = (1 << length) - 1
    if tape.writing:
        word, used, rest = _place(tape)
        tape.words[word] |= np.uint64(value & mask) << used
        tape.words[word + 1] = np.uint64(value & mask) >> np.uint64(1) >> rest
    else:
        value = int(np.int64(_peek(tape)))
    tape.at[0] += length
    return value & mask


@hot_kernel
def _peek(tape: _Tape) -> np.uint64:
    word, used, rest = _place(tape)
    return tape.words[word] >> used | tape.words[word + 1] << np.uint64(1) << rest


@hot_kernel
def _place(tape: _Tape) -> tuple[int, np.uint64, np.uint64]:
    """The current word, its bits in use, and one less than the others, as no shift may be of 64."""
    return min(tape.at[0] >> 6, len(tape.words) - 2), np.uint64(tape.at[0] & 63), np.uint64(~tape.at[0] & 63)
