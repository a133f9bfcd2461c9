"""The `Block`: the unit in which every source is read, so that memory stays bounded."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree._words import listed

BLOCK_ROWS = 16_384

_T = TypeVar("_T")


class Line(NamedTuple):
    """A row of a file as it was written: its line number, counting from 1, and its cells."""

    number: int
    cells: list[str]


@dataclass(frozen=True)
class Block:
    """Some rows of a source, held by column, with each row's place for use in messages."""

    columns: dict[Hashable, Any]  # Arrow or NumPy arrays, all of one length
    origin: str  # the source, as a message names it
    numbers: np.ndarray  # each row's place in the origin
    unit: str = "line"  # what `numbers` count
    named_fields: bool = False  # rows name their own fields, so columns may come and go

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, row: int) -> str:
        """Return a row's place for a message, such as "a.csv, line 7"."""
        return f"{self.origin}, {self.unit} {self.numbers[row]}"

    def take(self, rows: slice | np.ndarray) -> "Block":
        """Return the rows in a slice, or at an array of positions."""
        columns = {
            name: column.take(rows) if isinstance(rows, np.ndarray) else column[rows]
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns, numbers=self.numbers[rows])


def text_block(names: Sequence[str], rows: Sequence[tuple[int, Sequence[str]]], origin: str) -> Block:
    """Make a block of (line number, cells) pairs. A row without one cell for each name is refused."""
    for line, cells in rows:
        if len(cells) < len(names) or any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{origin}, line {line} has {len(cells)} cells where the table has {len(names)}: "
                f"{listed([cell[:30] for cell in cells])}. Mend it, or see --separator and --skip-lines; "
                "--skip-bad-lines leaves out what a power cut has damaged"
            )
    columns: dict[Hashable, Any] = {
        name: pa.array([cells[at] for _, cells in rows], pa.string()) for at, name in enumerate(names)
    }
    return Block(columns, origin, np.array([line for line, _ in rows], np.int64))


def batched(items: Iterable[_T], size: int = BLOCK_ROWS) -> Iterator[list[_T]]:
    """Yield lists of `size` items, and a shorter one of any that remain."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def is_text(column: Any) -> bool:
    """Say whether a column is an Arrow array of strings."""
    return isinstance(column, pa.Array) and column.type in (pa.string(), pa.large_string())
