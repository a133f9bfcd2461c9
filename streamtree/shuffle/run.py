"""The entry points, which hand a job to its executor."""

import sys
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any

import pyarrow as pa

from streamtree._errors import InputError
from streamtree.shuffle.job import Job, JobResult, Progress
from streamtree.shuffle.local import LocalExecutor, run_locally, run_tasks_locally


def map_reduce(
    blocks: Iterable[Any],
    mapper: Callable[..., Any],
    reducer: Callable[[pa.Table], pa.Table | pa.RecordBatch],
    *,
    key: str | Sequence[str],
    partitions: int = 8,
    shared: Sequence[Any] = (),
    executor: Any = None,
    progress: Progress | None = None,
) -> JobResult:
    """Map each block to records, bring equal keys together, and reduce each partition.

    Args:
        blocks: The inputs, one for each map task.
        mapper: Called as `mapper(block, *shared)`. It returns an Arrow record batch or table, or yields any
            number of those and of `SideOutput`s.
        reducer: Called with a table of all records of one partition, which holds many keys and must fit in
            memory. Records come in the order of their blocks on every executor. It returns a table.
        key: The column, or columns, by whose hash the records are partitioned.
        partitions: The number of reduce tasks.
        shared: Values that every mapper gets. On a cluster, each travels once to each worker.
        executor: A `LocalExecutor` or a `distributed.Client`. By default the job runs on one thread.
        progress: A function that is called with the number of blocks mapped so far.

    Returns:
        A `JobResult`, with the reducers' tables joined and the mappers' side outputs.

    Examples:
        >>> import pyarrow as pa
        >>> def words(line):
        ...     return pa.table({"word": line.split()})
        >>> def count(records):
        ...     return records.group_by("word", use_threads=False).aggregate([([], "count_all")])
        >>> map_reduce(["a b a", "b a"], words, count, key="word").table.sort_by("word").to_pydict()
        {'word': ['a', 'b'], 'count_all': [3, 2]}
    """
    if not isinstance(partitions, Integral) or partitions < 1:
        raise InputError(f"partitions must be a whole number of at least 1, not {partitions!r}")
    job = Job(mapper, reducer, (key,) if isinstance(key, str) else tuple(key), int(partitions))
    progress = progress or (lambda done: None)
    executor = choose_executor(executor)
    if isinstance(executor, LocalExecutor):
        return run_locally(job, blocks, shared, executor, progress)
    from streamtree.shuffle.cluster import run_on_cluster

    return run_on_cluster(job, blocks, shared, executor, progress)


def run_tasks(
    work: Callable[..., Any],
    tasks: Sequence[Any],
    executor: Any,
    progress: Progress | None = None,
    shared: Sequence[Any] = (),
) -> list[Any]:
    """Run `work(task, *shared)` for each task on the executor, and return the results in order."""
    progress = progress or (lambda done: None)
    if isinstance(executor, LocalExecutor):
        return run_tasks_locally(work, tasks, shared, executor, progress)
    from streamtree.shuffle.cluster import run_tasks_on_cluster

    return run_tasks_on_cluster(work, tasks, shared, executor, progress)


def choose_executor(executor: Any, n_jobs: int | None = None) -> Any:
    """Check an `executor` argument and return it. None stands for `n_jobs` local threads."""
    if executor is None:
        return LocalExecutor(n_jobs)
    # Whoever holds a client has imported Dask, which is optional and slow to import.
    dask = sys.modules.get("distributed")
    if isinstance(executor, LocalExecutor) or (dask is not None and isinstance(executor, dask.Client)):
        return executor
    raise InputError(f"executor must be a LocalExecutor or a distributed.Client, not {executor!r}")
