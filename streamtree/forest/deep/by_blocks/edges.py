"""One set of bin edges for all blocks, so that the bins of several can be joined.

Map: summarise a block by a random sample of its rows.
Reduce: merge the summaries, and find their edges as a fit in memory would.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from streamtree.forest.deep.by_blocks.store import Block, BlockStore, as_records, join_records
from streamtree.forest.engine.bins import Edges, bin_rows
from streamtree.shuffle.folder import map_reduce_in_folder

MOST_SUMMARISED = 2**18  # rows, which leaves about ten in the finest bin
_SMALL_SUMMARY = 2**22  # values; up to this size, the merged summary may be larger than a block

ReadBlock = Callable[[Block], tuple[np.ndarray, np.ndarray]]
"""Gives a block's features and class codes."""


def merged_edges(store: BlockStore, read: ReadBlock, categorical: np.ndarray) -> Edges:
    """The edges of the features that `read` gives, from an equal share of every block."""
    n_rows = min(max(store.block_rows, _SMALL_SUMMARY // len(categorical)), MOST_SUMMARISED)
    result = map_reduce_in_folder(
        store.blocks,
        partial(_summarise, read, math.ceil(n_rows / store.dealer.n_blocks)),
        partial(_merge, categorical),
        partitions=1,
        folder=store.folder,
        executor=store.context.executor,
    )
    return result.reduced[0]


def _summarise(read: ReadBlock, most_rows: int, block: Block) -> Iterator[tuple[int, pa.RecordBatch]]:
    X, y = read(block)
    # Blocks keep the input's order, so the same positions in each would be the same few stretches of it.
    rows = np.random.default_rng(block.number).choice(len(y), min(most_rows, len(y)), replace=False)
    yield 0, as_records(X[rows], y[rows])


def _merge(categorical: np.ndarray, partition: int, summaries: Iterator[pa.RecordBatch]) -> Edges:
    X, y = join_records(summaries)
    binned = bin_rows(X, categorical, y=y)
    return Edges(binned.edges, binned.edge_starts)
