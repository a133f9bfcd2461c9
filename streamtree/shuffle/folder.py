"""A shuffle whose records and results stay on disk, for jobs that are larger than any one machine.

Mappers choose each record's partition, and write it to a folder that every worker can reach. So a worker
holds nothing between tasks, and its death costs only the task that it was running.
"""

import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from streamtree._errors import InputError
from streamtree.shuffle.job import Progress, SideOutput
from streamtree.shuffle.run import run_tasks


class FolderJobResult(NamedTuple):
    """The reducers' return values in partition order, and the side outputs in block order."""

    reduced: list[Any]
    side_outputs: list[Any]
    shuffled_bytes: int


def map_reduce_in_folder(
    blocks: Sequence[Any],
    mapper: Callable[[Any], Iterable[tuple[int, pa.RecordBatch] | SideOutput]],
    reducer: Callable[[Any, Iterator[pa.RecordBatch]], Any],
    partitions: Sequence[Any],
    folder: Path,
    executor: Any,
    progress: Progress | None = None,
) -> FolderJobResult:
    """Run a job whose records pass through files in `folder`.

    `mapper(block)` yields side outputs and (number, batch) pairs, where the number is a position in
    `partitions`. `reducer(partitions[number], batches)` gets those batches one at a time, in the order of
    their blocks. It should store large results, and return only small ones. If a worker dies, either function
    may be run twice.
    """
    exchange = folder / f"shuffle-{uuid.uuid4().hex}"
    for number in range(len(partitions)):
        (exchange / str(number)).mkdir(parents=True)
    mapped = run_tasks(partial(_map_task, mapper, exchange), list(enumerate(blocks)), executor, progress)
    reduced = run_tasks(partial(_reduce_task, reducer, exchange), list(enumerate(partitions)), executor)
    run_tasks(partial(shutil.rmtree, ignore_errors=True), [exchange], executor)
    side_outputs = [value for values, _ in mapped for value in values]
    return FolderJobResult(reduced, side_outputs, sum(size_bytes for _, size_bytes in mapped))


@contextmanager
def task_file(path: Path) -> Iterator[BinaryIO]:
    """Open a task's output file, which appears whole or not at all. It is scratch, so it is not synced."""
    if not path.parent.is_dir():
        raise InputError(f"a worker cannot reach {path.parent}, which must be on a disk that all share")
    unfinished = path.with_name(f".{uuid.uuid4().hex}")
    with unfinished.open("wb") as file:
        yield file
    unfinished.replace(path)


def _map_task(mapper: Callable[[Any], Any], exchange: Path, task: tuple[int, Any]) -> tuple[list[Any], int]:
    """Write one block's records to files. Return its side outputs, and the size of the records in bytes."""
    number, block = task
    side_outputs = []
    size_bytes = 0
    for turn, output in enumerate(mapper(block)):
        if isinstance(output, SideOutput):
            side_outputs.append(output.value)
            continue
        partition, batch = output
        size_bytes += batch.nbytes
        path = exchange / str(partition) / f"{number:09}-{turn:09}.arrow"
        with task_file(path) as file, pa.ipc.new_stream(file, batch.schema) as writer:
            writer.write_batch(batch)
    return side_outputs, size_bytes


def _reduce_task(reducer: Callable[..., Any], exchange: Path, task: tuple[int, Any]) -> Any:
    number, partition = task
    paths = sorted((exchange / str(number)).glob("*.arrow"))
    return reducer(partition, (pa.ipc.open_stream(path.read_bytes()).read_next_batch() for path in paths))
