"""Turning blocks of cells into batches of features, labels, nodes and times.

The first block decides which column plays which role. Each block is then aligned to the first one's column
names, loses the rows that lack a label, a node or a time, and has its cells parsed. Each column keeps one
`ColumnParser` throughout, so that its kind cannot change from one block to the next.
"""

import logging
import shlex
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.columns import factorize, is_missing, missing_rows, numbers_or_codes
from streamtree.data.fill_values import LabelGuard
from streamtree.data.io.assignment import assign
from streamtree.data.io.blocks import Block, is_text
from streamtree.data.io.column_names import find_column, match_name
from streamtree.data.io.files import file_blocks, find_files, node_names
from streamtree.data.io.formats.header import is_totals
from streamtree.data.io.node_names import with_joined_names
from streamtree.data.io.opening import describe
from streamtree.data.io.pivot import pivoted
from streamtree.data.io.roles import FILE, Roles
from streamtree.data.io.values.cells import MISSING, ColumnParser, Kind
from streamtree.data.io.values.dates import look_like_days
from streamtree.data.io.values.numbers import usual_mark
from streamtree.data.io.values.text import without
from streamtree.data.io.values.time_like import time_like_columns
from streamtree.data.io.values.times import is_time_of_day
from streamtree.data.options import ReadOptions
from streamtree.data.task import Task

log = logging.getLogger("streamtree")

_SAMPLE_CELLS = 20_000


class Batch(NamedTuple):
    """The columns of some rows, by their roles."""

    features: dict[Hashable, Any]
    keys: dict[str, Any]  # the "label" and the "node", where there are any
    times: Block


