"""Any source of labelled rows, encoded: all at once, or batch after batch."""

import logging
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.data import checks
from streamtree.data.columns import factorize, whole_as_int
from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.data.io import memory
from streamtree.data.io.blocks import BLOCK_ROWS, Block
from streamtree.data.io.files import find_files, is_paths
from streamtree.data.io.reader import Roles, SourceReader
from streamtree.data.io.values.times import time_seconds
from streamtree.data.options import ReadOptions
from streamtree.data.rows import Rows, Schema
from streamtree.data.streams.drift import Drift
from streamtree.data.streams.generators import SYNTHETIC

log = logging.getLogger("streamtree")


def load_rows(
    source: Any,
    *,
    label: Hashable | None = None,
    node: Hashable | None = None,
    time: Hashable | None = None,
    drop: Sequence[Hashable] = (),
    rows: int | None = None,
    seed: int = 0,
    drift: Drift | str | None = None,
    options: ReadOptions | None = None,
    keep_unlabelled: bool = False,
) -> Rows:
    """Read paths, "-", a built-in stream's name, a table or frame, (X, y), or a river stream.

    With `time` the rows are sorted stably, and `rows` takes the earliest. `seed` and `drift` are for the
    synthetic streams. A row without a label is left out, or with `keep_unlabelled` gets the code -1.

    >>> load_rows("sea", rows=100).X.shape
    (100, 3)
    """
    roles = Roles(label=label, node=node, time=time, drop=_several(drop), keep_unlabelled=keep_unlabelled)
    return _RowEncoder(_open(source, roles, rows, seed, drift, options or ReadOptions())).whole(rows)


def iter_rows(
    source: Any,
    *,
    label: Hashable | None = None,
    node: Hashable | None = None,
    time: Hashable | None = None,
    drop: Sequence[Hashable] = (),
    rows: int | None = None,
    seed: int = 0,
    drift: Drift | str | None = None,
    options: ReadOptions | None = None,
) -> Iterator[Rows]:
    """The rows of `load_rows` in batches, in bounded memory unless `time` must sort them.

    Each batch's schema extends the one before, as a `FeatureEncoder` grows.
    """
    roles = Roles(label=label, node=node, time=time, drop=_several(drop))
    encoding = _RowEncoder(_open(source, roles, rows, seed, drift, options or ReadOptions()))
    if time is None:
        return encoding.batches()
    whole = encoding.whole(rows)
    return (whole[start : start + BLOCK_ROWS] for start in range(0, len(whole), BLOCK_ROWS))


def resolve(source: Any, rows: int | None, seed: int, drift: Drift | str | None) -> Any:
    """The stream that `source` names, or else `source` itself. A file of that name comes first."""
    if isinstance(source, list | tuple) and len(source) == 1 and is_paths(source):
        source = source[0]
    name = source.lower() if isinstance(source, str) and not Path(source).is_file() else ""
    if drift is not None and name not in SYNTHETIC:
        raise InputError(f"drift can be added only to the built-in streams {', '.join(SYNTHETIC)}")
    if (stream := memory.built_in(name, rows, seed, drift)) is not None:
        return stream
    if name.isalpha() and not Path(source).exists():
        known = ", ".join([*SYNTHETIC, *memory.BUNDLED])
        raise InputError(f"{source} is neither a file nor a built-in stream ({known})")
    return source


def _several(drop: Sequence[Hashable] | None) -> Sequence[Hashable]:
    return [drop] if isinstance(drop, str) else drop or ()


def _open(
    source: Any, roles: Roles, rows: int | None, seed: int, drift: Drift | str | None, options: ReadOptions
) -> SourceReader:
    """A reader of any source. With a time column it reads past `rows`, as the earliest may come last."""
    if rows is not None and rows < 1:
        raise InputError(f"the number of rows must be at least 1, not {rows}")
    source = resolve(source, rows, seed, drift)
    limit = rows if roles.time is None else None
    if is_paths(source):
        return SourceReader.of_files(find_files(source), options, roles, limit)
    origin = "the arrays" if memory.is_pair(source) else type(source).__name__
    if memory.is_table(source):
        origin = "the table"
    elif roles.label is not None:
        raise InputError(f"there is no label column to name in {origin}: the labels come with the rows")
    else:
        roles = replace(roles, label=memory.LABEL)
    limit = rows if memory.is_endless(source) else limit
    return SourceReader(
        memory.memory_blocks(source, origin, limit), origin, options, roles, limit, trust_labels=True
    )


