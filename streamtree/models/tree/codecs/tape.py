"""A stream of bits that one kernel both writes and reads, so that the two directions cannot disagree.

To *transcode* is to write or to read, as the tape says. Each function here takes a value and returns one.
When writing, it returns the value that it wrote. When reading, it ignores the value and returns what it read.

docs/reference/wire.md specifies these codes. A node in another language must read the same bits, so in a
whole summary the choice of a code may depend only on integers that were sent before it.
"""

import math
from typing import NamedTuple

import numpy as np

from streamtree._jit.intrinsics import trailing_zeros
from streamtree._jit.kernels import hot_kernel, lean_kernel
from streamtree.models.messages import MalformedMessage

_MOST_WORDS_A_NUMBER = 4
# No real sum is larger, and kernels can square and add such numbers without overflow.
_LARGEST_NUMBER = 1e150
_MOST_EXPONENT = 400
_MOST_UNARY = 4
# Every integer on a tape has at most this many bits after its first, so a float holds it exactly.
_MOST_BITS = 52
# The cap on a rounded multiple, so that every one fits a code, whatever a neighbour has sent.
_MOST_STEPS = 2.0**48


class Tape(NamedTuple):
    """Bits that are being written or read. A reader never goes outside them, whatever they hold."""

    writing: bool
    words: np.ndarray  # of 64 bits, the lowest first, and one to spare
    position: np.ndarray  # one number: the next bit


def writer(n_numbers: int) -> Tape:
    """Return an empty tape with room for this many numbers."""
    words = np.empty(n_numbers * _MOST_WORDS_A_NUMBER + 4, np.uint64)
    words[0] = 0
    return Tape(True, words, np.zeros(1, np.int64))


