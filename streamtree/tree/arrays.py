"""What happens on the way into a kernel: one array type for each argument, and threads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import DTypeLike

from streamtree._threads import Result, Task, map_lazily


def frozen(values: Any, dtype: DTypeLike | None = None) -> np.ndarray:
    """A read-only, C-contiguous view. Numba compiles anew for writable arrays, and any can be read-only."""
    array = np.ascontiguousarray(values, dtype)
    view = array.view() if array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view


def frozen_fields(fields: Any) -> Any:
    """A named tuple with each of its arrays frozen."""
    return fields._make(frozen(field) if isinstance(field, np.ndarray) else field for field in fields)


def spans(total: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def on_threads(work: Callable[[Task], Result], tasks: Sequence[Task], n_jobs: int | None) -> Iterator[Result]:
    """The results in order. Few tasks run ahead, so memory stays bounded and Ctrl-C is quick."""
    n_threads = min(effective_n_jobs(n_jobs), len(tasks)) if len(tasks) > 1 else 1
    if n_threads == 1:
        yield from map(work, tasks)
        return
    pool = ThreadPoolExecutor(n_threads)
    try:
        yield from map_lazily(pool, work, tasks, ahead=2 * n_threads + 1)
    finally:
        pool.shutdown(cancel_futures=True)
