"""Training rows that fit in memory, as a single block.

The driver holds the block, and sends each worker a copy. To cross-fit, the block is cut into folds. A map
task grows a few trees of one forest without one fold, and emits (row, forest, votes) for that fold's rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from streamtree._threads import spans
from streamtree.forest.deep.blocks.base import LABELS, ROWS, TrainingRows, features_of
from streamtree.forest.deep.blocks.source import Source, source_in_memory
from streamtree.forest.deep.checkpoint import StoredJob
from streamtree.forest.deep.context import FitContext, child_seed
from streamtree.forest.deep.crossfit import (
    OUT_OF_BAG,
    Block,
    CrossFitPlan,
    CrossFitted,
    Finish,
    ForestPart,
    Labels,
    Learner,
    draw_folds,
)
from streamtree.forest.deep.matrices import as_column, as_matrix, take_rows
from streamtree.forest.deep.splits import Splits
from streamtree.forest.engine.trees import Trees
from streamtree.shuffle.job import SideOutput
from streamtree.shuffle.run import map_reduce

# Limits on a task's rows times trees, and on its trees. Growing a part should take much longer than shuffling
# its votes, and there should be enough parts to keep all workers busy.
_PART_ROWS = 2**19
_PART_TREES = 25
# On a cluster, each partition costs the scheduler one task for every part.
_PARTITION_ROWS = 2**14
_MOST_PARTITIONS = 16


@dataclass(frozen=True, kw_only=True)
class OneBlock(TrainingRows):
    """Rows in the driver's memory. Its sample is all of them."""

    @classmethod
    def of(
        cls,
        X: Any,
        labels: Labels,
        classes: np.ndarray,
        class_weights: np.ndarray,
        categorical: np.ndarray,
        context: FitContext,
    ) -> Self:
        """Make the block from a float32 matrix, dense or CSR. Rows of weight 0 are left out."""
        used = np.flatnonzero(labels.weights * class_weights[labels.y])
        labels = labels.take(used)
        return cls(
            blocks=[{ROWS: take_rows(X, used), LABELS: labels}],
            classes=classes,
            class_sizes=np.bincount(labels.y, minlength=len(classes)),
            class_weights=class_weights,
            categorical=categorical,
            context=context,
        )

    @property
    def prior(self) -> np.ndarray:
        y, weights, _ = self.sample_labels()
        return np.bincount(y, weights * self.class_weights[y], len(self.classes))

    def each(self, work: Callable[[Block], Any]) -> list[Any]:
        return [work(self.blocks[0])]

    def sample(self, names: Sequence[str]) -> Any:
        return features_of(self.blocks[0], names)

    def sample_labels(self) -> Labels:
        return self.blocks[0][LABELS]

    def source(self) -> Source:
        return source_in_memory(self.sample([ROWS]), self.sample_labels().y)

    def shared_edges(self, learner: Learner, categorical: np.ndarray) -> None:
        return None

    def cross_fit(
        self, what: str, plan: CrossFitPlan, learner: Learner, finish: Finish, reach: int = 1
    ) -> CrossFitted:
        (block,) = self.blocks
        run = partial(_run_job, what, plan, learner, block, self.context)
        if self.context.checkpoint is None:
            job = run()
        else:
            job, was_stored = self.context.checkpoint.recall(learner.job_inputs(block, plan), run)
            if was_stored:
                self.context.log(f"{what}: read from the checkpoint")
        return CrossFitted(job.forests, [finish(block, job.votes)], job.shuffled_bytes)


