"""Numbers and lists in words, as messages and pages give them."""

from collections.abc import Iterable


def number(value: float) -> str:
    """`value` with commas between thousands, and one decimal unless that is zero."""
    return f"{value:,.1f}".removesuffix(".0")


def counted(count: float, noun: str) -> str:
    """A count and its noun, such as "1 row" or "1,200 rows"."""
    return f"{number(count)} {noun}" + "s" * (count != 1)


def listed(values: Iterable[object], most: int = 8, *, quoted: bool = True) -> str:
    """The first `most` values, and how many more there are.

    >>> listed("abcd", 2)
    "'a', 'b' and 2 more"
    >>> listed("ab", quoted=False)
    'a, b'
    """
    words = [repr(value) if quoted else str(value) for value in values]
    shown = ", ".join(words[:most])
    return shown if len(words) <= most else f"{shown} and {len(words) - most:,} more"
