"""Giving a source's columns their roles and kinds, block after block."""

import logging
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.columns import missing_rows
from streamtree.data.io.blocks import Block, is_text
from streamtree.data.io.column_names import find_column, is_numbered, match_name
from streamtree.data.io.files import file_blocks, find_files
from streamtree.data.io.opening import describe
from streamtree.data.io.values.cells import MISSING, ColumnParser, Kind
from streamtree.data.io.values.numbers import decimal_evidence
from streamtree.data.io.values.text import without
from streamtree.data.options import ReadOptions

log = logging.getLogger("streamtree")

_TOTALS = re.compile(r"(grand )?totals?:?|sum:?|average:?|合计|总计", re.IGNORECASE)
_SAMPLE_CELLS = 20_000


@dataclass(frozen=True)
class Roles:
    """Columns as the user named them."""

    labelled: bool = True  # if so and `label` is None, the last column is the label
    label: Hashable | None = None
    keep_unlabelled: bool = False  # whether a row may lack its label
    node: Hashable | None = None
    time: Hashable | None = None
    drop: Sequence[Hashable] = ()
    # If given, the only features, under the names that they are to have; None lets the cells tell the kind.
    features: Mapping[Hashable, Kind | None] | None = None
    text: Sequence[Hashable] = ()  # features that are left as they were written

    @property
    def wanted(self) -> list[str]:
        named = (self.label, self.node, self.time, *self.drop, *self.text, *(self.features or ()))
        return [str(name) for name in named if name is not None]


