"""Run tasks on threads. Results come in order, memory stays bounded, and Ctrl-C interrupts the wait."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def spans(total: int, size: int) -> list[slice]:
    """Cut `range(total)` into slices of length `size`, or 1 if `size` is less. The last may be shorter."""
    size = max(size, 1)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def on_threads(work: Callable[[Task], Result], tasks: Sequence[Task], n_jobs: int | None) -> Iterator[Result]:
    """Yield `work(task)` for each task in order, using `n_jobs` threads. A failure cancels waiting tasks."""
    n_threads = min(_count_threads(n_jobs), len(tasks)) if len(tasks) > 1 and n_jobs != 1 else 1
    if n_threads == 1:
        yield from map(work, tasks)
        return
    pool = ThreadPoolExecutor(n_threads)
    try:
        yield from map_lazily(pool, work, tasks, ahead=2 * n_threads + 1)
    finally:
        pool.shutdown(cancel_futures=True)


def _count_threads(n_jobs: int | None) -> int:
    if n_jobs is None and "joblib" not in sys.modules:
        return 1  # so no `parallel_config` can have asked for more, and the import is spared
    from joblib import effective_n_jobs

    return effective_n_jobs(n_jobs)


def map_lazily(
    pool: ThreadPoolExecutor, work: Callable[[Task], Result], tasks: Iterable[Task], ahead: int
) -> Iterator[Result]:
    """Yield results as `pool.map` does, but submit at most `ahead` tasks beyond the results yielded."""
    running: deque[Future[Result]] = deque()
    for task in tasks:
        running.append(pool.submit(work, task))
        if len(running) >= ahead:
            yield _result(running.popleft())
    while running:
        yield _result(running.popleft())


def _result(future: Future[Result]) -> Result:
    # Once polars is imported, Ctrl-C no longer breaks a wait that has no time-out.
    while not wait([future], timeout=0.2).done:
        pass
    return future.result()
