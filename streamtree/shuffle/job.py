"""A job, and its map and reduce steps, which are the same on every executor."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamtree._errors import InputError
from streamtree.shuffle.partition import split_by_key

Pieces = dict[int, pa.RecordBatch]
"""One batch of a mapper's records, by partition."""

Progress = Callable[[int], None]
"""A function that is called with the number of map tasks that have finished."""


@dataclass(frozen=True)
class SideOutput:
    """A value that a mapper passes straight to the caller, without a shuffle: a fitted model, say.

    Args:
        value: Any object. On a cluster, it must be one that can be pickled.

    Examples:
        >>> from streamtree.shuffle import map_reduce
        >>> map_reduce([2, 3], lambda n: [SideOutput(n * n)], lambda records: records, key="id").side_outputs
        [4, 9]
    """

    value: Any


@dataclass(frozen=True)
class JobResult:
    """The result of `map_reduce`.

    Attributes:
        table: The reducers' results, joined in partition order. It has no columns if no record was emitted.
        side_outputs: The values of the mappers' `SideOutput`s, in block order.
        shuffled_bytes: The size of all records that passed from mappers to reducers.
        spilled_bytes: The part of that size which a `LocalExecutor` wrote to disk.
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
        """Map one block. Yield each batch of records split by partition, and each side output unchanged."""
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
    """Concatenate the tables that are not None. A column that some of them lack is null in those rows."""
    present = [table for table in tables if table is not None]
    try:
        return pa.concat_tables(present, promote_options="default") if present else pa.table({})
    except pa.ArrowTypeError as error:
        raise InputError(f"a job's tasks must agree on the types of their columns: {error}") from None


def size_of(pieces: Pieces) -> int:
    """Return the size of the pieces in bytes."""
    return sum(batch.nbytes for batch in pieces.values())


def _as_table(records: Any, role: str) -> pa.Table:
    if isinstance(records, pa.RecordBatch):
        return pa.Table.from_batches([records])
    if not isinstance(records, pa.Table):
        raise InputError(f"a {role} must give Arrow record batches or tables, not {type(records).__name__}")
    return records
