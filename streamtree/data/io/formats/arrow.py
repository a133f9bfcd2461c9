"""Parquet and Arrow files, whose columns come with their types."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from streamtree.data.columns import plain_columns
from streamtree.data.io.blocks import BLOCK_ROWS, Block


def read_parquet(file: BinaryIO, origin: str) -> Iterator[Block]:
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
    return _arrow_blocks(parquet.iter_batches(BLOCK_ROWS, use_threads=False), origin)


def read_arrow(file: BinaryIO, origin: str) -> Iterator[Block]:
    reader = pa.ipc.open_file(file)
    return _arrow_blocks(map(reader.get_batch, range(reader.num_record_batches)), origin)


def _arrow_blocks(batches: Iterable[pa.RecordBatch], origin: str) -> Iterator[Block]:
    row = 1
    for batch in batches:
        columns = plain_columns(batch)
        columns.pop("__index_level_0__", None)  # where pandas keeps an unnamed index
        yield Block(columns, origin, row + np.arange(len(batch)), "row")
        row += len(batch)
