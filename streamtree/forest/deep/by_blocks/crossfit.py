"""Growing forests block by block, as a MapReduce job in which the blocks are the folds.

Map: grow one block's share of each forest, and emit those trees' votes for a few blocks that they never saw.
Reduce: add up one block's votes, and store them. Only the trees come back to the driver.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from streamtree.forest.deep.by_blocks.store import Block, BlockStore, as_column, as_matrix
from streamtree.forest.deep.checkpoint import Checkpoint, CrossFitResult
from streamtree.forest.deep.context import child_seed
from streamtree.forest.deep.crossfit import CrossFitPlan, ForestPart
from streamtree.forest.engine.trees import Trees
from streamtree.shuffle.folder import map_reduce_in_folder
from streamtree.shuffle.job import SideOutput

MOST_JUDGES = 4  # blocks whose trees judge a row; if all did, time would grow as the square of the rows


class BlockLearner(Protocol):
    """What a stage does in the tasks of the job."""

    def inputs(self, blocks: list[Block]) -> list[Any]:
        """All that trees need to learn from these blocks. A checkpoint names them by its hash."""

    def grow(self, parts: Sequence[ForestPart], inputs: list[Any]) -> list[Trees]:
        """The trees of each part."""

    def judge(self, forests: list[Trees], block: Block) -> np.ndarray:
        """Rows x forests x values: the forests' votes for another block's rows."""

    def finish(self, block: Block, votes: np.ndarray) -> Any:
        """Store what follows from a block's summed votes, and return anything small that the driver needs."""


class BlockFitResult(NamedTuple):
    """The forests of all blocks together, and what `finish` returned for each block."""

    forests: list[Trees]
    reports: list[Any]
    shuffled_bytes: int


class _Grown(NamedTuple):
    """One block's share of each forest."""

    forests: list[Trees]
    was_checkpointed: bool


def cross_fit_blocks(
    what: str, plan: CrossFitPlan, learner: BlockLearner, store: BlockStore, reach: int = 1
) -> BlockFitResult:
    """Run the job called `what`. `plan.n_trees` are shared among the blocks, and each gets at least one.

    A block's trees learn from `reach` blocks, starting at their own, and judge the ones after those.
    """
    context = store.context
    n_blocks = store.dealer.n_blocks
    reports, grown, shuffled_bytes = map_reduce_in_folder(
        store.blocks,
        partial(_map, plan, learner, n_blocks, reach, context.checkpoint),
        partial(_reduce, len(plan.forests), learner, store.folder),
        partitions=n_blocks,
        folder=store.folder,
        executor=context.executor,
        progress=context.reporter(what, n_blocks),
    )
    if n_found := sum(share.was_checkpointed for share in grown):
        context.log(f"{what}: read the trees of {n_found:,} of {n_blocks:,} blocks from the checkpoint")
    # Popped, so that each share is freed as it is copied.
    forests = [Trees.join(share.forests.pop(0) for share in grown) for _ in plan.forests]
    return BlockFitResult(forests, reports, shuffled_bytes)


def _map(
    plan: CrossFitPlan,
    learner: BlockLearner,
    n_blocks: int,
    reach: int,
    checkpoint: Checkpoint | None,
    block: Block,
) -> Iterator[tuple[int, pa.RecordBatch] | SideOutput]:
    steps = range(min(reach + MOST_JUDGES, n_blocks))
    onwards = [Block(block.folder, (block.number + step) % n_blocks) for step in steps]
    grown = _grow(_parts(plan, block.number, n_blocks), learner, checkpoint, onwards[:reach])
    for judged in onwards[reach:]:
        votes = learner.judge(grown.forests, judged)
        yield judged.number, pa.record_batch({"votes": as_column(votes.reshape(len(votes), -1))})
    yield SideOutput(grown)


def _parts(plan: CrossFitPlan, block: int, n_blocks: int) -> list[ForestPart]:
    """One block's share of each forest."""
    n_trees = max(plan.n_trees, n_blocks)
    numbers = range(block * n_trees // n_blocks, (block + 1) * n_trees // n_blocks)
    return [
        ForestPart(forest, block, numbers, settings, child_seed(plan.seed, forest, block))
        for forest, settings in enumerate(plan.forests)
    ]


def _grow(
    parts: list[ForestPart], learner: BlockLearner, checkpoint: Checkpoint | None, blocks: list[Block]
) -> _Grown:
    """Grow a block's trees, or read them from the checkpoint, which keeps no votes."""
    inputs = learner.inputs(blocks)
    if checkpoint is None:
        return _Grown(learner.grow(parts, inputs), was_checkpointed=False)
    no_votes = np.empty((0, len(parts), 0), np.float32)
    result, found = checkpoint.recall(
        [*inputs, *map(tuple, parts)], lambda: CrossFitResult(learner.grow(parts, inputs), no_votes, 0)
    )
    return _Grown(result.forests, found)


def _reduce(
    n_forests: int, learner: BlockLearner, folder: Path, number: int, batches: Iterator[pa.RecordBatch]
) -> Any:
    votes = as_matrix(next(batches)["votes"]).copy()
    for batch in batches:
        votes += as_matrix(batch["votes"])
    return learner.finish(Block(folder, number), votes.reshape(len(votes), n_forests, -1))
