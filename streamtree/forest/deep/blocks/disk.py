"""Training rows in many blocks, on a disk that all workers share. No process ever holds all the rows.

To cross-fit, the blocks stand in a ring, and each has one map task. The task grows its block's share of every
forest, on that block and the next few. Its trees then vote on up to four blocks further on, which they never
saw. A reducer adds up one block's votes and stores the outcome there, so only trees and a few sums reach the
driver.
"""

import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamtree._threads import spans
from streamtree.forest.deep.blocks.base import LABELS, ROWS, TrainingRows, features_of
from streamtree.forest.deep.blocks.mixing import Dealer, as_records, deal, join_records
from streamtree.forest.deep.blocks.source import Source, random_rows
from streamtree.forest.deep.checkpoint import Checkpoint, StoredJob
from streamtree.forest.deep.context import FitContext, child_seed
from streamtree.forest.deep.crossfit import (
    Block,
    CrossFitPlan,
    CrossFitted,
    Finish,
    ForestPart,
    Labels,
    Learner,
)
from streamtree.forest.deep.matrices import as_column, as_matrix
from streamtree.forest.engine.bins import Edges, bin_rows
from streamtree.forest.engine.trees import Trees
from streamtree.shuffle.folder import FolderJobResult, map_reduce_in_folder, task_file
from streamtree.shuffle.job import Progress, SideOutput
from streamtree.shuffle.run import run_tasks

VOTED_BLOCKS = 4  # that a task's trees vote on; if they voted on all, time would be quadratic in the rows
MOST_EDGE_ROWS = 2**18  # in the sample from which bin edges are found; the finest bin then gets about ten
_LEAST_EDGE_VALUES = 2**22  # that sample may hold this many values, even if a block has fewer
_SAMPLE_ROWS = 10_000
_BATCH_VALUES = 2**21  # that DRIT reads at once; it needs about fifty bytes for each


