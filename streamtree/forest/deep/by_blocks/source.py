"""What a fit by blocks is given: Parquet files, a Dask frame, or rows in memory."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scipy import sparse

from streamtree._errors import InputError
from streamtree.forest.deep.blocks import Blocks, blocks_in_memory, blocks_in_parquet
from streamtree.forest.inputs import TableReader, read_labels
from streamtree.forest.parquet import names_parquet, open_table
from streamtree.shuffle.local import LocalExecutor

_MOST_SAMPLED = 100_000  # a category that none of these rows has counts as unseen


def is_out_of_memory(X: Any) -> bool:
    """Whether X names Parquet files or is a Dask frame."""
    return names_parquet(X) or is_dask_frame(X)


def is_dask_frame(X: Any) -> bool:
    # Whoever holds such a frame has imported Dask, which is optional.
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(X, frames.DataFrame)


def survey(X: Any, y: Any, reader: TableReader, part_rows: int, scratch: Path, executor: Any) -> Blocks:
    """The rows in their own order, with their classes and a sample. `reader` learns their columns."""
    if sparse.issparse(X):
        raise InputError("block_rows needs dense rows; fit a sparse matrix without it")
    if not is_out_of_memory(X):
        rows = reader.fit(X)
        classes, labels = read_labels(y, len(rows))
        return blocks_in_memory(rows, labels, _MOST_SAMPLED)._replace(classes=classes)
    if is_dask_frame(X):
        X, y = _written_out(X, y, scratch / "frame", executor)
    return blocks_in_parquet(open_table(X), y, reader, executor, part_rows, _MOST_SAMPLED)


def _written_out(frame: Any, y: Any, folder: Path, executor: Any) -> tuple[Path, Any]:
    """Compute a Dask frame once, into Parquet files. `y` is a column's name, or a Dask series."""
    if isinstance(y, sys.modules["dask.dataframe"].Series):
        label = _unused_name(frame.columns)
        frame = frame.assign(**{label: y})
    else:
        label = y
    frame.to_parquet(
        folder,
        write_index=False,
        compression=None,
        compute_kwargs=None if isinstance(executor, LocalExecutor) else {"scheduler": executor},
    )
    return folder, label


def _unused_name(names: Sequence[Any]) -> str:
    return "label" + "_" * max(len(str(name)) for name in names)
