"""What a job is, and its two kinds of task. Every executor runs these same steps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamtree._errors import InputError
from streamtree.shuffle.partition import split_by_key

Pieces = dict[int, pa.RecordBatch]
"""One batch of a mapper's records, by partition."""

Progress = Callable[[int], None]
"""Told how many map tasks have finished."""


@dataclass(frozen=True)
class SideOutput:
    """A value that a mapper yields to the caller, past the shuffle: a fitted model, say.

    >>> from streamtree.shuffle import map_reduce
    >>> map_reduce([2, 3], lambda n: [SideOutput(n * n)], lambda records: records, key="id").side_outputs
    [4, 9]
    """

    value: Any


@dataclass(frozen=True)
class JobResult:
    """What `map_reduce` returns.

    `table` joins the reducers' results in partition order, and has no columns if nothing was emitted.
    `side_outputs` are in block order. `shuffled_bytes` counts all records that passed from mappers to
    reducers, and `spilled_bytes` those of them that a `LocalExecutor` wrote to disk.
    """

    table: pa.Table
    side_outputs: list[Any]
    shuffled_bytes: int
    spilled_bytes: int = 0


@dataclass(frozen=True)
class Job:
    """A mapper, a reducer, and how records are partitioned between them. It holds no data."""

    mapper: Callable[..., Any]
    reducer: Callable[[pa.Table], pa.Table | pa.RecordBatch]
    key: tuple[str, ...]
    partitions: int

    def map(self, block: Any, shared: Sequence[Any]) -> Iterator[Pieces | SideOutput]:
        """Map one block, and give each batch of records split by partition, and each side output as it is."""
        emitted = self.mapper(block, *shared)
        for item in emitted if isinstance(emitted, Iterator | list | tuple) else [emitted]:
            if isinstance(item, SideOutput):
                yield item
            else:
                for batch in _as_table(item, "mapper").to_batches():
                    yield split_by_key(batch, self.key, self.partitions)

    def reduce(self, batches: Iterable[pa.RecordBatch]) -> pa.Table | None:
        """Reduce one partition, or return None if it is empty."""
        records = join_tables(pa.Table.from_batches([batch]) for batch in batches)
        return _as_table(self.reducer(records), "reducer") if records.num_rows else None


def join_tables(tables: Iterable[pa.Table | None]) -> pa.Table:
    """The tables that are not None, one under another. A column that some lack is null there."""
    present = [table for table in tables if table is not None]
    try:
        return pa.concat_tables(present, promote_options="default") if present else pa.table({})
    except pa.ArrowTypeError as error:
        raise InputError(f"a job's tasks must agree on the types of their columns: {error}") from None


def size_of(pieces: Pieces) -> int:
    """The bytes that the pieces take."""
    return sum(batch.nbytes for batch in pieces.values())


def _as_table(records: Any, role: str) -> pa.Table:
    if isinstance(records, pa.RecordBatch):
        return pa.Table.from_batches([records])
    if not isinstance(records, pa.Table):
        raise InputError(f"a {role} must give Arrow record batches or tables, not {type(records).__name__}")
    return records
