"""A tree's summaries as bits.

Whole counts take an Exp-Golomb code whose order follows the counts before them, so an empty bin
costs a bit or two. Averages take 32-bit floats.

One kernel both writes and reads, so that the two directions cannot disagree. Each of its steps is given
a value and returns one: when writing it returns what it was given, and when reading, what is on the tape.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamtree._intrinsics import trailing_zeros
from streamtree._kernel import fixed_types, hot_kernel, lean_kernel
from streamtree.protocol.model import Summary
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
# An edge further than this many bin widths from 0 travels as a float.
_MOST_STEPS = 2.0**31
_LENGTH_BYTES = 3
# The first guesses at a count, from which the code's order then follows the counts themselves.
_EXPECTED_TALLY = 4.0
_EXPECTED_CLASS_WEIGHT = 16.0
_NO_FLOATS = np.empty(0, np.float32)
# The entries of a tape's `position`.
_BIT, _FLOAT = range(2)


class _Tape(NamedTuple):
    """Bits and floats that are being written or read."""

    writing: bool
    whole: bool  # counts go into the bits as integers, and not among the floats
    words: np.ndarray  # of 64 bits, the lowest first, and one to spare
    floats: np.ndarray
    position: np.ndarray


class CountCodec:
    """Whole counts arrive exactly, and averages as 32-bit floats. Bins that are not in use cost nothing."""

    def __init__(self, layout: LeafLayout) -> None:
        self._layout = layout
        self._size = statistics_size(layout)
        # What this returns is shared between the hearers of one message, and must not be changed.
        self.decode_averages = lru_cache(maxsize=256)(self._decode_averages)

    def encode_counts(self, summary: Summary) -> bytes:
        bits, _ = self._write(summary, whole=True)
        return bits

    def decode_counts(self, payload: bytes, keys: tuple[int, ...], n_tallies: int) -> Summary:
        return self._read(payload, _NO_FLOATS, keys, n_tallies, whole=True)

    def encode_averages(self, summary: Summary) -> bytes:
        """This also rounds `summary`, in place, to just what the hearers will read."""
        bits, floats = self._write(summary, whole=False)
        return len(bits).to_bytes(_LENGTH_BYTES, "little") + bits + floats.astype("<f4", copy=False).tobytes()

    def _decode_averages(self, payload: bytes, keys: tuple[int, ...], n_tallies: int) -> Summary:
        end_of_bits = _LENGTH_BYTES + int.from_bytes(payload[:_LENGTH_BYTES], "little")
        floats = np.frombuffer(payload, "<f4", offset=end_of_bits).astype(np.float32)
        return self._read(payload[_LENGTH_BYTES:end_of_bits], floats, keys, n_tallies, whole=False)

    def _write(self, summary: Summary, whole: bool) -> tuple[bytes, np.ndarray]:
        numbers = summary.tallies.size + summary.statistics.size
        words = np.empty(numbers * _MOST_WORDS_A_NUMBER + 2, np.uint64)
        words[0] = 0
        floats = np.empty(numbers, np.float32)
        tape = _Tape(True, whole, words, floats, np.zeros(2, np.int64))
        _transcode(self._layout, tape, summary.tallies, summary.statistics)
        n_bits, n_floats = tape.position.tolist()
        return words.view(np.uint8)[: (n_bits + 7) // 8].tobytes(), floats[:n_floats]

    def _read(
        self, bits: bytes, floats: np.ndarray, keys: tuple[int, ...], n_tallies: int, whole: bool
    ) -> Summary:
        summary = Summary(keys, np.zeros(n_tallies), np.zeros((len(keys), self._size)))
        words = np.frombuffer(bytearray(bits) + bytes(16 - len(bits) % 8), np.uint64)
        tape = _Tape(False, whole, words, floats, np.zeros(2, np.int64))
        _transcode(self._layout, tape, summary.tallies, summary.statistics)
        return summary


@fixed_types
@lean_kernel
def _transcode(layout: LeafLayout, tape: _Tape, tallies: np.ndarray, leaves: np.ndarray) -> None:
    _series(tape, tallies, 1, _EXPECTED_TALLY)
    for leaf in range(len(leaves)):
        statistics = statistics_of(layout, leaves[leaf])
        _series(tape, statistics.class_weights, 1, _EXPECTED_CLASS_WEIGHT)
        _series(tape, statistics.hits, 1, statistics.class_weights[0])
        for feature in range(count_features(layout)):
            n_categories = count_categories(layout, feature)
            most_bins = n_categories if n_categories else MAX_BINS
            used = min(_natural(tape, int(statistics.used[feature]), 2), most_bins)
            statistics.used[feature] = used
            if used:
                start = layout.first_bin[feature]
                if not n_categories:
                    _grid(tape, statistics, feature, statistics.edges[start : start + used])
                _bin_counts(tape, statistics, start, used)


@hot_kernel
def _grid(tape: _Tape, statistics: Statistics, feature: int, edges: np.ndarray) -> None:
    """Edges travel as steps from one bin to the next where they can, and otherwise as floats."""
    width = statistics.widths[feature]
    if _natural(tape, int(width == 0.0), 0) == 0:
        width = 2.0 ** _signed(tape, math.log2(width) if tape.writing else 0.0)
        statistics.widths[feature] = width
    step = width if width else 1.0
    per_step = 1 / step  # exact, as a step is a power of two

    irregular = 0
    if tape.writing:
        for edge in edges:
            steps = edge * per_step
            irregular |= (abs(steps) > _MOST_STEPS) | (steps != np.rint(steps))
    if _natural(tape, irregular, 0):
        for place in range(len(edges)):
            pattern = _field(tape, int(np.float32(edges[place]).view(np.uint32)), 32)
            edges[place] = np.uint32(pattern).view(np.float32)
        return
    edges[0] = step * _signed(tape, edges[0] / step)
    for place in range(1, len(edges)):
        skipped = _natural(tape, int((edges[place] - edges[place - 1]) * per_step) - 1, 0)
        edges[place] = edges[place - 1] + step * (skipped + 1)


@hot_kernel
def _bin_counts(tape: _Tape, statistics: Statistics, start: int, used: int) -> None:
    """One feature's counts, class by class. A class without rows is left out."""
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
    total = 0.0
    next_float = tape.position[_FLOAT]
    for place in range(0, len(values), stride):
        value = values[unsigned(place)]
        if tape.whole:
            value = _natural(tape, int(value), _top_bit(max(expected + 0.5, 1.0)))
            expected = 0.6 * expected + 0.4 * value
        elif next_float < len(tape.floats):
            if tape.writing:
                tape.floats[unsigned(next_float)] = value
            value = tape.floats[unsigned(next_float)]
            next_float += 1
        values[unsigned(place)] = value
        total += value
    tape.position[_FLOAT] = next_float
    return total


