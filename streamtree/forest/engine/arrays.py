"""One array type for each argument of a kernel, so that it is compiled once."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike


def read_only(values: Any, dtype: DTypeLike | None = None) -> np.ndarray:
    """A read-only, C-contiguous view. Numba compiles anew for writable arrays, and any can be read-only."""
    array = np.ascontiguousarray(values, dtype)
    view = array.view() if array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view


def read_only_fields(fields: Any) -> Any:
    """A copy of a named tuple in which each array is `read_only`."""
    return fields._make(read_only(field) if isinstance(field, np.ndarray) else field for field in fields)