@dataclass
class SourceReader:
    """Yields blocks of features, each with a block of its `label`, `node` and `time` columns.

    Rows that lack one of those three are left out. Times stay as they were written, since the order of day
    and month may show only at the end of a file.
    """

    blocks: Iterable[Block]
    origin: str
    options: ReadOptions
    roles: Roles
    limit: int | None = None
    trust_labels: bool = False  # labels in memory are the caller's own objects, to be kept as they are
    keys: dict[str, Hashable] = field(default_factory=dict, init=False)  # the column that has each role
    left_out: Counter[str] = field(default_factory=Counter, init=False)
    nominal: set[Hashable] = field(default_factory=set, init=False)
    _mark: str | None = field(default=None, init=False)

    @classmethod
    def of_files(
        cls, paths: list[Path], options: ReadOptions, roles: Roles, limit: int | None = None
    ) -> "SourceReader":
        """A reader of the files one after another, with the labels of any label file joined on."""

        def blocks(wanted: list[str]) -> Iterator[Block]:
            return (block for path in paths for block in file_blocks(path, options, wanted))

        if options.label_file is None or not roles.labelled:
            return cls(blocks(roles.wanted), describe(paths), options, roles, limit)
        if roles.label is not None:
            raise InputError("the labels come from --label or from --label-file, not from both")
        labelled = _with_labels(blocks(roles.wanted), options)
        return cls(labelled, describe(paths), options, replace(roles, label=options.label_file), limit)

    def __iter__(self) -> Iterator[tuple[Block, Block]]:
        n_rows = 0
        origin = None
        for block in self.blocks:
            if origin is None:
                self._assign(block)
            block = _without_totals(self._aligned(block))
            if block.origin != origin:
                origin = block.origin
                self._mark = _usual_mark(block)
                for parser in self._parsers.values():
                    parser.begin_file(self._mark)
            block = self._complete_rows(block, None if self.limit is None else self.limit - n_rows)
            if len(block):
                features = {new: self._parse(block, old) for old, new in self._features.items()}
                keys: dict[Hashable, Any] = {role: block.columns[name] for role, name in self.keys.items()}
                yield replace(block, columns=features), replace(block, columns=keys)
            n_rows += len(block)
            if n_rows == self.limit:
                break
        if not n_rows:
            lacking = "".join(f" with a {role}" for role in self.left_out)
            raise InputError(f"{self.origin} has no rows{lacking}")

    def _assign(self, block: Block) -> None:
        """Find the columns that the user named, in the first block."""
        roles = self.roles
        names = list(block.columns)
        self._names = dict.fromkeys(names)
        for role in ("label", "node", "time"):
            if (wanted := getattr(roles, role)) is not None:
                self.keys[role] = find_column(names, wanted, block.origin)
        dropped = {find_column(names, wanted, block.origin) for wanted in roles.drop}
        uses = Counter([*self.keys.values(), *dropped])
        if twice := [name for name, count in uses.items() if count > 1]:
            raise InputError(f"column {twice[0]!r} can be only one of the label, node, time and dropped")
        rest = [name for name in names if name not in uses]
        if roles.labelled and roles.label is None and rest:
            self.keys["label"] = rest.pop()
            log.info("no --label was given, so the label is the last column, %r", self.keys["label"])
        self._features = self._choose_features(rest, block)
        if not self._features:
            raise InputError(f"{block.origin} has no column left for features; see --separator and --drop")
        self.nominal = {find_column(names, wanted, block.origin) for wanted in self.options.nominal}
        self._text = {old for old, new in self._features.items() if new in roles.text}
        self._parsers: dict[Hashable, ColumnParser] = {}

    def _choose_features(self, rest: list[Hashable], block: Block) -> dict[Hashable, Hashable]:
        """Each feature's name in the source, and the name that it is given."""
        names = list(block.columns)
        wanted = self.roles.features
        if wanted is None:
            return {name: name for name in rest}
        if not self.roles.text and not set(map(str, wanted)) <= set(rest):
            from_array = list(wanted) == list(range(len(wanted)))
            if len(rest) == len(wanted) and (from_array or is_numbered(names[: len(rest)])):
                return dict(zip(rest, wanted, strict=True))
            if from_array:
                raise InputError(f"{block.origin} has {len(rest)} features, where {len(wanted)} are expected")
        chosen = {find_column(names, name, block.origin): name for name in wanted}
        if len(chosen) < len(wanted) or self.keys.get("label") in chosen:
            raise InputError(f"one column of {block.origin} is named for two uses; see --label")
        return chosen

    def _aligned(self, block: Block) -> Block:
        """`block` with the first block's names, however it spells and orders them."""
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
        """The first `limit` rows that have a label, a node and a time, with those columns read."""
        columns = dict(block.columns)
        for role, name in self.keys.items():
            if role == "time" and is_text(columns[name]):
                cells = pc.utf8_trim_whitespace(columns[name])
                columns[name] = without(cells, [*MISSING, *self.options.missing])
            elif not (role == "label" and self.trust_labels):
                columns[name] = self._parse(block, name)
        lacking = {role: missing_rows(columns[name]) for role, name in self.keys.items()}
        if self.roles.keep_unlabelled:
            del lacking["label"]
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
        """A column's values. Each column keeps one parser, so that all its blocks are read alike."""
        column = block.columns[name]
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

    def _kind(self, name: Hashable) -> Kind | None:
        if name in self.nominal or name == self.keys.get("node"):
            return "nominal"
        if name == self.keys.get("label"):
            return "class"
        return (self.roles.features or {}).get(self._features.get(name))


def _usual_mark(block: Block) -> str | None:
    """The decimal mark, if the first rows show one and not the other."""
    rows = max(3, _SAMPLE_CELLS // len(block.columns))
    cells = [column[:rows].cast(pa.string()) for column in block.columns.values() if is_text(column)]
    evidence = decimal_evidence(pc.utf8_trim_whitespace(pa.concat_arrays(cells))) if cells else {}
    seen = [mark for mark, count in evidence.items() if count]
    return seen[0] if len(seen) == 1 else None


def _without_totals(block: Block) -> Block:
    """Leave out a last row of sums, as spreadsheets often have."""
    first = next(iter(block.columns.values()))
    if len(block) < 2 or len(block.columns) < 3 or not is_text(first):
        return block
    if not _TOTALS.fullmatch((first[-1].as_py() or "").strip()):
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
