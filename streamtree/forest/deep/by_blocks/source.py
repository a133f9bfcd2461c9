"""What a fit by blocks is given: Parquet files, a Dask frame, or rows in memory."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scipy import sparse

from streamtree._errors import InputError
from streamtree.forest.deep.blocks import Blocks, blocks_in_memory, blocks_in_parquet
from streamtree.forest.inputs import TableReader, read_labels
from streamtree.forest.parquet import is_dask_frame, names_parquet, open_table, write_dask_frame

_MOST_SAMPLED = 100_000  # a category that none of these rows has counts as unseen


def is_out_of_memory(X: Any) -> bool:
    """Whether X names Parquet files or is a Dask frame."""
    return names_parquet(X) or is_dask_frame(X)


def survey(X: Any, y: Any, reader: TableReader, part_rows: int, scratch: Path, executor: Any) -> Blocks:
    """The rows in their own order, with their classes and a sample. `reader` learns their columns."""
    if sparse.issparse(X):
        raise InputError("block_rows needs dense rows; fit a sparse matrix without it")
    if not is_out_of_memory(X):
        rows = reader.fit(X)
        classes, labels = read_labels(y, len(rows))
        return blocks_in_memory(rows, labels, _MOST_SAMPLED)._replace(classes=classes)
    names = None
    if is_dask_frame(X):
        if isinstance(y, sys.modules["dask.dataframe"].Series):
            label = _unused_name(X.columns)
            X, y = X.assign(**{label: y}), label
        names = write_dask_frame(X, scratch / "frame", executor)
        X = scratch / "frame"
    return blocks_in_parquet(open_table(X), y, reader, executor, part_rows, _MOST_SAMPLED, names)


def _unused_name(names: Sequence[Any]) -> str:
    return "label" + "_" * max(len(str(name)) for name in names)
