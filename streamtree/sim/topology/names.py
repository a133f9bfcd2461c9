"""Ordering the nodes' names, and matching one name across a data file, a graph and a matrix."""

import re
from collections.abc import Hashable, Iterable, Sequence

from streamtree._errors import InputError

_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0*)?")


def in_natural_order(names: Iterable[Hashable]) -> tuple[Hashable, ...]:
    """Sort as people do, with s2 before s10. The order is the same for numbers and for their text."""
    by_text: dict[str, Hashable] = {}
    for name in names:
        if (other := by_text.setdefault(str(name), name)) != name:
            raise InputError(f"The nodes {other!r} and {name!r} have the same name as text. Rename one.")
    return tuple(by_text[text] for text in sorted(by_text, key=natural_key))


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Return a sort key in which runs of digits compare as numbers, and case is ignored."""
    parts = re.split(r"(\d{1,18})", text.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], text


def find_names(wanted: Iterable[Hashable], names: Sequence[Hashable]) -> list[int | None]:
    """Return the index in `names` of each wanted name, or None where it is absent.

    Equal text matches first. Failing that, letter case and the spelling of a whole number (7, 007, 7.0) are
    set aside, if that leaves a single candidate.
    """
    exact = {str(name): i for i, name in enumerate(names)}
    texts = [str(name) for name in wanted]
    taken = set(texts)
    loose: dict[str, int | None] = {}
    for text, i in exact.items():
        if text not in taken:
            key = _loosely(text)
            loose[key] = None if key in loose else i
    return [exact[text] if text in exact else loose.pop(_loosely(text), None) for text in texts]


def _loosely(text: str) -> str:
    """Return a name without its case, or a whole number without its padding: "007" and "7.0" give "7"."""
    text = text.strip().casefold()
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text
