"""What happens on the way into a kernel: one array type for each argument, and threads."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike


def frozen(values: Any, dtype: DTypeLike | None = None) -> np.ndarray:
    """A read-only, C-contiguous view. Numba compiles anew for writable arrays, and any can be read-only."""
    array = np.ascontiguousarray(values, dtype)
    view = array.view() if array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view


def frozen_fields(fields: Any) -> Any:
    """A named tuple with each of its arrays frozen."""
    return fields._make(frozen(field) if isinstance(field, np.ndarray) else field for field in fields)
