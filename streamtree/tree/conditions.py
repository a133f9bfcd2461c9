"""The tests at a tree's branches, as plain data that can be printed, drawn or compiled."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True)
class NumericSplit:
    """Values up to `threshold` go left. An infinite threshold separates present values from missing ones."""

    feature: int
    threshold: float
    missing_left: bool


@dataclass(frozen=True)
class CategoricalSplit:
    """The categories with these `codes` go left. All others go right, and so do unknown ones."""

    feature: int
    codes: tuple[int, ...]
    missing_left: bool


class Relation(StrEnum):
    """How a condition compares a feature with its operand. Each value is the text that rules print."""

    AT_MOST = "<="
    ABOVE = ">"
    EQUAL = "="
    NOT_EQUAL = "!="
    IN = "in"
    NOT_IN = "not in"
    PRESENT = "is present"
    MISSING = "is missing"


@dataclass(frozen=True)
class Condition:
    """One side of a split, in the names of the data: what holds for the rows that go that way.

    >>> print(Condition("wind", Relation.IN, categories=("N", "S"), or_missing=True))
    wind in {N, S} or missing
    """

    feature: Hashable
    relation: Relation
    threshold: float | None = None  # with AT_MOST and ABOVE
    categories: tuple[Hashable, ...] = ()  # one with EQUAL and NOT_EQUAL; any number with IN and NOT_IN
    or_missing: bool = False

    @property
    def operand(self) -> str:
        """The threshold or the categories as text, which is empty for PRESENT and MISSING."""
        if self.threshold is not None:
            # A large number keeps three decimals, as clock times differ only in their last digits.
            digits = min(max(8, len(f"{abs(self.threshold):.0f}") + 3), 16)
            return f"{self.threshold:.{digits}g}"
        names = ", ".join(map(str, self.categories))
        return f"{{{names}}}" if self.relation in (Relation.IN, Relation.NOT_IN) else names

    def __str__(self) -> str:
        words = [str(self.feature), self.relation.value]
        if self.relation not in (Relation.PRESENT, Relation.MISSING):
            words.append(self.operand)
        if self.or_missing:
            words.append("or missing")
        return " ".join(words)
