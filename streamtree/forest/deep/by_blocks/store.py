"""The training rows in blocks on disk, each block a fair sample of them all."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree.forest.deep.blocks import Blocks
from streamtree.forest.deep.context import FitContext
from streamtree.shuffle.folder import map_reduce_in_folder, task_file
from streamtree.shuffle.run import run_tasks

MOST_BLOCKS = 2000  # mixing writes a piece from each part of the input to each block
ROWS = "rows"
LABELS = "labels"
# NumPy reads a header with `ast`, which in Python 3.11 can fail if two threads use it at once.
_READING_HEADER = threading.Lock()


@dataclass(frozen=True)
class Block:
    """One block's arrays, by name. An array is written once, so any task can be run again."""

    folder: Path
    number: int

    def load(self, name: str) -> np.ndarray:
        return np.array(self._mapped(name))

    def load_rows(self, name: str, rows: np.ndarray | slice) -> np.ndarray:
        """Some rows of an array, without reading the others."""
        return np.array(self._mapped(name)[rows])

    def _mapped(self, name: str) -> np.ndarray:
        with _READING_HEADER:
            return np.load(self._path(name), mmap_mode="r")

    def save(self, name: str, array: np.ndarray) -> None:
        with task_file(self._path(name)) as file:
            np.save(file, array)

    def delete(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        return self.folder / f"{self.number}.{name}.npy"


class Dealer(NamedTuple):
    """Deals the rows out like cards, each round starting at a block drawn from the seed.

    So every block gets its share of every stretch of the input, and no pattern in it falls in step with
    them. A row's place depends on its number alone, however the input is cut into files.
    """

    n_blocks: int
    seed: int

    def blocks_of(self, rows: np.ndarray) -> np.ndarray:
        """The block of each of these sorted row numbers."""
        rounds = self.positions_of(rows)
        # PCG64 skips ahead at no cost, and takes one step for each raw number.
        random = np.random.PCG64(self.seed).advance(int(rounds[0]))
        starts = random.random_raw(int(rounds[-1] - rounds[0]) + 1) % np.uint64(self.n_blocks)
        return (rows + starts.astype(np.int64)[rounds - rounds[0]]) % self.n_blocks

    def positions_of(self, rows: np.ndarray) -> np.ndarray:
        """Where each row lies within its block."""
        return rows // self.n_blocks


@dataclass(frozen=True)
class BlockStore:
    """All blocks of one fit, and the jobs that go through them one by one."""

    folder: Path
    dealer: Dealer
    source: Blocks
    context: FitContext

    @property
    def blocks(self) -> list[Block]:
        return [Block(self.folder, number) for number in range(self.dealer.n_blocks)]

    @property
    def block_rows(self) -> int:
        """The rows of the largest block."""
        return math.ceil(self.source.class_sizes.sum() / self.dealer.n_blocks)

    def each(self, work: Callable[[Block], Any]) -> list[Any]:
        """`work(block)` for every block, on the executor."""
        return run_tasks(work, self.blocks, self.context.executor)

    def derive(self, name: str, make: Callable[..., np.ndarray], *sources: str) -> str:
        """Give each block an array called `name`, made from its arrays `sources`. Returns the name."""
        self.each(partial(_derive, name, make, sources))
        return name

    def gather(self, name: str, rows: np.ndarray) -> np.ndarray:
        """What the array `name` holds for a few rows of the input, given by their sorted numbers."""
        homes = self.dealer.blocks_of(rows)
        positions = self.dealer.positions_of(rows)
        found = [block.load_rows(name, positions[homes == block.number]) for block in self.blocks]
        return np.concatenate(found)[np.argsort(np.argsort(homes, kind="stable"))]


@contextmanager
def scratch_folder(context: FitContext) -> Iterator[Path]:
    """A folder for the blocks, removed when the fit ends: in the checkpoint, or where the executor spills."""
    checkpoint = context.checkpoint
    parent = getattr(context.executor, "spill_dir", None) if checkpoint is None else checkpoint.folder
    with TemporaryDirectory(prefix="streamtree-blocks-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder).absolute()


def mix(source: Blocks, block_rows: int, folder: Path, context: FitContext) -> BlockStore:
    """Shuffle the rows into equal blocks of at most `block_rows`: at least two, to judge each other."""
    n_rows = int(source.class_sizes.sum())
    n_blocks = max(math.ceil(n_rows / block_rows), 2)
    if n_rows < 2:
        raise InputError("a fit by blocks needs at least two rows")
    if n_blocks > MOST_BLOCKS:
        raise InputError(
            f"{n_rows:,} rows would make {n_blocks:,} blocks, and the most is {MOST_BLOCKS:,}; "
            f"raise block_rows to {math.ceil(n_rows / MOST_BLOCKS):,} or more"
        )
    dealer = Dealer(n_blocks, context.seed_for(0, 2))
    map_reduce_in_folder(
        source.blocks,
        partial(_deal, dealer),
        partial(_collect, folder),
        partitions=n_blocks,
        folder=folder,
        executor=context.executor,
        progress=context.reporter("mixing rows", len(source.blocks)),
    )
    context.log(f"mixed {n_rows:,} rows into {n_blocks:,} blocks")
    return BlockStore(folder, dealer, source, context)


def as_column(matrix: np.ndarray) -> pa.Array:
    """A matrix as one Arrow column of float32 lists."""
    return pa.FixedSizeListArray.from_arrays(matrix.astype(np.float32, copy=False).ravel(), matrix.shape[1])


def as_matrix(column: pa.Array) -> np.ndarray:
    """The inverse of `as_column`, read-only."""
    return column.flatten().to_numpy().reshape(len(column), -1)


def as_records(X: np.ndarray, y: np.ndarray) -> pa.RecordBatch:
    """Rows and their class codes, as they go through a shuffle."""
    return pa.record_batch({ROWS: as_column(X), LABELS: y.astype(np.int32)})


def join_records(batches: Iterator[pa.RecordBatch]) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `as_records`, for several batches in order."""
    pieces = list(batches)
    X = np.concatenate([as_matrix(piece[ROWS]) for piece in pieces])
    return X, np.concatenate([piece[LABELS].to_numpy() for piece in pieces])


def _deal(dealer: Dealer, part: Any) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Map a part of the input to its rows for each block."""
    first_row = part.first_row
    for X, y in part.batches():
        homes = dealer.blocks_of(first_row + np.arange(len(y)))
        order = np.argsort(homes.astype(np.uint16), kind="stable")
        for home, rows in enumerate(np.split(order, np.cumsum(np.bincount(homes))[:-1])):
            if len(rows):
                yield home, as_records(X[rows], y[rows])
        first_row += len(y)


def _collect(folder: Path, number: int, batches: Iterator[pa.RecordBatch]) -> None:
    """Reduce one block's pieces to its arrays."""
    X, y = join_records(batches)
    block = Block(folder, number)
    block.save(ROWS, X)
    block.save(LABELS, y)


def _derive(name: str, make: Callable[..., np.ndarray], sources: Sequence[str], block: Block) -> None:
    block.save(name, make(*map(block.load, sources)))
