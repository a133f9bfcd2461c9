"""One node's name from several columns, such as a site and a sensor."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamtree._errors import InputError
from streamtree.data.columns import is_missing, whole_as_int
from streamtree.data.io.blocks import Block
from streamtree.data.io.column_names import find_column

# The column that holds the joined names. No feature has this name.
JOINED = "(node)"


def joined_name(cells: Iterable[Any]) -> str | None:
    """Return the name that these cells make together, such as "north-3", or None if any is blank."""
    parts = ["" if is_missing(cell) else str(cell).strip() for cell in whole_as_int(list(cells))]
    return "-".join(parts) if all(parts) else None


def with_joined_names(blocks: Iterable[Block], columns: Sequence[Hashable]) -> Iterator[Block]:
    """Replace these columns by the one column `JOINED`. Two nodes that would get one name are refused."""
    cells_of: dict[str, list[str | None]] = {}
    for block in blocks:
        found = [find_column(list(block.columns), name, block.origin) for name in columns]
        rows = list(zip(*(block.columns[name].tolist() for name in found), strict=True))
        names = {cells: joined_name(cells) for cells in set(rows)}
        for cells, name in names.items():
            parts = [joined_name([cell]) for cell in cells]
            if name is not None and cells_of.setdefault(name, parts) != parts:
                raise InputError(f"{block.origin}: two nodes would both be named {name!r}; rename one")
        others = {name: column for name, column in block.columns.items() if name not in found}
        yield replace(block, columns={JOINED: pa.array(map(names.get, rows), pa.string())} | others)
