"""Dealing the rows of the input out to blocks, so that each block is a fair sample of them all."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree.forest.deep.matrices import as_column, as_matrix

MOST_BLOCKS = 2000  # mixing writes a file from each part of the input to each block


class Dealer(NamedTuple):
    """Deals the rows out like cards. Each round starts at a block that is drawn from the seed.

    So every block gets its share of every stretch of the input, which may be sorted or periodic. A row's
    block depends only on its number, and not on how the input is cut into files.
    """

    n_blocks: int
    seed: int

    @classmethod
    def for_rows(cls, n_rows: int, block_rows: int, seed: int) -> Self:
        """Return a dealer for blocks of at most `block_rows`. There are at least two, to hold rows out."""
        n_blocks = max(math.ceil(n_rows / block_rows), 2)
        if n_rows < 2:
            raise InputError("a fit by blocks needs at least two rows")
        if n_blocks > MOST_BLOCKS:
            raise InputError(
                f"{n_rows:,} rows would make {n_blocks:,} blocks, and the most is {MOST_BLOCKS:,}; "
                f"raise block_rows to {math.ceil(n_rows / MOST_BLOCKS):,} or more"
            )
        return cls(n_blocks, seed)

    def blocks_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the block of each of these sorted row numbers."""
        rounds = self.positions_of(rows)
        # PCG64 skips ahead at no cost, and takes one step for each raw number.
        random = np.random.PCG64(self.seed).advance(int(rounds[0]))
        starts = random.random_raw(int(rounds[-1] - rounds[0]) + 1) % np.uint64(self.n_blocks)
        return (rows + starts.astype(np.int64)[rounds - rounds[0]]) % self.n_blocks

    def positions_of(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's position within its block, which is also the round in which it is dealt."""
        return rows // self.n_blocks


def deal(dealer: Dealer, part: Any) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Map a part of a `Source` to (block number, rows) pairs."""
    first_row = part.first_row
    for X, y in part.batches():
        homes = dealer.blocks_of(first_row + np.arange(len(y)))
        order = np.argsort(homes.astype(np.uint16), kind="stable")
        for home, rows in enumerate(np.split(order, np.cumsum(np.bincount(homes))[:-1])):
            if len(rows):
                yield home, as_records(X[rows], y[rows])
        first_row += len(y)


def as_records(X: np.ndarray, y: np.ndarray) -> pa.RecordBatch:
    """Pack rows and their class codes for a shuffle."""
    return pa.record_batch({"X": as_column(X), "y": y.astype(np.int32)})


def join_records(batches: Iterator[pa.RecordBatch]) -> tuple[np.ndarray, np.ndarray]:
    """Unpack several results of `as_records` into one matrix and its class codes."""
    pieces = list(batches)
    X = np.concatenate([as_matrix(piece["X"]) for piece in pieces])
    return X, np.concatenate([piece["y"].to_numpy() for piece in pieces])
