"""Running a job on threads of this process."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from joblib import effective_n_jobs

from streamtree._errors import InputError
from streamtree._parameters import N_JOBS, check_parameters
from streamtree._threads import map_lazily
from streamtree.shuffle.job import Job, JobResult, Progress, SideOutput, join_tables
from streamtree.shuffle.spill import SpillStore


@dataclass(frozen=True)
class LocalExecutor:
    """An executor that runs jobs on threads of this process.

    Args:
        n_jobs: The number of threads. None is one, and -1 is one for each core.
        memory_budget: The bytes of map output to hold in memory. The rest waits in Arrow IPC files, which are
            removed however the job ends.
        spill_dir: The folder under which those files go. By default it is the system's temporary folder.

    Examples:
        >>> import pyarrow as pa
        >>> from streamtree.shuffle import map_reduce
        >>> on_disk = LocalExecutor(n_jobs=2, memory_budget=0)
        >>> blocks = [pa.table({"id": [1, 2]})]
        >>> result = map_reduce(blocks, lambda block: block, lambda rows: rows, key="id", executor=on_disk)
        >>> result.spilled_bytes
        16
    """

    n_jobs: int | None = None
    memory_budget: int = 2**30
    spill_dir: str | Path | None = None

    def __post_init__(self) -> None:
        check_parameters(vars(self), {"n_jobs": N_JOBS})
        if not isinstance(self.memory_budget, Integral | float) or not self.memory_budget >= 0:
            raise InputError(f"memory_budget must be a count of bytes, not {self.memory_budget!r}")
        if self.spill_dir is not None and not Path(self.spill_dir).is_dir():
            raise InputError(f"spill_dir {str(self.spill_dir)!r} is not a folder")


def run_tasks_locally(
    work: Callable[..., Any],
    tasks: Sequence[Any],
    shared: Sequence[Any],
    executor: LocalExecutor,
    progress: Progress,
) -> list[Any]:
    """Run tasks on threads. When this returns or raises, no task is still running."""
    pool = ThreadPoolExecutor(effective_n_jobs(executor.n_jobs), thread_name_prefix="streamtree-shuffle")
    results = []
    try:
        for result in map_lazily(pool, lambda task: work(task, *shared), tasks, ahead=len(tasks)):
            results.append(result)
            progress(len(results))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def run_locally(
    job: Job, blocks: Iterable[Any], shared: Sequence[Any], executor: LocalExecutor, progress: Progress
) -> JobResult:
    """Run a job on threads. When this returns or raises, no task is running and no spilled file is left."""
    threads = effective_n_jobs(executor.n_jobs)
    store = SpillStore(executor.memory_budget, executor.spill_dir)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="streamtree-shuffle")
    stopped = threading.Event()
    map_outputs: list[Any] = []
    side_outputs = []

    def map_task(block: Any) -> list[Any]:
        outputs = []
        for output in job.map(block, shared):
            if stopped.is_set():
                break
            outputs.append(output if isinstance(output, SideOutput) else store.keep(output))
        return outputs

    def reduce_task(partition: int) -> Any:
        batches = (pieces.get(partition) for pieces in map_outputs)
        return job.reduce(batch for batch in batches if batch is not None)

    with ExitStack() as cleanup:
        # These run last first: the tasks must have stopped before their folder goes.
        cleanup.callback(store.close)
        cleanup.callback(pool.shutdown, cancel_futures=True)
        cleanup.callback(stopped.set)
        for done, outputs in enumerate(map_lazily(pool, map_task, blocks, ahead=4 * threads), start=1):
            side_outputs += [output.value for output in outputs if isinstance(output, SideOutput)]
            map_outputs += [output for output in outputs if not isinstance(output, SideOutput)]
            progress(done)
        table = join_tables(pool.map(reduce_task, range(job.partitions)))
    return JobResult(table, side_outputs, store.held_bytes + store.spilled_bytes, store.spilled_bytes)