@hot_kernel
def _signed(tape: _Tape, value: float) -> float:
    """Zigzag coding: 0, -1, 1, -2 become 0, 1, 2, 3."""
    number = int(np.rint(value))
    folded = _natural(tape, (number << 1) ^ (number >> 63), 2)
    return float((folded >> 1) ^ -(folded & 1))


@hot_kernel
def _natural(tape: _Tape, value: int, order: int) -> int:
    """Exp-Golomb: a zero for each bit that `value + 2**order` has beyond `order + 1`, then that number."""
    if tape.writing and value < 0:
        raise ValueError("these sums cannot be sent: a count is negative, or bins hold more than their class")
    shifted = value + (1 << order)
    # The added bit ends the run of zeros even in a payload that has none.
    zeros = _top_bit(shifted) - order if tape.writing else trailing_zeros(_peek(tape) | np.uint64(1 << 52))
    _field(tape, 1 << zeros, zeros + 1)
    return (1 << order + zeros) + _field(tape, shifted, order + zeros) - (1 << order)


@hot_kernel
def _top_bit(number: float) -> int:
    """The floor of its logarithm to base 2, read from a float's exponent."""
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
    tape.position[_BIT] += length
    return value & mask


@hot_kernel
def _peek(tape: _Tape) -> np.uint64:
    """The next 64 bits."""
    word, used, rest = _place(tape)
    return tape.words[word] >> used | tape.words[word + 1] << np.uint64(1) << rest


@hot_kernel
def _place(tape: _Tape) -> tuple[int, np.uint64, np.uint64]:
    """The current word, its bits in use, and one less than the others, as no shift may be of 64."""
    bit = tape.position[_BIT]
    return min(bit >> 6, len(tape.words) - 2), np.uint64(bit & 63), np.uint64(~bit & 63)
