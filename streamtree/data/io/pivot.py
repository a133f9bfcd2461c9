"""Pivoting a long table, which has a row for each reading, to one with a row for each node and time."""

import logging
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree._words import counted
from streamtree.data.columns import Coded, factorize
from streamtree.data.io.blocks import Block, is_text
from streamtree.data.io.bookkeeping import bookkeeping_columns
from streamtree.data.io.column_names import find_column, match_name, name_key
from streamtree.data.io.values.text import tidied, without
from streamtree.data.io.values.zones import zone_of_column

log = logging.getLogger("streamtree")

MAX_QUANTITIES = 2_000
# A wide table may have this many cells for each reading, or a million in all.
_MOST_CELLS_PER_READING = 50
_LEAST_READINGS_TO_JUDGE = 20


def pivoted(
    blocks: Iterable[Block],
    origin: str,
    pivot: Sequence[Hashable],
    keys: Sequence[Hashable],
    drop: Sequence[Hashable],
    *,
    skip_clashes: bool,
) -> Iterable[Block]:
    """Yield one block, with a column for each name in the column `pivot[0]`, filled from `pivot[1]`.

    Readings that agree in the columns `keys` make one row, and must agree in all others that are not in
    `drop`. With no `keys`, all those columns are the keys. Cells stay as they were written, so each new
    column finds its own kind.
    """
    parts = [block for block in blocks if len(block)]
    if not parts:
        return
    long = _LongTable(parts)
    names_column, values_column = (find_column(long.names, wanted, origin) for wanted in pivot)
    if names_column == values_column:
        raise InputError("--pivot takes two columns: that of the names, and then that of the values")
    others = [name for name in long.names if name not in (names_column, values_column)]
    dropped = {match_name(others, wanted) for wanted in drop} | set(bookkeeping_columns(parts[0]))
    shared = [name for name in others if name not in dropped]
    keys = [find_column(others, wanted, origin) for wanted in keys] or shared
    if not keys:
        raise InputError(f"{origin} has no column, such as a time, to say which readings belong together")

    quantities = _spelled_alike(long.coded(names_column))
    if not quantities.values:
        raise InputError(f"column {names_column!r} of {origin} has no names")
    if (nameless := quantities.codes < 0).any():
        lacking = counted(int(nameless.sum()), "row")
        where = long.where(quantities.first_row(-1))
        log.warning("%s left out for lack of a name in column %r (%s)", lacking, names_column, where)
        long = long.only(~nameless)
        quantities = _spelled_alike(long.coded(names_column))
    first_readings, row_of = _groups([long.coded(name) for name in keys])
    _check_shape(len(first_readings), np.bincount(quantities.codes), names_column)
    for name in shared:
        codes = long.coded(name).codes
        if (differs := codes != codes[first_readings][row_of]).any():
            raise InputError(
                f"{long.where(int(differs.argmax()))}: column {name!r} differs between the readings of one "
                "node and time. Name it with --node or --time, or leave it out with --drop"
            )

    # For each cell of the wide table, the first reading that fills it.
    cell_of = quantities.codes.astype(np.int64) * len(first_readings) + row_of
    cells, firsts = np.unique(cell_of, return_index=True)
    source = np.full(len(quantities.values) * len(first_readings), -1)
    source[cells] = firsts
    values = long.coded(values_column).codes
    if (clashes := values != values[source[cell_of]]).any():
        _clash(long, clashes, quantities, skip_clashes)

    columns = {name: long.columns[name].take(first_readings) for name in others}
    for quantity, readings in zip(quantities.values, source.reshape(-1, len(first_readings)), strict=True):
        if (name := str(quantity)) in columns:
            raise InputError(f"{origin} has both a column and a quantity that are named {name!r}")
        columns[name] = long.columns[values_column].take(pa.array(readings, mask=readings < 0))
    unit = f"the readings that begin on {parts[0].unit}"
    yield replace(parts[0], columns=columns, origin=origin, numbers=long.numbers[first_readings], unit=unit)


