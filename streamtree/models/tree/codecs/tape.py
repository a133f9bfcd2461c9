"""Bits, for kernels that both write and read, so that the two directions cannot disagree.

Each step is given a value and returns one: when writing it returns what it was given, and when reading,
what is on the tape.
"""

import math
from typing import NamedTuple

import numpy as np

from streamtree._jit.intrinsics import trailing_zeros
from streamtree._jit.kernels import hot_kernel, lean_kernel
from streamtree.models.messages import MalformedMessage
from streamtree.stream.leaves.layout import unsigned

_MOST_WORDS_A_NUMBER = 4
# No honest sum is larger, and kernels can square and add these without overflow.
_LARGEST_NUMBER = 1e150
_MOST_EXPONENT = 300.0


class Tape(NamedTuple):
    """Bits that are being written or read. A reader never goes outside them, whatever they hold."""

    writing: bool
    words: np.ndarray  # of 64 bits, the lowest first, and one to spare
    position: np.ndarray  # one number: the next bit


def writer(n_numbers: int) -> Tape:
    words = np.empty(n_numbers * _MOST_WORDS_A_NUMBER + 4, np.uint64)
    words[0] = 0
    return Tape(True, words, np.zeros(1, np.int64))


def written(tape: Tape) -> bytes:
    return tape.words.view(np.uint8)[: (tape.position.item() + 7) // 8].tobytes()


def reader(payload: bytes) -> Tape:
    words = np.frombuffer(bytearray(payload) + bytes(16 - len(payload) % 8), np.uint64)
    return Tape(False, words, np.zeros(1, np.int64))


def check_read(tape: Tape, payload: bytes, numbers: np.ndarray) -> None:
    """Refuse a payload that is not just as long as what was read from it, or that gave wild numbers."""
    if (tape.position.item() + 7) // 8 != len(payload):
        raise MalformedMessage("the counts are cut short, or not those that were asked for")
    if _count_wild(numbers.ravel()):
        raise MalformedMessage("a count is out of range")


@lean_kernel
def _count_wild(numbers: np.ndarray) -> int:
    """NaN counts too."""
    n_wild = 0
    for place in range(len(numbers)):
        n_wild += not abs(numbers[place]) < _LARGEST_NUMBER
    return n_wild


@hot_kernel
def refuse(tape: Tape) -> None:
    """A reader has met nonsense. It skips past the end, which `check_read` then finds."""
    if not tape.writing:
        tape.position[0] += 64 * len(tape.words)


@lean_kernel
def series(tape: Tape, values: np.ndarray, stride: int, expected: float) -> float:
    """Transcode every `stride`-th count, and return their sum. The code's order follows the counts."""
    total = 0.0
    for place in range(0, len(values), stride):
        value = natural(tape, int(values[unsigned(place)]), min(top_bit(max(expected + 0.5, 1.0)), 52))
        expected = 0.6 * expected + 0.4 * value
        values[unsigned(place)] = value
        total += value
    return total


@lean_kernel
def signed(tape: Tape, value: float, order: int) -> float:
    """Zigzag coding: 0, -1, 1, -2 become 0, 1, 2, 3."""
    number = int(np.rint(value))
    folded = natural(tape, (number << 1) ^ (number >> 63), order)
    return float((folded >> 1) ^ -(folded & 1))


@lean_kernel
def magnitude(tape: Tape, value: float) -> float:
    """The power of two nearest to a number, or 0 for one that is next to nothing."""
    if not natural(tape, int(value > 1e-60), 0):
        return 0.0
    exponent = signed(tape, top_bit(value * math.sqrt(2.0)) if tape.writing else 0.0, 1)
    return 2.0 ** min(max(exponent, -_MOST_EXPONENT), _MOST_EXPONENT)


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
    tape.position[0] += length
    return value & mask


@hot_kernel
def _peek(tape: Tape) -> np.uint64:
    """The next 64 bits."""
    word, used, rest = _place(tape)
    return tape.words[word] >> used | tape.words[word + 1] << np.uint64(1) << rest


@hot_kernel
def _place(tape: Tape) -> tuple[int, np.uint64, np.uint64]:
    """The current word, its bits in use, and one less than the others, as no shift may be of 64."""
    bit = tape.position[0]
    return min(bit >> 6, len(tape.words) - 2), np.uint64(bit & 63), np.uint64(~bit & 63)