@dataclass(frozen=True)
class DiskBlock:
    """A `Block` that keeps each entry as a file in the fit's private scratch folder."""

    folder: Path
    number: int

    def __getitem__(self, name: str) -> Any:
        with self._path(name).open("rb") as file:
            return pickle.load(file)

    def __setitem__(self, name: str, value: Any) -> None:
        with task_file(self._path(name)) as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)

    def __delitem__(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the original features and the class codes, a bounded number of rows at a time."""
        X = self[ROWS]
        y = self[LABELS].y
        for rows in spans(len(y), _BATCH_VALUES // X.shape[1]):
            yield X[rows], y[rows]

    def _path(self, name: str) -> Path:
        return self.folder / f"{self.number}.{name}"


@dataclass(frozen=True, kw_only=True)
class BlocksOnDisk(TrainingRows):
    """Equal blocks, each a fair sample of all rows. Every row has a sample weight of 1."""

    blocks: Sequence[DiskBlock]
    surveyed: Source
    dealer: Dealer

    @classmethod
    def mix(
        cls,
        source: Source,
        block_rows: int,
        folder: Path,
        class_weights: np.ndarray,
        categorical: np.ndarray,
        context: FitContext,
    ) -> "BlocksOnDisk":
        """Shuffle the rows of `source` into blocks of at most `block_rows`, in `folder`."""
        n_rows = int(source.class_sizes.sum())
        dealer = Dealer.for_rows(n_rows, block_rows, context.seed_for(0, 2))
        rows = cls(
            blocks=[DiskBlock(folder, number) for number in range(dealer.n_blocks)],
            classes=source.classes,
            class_sizes=source.class_sizes,
            class_weights=class_weights,
            categorical=categorical,
            context=context,
            surveyed=source,
            dealer=dealer,
        )
        progress = context.reporter("mixing rows", len(source.parts))
        rows._shuffle(source.parts, partial(deal, dealer), _store_rows, rows.blocks, progress)
        context.log(f"mixed {n_rows:,} rows into {dealer.n_blocks:,} blocks")
        return rows

    def each(self, work: Callable[[Block], Any]) -> list[Any]:
        return run_tasks(work, self.blocks, self.context.executor)

    def sample(self, names: Sequence[str]) -> np.ndarray:
        rows = self.surveyed.sample_rows[self._sampled()]
        homes = self.dealer.blocks_of(rows)
        positions = self.dealer.positions_of(rows)
        tasks = [(block, positions[homes == block.number]) for block in self.blocks]
        by_block = np.concatenate(run_tasks(partial(_pick_rows, names), tasks, self.context.executor))
        return by_block[np.argsort(np.argsort(homes, kind="stable"))]

    def sample_labels(self) -> Labels:
        y = self.surveyed.sample_labels[self._sampled()]
        return Labels(y, np.ones(len(y)))

    def source(self) -> Source:
        # The blocks, unlike the user's files, are the same however those files were cut.
        return self.surveyed._replace(parts=self.blocks)

    def shared_edges(self, learner: Learner, categorical: np.ndarray) -> Edges:
        n_rows = min(max(self.block_rows, _LEAST_EDGE_VALUES // len(categorical)), MOST_EDGE_ROWS)
        mapper = partial(_draw_rows, learner, math.ceil(n_rows / len(self.blocks)))
        return self._shuffle(self.blocks, mapper, _find_edges, [categorical]).reduced[0]

    def cross_fit(
        self, what: str, plan: CrossFitPlan, learner: Learner, finish: Finish, reach: int = 1
    ) -> CrossFitted:
        n_blocks = len(self.blocks)
        reports, shares, shuffled_bytes = self._shuffle(
            self.blocks,
            partial(_grow_share, plan, learner, n_blocks, reach, self.context.checkpoint),
            partial(_add_votes, len(plan.forests), finish),
            self.blocks,
            self.context.reporter(what, n_blocks),
        )
        if n_stored := sum(was_stored for _, was_stored in shares):
            self.context.log(
                f"{what}: read the trees of {n_stored:,} of {n_blocks:,} blocks from the checkpoint"
            )
        # Each share is popped, so that it is freed as soon as it is copied.
        forests = [Trees.join(share.pop(0) for share, _ in shares) for _ in plan.forests]
        return CrossFitted(forests, reports, shuffled_bytes)

    def _sampled(self) -> np.ndarray:
        """Return the positions, within the survey's larger sample, of the rows of `sample`."""
        return random_rows(len(self.surveyed.sample_rows), _SAMPLE_ROWS)

    def _shuffle(
        self,
        tasks: Sequence[Any],
        mapper: Callable[..., Any],
        reducer: Callable[..., Any],
        partitions: Sequence[Any],
        progress: Progress | None = None,
    ) -> FolderJobResult:
        folder = self.blocks[0].folder
        return map_reduce_in_folder(
            tasks, mapper, reducer, partitions, folder, self.context.executor, progress
        )


def _store_rows(block: Block, batches: Iterator[pa.RecordBatch]) -> None:
    """Reduce the rows that were dealt to a block to its first entries."""
    X, y = join_records(batches)
    block[ROWS] = X
    block[LABELS] = Labels(y, np.ones(len(y), np.float32))


def _pick_rows(names: Sequence[str], task: tuple[Block, np.ndarray]) -> np.ndarray:
    block, positions = task
    return features_of(block, names)[positions]


def _draw_rows(learner: Learner, most_rows: int, block: DiskBlock) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Map a block to a random sample of its rows."""
    X, labels = learner.read(block)
    # Blocks keep the input's order, so the same positions in each would cover only a few stretches of it.
    rows = np.random.default_rng(block.number).choice(len(X), min(most_rows, len(X)), replace=False)
    yield 0, as_records(X[rows], labels.y[rows])


def _find_edges(categorical: np.ndarray, samples: Iterator[pa.RecordBatch]) -> Edges:
    """Reduce the blocks' samples to bin edges."""
    X, y = join_records(samples)
    binned = bin_rows(X, categorical, y=y)
    return Edges(binned.edges, binned.edge_starts)


def _grow_share(
    plan: CrossFitPlan,
    learner: Learner,
    n_blocks: int,
    reach: int,
    checkpoint: Checkpoint | None,
    block: DiskBlock,
) -> Iterator[tuple[int, pa.RecordBatch] | SideOutput]:
    """Map a block to votes for later blocks. The side output is its trees, and whether they were stored."""
    steps = range(min(reach + VOTED_BLOCKS, n_blocks))
    ring = [DiskBlock(block.folder, (block.number + step) % n_blocks) for step in steps]
    n_trees = max(plan.n_trees, n_blocks)
    numbers = range(block.number * n_trees // n_blocks, (block.number + 1) * n_trees // n_blocks)
    parts = [
        ForestPart(forest, block.number, numbers, settings, child_seed(plan.seed, forest, block.number))
        for forest, settings in enumerate(plan.forests)
    ]
    forests, was_stored = _grow_parts(parts, learner, ring[:reach], checkpoint)
    for held_out in ring[reach:]:
        X, _ = learner.read(held_out)
        yield held_out.number, pa.record_batch({"votes": as_column(learner.votes(forests, X))})
    yield SideOutput((forests, was_stored))


def _grow_parts(
    parts: list[ForestPart], learner: Learner, blocks: Sequence[Block], checkpoint: Checkpoint | None
) -> tuple[list[Trees], bool]:
    """Return each part's trees, and whether they came from the checkpoint, which keeps no votes here."""
    prepared = learner.prepare(blocks)

    def grow() -> StoredJob:
        forests = [learner.training(part, prepared, 1.0).grow(part.numbers) for part in parts]
        return StoredJob(forests, np.empty((0, len(parts), 0), np.float32), 0)

    if checkpoint is None:
        return grow().forests, False
    job, was_stored = checkpoint.recall([*prepared, *map(tuple, parts)], grow)
    return job.forests, was_stored


def _add_votes(n_forests: int, finish: Finish, block: Block, batches: Iterator[pa.RecordBatch]) -> Any:
    """Reduce the votes for one block to their sum, and hand that to `finish`."""
    votes = as_matrix(next(batches)["votes"]).copy()
    for batch in batches:
        votes += as_matrix(batch["votes"])
    return finish(block, votes.reshape(len(votes), n_forests, -1))
