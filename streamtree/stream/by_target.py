"""Choosing, at compile time, between a step's version for classes and its version for numbers."""

from collections.abc import Callable
from typing import Any

from numba import types

from streamtree._jit.kernels import chosen_by_types


def by_target(for_classes: Callable[..., Any], for_numbers: Callable[..., Any]) -> Callable[..., Any]:
    """Return a hot kernel that calls one of two functions, chosen by the type of its first argument.

    That argument is an array of targets, or a named tuple with a `label`. Class codes are integers, and
    numbers are floats. The function that is not chosen is not compiled, and costs no time.
    """

    def step(first: Any, *others: Any) -> Any:
        is_number = isinstance(first.label, float) if hasattr(first, "label") else first.dtype.kind == "f"
        return (for_numbers if is_number else for_classes)(first, *others)

    def choose(*arguments: Any) -> Callable[..., Any]:
        first = arguments[0]
        target = first.dtype if isinstance(first, types.Array) else first[first.fields.index("label")]
        return for_numbers if isinstance(target, types.Float) else for_classes

    return chosen_by_types(step, choose)
