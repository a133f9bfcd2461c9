"""Running a job as Dask tasks. Dask schedules them, moves and spills their data, and reruns lost ones."""

import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
from distributed import Client, Future, as_completed

from streamtree.shuffle.job import Job, JobResult, Progress, SideOutput, join_tables, size_of

_TASKS_AT_ONCE = 32  # in one message to the scheduler, which costs far less than a message for each


class _MapOutput(NamedTuple):
    """The output of one map task. It stays on its worker, and each reducer fetches its own piece."""

    by_partition: list[list[pa.RecordBatch]]
    side_outputs: list[Any]
    size_bytes: int


def _place(client: Client, value: Any) -> Future:
    """Put `value` on the cluster, for any number of tasks to use.

    It is the result of a task, which Dask can run again. Data from `scatter` would be lost with its worker.
    """
    return _submit(client, "share", partial(_identity, value))


def run_on_cluster(
    job: Job, blocks: Iterable[Any], shared: Sequence[Any], client: Client, progress: Progress
) -> JobResult:
    """Run a job on Dask. Only the side outputs and the reducers' results come back to this process."""
    placed_job = _place(client, job)
    placed_shared = [_place(client, value) for value in shared]
    mapped = _submit_each(client, "map", _map_task, blocks, placed_job, *placed_shared)
    reports = client.map(_report, mapped, pure=False)
    reduced = []
    pieces = []
    for partition in range(job.partitions):
        # Each piece is a task of its own, so that a reducer fetches its part of a map output and no more.
        pieces = client.map(partial(_piece, partition), mapped, key=_new_key("piece"), pure=False)
        reduced.append(_submit(client, "reduce", _reduce_task, placed_job, *pieces))
    try:
        for done, report in enumerate(as_completed(reports, loop=client.loop), start=1):
            if report.status != "finished":
                report.result()
            progress(done)
        table = join_tables(client.gather(reduced))
        gathered = client.gather(reports)
    finally:
        # A traceback would keep the futures alive, and the cluster at work on a job that has failed.
        for future in (*reduced, *reports, *pieces, *mapped):
            future.release()
    side_outputs = [value for values, _ in gathered for value in values]
    return JobResult(table, side_outputs, sum(size_bytes for _, size_bytes in gathered))


def run_tasks_on_cluster(
    work: Callable[..., Any], tasks: Sequence[Any], shared: Sequence[Any], client: Client, progress: Progress
) -> list[Any]:
    """Run tasks on Dask. Each result is fetched as it comes, and then forgotten by the cluster."""
    placed_shared = [_place(client, value) for value in shared]
    futures = _submit_each(client, "task", work, tasks, *placed_shared)
    results = {}
    try:
        for finished in as_completed(futures, loop=client.loop).batches():
            for future, result in zip(finished, client.gather(finished), strict=True):
                results[future.key] = result
                future.release()
                progress(len(results))
    finally:
        for future in futures:
            future.release()
    return [results[future.key] for future in futures]


def _submit(client: Client, name: str, task: Callable[..., Any], *arguments: Any) -> Future:
    with _large_graphs_allowed():
        return client.submit(task, *arguments, key=_new_key(name))


def _submit_each(
    client: Client, name: str, work: Callable[..., Any], items: Iterable[Any], *shared: Future
) -> list[Future]:
    """Submit `work(item, *shared)` for each item."""
    # Inside a `partial`, an item is safe from Dask's search of arguments for keys and nested tasks.
    calls = (partial(work, item) for item in items)
    futures = []
    while some := list(islice(calls, _TASKS_AT_ONCE)):
        keys = [_new_key(name) for _ in some]
        with _large_graphs_allowed():
            futures += client.map(_call, some, *([value] * len(some) for value in shared), key=keys)
    return futures


def _new_key(name: str) -> str:
    """Return a unique key, so that Dask never mistakes one task for another."""
    return f"{name}-{uuid.uuid4().hex}"


@contextmanager
def _large_graphs_allowed() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _call(task: Callable[..., Any], *arguments: Any) -> Any:
    return task(*arguments)


def _identity(value: Any) -> Any:
    return value


def _map_task(block: Any, job: Job, *shared: Any) -> _MapOutput:
    by_partition: list[list[pa.RecordBatch]] = [[] for _ in range(job.partitions)]
    side_outputs = []
    size_bytes = 0
    for output in job.map(block, shared):
        if isinstance(output, SideOutput):
            side_outputs.append(output.value)
            continue
        size_bytes += size_of(output)
        for partition, batch in output.items():
            by_partition[partition].append(batch)
    return _MapOutput(by_partition, side_outputs, size_bytes)


def _report(output: _MapOutput) -> tuple[list[Any], int]:
    """Return what the driver needs from a map task: its side outputs, and the bytes that it shuffles."""
    return output.side_outputs, output.size_bytes


def _piece(partition: int, output: _MapOutput) -> list[pa.RecordBatch]:
    return output.by_partition[partition]


def _reduce_task(job: Job, *pieces: list[pa.RecordBatch]) -> pa.Table | None:
    # Buffers come off the wire at any address, and Arrow's `group_by` warns of each that is not aligned.
    memory = pa.default_cpu_memory_manager()
    return job.reduce(batch.copy_to(memory) for piece in pieces for batch in piece)
