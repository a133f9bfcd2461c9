"""Splitting a large kernel into small functions at no cost.

Numba counts references to each array at each call, atomically. In a tree grower, whose calls pass dozens
of arrays for a few rows' work, that is two thirds of the time. Code that allocates nothing needs none of it.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def step(function: Function) -> Function:
    """A part of a kernel, pasted into it by LLVM and cached with it. From Python it runs uncompiled."""
    return register_jitable(forceinline=True, error_model="numpy")(function)


def borrowing(compiled: Function) -> Function:
    """Turn off reference counting in a kernel and its steps, which then cannot make or return arrays."""
    cast(Any, compiled).targetoptions.update(_nrt=False, no_cfunc_wrapper=True)
    return compiled