@dataclass
class SourceReader:
    """Yields a source's rows, a `Batch` for each block.

    Rows that lack a label, a node or a time are left out. Times stay as they were written, since the order of
    day and month may show only at the end of a file.
    """

    blocks: Iterable[Block]
    origin: str
    options: ReadOptions
    roles: Roles
    limit: int | None = None
    trust_labels: bool = False  # labels in memory are the caller's own objects, to be kept as they are
    keys: dict[str, Hashable] = field(default_factory=dict, init=False)  # the label's and the node's column
    time_columns: list[Hashable] = field(default_factory=list, init=False)
    left_out: Counter[str] = field(default_factory=Counter, init=False)
    nominal: set[Hashable] = field(default_factory=set, init=False)
    _mark: str | None = field(default=None, init=False)

    @classmethod
    def of_files(
        cls, paths: list[Path], options: ReadOptions, roles: Roles, limit: int | None = None
    ) -> "SourceReader":
        """Make a reader of the files one after another, with the labels of any label file joined on."""

        def blocks(wanted: list[str]) -> Iterator[Block]:
            nodes = node_names(paths) if roles.node_from_file else [None] * len(paths)
            for path, node in zip(paths, nodes, strict=True):
                for block in file_blocks(path, options, wanted):
                    if node is not None:
                        block = replace(block, columns=block.columns | {FILE: pa.repeat(node, len(block))})
                    yield block

        if options.label_file is None or not roles.labelled:
            return cls(blocks(roles.wanted), describe(paths), options, roles, limit)
        if roles.label is not None:
            raise InputError("the labels come from --label or from --label-file, not from both")
        labelled = _with_labels(blocks(roles.wanted), options)
        return cls(labelled, describe(paths), options, replace(roles, label=options.label_file), limit)

    def __iter__(self) -> Iterator[Batch]:
        n_rows = 0
        origin = None
        for block in self._wide_blocks():
            if origin is None:
                self._begin(block)
            spelled = list(block.columns)
            block = _without_totals(self._aligned(block))
            if block.origin != origin:
                origin = block.origin
                self._mark = _usual_mark(block)
                for parser in self._parsers.values():
                    parser.begin_file(self._mark)
            block = self._complete_rows(block, None if self.limit is None else self.limit - n_rows)
            if len(block):
                self._check_labels(block)
                self._check_one_day(block)
                features = {new: self._parse(block, old) for old, new in self._features.items()}
                keys = {role: block.columns[name] for role, name in self.keys.items()}
                # Times keep this file's own column names, which may give its time zone.
                times = {match_name(spelled, n) or n: block.columns[n] for n in self.time_columns}
                times |= {name: block.columns[name] for name in self._time_like}
                yield Batch(features, keys, replace(block, columns=times))
            n_rows += len(block)
            if n_rows == self.limit:
                break
        if not n_rows:
            lacking = "".join(f" with a {role}" for role in self.left_out)
            raise InputError(f"{self.origin} has no rows{lacking}")

    def _wide_blocks(self) -> Iterable[Block]:
        """Return the blocks with one column for the node, and pivoted if the source is a long table."""
        roles = self.roles
        blocks = with_joined_names(self.blocks, roles.node_columns) if roles.node_columns else self.blocks
        if roles.pivot is None:
            return blocks
        node = [] if roles.node_column is None else [roles.node_column]
        keys = [*roles.time, *node] if roles.time else []
        skip = self.options.skip_bad_lines
        return pivoted(blocks, self.origin, roles.pivot, keys, roles.drop, skip_clashes=skip)

    def _begin(self, block: Block) -> None:
        """Give the columns their roles, from the first block."""
        roles = self.roles
        self._names = dict.fromkeys(block.columns)
        self.keys, self.time_columns, self._features = assign(roles, block)
        found = time_like_columns(block) if roles.find_times and not roles.time else []
        self._time_like = [name for name in found if name not in self.keys.values()]
        names = [name for name in block.columns if name != FILE]
        self.nominal = {find_column(names, wanted, block.origin) for wanted in self.options.nominal}
        self._text = {old for old, new in self._features.items() if new in roles.text}
        self._parsers: dict[Hashable, ColumnParser] = {}
        self._label_guard = LabelGuard(self.keys.get("label"), roles.task)
        self._date_column = _date_beside_clock(block, self.time_columns)
        self._days: set[Hashable] = set()

    def _check_one_day(self, block: Block) -> None:
        """Refuse a log of several days whose time is a bare time of day."""
        if self._date_column is None:
            return
        self._days.update(factorize(block.columns[self._date_column]).values)
        if len(self._days) > 1:
            date, clock = (shlex.quote(str(name)) for name in (self._date_column, *self.time_columns))
            raise InputError(
                f"{block.origin}: column {self.time_columns[0]!r} is a time of day, which would fold all "
                f"days onto one; pass --time {date} --time {clock}"
            )

    def _check_labels(self, block: Block) -> None:
        """Refuse a fill value among numeric labels, unless `--missing ''` says that there is none."""
        if "label" not in self.keys or "" in self.options.missing:
            return
        labels = block.columns[self.keys["label"]]
        if _holds_numbers(labels):
            self._label_guard.check(np.asarray(labels, np.float64), block.origin)

    def _aligned(self, block: Block) -> Block:
        """Return `block` with the first block's column names, however it spells and orders them."""
        if block.columns.keys() == self._names.keys():
            return block
        known = list(self._names)
        spelled = {name: match_name(known, name) for name in block.columns}
        columns = {name if first is None else first: block.columns[name] for name, first in spelled.items()}
        absent = [name for name in known if name not in columns]
        new = [name for name in columns if name not in self._names]
        if (absent or new) and not block.named_fields:
            raise InputError(
                f"{block.origin} does not have the columns of the first file: "
                f"it lacks [{listed(absent)}] and adds [{listed(new)}]"
            )
        self._names |= dict.fromkeys(new)
        if self.roles.features is None:
            self._features |= {name: name for name in new}
        return replace(block, columns=columns | {name: pa.nulls(len(block)) for name in absent})

    def _complete_rows(self, block: Block, limit: int | None) -> Block:
        """Parse the label and the node, and keep the first `limit` rows that have both, and a time."""
        columns = dict(block.columns)
        roles = [*self.keys.items(), *(("time", name) for name in self.time_columns)]
        lacking: dict[str, np.ndarray] = {}
        for role, name in roles:
            if role == "time" and is_text(columns[name]):
                cells = pc.utf8_trim_whitespace(columns[name])
                columns[name] = without(cells, [*MISSING, *self.options.missing])
            elif role != "label" or not self.trust_labels or _holds_numbers(columns[name]):
                columns[name] = self._parse(block, name)
            if not (role == "label" and self.roles.keep_unlabelled):
                lacking[role] = lacking.get(role, False) | missing_rows(columns[name])
        incomplete = np.logical_or.reduce([np.zeros(len(block), bool), *lacking.values()])
        kept = np.flatnonzero(~incomplete)[:limit]
        # A row is counted once, for the first role that it lacks, and not at all if it is past the limit.
        counted = np.arange(len(block)) > (kept[-1] if len(kept) == limit else len(block))
        for role, rows in lacking.items():
            self.left_out += Counter({role: int((rows & ~counted).sum())})
            counted |= rows
        block = replace(block, columns=columns)
        return block if len(kept) == len(block) else block.take(kept)

    def _parse(self, block: Block, name: Hashable) -> Any:
        """Return a column's values, read by the parser that the column keeps for all its blocks."""
        column = self._as_arrow_if_needed(block, name)
        if not isinstance(column, pa.Array):
            return column
        if pa.types.is_nested(column.type):
            raise InputError(f"{block.origin}: column {name!r} holds {column.type}; leave it out with --drop")
        if name in self._text:
            return column.cast(pa.large_string()).fill_null("")
        if name not in self._parsers:
            self._parsers[name] = ColumnParser(name, self.options, self._kind(name))
            self._parsers[name].begin_file(self._mark)
        parser = self._parsers[name]
        return parser.parse(column, block.where) if is_text(column) else parser.check(column, block.where)

    def _as_arrow_if_needed(self, block: Block, name: Hashable) -> Any:
        """Convert a NumPy column to Arrow if its cells need parsing, or if the options could change them."""
        column = block.columns[name]
        if not isinstance(column, np.ndarray):
            return column
        is_label = name == self.keys.get("label")
        is_numeric_label = is_label and self.roles.task is Task.REGRESSION
        if column.dtype == object and (
            is_numeric_label or (not block.named_fields and name in self._features)
        ):
            if any(isinstance(cell, str) for cell in column):  # read it as its CSV export would be read
                return pa.array([None if is_missing(cell) else str(cell) for cell in column], pa.string())
            if is_numeric_label:
                column = numbers_or_codes(name, column)
        has_options = self.options.missing or (is_label and name in self.nominal)
        return pa.array(column) if has_options and _holds_numbers(column) else column

    def _kind(self, name: Hashable) -> Kind | None:
        """Return the kind that a column's role demands, or None to let its cells decide."""
        if name in self.nominal or name == FILE:
            return "nominal"
        if name == self.keys.get("node"):
            return "name"
        if name == self.keys.get("label"):
            return "class"
        return (self.roles.features or {}).get(self._features.get(name))


