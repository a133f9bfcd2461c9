"""Every source is read as a series of blocks: some rows, by column, that know where they came from."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree._words import listed

BLOCK_ROWS = 16_384

_T = TypeVar("_T")


@dataclass(frozen=True)
class Block:
    columns: dict[Hashable, Any]  # Arrow or NumPy arrays
    origin: str
    numbers: np.ndarray  # each row's line or row in the origin
    unit: str = "line"
    ragged: bool = False  # rows name their own fields, so columns may come and go

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, row: int) -> str:
        return f"{self.origin}, {self.unit} {self.numbers[row]}"

    def take(self, rows: slice | np.ndarray) -> "Block":
        columns = {
            name: column.take(rows) if isinstance(rows, np.ndarray) else column[rows]
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns, numbers=self.numbers[rows])


def text_block(names: Sequence[str], rows: Sequence[tuple[int, Sequence[str]]], origin: str) -> Block:
    """A block from (line, cells) pairs, which are refused unless they have a cell for each name."""
    for line, cells in rows:
        if len(cells) < len(names) or any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{origin}, line {line} has {len(cells)} cells where the table has {len(names)}: "
                f"{listed([cell[:30] for cell in cells])}. Mend it, or see --separator and --skip-lines"
            )
    columns: dict[Hashable, Any] = {
        name: pa.array([cells[at] for _, cells in rows], pa.string()) for at, name in enumerate(names)
    }
    return Block(columns, origin, np.array([line for line, _ in rows], np.int64))


def batched(items: Iterable[_T], size: int = BLOCK_ROWS) -> Iterator[list[_T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def is_text(column: Any) -> bool:
    return isinstance(column, pa.Array) and column.type in (pa.string(), pa.large_string())


def name_key(name: Hashable) -> str:
    """A column's name without its case and spacing, or the "# " that NumPy writes before a header."""
    return re.sub(r"^#\s|[\s_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def match_name(names: Sequence[Hashable], wanted: Hashable) -> Hashable | None:
    """The name that `wanted` spells, exactly or else in another case or spacing."""
    if wanted in names:
        return wanted
    alike = [name for name in names if name_key(name) == name_key(wanted)]
    if len(alike) > 1:
        raise InputError(f"{wanted!r} could be any of the columns {listed(alike)}")
    return alike[0] if alike else None


def find_column(names: Sequence[Hashable], wanted: Hashable, origin: str) -> Hashable:
    """The column that a user means: by name, or by number from 1 (from the end, if negative)."""
    if (name := match_name(names, wanted)) is not None:
        return name
    if re.fullmatch(r"-?[1-9]\d{0,8}", str(wanted)) and abs(number := int(str(wanted))) <= len(names):
        return names[number - 1 if number > 0 else number]
    if is_numbered(names):
        raise InputError(
            f"{origin} has no column {wanted!r}. It seems to have no header, so its columns are numbered "
            f"1 to {len(names)}; if it has one, pass --header"
        )
    close = get_close_matches(str(wanted), [str(name) for name in names], n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise InputError(f"{origin} has no column {wanted!r}{hint}; it has {listed(names, 30)}")


def numbered(width: int) -> list[str]:
    """The names of columns that have no header."""
    return [str(number) for number in range(1, width + 1)]


def is_numbered(names: Sequence[Hashable]) -> bool:
    return list(names) == numbered(len(names))
