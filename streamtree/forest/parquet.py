"""Reading many Parquet files as one table, in parts that each task reads by itself, a batch at a time."""

import re
import sys
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.shuffle.local import LocalExecutor

_BATCH_VALUES = 2**22
_INDEX_COLUMN = re.compile(r"__index_level_\d+__|__null_dask_index__")  # where pandas keeps an unnamed index


@dataclass(frozen=True)
class ParquetPart:
    """Consecutive row groups, of one file or several."""

    row_groups: Sequence[Any]
    schema: pa.Schema
    first_row: int  # counted through the whole table
    n_rows: int

    @property
    def origin(self) -> str:
        """The part's file or files, as an error message names them."""
        first = self.row_groups[0].path
        last = self.row_groups[-1].path
        return str(first) if first == last else f"one of the files from {first} to {last}"

    def tables(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """Yield the rows in order, in tables of a bounded size, however large the row groups are."""
        batch_rows = max(_BATCH_VALUES // len(self.schema), 1)
        waiting: list[pa.RecordBatch] = []
        n_waiting = 0
        for batch in self._batches(batch_rows // 4 + 1, columns):
            waiting.append(batch)
            n_waiting += batch.num_rows
            if n_waiting >= batch_rows:
                yield pa.Table.from_batches(waiting)
                waiting = []
                n_waiting = 0
        if n_waiting:
            yield pa.Table.from_batches(waiting)

    def _batches(self, batch_rows: int, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
        from pyarrow.dataset import get_partition_keys
        from pyarrow.parquet import ParquetFile

        schema = self.schema if columns is None else pa.schema(map(self.schema.field, columns))
        for group in self.row_groups:
            # A folder such as `day=3/` stands for a column.
            from_path = get_partition_keys(group.partition_expression)
            stored = [name for name in schema.names if name not in from_path]
            numbers = [info.id for info in group.row_groups]
            try:
                # Arrow's own scanner would read ahead without bound.
                with group.open() as source:
                    file = ParquetFile(source, pre_buffer=False, buffer_size=1 << 16)
                    for batch in file.iter_batches(batch_rows, numbers, stored, use_threads=False):
                        found = {name: pa.repeat(key, batch.num_rows) for name, key in from_path.items()}
                        found |= dict(zip(batch.schema.names, batch.columns, strict=True))
                        yield pa.record_batch([found[f.name].cast(f.type) for f in schema], schema=schema)
            except (pa.ArrowInvalid, OSError) as error:
                raise InputError(f"cannot read {group.path}: {error}") from None


def names_parquet(source: Any) -> bool:
    """Return whether `source` is a path or an Arrow data set."""
    return isinstance(source, str | Path) or hasattr(source, "get_fragments")


def is_dask_frame(source: Any) -> bool:
    """Return whether `source` is a Dask data frame."""
    # Whoever holds such a frame has imported Dask, which is optional.
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(source, frames.DataFrame)


def write_dask_frame(frame: Any, folder: Path, executor: Any) -> dict[str, Hashable]:
    """Compute a Dask frame once, into Parquet files in `folder`.

    Parquet names its columns by text. The result maps each such name to the frame's own.
    """
    names = {str(name): name for name in frame.columns}
    if len(names) < len(frame.columns):
        raise InputError(f"two columns of the Dask frame have the same name: {listed(frame.columns)}")
    frame.rename(columns={name: text for text, name in names.items()}).to_parquet(
        folder,
        write_index=False,
        compression=None,
        compute_kwargs=None if isinstance(executor, LocalExecutor) else {"scheduler": executor},
    )
    return names


def _open_dataset(source: Any) -> Any:
    """Return a path, a list of files or a data set as an Arrow data set of Parquet files."""
    from pyarrow import dataset

    if hasattr(source, "get_fragments"):
        if not isinstance(getattr(source, "format", None), dataset.ParquetFileFormat):
            raise InputError(
                "an Arrow data set must be made of Parquet files; pass `.to_table()` for any other"
            )
        return source
    if not all(isinstance(path, str | Path) for path in (source if isinstance(source, list) else [source])):
        raise InputError(f"expected Parquet files, a data set or a Dask frame, not a {type(source).__name__}")
    # A worker may have been started in another folder.
    paths = [_absolute(path) for path in source] if isinstance(source, list) else _absolute(source)
    try:
        return dataset.dataset(paths, format="parquet", partitioning="hive")
    except pa.ArrowInvalid as error:
        raise InputError(f"{source} is not a Parquet file or a folder of them: {error}") from None


def open_table(source: Any, drop: Sequence[str] = ()) -> Any:
    """Open Parquet files as an Arrow data set, without the columns in `drop` or a pandas index.

    The files are checked against each other. Arrow alone goes by the first, and would
    fill another's absent columns with nulls.
    """
    from pyarrow import dataset

    found = _open_dataset(source)
    files = sorted(found.get_fragments(), key=lambda file: _natural_order(file.path))
    if not files:
        raise InputError(f"{source} holds no Parquet files")
    wanted = [name for name in found.schema.names if name not in drop and not _INDEX_COLUMN.fullmatch(name)]
    schemas = [found.schema]
    for file in files:
        try:
            own = file.physical_schema
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"cannot read {file.path}: {error}") from None
        from_path = dataset.get_partition_keys(file.partition_expression)
        if absent := [name for name in wanted if name not in own.names and name not in from_path]:
            raise InputError(f"{file.path} lacks columns that another file has: {listed(absent)}")
        schemas.append(own)
    try:
        fields = [[_decoded(field) for field in schema if field.name in wanted] for schema in schemas]
        schema = pa.unify_schemas(list(map(pa.schema, fields)), promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"a column's kind differs between the files ({error})") from None
    return dataset.FileSystemDataset(files, schema, found.format, found.filesystem)


def parquet_parts(dataset: Any, part_rows: int) -> list[ParquetPart]:
    """Cut a data set into consecutive parts. Whole row groups are joined until a part has `part_rows`."""
    parts: list[ParquetPart] = []
    pieces = []
    first_row = 0
    n_rows = 0
    for file in dataset.get_fragments():
        numbers = []
        for group in file.row_groups:
            numbers.append(group.id)
            n_rows += group.num_rows
            if n_rows >= part_rows:
                pieces.append(file.subset(row_group_ids=numbers))
                parts.append(ParquetPart(pieces, dataset.schema, first_row, n_rows))
                first_row += n_rows
                pieces = []
                numbers = []
                n_rows = 0
        if numbers:
            pieces.append(file.subset(row_group_ids=numbers))
    if n_rows:
        parts.append(ParquetPart(pieces, dataset.schema, first_row, n_rows))
    if not parts:
        raise InputError("the Parquet data set has no rows")
    return parts


def _absolute(path: str | Path) -> str:
    return str(path) if "://" in str(path) else str(Path(path).absolute())


def _natural_order(path: str) -> list[Any]:
    """Return a sort key by which part.2 comes before part.10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d+)", path))]


def _decoded(field: pa.Field) -> pa.Field:
    """Return the field as nullable, in a plain type that all files can share and Arrow can `take` from."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return pa.field(field.name, pa.large_string() if kind == pa.string_view() else kind)
