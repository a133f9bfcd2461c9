"""Check parameters against rules, each of which has a test and the wording of its error message."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from streamtree._errors import InputError
from streamtree._words import listed


class Allowed(NamedTuple):
    """The values that a parameter may take. Alternatives are joined with `|`."""

    test: Callable[[Any], bool]
    wording: str  # completes "name must be ..."

    def __or__(self, other: "Allowed") -> "Allowed":
        return Allowed(
            lambda value: self.test(value) or other.test(value), f"{self.wording}, or {other.wording}"
        )


def one_of(*options: str | bool | None) -> Allowed:
    """Allow any of these constants. An array or a number is refused before it is compared."""
    return Allowed(
        lambda value: isinstance(value, str | bool | np.bool_ | None) and value in options,
        listed(options),
    )


def whole(least: int) -> Allowed:
    """Allow whole numbers from `least` up."""
    return Allowed(
        lambda value: isinstance(value, Integral) and int(value) >= least, f"a whole number from {least}"
    )


def number(test: Callable[[Any], bool], wording: str) -> Allowed:
    """Allow real numbers that pass `test`, which is called only with real numbers."""
    return Allowed(lambda value: isinstance(value, Real) and test(value), wording)


def instance_of(kind: Any, wording: str) -> Allowed:
    """Allow instances of a class, or of a union of classes."""
    return Allowed(lambda value: isinstance(value, kind), wording)


def list_of(entries: Allowed, wording: str, most: float = np.inf) -> Allowed:
    """Allow a list or tuple of 1 to `most` entries, each of which `entries` allows."""

    def test(value: Any) -> bool:
        return isinstance(value, list | tuple) and 1 <= len(value) <= most and all(map(entries.test, value))

    return Allowed(test, wording)


NONE = one_of(None)
FLAG = one_of(True, False)
# As in scikit-learn, -2 is all cores but one, and so on.
N_JOBS = (
    number(lambda n: isinstance(n, Integral) and n != 0, "a count of threads, or -1 for all cores") | NONE
)


def check_parameters(values: Mapping[str, Any], allowed: Mapping[str, Allowed]) -> None:
    """Raise an InputError that names the first parameter whose value is not allowed."""
    for name, (test, wording) in allowed.items():
        if not test(values[name]):
            raise InputError(f"{name} must be {wording}; got {values[name]!r}")