class _LongTable:
    """All the blocks as one table, under the first block's column names."""

    def __init__(self, blocks: list[Block]) -> None:
        self._blocks = blocks
        self.names = list(blocks[0].columns)
        self.numbers = np.concatenate([block.numbers for block in blocks])
        self.columns = {name: self._joined(name) for name in self.names}

    def only(self, kept: np.ndarray) -> "_LongTable":
        """Return the table of the rows in the mask `kept`."""
        masks = np.split(kept, np.cumsum([len(block) for block in self._blocks])[:-1])
        return _LongTable(
            [block.take(np.flatnonzero(mask)) for block, mask in zip(self._blocks, masks, strict=True)]
        )

    def coded(self, name: Hashable) -> Coded:
        """Return a column as codes, in which an empty cell is missing."""
        column = self.columns[name]
        return factorize(without(tidied(column), [""]) if is_text(column) else column)

    def where(self, row: int) -> str:
        """Return a row's file and line, for a message."""
        ends = np.cumsum([len(block) for block in self._blocks])
        at = int(np.searchsorted(ends, row, side="right"))
        return self._blocks[at].where(row - ends[at])

    def _joined(self, name: Hashable) -> pa.Array:
        spellings = [find_column(list(block.columns), name, block.origin) for block in self._blocks]
        if len({zone_of_column(spelling, None) for spelling in set(spellings)}) > 1:
            raise InputError(f"--pivot cannot join files whose headers give {name!r} different time zones")
        parts = [block.columns[spelling] for block, spelling in zip(self._blocks, spellings, strict=True)]
        try:
            return pa.concat_arrays([pa.array(part, from_pandas=True) for part in parts])
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            # Numbers beside words, as the values of several quantities may well be.
            texts = [_as_text(part) for part in parts]
            return pa.concat_arrays(texts)


def _spelled_alike(names: Coded) -> Coded:
    """Merge the names that differ only in case or spacing, except for symbols such as "t" and "T"."""
    keys = [name_key(name) if len(str(name)) > 2 else name for name in names.values]
    merged = factorize(keys)
    firsts = [names.values[at] for at in np.unique(merged.codes, return_index=True)[1]]
    return Coded(names.recode(merged.codes.tolist(), -1), firsts)


def _as_text(column: pa.Array | np.ndarray) -> pa.Array:
    if isinstance(column, pa.Array):
        return pc.cast(column, pa.string())
    return pa.array([None if cell is None else str(cell) for cell in column], pa.string())


def _groups(keys: list[Coded]) -> tuple[np.ndarray, np.ndarray]:
    """Group the readings by `keys`. Return each group's first reading, and each reading's group."""
    group = np.zeros(len(keys[0].codes), np.int64)
    for key in keys:
        group = factorize(group * (len(key.values) + 1) + key.codes + 1).codes.astype(np.int64)
    _, firsts = np.unique(group, return_index=True)
    return firsts, group


def _check_shape(n_rows: int, readings: np.ndarray, names_column: Hashable) -> None:
    """Refuse a wide table that would be nearly empty. `readings` counts those of each quantity."""
    n_quantities = len(readings)
    n_readings = int(readings.sum())
    too_sparse = n_rows * n_quantities > max(10**6, _MOST_CELLS_PER_READING * n_readings)
    if n_quantities > MAX_QUANTITIES or too_sparse:
        raise InputError(
            f"column {names_column!r} has {n_quantities:,} different names for {n_readings:,} readings, "
            "which is too many; --pivot takes the column of names first, and then that of values"
        )
    # At best, every reading of the other quantities joins a row of the commonest one.
    could_share = n_readings - int(readings.max())
    if could_share >= _LEAST_READINGS_TO_JUDGE and n_readings - n_rows < could_share / 10:
        raise InputError(
            "hardly any readings share a node and a time, so each pivoted row would hold just one; "
            "round the times, or --drop a column that differs for each reading"
        )


def _clash(long: _LongTable, clashes: np.ndarray, quantities: Coded, skip: bool) -> None:
    """Refuse the readings whose cell already has another value, or with `skip` only count them."""
    row = int(clashes.argmax())
    quantity = quantities.values[quantities.codes[row]]
    problem = f"{long.where(row)} is a second, different reading of {quantity!r} for one node and time"
    if not skip:
        raise InputError(f"{problem}. Check --node and --time, or keep the first with --skip-bad-lines")
    log.warning("%s; skipped %s like it", problem, counted(int(clashes.sum()), "reading"))
