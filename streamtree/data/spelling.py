"""Matching categories and labels that are spelled differently and mean the same."""

import unicodedata
from collections.abc import Hashable, Iterable
from decimal import Decimal, InvalidOperation
from functools import lru_cache

UNSEEN = -1


def spelling(value: Hashable) -> str:
    """Return what "North", "NORTH" and "north." have in common."""
    return unicodedata.normalize("NFKC", str(value)).casefold().strip().rstrip(".")


class Matcher:
    """Finds a value among known ones: exactly, or else in another case or as an equal number.

    A value that could be several of the known ones matches none of them.

    >>> matcher = Matcher(["N", "S", "007"])
    >>> [matcher.code_of(value) for value in ("S", "n", 7, "north")]
    [1, 0, 2, -1]
    """

    def __init__(self, known: Iterable[Hashable]) -> None:
        self._known = list(known)
        self._exact = {value: code for code, value in enumerate(self._known)}
        self._by_meaning: dict[Hashable, int] = {}
        for code, meaning in enumerate(map(_meaning, self._known)):
            self._by_meaning[meaning] = UNSEEN if meaning in self._by_meaning else code

    def __len__(self) -> int:
        return len(self._known)

    def code_of(self, value: Hashable) -> int:
        """Return the position of `value` among the known values, or `UNSEEN`."""
        if value in self._exact:
            return self._exact[value]
        code = self._by_meaning.get(_meaning(value), UNSEEN)
        if code != UNSEEN and isinstance(value, str) and isinstance(known := self._known[code], str):
            # As texts, the codes "1.1" and "1.10" differ, although they are equal as numbers.
            return code if spelling(value) == spelling(known) else UNSEEN
        return code


@lru_cache(maxsize=1 << 12, typed=True)  # a growing model builds its matchers again and again
def _meaning(value: Hashable) -> Hashable:
    """Return what 1001, 1001.0 and "01001" have in common, as do True and "true"."""
    text = spelling(value)
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    return number if number.is_finite() else text
