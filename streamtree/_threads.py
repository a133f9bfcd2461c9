"""Work on threads that holds few results at once, and that Ctrl-C stops."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def map_lazily(
    pool: ThreadPoolExecutor, work: Callable[[Task], Result], tasks: Iterable[Task], ahead: int
) -> Iterator[Result]:
    """Like `pool.map`, which would draw every task of a generator into memory at once."""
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
