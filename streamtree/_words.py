"""Format numbers and lists for messages and reports."""

from collections.abc import Iterable


def number(value: float) -> str:
    """Format a number with commas between thousands, and one decimal unless that is zero."""
    return f"{value:,.1f}".removesuffix(".0")


def counted(count: float, noun: str) -> str:
    """Return a count and its noun, such as "1 row" or "1,200 rows"."""
    return f"{number(count)} {noun}" + "s" * (count != 1)


def listed(values: Iterable[object], most: int = 8, *, quoted: bool = True) -> str:
    """List the first `most` values, and say how many more there are.

    >>> listed("abcd", 2)
    "'a', 'b' and 2 more"
    >>> listed("ab", quoted=False)
    'a, b'
    """
    words = [repr(value) if quoted else str(value) for value in values]
    shown = ", ".join(words[:most])
    return shown if len(words) <= most else f"{shown} and {len(words) - most:,} more"


def digits(value: float, significant: int = 4) -> str:
    """Format a number to `significant` digits, as in `2.210`. Only tiny or huge ones get an exponent."""
    if not value:
        return "0"
    rounded = f"{value:.{significant - 1}e}"
    if not 1e-4 <= abs(value) < 1e7:
        return rounded
    exponent = int(rounded.partition("e")[2])
    return f"{float(rounded):,.{max(significant - 1 - exponent, 0)}f}"