def n_partitions(n_rows: int) -> int:
    """Return the number of reducers that add up the votes."""
    return min(1 + n_rows // _PARTITION_ROWS, _MOST_PARTITIONS)


class _TaskInputs(NamedTuple):
    """The inputs that all map tasks of a job share. They are sent to each worker once."""

    learner: Learner
    prepared: Any
    X: Any
    weights: np.ndarray
    folds: np.ndarray | Splits  # the user's splits, or else each row's fold as forests x rows
    out_of_bag: bool


def _run_job(what: str, plan: CrossFitPlan, learner: Learner, block: Block, context: FitContext) -> StoredJob:
    """Cross-fit on folds of the block. Unless the user chose splits, each forest draws folds of its own."""
    prepared = learner.prepare([block])
    X, (y, weights, splits) = learner.read(block)
    folds: np.ndarray | Splits
    if splits is None:
        seeds = [child_seed(plan.seed, forest) for forest in range(len(plan.forests))]
        folds = np.array([draw_folds(y, plan.n_folds, seed) for seed in seeds])
        n_folds = int(folds.max()) + 1
    else:
        folds = splits
        # A refit doubles the folds. The second half learn from all rows, and only their trees are kept.
        n_folds = len(splits.train) * (2 if splits.refit else 1)
    part_trees = min(_PART_ROWS // len(y), _PART_TREES) if plan.in_parts else plan.n_trees
    parts = [
        ForestPart(forest, fold, range(plan.n_trees)[span], settings, child_seed(plan.seed, forest, fold))
        for forest, settings in enumerate(plan.forests)
        for fold in range(n_folds)
        for span in spans(plan.n_trees, part_trees)
    ]
    result = map_reduce(
        parts,
        _grow_part,
        partial(_add_votes, len(plan.forests)),
        key="row",
        partitions=n_partitions(len(y)),
        shared=[_TaskInputs(learner, prepared, X, weights, folds, plan.n_folds == OUT_OF_BAG)],
        executor=context.executor,
        progress=context.reporter(what, len(parts)),
    )
    rows, summed = _read_votes(result.table)
    votes = np.zeros((len(y), summed.shape[1]), summed.dtype)
    votes[rows] = summed
    # Each part is popped, so that it is freed as soon as it is copied.
    by_part = result.side_outputs
    per_forest = len(by_part) // len(plan.forests)
    forests = [Trees.join(by_part.pop(0) for _ in range(per_forest)) for _ in plan.forests]
    return StoredJob(forests, votes.reshape(len(y), len(forests), -1), result.shuffled_bytes)


def _grow_part(part: ForestPart, inputs: _TaskInputs) -> list[Any]:
    """Map a part to its votes for the held-out rows, with its trees as a side output."""
    learned, held_out = _masks(part, inputs.folds)
    training = inputs.learner.training(part, inputs.prepared, inputs.weights * learned)
    trees = training.grow(part.numbers)
    rows = np.flatnonzero(held_out).astype(np.uint32)
    if not len(rows):
        return [SideOutput(trees)]
    if inputs.out_of_bag:
        votes = training.out_of_bag(trees, inputs.X).votes
    else:
        votes = inputs.learner.votes([trees], take_rows(inputs.X, rows))
    forest = np.full(len(rows), part.forest, np.uint16)
    records = pa.table({"row": rows, "votes": as_column(votes), "forest": forest})
    will_refit = isinstance(inputs.folds, Splits) and inputs.folds.refit
    return [records] if will_refit else [records, SideOutput(trees)]


def _masks(part: ForestPart, folds: np.ndarray | Splits) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the rows that a part learns from, and of those that it votes on."""
    if not isinstance(folds, Splits):
        held_out = folds[part.forest] == part.fold
        return (held_out if held_out.all() else ~held_out), held_out
    if part.fold < len(folds.train):
        return folds.train[part.fold], folds.test[part.fold]
    every_row = np.ones(folds.train.shape[1], bool)
    return every_row, ~every_row


def _add_votes(n_forests: int, records: pa.Table) -> pa.Table:
    """Reduce the records to one for each row, which holds the summed votes of each forest in turn."""
    rows, votes = _read_votes(records)
    distinct, slots = np.unique(rows, return_inverse=True)
    # One sparse product adds up the records of each (row, forest), in the order in which they came.
    slots = slots * n_forests + records["forest"].to_numpy()
    ones = np.ones(len(rows), np.float32)
    adder = sparse.csc_array((ones, slots, np.arange(len(rows) + 1)), (len(distinct) * n_forests, len(rows)))
    return pa.table({"row": distinct, "votes": as_column((adder @ votes).reshape(len(distinct), -1))})


def _read_votes(records: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Return the records' row numbers, and their votes as a matrix."""
    return records["row"].to_numpy(), as_matrix(records["votes"].combine_chunks())