def _holds_numbers(column: Any) -> bool:
    if isinstance(column, pa.Array):
        return pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    return isinstance(column, np.ndarray) and column.dtype.kind in "iuf"


def _date_beside_clock(block: Block, time_columns: list[Hashable]) -> Hashable | None:
    """Return the column that has the date, if the time is a bare time of day."""
    if len(time_columns) != 1 or not len(block) or not is_time_of_day(block, time_columns[0]):
        return None
    for name, column in block.columns.items():
        if not isinstance(column, pa.Array) or name == FILE:
            continue
        is_typed_date = pa.types.is_date(column.type) or pa.types.is_timestamp(column.type)
        if is_typed_date or (is_text(column) and look_like_days(column[:1]).any()):
            return name
    return None


def _usual_mark(block: Block) -> str | None:
    """Return the decimal mark, if the block's first rows show one and not the other."""
    rows = max(3, _SAMPLE_CELLS // len(block.columns))
    cells = [column[:rows].cast(pa.string()) for column in block.columns.values() if is_text(column)]
    return usual_mark(pa.concat_arrays(cells)) if cells else None


def _without_totals(block: Block) -> Block:
    """Leave out a last row of sums, as spreadsheets often have."""
    first = next(iter(block.columns.values()))
    if len(block) < 2 or len(block.columns) < 3 or not is_text(first):
        return block
    if not is_totals(first[-1].as_py() or ""):
        return block
    if pc.index(first, first[-1]).as_py() < len(block) - 1:
        return block
    log.warning("%s is taken as a row of totals, and left out", block.where(-1))
    return block.take(slice(len(block) - 1))


def _with_labels(blocks: Iterable[Block], options: ReadOptions) -> Iterator[Block]:
    """Add the one column of the label file, under that file's name."""
    name = options.label_file
    pieces: list[pa.Array] = []
    for path in find_files(str(name)):
        for block in file_blocks(path, ReadOptions(encoding=options.encoding)):
            if len(block.columns) != 1:
                raise InputError(f"{name} must have one column, of labels; it has {len(block.columns)}")
            pieces += block.columns.values()
    labels = pa.concat_arrays(pieces or [pa.nulls(0)])
    n_rows = 0
    for block in blocks:
        n_rows += len(block)
        if n_rows <= len(labels):
            yield replace(block, columns=block.columns | {name: labels[n_rows - len(block) : n_rows]})
    if n_rows != len(labels):
        raise InputError(f"{name} has {len(labels):,} labels for {n_rows:,} rows")