class _RowEncoder:
    """Encodes a reader's blocks as `Rows`, in one pass: call either `batches` or `whole`, once."""

    def __init__(self, reader: SourceReader) -> None:
        self._reader = reader
        self._features = FeatureEncoder()
        self._labels = LabelEncoder()
        self._nodes = LabelEncoder()
        self._times: list[Block] = []
        self._n_rows = 0

    def batches(self) -> Iterator[Rows]:
        n_missing = 0
        for number, batch in enumerate(self._encode()):
            if number == 0:
                checks.warn_of_columns(batch, self._reader.keys["label"])
            n_missing += int(np.isnan(batch.X).sum())
            yield batch
        self._log(batch.schema, self._n_rows, n_missing)

    def whole(self, limit: int | None) -> Rows:
        """All rows at once. With a time column they are sorted by it, and the first `limit` are kept."""
        rows = _joined(list(self._encode()))
        if self._times:
            time_s = time_seconds(self._times, self._reader.keys["time"], self._reader.options)
            rows = _renumbered(replace(rows, time_s=time_s)[np.argsort(time_s, kind="stable")[:limit]])
        if not rows.schema.classes:
            raise InputError(f"{self._reader.origin} has no rows with a label")
        self._log(rows.schema, len(rows), int(np.isnan(rows.X).sum()))
        labelled = rows if rows.labelled.all() else rows[rows.labelled]
        checks.warn_of_columns(labelled, self._reader.keys["label"])
        return rows

    def _encode(self) -> Iterator[Rows]:
        reader = self._reader
        encoder = self._features
        for features, keys in reader:
            encoder.nominal = dict.fromkeys(reader.nominal)
            X = encoder.learn(features.columns, first_row=self._n_rows)
            y = self._labels.learn(keys.columns["label"], allow_missing=reader.roles.keep_unlabelled)
            self._n_rows += len(y)
            classes = self._labels.classes if reader.trust_labels else whole_as_int(self._labels.classes)
            checks.check_classes(reader.keys["label"], classes, self._n_rows)
            for name, categories in zip(encoder.names, encoder.categories, strict=True):
                checks.check_categories(name, len(categories or ()))
            if "time" in keys.columns:
                self._times.append(replace(keys, columns={"time": keys.columns["time"]}))
            rows = Rows(Schema.of(encoder, classes), X, y)
            if "node" in keys.columns:
                node = self._nodes.learn(keys.columns["node"])
                rows = replace(rows, node=node, node_names=_node_names(self._nodes.classes))
            yield rows

    def _log(self, schema: Schema, n_rows: int, n_missing: int) -> None:
        kinds = ["numeric" if known is None else "categorical" for known in schema.categories]
        checks.log_reading(self._reader.origin, n_rows, kinds, n_missing, self._reader.left_out)


def _node_names(names: list[Hashable]) -> tuple[Hashable, ...]:
    """Integers if all are plainly so, to match a graph's; "007" and "1.10" stay as they were written."""
    if all(isinstance(name, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,30}", name) for name in names):
        return tuple(int(str(name)) for name in names)
    return tuple(whole_as_int(names))


def _joined(batches: list[Rows]) -> Rows:
    """The batches as one, which empties the list. A column that came late is missing in earlier rows."""
    last = batches[-1]
    y = np.concatenate([batch.y for batch in batches])
    node = None if last.node is None else np.concatenate([batch.node for batch in batches])
    X = np.empty((len(y), last.X.shape[1]))
    end = len(y)
    while batches:  # each is let go once copied, so that the rows are never held twice
        part = batches.pop().X
        X[end - len(part) : end, : part.shape[1]] = part
        X[end - len(part) : end, part.shape[1] :] = np.nan
        end -= len(part)
    return replace(last, X=X, y=y, node=node)


def _renumbered(rows: Rows) -> Rows:
    """Codes by first appearance again, after sorting, so that the order of the file leaves no trace."""

    def renumber(codes: np.ndarray, values: Any) -> tuple[np.ndarray, tuple[Hashable, ...]]:
        used = factorize(codes)
        return used.codes.astype(np.int32), tuple(values[int(code)] for code in used.values)  # type: ignore[call-overload]

    categories = list(rows.schema.categories)
    for position, known in enumerate(categories):
        if known is not None:
            codes, categories[position] = renumber(rows.X[:, position], known)
            rows.X[:, position] = np.where(codes < 0, np.nan, codes)
    y = rows.y.copy()
    y[rows.labelled], classes = renumber(rows.y[rows.labelled], rows.schema.classes)
    node, node_names = (None, None) if rows.node is None else renumber(rows.node, rows.node_names)
    return Rows(
        Schema(rows.schema.features, tuple(categories), classes), rows.X, y, node, node_names, rows.time_s
    )
