"""Giving each argument of a kernel one array type, so that the kernel is compiled only once."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike


def read_only(values: Any, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return a read-only, C-contiguous view, copying only if that is needed.

    Numba compiles separately for writable and read-only arrays, and only the latter can stand for both.
    """
    array = np.ascontiguousarray(values, dtype)
    view = array.view() if array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view


def read_only_fields(fields: Any) -> Any:
    """Return a copy of a named tuple in which each array is `read_only`."""
    return fields._make(read_only(field) if isinstance(field, np.ndarray) else field for field in fields)
