"""Rows in blocks that a mapper can read by itself, from memory or from Parquet files."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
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
from streamtree.forest.parquet import ParquetPart, parquet_parts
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
    sample_rows: np.ndarray  # their numbers, in order
    class_sizes: np.ndarray
    classes: np.ndarray


@dataclass(frozen=True)
class _HeldBlock:
    """Rows that are in memory, and travel with their task."""

    X: Any
    y: np.ndarray
    first_row: int

    def read(self) -> tuple[Any, np.ndarray]:
        return self.X, self.y

    def batches(self) -> Iterator[tuple[Any, np.ndarray]]:
        yield self.read()


@dataclass(frozen=True)
class _ParquetBlock:
    """Row groups that their task reads from the files, and codes as the sample was coded."""

    part: ParquetPart
    label: str
    features: dict[str, Hashable]
    reader: TableReader
    classes: LabelEncoder

    @property
    def first_row(self) -> int:
        return self.part.first_row

    def read(self) -> tuple[Any, np.ndarray]:
        return self._coded(pa.concat_tables(self.part.tables()))

    def batches(self) -> Iterator[tuple[Any, np.ndarray]]:
        """What `read` gives, a bounded number of rows at a time."""
        return map(self._coded, self.part.tables())

    def _coded(self, table: pa.Table) -> tuple[Any, np.ndarray]:
        return self.reader.read(_named(table, self.features)), self.classes.transform(table[self.label])


def blocks_in_memory(X: Any, y: np.ndarray, most_sampled: int = _MOST_SAMPLED) -> Blocks:
    """A float32 matrix and its class codes, in blocks whose bounds depend on the data alone."""
    row_values = max(1, X.nnz // X.shape[0]) if sparse.issparse(X) else X.shape[1]
    blocks = [_HeldBlock(X[rows], y[rows], rows.start) for rows in spans(len(y), _BLOCK_VALUES // row_values)]
    sampled = _sampled_rows(len(y), row_values, most_sampled)
    class_sizes = np.bincount(y)
    return Blocks(blocks, X[sampled], y[sampled], sampled, class_sizes, np.arange(len(class_sizes)))


def blocks_in_parquet(
    dataset: Any,
    label: Any,
    reader: TableReader,
    executor: Any,
    part_rows: int = 1,
    most_sampled: int = _MOST_SAMPLED,
    names: dict[str, Hashable] | None = None,
) -> Blocks:
    """Row groups, joined up to `part_rows`. A first job counts the classes and draws the sample.

    `reader` is fitted on the sample. `names` maps the files' column names to the user's, if those differ.
    """
    schema = dataset.schema
    names = names or {name: name for name in schema.names}
    if not isinstance(label, str | Integral) or label not in names.values():
        raise InputError(
            f"with files or a Dask frame, y is the label column's name: one of {listed(names.values())}"
        )
    label = str(label)
    features = {column: names[column] for column in schema.names if column != label}
    parts = parquet_parts(dataset, part_rows)
    sampled = _sampled_rows(sum(part.n_rows for part in parts), len(schema), most_sampled)
    shares = np.split(sampled, np.searchsorted(sampled, [part.first_row for part in parts[1:]]))
    tasks = zip(parts, shares, strict=True)
    survey = map_reduce(
        tasks, _survey, _add_counts, key="values", partitions=1, shared=[label], executor=executor
    )

    counts = survey.table
    labels, positions = read_labels(counts["values"].to_numpy(), counts.num_rows)
    classes = LabelEncoder(labels.tolist())
    sample = pa.concat_tables(survey.side_outputs)
    return Blocks(
        [_ParquetBlock(part, label, features, reader, classes) for part in parts],
        reader.fit(_named(sample, features)),
        classes.transform(sample[label]),
        sampled,
        np.bincount(positions, counts["counts_sum"].to_numpy()).astype(np.int64),
        labels,
    )


def _named(table: pa.Table, features: dict[str, Hashable]) -> dict[Hashable, Any]:
    """Return the table's feature columns, under the names that the model knows."""
    return {name: table[column] for column, name in features.items()}


def random_rows(n_rows: int, most: int) -> np.ndarray:
    """At most `most` rows, in order, and always the same ones.

    They are drawn at random, since evenly spaced rows can fall in step with a pattern in the file.
    """
    return np.sort(np.random.default_rng(0).choice(n_rows, min(most, n_rows), replace=False))


def _sampled_rows(n_rows: int, row_values: int, most: int) -> np.ndarray:
    return random_rows(n_rows, min(max(_SAMPLE_VALUES // row_values, _FEWEST_SAMPLED), most))


def _survey(task: tuple[ParquetPart, np.ndarray], label: str) -> Iterator[Any]:
    """Map a part to the count of each label, and to its rows of the sample as side outputs."""
    part, sampled = task
    first_row = part.first_row
    for table in part.tables():
        labels = table[label]
        if pc.any(pc.is_null(labels, nan_is_null=True)).as_py():
            raise InputError(f"{part.origin} has a row with no label")
        if pa.types.is_dictionary(labels.type):
            labels = labels.cast(labels.type.value_type)
        yield pa.RecordBatch.from_struct_array(labels.value_counts())
        rows = sampled - first_row
        yield SideOutput(table.take(rows[(rows >= 0) & (rows < table.num_rows)]))
        first_row += table.num_rows


def _add_counts(records: pa.Table) -> pa.Table:
    return records.group_by("values", use_threads=False).aggregate([("counts", "sum")])
