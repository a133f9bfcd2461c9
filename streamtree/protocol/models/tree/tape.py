"""Bits and floats, for kernels that both write and read, so that the two directions cannot disagree.

Each step is given a value and returns one: when writing it returns what it was given, and when reading,
what is on the tape.
"""

from typing import NamedTuple

import numpy as np

from streamtree._intrinsics import trailing_zeros
from streamtree._kernel import hot_kernel, lean_kernel
from streamtree.stream.leaves.layout import unsigned

# The entries of a tape's `position`.
_BIT, _FLOAT = range(2)


class Tape(NamedTuple):
    """Bits and floats that are being written or read."""

    writing: bool
    whole: bool  # counts go into the bits as integers, and not among the floats
    words: np.ndarray  # of 64 bits, the lowest first, and one to spare
    floats: np.ndarray
    position: np.ndarray


@lean_kernel
def series(tape: Tape, values: np.ndarray, stride: int, expected: float) -> float:
    """Transcode every `stride`-th value, and return their sum."""
    total = 0.0
    next_float = tape.position[_FLOAT]
    for place in range(0, len(values), stride):
        value = values[unsigned(place)]
        if tape.whole:
            value = natural(tape, int(value), top_bit(max(expected + 0.5, 1.0)))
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


@lean_kernel
def real(tape: Tape, value: float) -> float:
    """A 32-bit float. The writer gets it back rounded."""
    place = tape.position[_FLOAT]
    if place >= len(tape.floats):
        return 0.0
    if tape.writing:
        tape.floats[place] = value
    tape.position[_FLOAT] += 1
    return tape.floats[place]


@lean_kernel
def signed(tape: Tape, value: float, order: int) -> float:
    """Zigzag coding: 0, -1, 1, -2 become 0, 1, 2, 3."""
    number = int(np.rint(value))
    folded = natural(tape, (number << 1) ^ (number >> 63), order)
    return float((folded >> 1) ^ -(folded & 1))


@hot_kernel
def natural(tape: Tape, value: int, order: int) -> int:
    """Exp-Golomb: a zero for each bit that `value + 2**order` has beyond `order + 1`, then that number."""
    if tape.writing and value < 0:
        raise ValueError("these sums cannot be sent: a count is negative, or bins hold more than their class")
    shifted = value + (1 << order)
    # The added bit ends the run of zeros even in a payload that has none.
    zeros = top_bit(shifted) - order if tape.writing else trailing_zeros(_peek(tape) | np.uint64(1 << 52))
    field(tape, 1 << zeros, zeros + 1)
    return (1 << order + zeros) + field(tape, shifted, order + zeros) - (1 << order)


@hot_kernel
def top_bit(number: float) -> int:
    """The floor of its logarithm to base 2, read from a float's exponent."""
    return int(np.float64(number).view(np.int64) >> 52) - 1023


@hot_kernel
def field(tape: Tape, value: int, length: int) -> int:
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
def _peek(tape: Tape) -> np.uint64:
    """The next 64 bits."""
    word, used, rest = _place(tape)
    return tape.words[word] >> used | tape.words[word + 1] << np.uint64(1) << rest


@hot_kernel
def _place(tape: Tape) -> tuple[int, np.uint64, np.uint64]:
    """The current word, its bits in use, and one less than the others, as no shift may be of 64."""
    bit = tape.position[_BIT]
    return min(bit >> 6, len(tape.words) - 2), np.uint64(bit & 63), np.uint64(~bit & 63)
