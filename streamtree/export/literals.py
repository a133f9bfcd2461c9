"""Text, numbers and arrays as C source, in plain ASCII."""

import math
import string
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

# The bytes that need no escape. A quote or backslash acts in a string, `?` in a trigraph, `*` in a comment.
_PLAIN_BYTES = frozenset(f"{string.ascii_letters}{string.digits} {string.punctuation}".encode()) - set(
    b'"\\?*'
)
_UNSIGNED_TYPES = {1: "unsigned char", 2: "unsigned short", 4: "unsigned int"}
_LINE_LENGTH = 110
# On an AVR an array must be under 32 kB, so a longer one is cut into pieces of this many items.
PIECE_ITEMS = 2_048


def text_literal(value: object) -> str:
    r"""Return a value's text as a UTF-8 string literal, which is also safe within a comment.

    >>> print(text_literal("°C */"))
    "\302\260C \052/"
    """
    encoded = str(value).encode(errors="backslashreplace")
    # An octal escape ends after three digits, whereas a hexadecimal one would swallow those that follow.
    return '"' + "".join(chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in encoded) + '"'


def float_literal(value: float) -> str:
    """Return the shortest literal for the nearest float32.

    >>> float_literal(4.35), float_literal(-math.inf)
    ('4.35f', '-INFINITY')
    """
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f"


class Array(NamedTuple):
    """A constant array, ready for its declaration."""

    type: str
    literals: list[str]
    item_bytes: int

    @classmethod
    def of_floats(cls, values: Sequence[float]) -> "Array":
        return cls("float", list(map(float_literal, values)), 4)

    @classmethod
    def of_doubles(cls, values: Sequence[float]) -> "Array":
        literals = [float_literal(value) if math.isinf(value) else repr(float(value)) for value in values]
        return cls("double", literals, 8)

    @classmethod
    def of_unsigned(cls, values: Sequence[int]) -> "Array":
        """Return an array of the narrowest type that holds the values."""
        width = np.min_scalar_type(max(values)).itemsize
        return cls(_UNSIGNED_TYPES[width], list(map(str, values)), width)

    @property
    def n_bytes(self) -> int:
        return self.item_bytes * len(self.literals)

    @property
    def items(self) -> str:
        """The items, as indented lines."""
        return _lines(self.literals)

    @property
    def pieces(self) -> list[str]:
        """The same, for each `PIECE_ITEMS` of them."""
        starts = range(0, len(self.literals), PIECE_ITEMS)
        return [_lines(self.literals[start : start + PIECE_ITEMS]) for start in starts]


def _lines(items: Iterable[str]) -> str:
    """Join an array's items into indented lines that fit the line length."""
    lines = []
    line = ""
    for item in items:
        if len(line) + len(item) > _LINE_LENGTH - 6:
            lines.append(line.rstrip())
            line = ""
        line += f"{item}, "
    return textwrap.indent("\n".join([*lines, line.rstrip()]), "    ")
