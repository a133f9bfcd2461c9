"""The input where it lies, in parts that a task can read by itself: from memory, or from Parquet files.

A *survey* counts the classes and draws a sample, from which the reader learns the columns and categories.
"""

import sys
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from streamtree._errors import InputError
from streamtree._threads import spans
from streamtree._words import listed
from streamtree.data.encoding import LabelEncoder
from streamtree.forest.inputs import TableReader, read_labels
from streamtree.forest.parquet import (
    ParquetPart,
    is_dask_frame,
    names_parquet,
    open_table,
    parquet_parts,
    write_dask_frame,
)
from streamtree.shuffle.job import SideOutput
from streamtree.shuffle.run import map_reduce

_PART_VALUES = 2**20  # in one part of rows that are in memory
_SAMPLE_VALUES = 2**22  # in the sample, within the limits on its rows below
_FEWEST_SAMPLED = 1_000
_MOST_SAMPLED = 10_000
_MOST_SAMPLED_FOR_BLOCKS = 100_000  # more, because a category that the sample lacks counts as unseen


class Source(NamedTuple):
    """Labelled rows in parts, and a sample of them. Each part's `batches()` yields (X, class codes) pairs."""

    parts: Sequence[Any]
    sample: Any
    sample_labels: np.ndarray
    sample_rows: np.ndarray  # the sampled rows' numbers, sorted
    class_sizes: np.ndarray
    classes: np.ndarray


@dataclass(frozen=True)
class _MemoryPart:
    """Rows that are in memory, and travel with their task."""

    X: Any
    y: np.ndarray
    first_row: int

    def batches(self) -> Iterator[tuple[Any, np.ndarray]]:
        yield self.X, self.y


@dataclass(frozen=True)
class _FilePart:
    """Row groups that their task reads from Parquet files, and encodes as the sample was encoded."""

    part: ParquetPart
    label: str
    features: dict[str, Hashable]
    reader: TableReader
    classes: LabelEncoder

    @property
    def first_row(self) -> int:
        return self.part.first_row

    def batches(self) -> Iterator[tuple[Any, np.ndarray]]:
        for table in self.part.tables():
            yield self.reader.read(_named(table, self.features)), self.classes.transform(table[self.label])


def survey(X: Any, y: Any, reader: TableReader, part_rows: int, scratch: Path, executor: Any) -> Source:
    """Survey any input of a fit by blocks, and fit `reader`. A Dask frame is first written to `scratch`."""
    if sparse.issparse(X):
        raise InputError("block_rows needs dense rows; fit a sparse matrix without it")
    names = None
    if is_dask_frame(X):
        if isinstance(y, sys.modules["dask.dataframe"].Series):
            unused_name = "label" + "_" * max(len(str(name)) for name in X.columns)
            X, y = X.assign(**{unused_name: y}), unused_name
        names = write_dask_frame(X, scratch / "frame", executor)
        X = scratch / "frame"
    if names_parquet(X):
        return source_in_parquet(X, y, reader, executor, part_rows, _MOST_SAMPLED_FOR_BLOCKS, names)
    rows = reader.fit(X)
    classes, labels = read_labels(y, len(rows))
    return source_in_memory(rows, labels, _MOST_SAMPLED_FOR_BLOCKS)._replace(classes=classes)


def source_in_memory(X: Any, y: np.ndarray, most_sampled: int = _MOST_SAMPLED) -> Source:
    """Cut a float32 matrix and its class codes into parts, whose bounds depend only on the data."""
    row_values = max(1, X.nnz // X.shape[0]) if sparse.issparse(X) else X.shape[1]
    parts = [_MemoryPart(X[rows], y[rows], rows.start) for rows in spans(len(y), _PART_VALUES // row_values)]
    sampled = _sampled_rows(len(y), row_values, most_sampled)
    class_sizes = np.bincount(y)
    return Source(parts, X[sampled], y[sampled], sampled, class_sizes, np.arange(len(class_sizes)))


def source_in_parquet(
    files: Any,
    label: Any,
    reader: TableReader,
    executor: Any,
    part_rows: int = 1,
    most_sampled: int = _MOST_SAMPLED,
    names: dict[str, Hashable] | None = None,
) -> Source:
    """Survey Parquet files with one job, and fit `reader` on the sample.

    Row groups are joined into parts of at least `part_rows`. `names` maps the files' column names to the
    user's, if those differ.
    """
    dataset = open_table(files)
    columns = dataset.schema.names
    names = names or {column: column for column in columns}
    if not isinstance(label, str | Integral) or label not in names.values():
        raise InputError(
            f"with files or a Dask frame, y is the label column's name: one of {listed(names.values())}"
        )
    label = str(label)
    features = {column: names[column] for column in columns if column != label}
    parts = parquet_parts(dataset, part_rows)
    sampled = _sampled_rows(sum(part.n_rows for part in parts), len(columns), most_sampled)
    shares = np.split(sampled, np.searchsorted(sampled, [part.first_row for part in parts[1:]]))
    tasks = zip(parts, shares, strict=True)
    found = map_reduce(
        tasks, _survey_part, _add_counts, key="values", partitions=1, shared=[label], executor=executor
    )

    labels, positions = read_labels(found.table["values"].to_numpy(), found.table.num_rows)
    classes = LabelEncoder(labels.tolist())
    sample = pa.concat_tables(found.side_outputs)
    return Source(
        [_FilePart(part, label, features, reader, classes) for part in parts],
        reader.fit(_named(sample, features)),
        classes.transform(sample[label]),
        sampled,
        np.bincount(positions, found.table["counts_sum"].to_numpy()).astype(np.int64),
        labels,
    )


def _named(table: pa.Table, features: dict[str, Hashable]) -> dict[Hashable, Any]:
    """Return the table's feature columns, under the names that the model knows."""
    return {name: table[column] for column, name in features.items()}


def random_rows(n_rows: int, most: int) -> np.ndarray:
    """Return at most `most` sorted row numbers, which are the same at every call.

    They are drawn at random, because evenly spaced rows can fall in step with a pattern in the file.
    """
    return np.sort(np.random.default_rng(0).choice(n_rows, min(most, n_rows), replace=False))


def _sampled_rows(n_rows: int, row_values: int, most: int) -> np.ndarray:
    """Return the rows of the sample, which has fewer rows the wider they are."""
    return random_rows(n_rows, min(max(_SAMPLE_VALUES // row_values, _FEWEST_SAMPLED), most))


def _survey_part(task: tuple[ParquetPart, np.ndarray], label: str) -> Iterator[Any]:
    """Map a part to the count of each label, with its rows of the sample as side outputs."""
    part, sampled = task
    first_row = part.first_row
    for table in part.tables():
        labels = table[label]
        if pc.any(pc.is_null(labels, nan_is_null=True)).as_py():
            raise InputError(f"{part.origin} has a row with no label")
        yield pa.RecordBatch.from_struct_array(labels.value_counts())
        rows = sampled - first_row
        yield SideOutput(table.take(rows[(rows >= 0) & (rows < table.num_rows)]))
        first_row += table.num_rows


def _add_counts(records: pa.Table) -> pa.Table:
    return records.group_by("values", use_threads=False).aggregate([("counts", "sum")])
