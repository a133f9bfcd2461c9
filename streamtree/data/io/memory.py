"""Reading the sources that are not files as blocks: built-in streams, tables, arrays and river streams."""

import logging
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.data.columns import plain_columns
from streamtree.data.io.blocks import BLOCK_ROWS, Block, batched
from streamtree.data.io.column_names import match_name
from streamtree.data.io.files import is_paths
from streamtree.data.streams.drift import Drift
from streamtree.data.streams.generators import DEFAULT_ROWS, SYNTHETIC, SyntheticStream
from streamtree.data.task import Task

log = logging.getLogger("streamtree")

# The classification sets that river ships, so that none is downloaded.
BUNDLED = {"bananas": "Bananas", "phishing": "Phishing", "segments": "ImageSegments", "shuttle": "Shuttle"}
# The column for labels that come apart from their features. No feature has this name.
LABEL = "(label)"


def built_in(name: str, rows: int | None = None, seed: int = 0, drift: Drift | str | None = None) -> Any:
    """Return the built-in stream that has this name, or None."""
    name = name.lower()
    if name in SYNTHETIC:
        return SYNTHETIC[name](rows=DEFAULT_ROWS if rows is None else rows, seed=seed, drift=drift)
    if name in BUNDLED:
        from river import datasets

        return getattr(datasets, BUNDLED[name])()
    return None


def has_numeric_labels(stream: Any) -> bool:
    """Say whether a built-in stream, or one of river's data sets, is meant for regression."""
    if isinstance(stream, SyntheticStream):
        return stream.task is Task.REGRESSION
    return type(stream).__module__.startswith("river.datasets") and stream.task == "Regression"


def is_table(source: Any) -> bool:
    return hasattr(source, "columns") or isinstance(source, Mapping | np.ndarray)


def is_pair(source: Any) -> bool:
    """Say whether `source` is (X, y), rather than a stream of two examples."""
    if not isinstance(source, tuple) or len(source) != 2:
        return False
    return not (isinstance(source[0], tuple) and source[0] and isinstance(source[0][0], Mapping))


def is_stream(source: Any) -> bool:
    return not (is_paths(source) or is_table(source) or is_pair(source))


def is_endless(stream: Any) -> bool:
    """Say whether this is one of river's generators, which never end."""
    return type(stream).__module__.startswith("river.datasets.synth") and stream.n_samples is None


def memory_blocks(source: Any, origin: str, limit: int | None, wanted: Sequence[str] = ()) -> Iterator[Block]:
    """Yield the rows of `source`. Unless it is a table, its labels are in the column `LABEL`.

    `wanted` are the columns that the user named, which may be levels of a pandas frame's index.
    """
    if isinstance(source, SyntheticStream):
        for start in range(0, source.rows, BLOCK_ROWS):
            X, y = source.arrays(start, start + BLOCK_ROWS)
            yield Block(plain_columns(X) | {LABEL: y}, origin, start + np.arange(len(y)), "row")
    elif is_table(source):
        yield from _slices(_table_columns(source, wanted), origin)
    elif is_pair(source):
        yield from _slices(_table_columns(source[0], wanted) | plain_columns({LABEL: source[1]}), origin)
    else:
        yield from _stream_blocks(examples(source, limit), origin, min(limit or BLOCK_ROWS, BLOCK_ROWS))


def examples(stream: Any, limit: int | None) -> Iterator[tuple[dict[Hashable, Any], Any]]:
    """Yield a river stream's (features, label) pairs. An endless one with no `limit` is cut short."""
    if not isinstance(stream, Iterable):
        raise InputError(f"cannot read rows from an object of type {type(stream).__name__}")
    if limit is None and is_endless(stream):
        log.info("the stream has no end, so its first %s rows are read", f"{DEFAULT_ROWS:,}")
        stream = islice(stream, DEFAULT_ROWS)
    for example in stream:
        if not (isinstance(example, tuple | list) and len(example) >= 2 and isinstance(example[0], Mapping)):
            raise InputError(f"a stream must yield (dict of features, label), not {repr(example)[:60]}")
        yield dict(example[0]), example[1]


def _table_columns(table: Any, wanted: Sequence[str]) -> dict[Hashable, Any]:
    """Return a table's columns, and those levels of its index that are `wanted`."""
    columns = plain_columns(table)
    levels = [name for name in getattr(getattr(table, "index", None), "names", ()) if name is not None]
    for name in wanted:
        if match_name(list(columns), name) is None and (level := match_name(levels, name)) is not None:
            columns |= plain_columns({level: table.index.get_level_values(level).to_series()})
    return columns


def _slices(columns: dict[Hashable, Any], origin: str) -> Iterator[Block]:
    """Cut columns that are held whole into blocks."""
    lengths = {len(column) for column in columns.values()}
    if len(lengths) != 1:
        raise InputError(f"features and labels need one number of rows, not {sorted(lengths)}")
    whole = Block(columns, origin, np.arange(lengths.pop()), "row")
    for start in range(0, len(whole), BLOCK_ROWS):
        yield whole.take(slice(start, start + BLOCK_ROWS))


def _stream_blocks(pairs: Iterable[tuple[Any, Any]], origin: str, size: int) -> Iterator[Block]:
    start = 0
    for batch in batched(pairs, size):
        columns = plain_columns([x for x, _ in batch]) | plain_columns({LABEL: [y for _, y in batch]})
        yield Block(columns, origin, start + np.arange(len(batch)), "row", named_fields=True)
        start += len(batch)
