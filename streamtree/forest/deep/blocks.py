"""Rows in blocks that a mapper can read by itself, from memory or from Parquet files."""

from collections.abc import Sequence
from dataclasses import dataclass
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
from streamtree.shuffle.job import SideOutput
from streamtree.shuffle.run import map_reduce

_BLOCK_VALUES = 2**20  # in one block of rows that are in memory
_SAMPLE_VALUES = 2**22  # in the sample, within the limits on its rows below
_FEWEST_SAMPLED = 1_000
_MOST_SAMPLED = 10_000


class Blocks(NamedTuple):
    """Labelled rows in blocks, each with `read() -> (X, y)`, and a sample of them that fits in memory."""

    blocks: Sequence[Any]
    sample: Any
    sample_labels: np.ndarray
    class_sizes: np.ndarray


@dataclass(frozen=True)
class _HeldBlock:
    """Rows that are in memory, and travel with their task."""

    X: Any
    y: np.ndarray

    def read(self) -> tuple[Any, np.ndarray]:
        return self.X, self.y


@dataclass(frozen=True)
class _ParquetBlock:
    """A row group that its task reads from the file, and codes as the sample was coded."""

    row_group: Any
    schema: pa.Schema
    label: str
    reader: TableReader
    classes: LabelEncoder

    def read(self) -> tuple[Any, np.ndarray]:
        table = _read_row_group(self.row_group, self.schema)
        return self.reader.read(table.drop_columns(self.label)), self.classes.transform(table[self.label])


def blocks_in_memory(X: Any, y: np.ndarray) -> Blocks:
    """A float32 matrix and its class codes, in blocks whose bounds depend on the data alone."""
    row_values = max(1, X.nnz // X.shape[0]) if sparse.issparse(X) else X.shape[1]
    blocks = [_HeldBlock(X[rows], y[rows]) for rows in spans(len(y), _BLOCK_VALUES // row_values)]
    sampled = _sampled_rows(len(y), row_values)
    return Blocks(blocks, X[sampled], y[sampled], np.bincount(y))


def open_parquet(source: Any) -> Any:
    """`source` as an Arrow data set if it names one, or else None."""
    if not isinstance(source, str | Path) and not hasattr(source, "get_fragments"):
        return None
    from pyarrow import dataset

    if isinstance(source, str | Path):
        try:
            return dataset.dataset(source, format="parquet", partitioning="hive")
        except pa.ArrowInvalid as error:
            raise InputError(f"{source} is not a Parquet file or a folder of them: {error}") from None
    if not isinstance(getattr(source, "format", None), dataset.ParquetFileFormat):
        raise InputError("an Arrow data set must be made of Parquet files; pass `.to_table()` for any other")
    return source


def blocks_in_parquet(dataset: Any, label: Any, reader: TableReader, executor: Any) -> Blocks:
    """One block a row group. A first job counts the classes and draws the sample, which fits `reader`."""
    schema = dataset.schema
    if not isinstance(label, str) or label not in schema.names:
        raise InputError(
            f"with a Parquet data set, y is the label column's name: one of {listed(schema.names)}"
        )
    groups = [group for file in dataset.get_fragments() for group in file.split_by_row_group()]
    starts = np.cumsum([0, *(group.row_groups[0].num_rows for group in groups)])
    if not starts[-1]:
        raise InputError("the Parquet data set has no rows")
    sampled = _sampled_rows(starts[-1], len(schema))
    shares = np.split(sampled, np.searchsorted(sampled, starts[1:-1]))
    tasks = [(group, rows - start) for group, rows, start in zip(groups, shares, starts, strict=False)]
    survey = map_reduce(tasks, _survey, _add_counts, key="values", shared=[schema, label], executor=executor)

    counts = survey.table
    names, positions = read_labels(counts["values"].to_numpy(), counts.num_rows)
    classes = LabelEncoder(names.tolist())
    sample = pa.concat_tables(survey.side_outputs)
    return Blocks(
        [_ParquetBlock(group, schema, label, reader, classes) for group in groups],
        reader.fit(sample.drop_columns(label)),
        classes.transform(sample[label]),
        np.bincount(positions, counts["counts_sum"].to_numpy()).astype(np.int64),
    )


def random_rows(n_rows: int, most: int) -> np.ndarray:
    """At most `most` rows, in order, and always the same ones.

    They are drawn at random, since evenly spaced rows can fall in step with a pattern in the file.
    """
    return np.sort(np.random.default_rng(0).choice(n_rows, min(most, n_rows), replace=False))


def _sampled_rows(n_rows: int, row_values: int) -> np.ndarray:
    return random_rows(n_rows, min(max(_SAMPLE_VALUES // row_values, _FEWEST_SAMPLED), _MOST_SAMPLED))


def _read_row_group(row_group: Any, schema: pa.Schema) -> pa.Table:
    return row_group.to_table(schema=schema, use_threads=False)


def _survey(task: tuple[Any, np.ndarray], schema: pa.Schema, label: str) -> list[Any]:
    """Map a row group to the count of each label, and to its rows of the sample as a side output."""
    row_group, rows = task
    table = _read_row_group(row_group, schema)
    labels = table[label]
    if pc.any(pc.is_null(labels, nan_is_null=True)).as_py():
        raise InputError(f"{row_group.path} has a row with no label")
    if pa.types.is_dictionary(labels.type):
        labels = labels.cast(labels.type.value_type)
    return [pa.RecordBatch.from_struct_array(labels.value_counts()), SideOutput(table.take(rows))]


def _add_counts(records: pa.Table) -> pa.Table:
    return records.group_by("values", use_threads=False).aggregate([("counts", "sum")])