def written(tape: Tape) -> bytes:
    """Return the bytes that have been written to a tape."""
    return tape.words.view(np.uint8)[: (tape.position.item() + 7) // 8].tobytes()


def reader(payload: bytes) -> Tape:
    """Return a tape that reads a payload."""
    words = np.frombuffer(bytearray(payload) + bytes(16 - len(payload) % 8), np.uint64)
    return Tape(False, words, np.zeros(1, np.int64))


def check_read(tape: Tape, payload: bytes, numbers: np.ndarray) -> None:
    """Raise `MalformedMessage` unless the whole payload was read, and gave numbers of a sane size."""
    if (tape.position.item() + 7) // 8 != len(payload):
        raise MalformedMessage("the counts are cut short, or not those that were asked for")
    if _count_wild(numbers.ravel()):
        raise MalformedMessage("a count is out of range")


@lean_kernel
def _count_wild(numbers: np.ndarray) -> int:
    """Count the numbers that are too large, or NaN."""
    n_wild = 0
    for place in range(len(numbers)):
        n_wild += not abs(numbers[place]) < _LARGEST_NUMBER
    return n_wild


@hot_kernel
def refuse(tape: Tape) -> None:
    """Mark a payload as invalid, by moving the reader past its end. `check_read` then raises."""
    if not tape.writing:
        tape.position[0] += 64 * len(tape.words)


@lean_kernel
def series(tape: Tape, values: np.ndarray, expected: int) -> None:
    """Transcode some counts. The code's order follows a running mean, which starts at `expected`."""
    for place in range(len(values)):
        value = natural(tape, int(values[place]), order_for(expected))
        expected = (expected + value) >> 1
        values[place] = value


@lean_kernel
def in_steps(tape: Tape, values: np.ndarray, place: int, step: float, order: int) -> None:
    """Transcode one of the `values` as a whole multiple of `step`. The writer's stays as it is."""
    multiple = signed(tape, values[place] / step, order)
    if not tape.writing:
        values[place] = step * multiple


@hot_kernel
def capped(multiple: float) -> float:
    """Hold a multiple within what a code can take. NaN goes to an end too."""
    return multiple if abs(multiple) < _MOST_STEPS else math.copysign(_MOST_STEPS, multiple)


@lean_kernel
def signed(tape: Tape, value: float, order: int) -> float:
    """Transcode an integer in zigzag code: 0, -1, 1, -2 become 0, 1, 2, 3."""
    number = int(np.rint(capped(float(value))))
    folded = natural(tape, (number << 1) ^ (number >> 63), order)
    return float((folded >> 1) ^ -(folded & 1))


@lean_kernel
def magnitude(tape: Tape, value: float) -> float:
    """Transcode the power of two nearest to a number, or 0 if the number is negligible."""
    if not flag(tape, value > 1e-60):
        return 0.0
    return power_of_two(tape, value * math.sqrt(2.0), 0)


@lean_kernel
def power_of_two(tape: Tape, value: float, usual_exponent: int) -> float:
    """Transcode the greatest power of two that is at most a positive number."""
    exponent = min(max(top_bit(value), -_MOST_EXPONENT), _MOST_EXPONENT)
    exponent = usual_exponent + int(signed(tape, exponent - usual_exponent, 2))
    if abs(exponent) > _MOST_EXPONENT:
        refuse(tape)
        return 1.0
    return np.int64((exponent + 1023) << 52).view(np.float64)


@hot_kernel
def flag(tape: Tape, value: bool) -> bool:
    """Transcode one bit."""
    return field(tape, int(value), 1) == 1


@hot_kernel
def natural(tape: Tape, value: int, order: int) -> int:
    """Transcode a non-negative integer in Exp-Golomb code of the given order.

    The code has a zero for each bit of `value + 2**order` beyond `order + 1`, and then that sum itself.
    """
    if tape.writing and value < 0:
        raise ValueError("these sums cannot be sent: a count is negative, or bins hold more than their class")
    shifted = value + (1 << order)
    # The added bit ends the run of zeros even in a payload that has none.
    zeros = top_bit(shifted) - order if tape.writing else trailing_zeros(_peek(tape) | np.uint64(1 << 63))
    if not tape.writing and order + zeros > _MOST_BITS:
        refuse(tape)
        return 0
    field(tape, 1 << zeros, zeros + 1)
    return (1 << order + zeros) + field(tape, shifted, order + zeros) - (1 << order)


@hot_kernel
def rice(tape: Tape, value: int, order: int) -> int:
    """Transcode a non-negative integer in Rice code, which is shorter than `natural` near `2**order`.

    The quotient by `2**order` is written in unary, and then the remainder. A large quotient is `natural`.
    """
    quotient = value >> order
    zeros = min(quotient, _MOST_UNARY) if tape.writing else trailing_zeros(_peek(tape) | np.uint64(1 << 52))
    if zeros < _MOST_UNARY:
        # Each call must wait for the position that the last one left, so one call takes both parts.
        both = field(tape, (value << 1 | 1) << zeros, zeros + 1 + order)
        return (zeros << order) + (both >> zeros + 1)
    field(tape, 0, _MOST_UNARY)
    quotient = _MOST_UNARY + natural(tape, quotient - _MOST_UNARY, 0)
    if quotient >> _MOST_BITS - order:
        refuse(tape)
    return (quotient << order) + field(tape, value, order)


@hot_kernel
def order_for(count: int) -> int:
    """Return the order of the code that suits a count of about this size: its top bit's place, or 0."""
    return top_bit(count | 1)


@hot_kernel
def top_bit(number: float) -> int:
    """Return the floor of a number's logarithm to base 2, read from its floating-point exponent."""
    return int(np.float64(number).view(np.int64) >> 52) - 1023


@hot_kernel
def field(tape: Tape, value: int, length: int) -> int:
    """Transcode the low `length` bits of an integer."""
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
    """Return the next 64 bits, without moving on."""
    word, used, rest = _place(tape)
    return tape.words[word] >> used | tape.words[word + 1] << np.uint64(1) << rest


@hot_kernel
def _place(tape: Tape) -> tuple[int, np.uint64, np.uint64]:
    """Return the current word's index, its used bits, and its free bits less one, as a shift must be < 64."""
    bit = tape.position[0]
    return min(bit >> 6, len(tape.words) - 2), np.uint64(bit & 63), np.uint64(~bit & 63)
