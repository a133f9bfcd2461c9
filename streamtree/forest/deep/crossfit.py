"""Growing forests in parts, as a MapReduce job that gives each row class vectors it had no say in.

Map: grow a few trees without one fold, and emit (row, forest, votes) for that fold's rows.
Reduce: add up each row's votes. Parts and partitions depend on the data alone, never on the workers.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from streamtree._threads import spans
from streamtree.data.folds import deal_folds
from streamtree.forest.deep.checkpoint import CrossFitResult
from streamtree.forest.deep.context import FitContext, child_seed
from streamtree.forest.deep.splits import Splits
from streamtree.forest.engine.training import TreeSettings
from streamtree.forest.engine.trees import Trees
from streamtree.shuffle.job import SideOutput
from streamtree.shuffle.run import map_reduce

FOREST_KINDS = ("random", "extra", "completely_random")
OUT_OF_BAG = 0  # as a number of folds

# A part is big enough that growing it outweighs shuffling its votes, and small enough to share out evenly.
_PART_ROWS = 2**19
_PART_TREES = 25
# On a cluster, each partition costs the scheduler a task for every part.
_PARTITION_ROWS = 2**14
_MOST_PARTITIONS = 16


class CrossFitPlan(NamedTuple):
    """The forests that one job grows. A checkpoint's file name hashes the fields, in this order."""

    forests: Sequence[TreeSettings]
    n_trees: int  # of each forest, in each fold
    n_folds: int
    seed: int
    in_parts: bool = True  # if not, one task grows all of a forest's trees for a fold


class ForestPart(NamedTuple):
    """One map task: some trees of one forest, grown without one fold."""

    forest: int
    fold: int
    numbers: range  # of its trees
    settings: TreeSettings
    seed: int


GrowPart = Callable[..., tuple[Trees, np.ndarray]]
"""`grow(part, learned, held_out, *shared)` returns trees grown on one mask, and their votes for the other.

Where rows are held out by each tree's bag, both masks hold every row.
"""


def tree_settings(kind: str, n_folds: int, **limits: Any) -> TreeSettings:
    """The settings of one of FOREST_KINDS. Without folds, every kind needs a bootstrap to hold rows out."""
    return TreeSettings(
        random_splits=kind != "random",
        max_features=1 if kind == "completely_random" else "sqrt",
        bootstrap=kind == "random" or n_folds == OUT_OF_BAG,
        **limits,
    )


def cross_fit(
    what: str,
    plan: CrossFitPlan,
    y: np.ndarray,
    grow: GrowPart,
    shared: Sequence[Any],
    context: FitContext,
    splits: Splits | None = None,
) -> CrossFitResult:
    """Run the job called `what`. A forest keeps the trees of all its folds, unless `splits` needs a refit.

    Without `splits`, each forest draws folds of its own. A row that no split holds out gets no votes.
    """
    folds: np.ndarray | Splits
    if splits is None:
        seeds = [child_seed(plan.seed, forest) for forest in range(len(plan.forests))]
        folds = np.array([draw_folds(y, plan.n_folds, seed) for seed in seeds])
        n_folds = int(folds.max()) + 1
    else:
        folds = splits
        # A refit is as many folds again, each of which learns from all rows.
        n_folds = len(splits.train) * (2 if splits.refit else 1)
    parts = _parts(plan, len(y), n_folds)
    result = map_reduce(
        parts,
        partial(_map, grow),
        partial(_reduce, len(plan.forests)),
        key="row",
        partitions=n_partitions(len(y)),
        shared=[folds, *shared],
        executor=context.executor,
        progress=context.reporter(what, len(parts)),
    )
    rows, summed = _read_votes(result.table)
    votes = np.zeros((len(y), summed.shape[1]), summed.dtype)
    votes[rows] = summed
    # Popped, so that each part is freed as it is copied.
    by_part = result.side_outputs
    per_forest = len(by_part) // len(plan.forests)
    forests = [Trees.join(by_part.pop(0) for _ in range(per_forest)) for _ in plan.forests]
    return CrossFitResult(forests, votes.reshape(len(y), len(forests), -1), result.shuffled_bytes)


def n_partitions(n_rows: int) -> int:
    """How many reducers add up the votes."""
    return min(1 + n_rows // _PARTITION_ROWS, _MOST_PARTITIONS)


def draw_folds(y: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Each row's stratified fold. With OUT_OF_BAG, all rows are in fold 0."""
    return deal_folds(y, max(n_folds, 1), np.random.default_rng(seed).permutation(len(y)))


def as_shares(votes: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Scale class vectors, in place, to sum to 1. One that no tree voted on becomes the prior."""
    totals = votes.sum(axis=-1, keepdims=True)
    np.divide(votes, totals, out=votes, where=totals > 0)
    votes[totals[..., 0] == 0] = prior / prior.sum()
    return votes


def _parts(plan: CrossFitPlan, n_rows: int, n_folds: int) -> list[ForestPart]:
    """The map tasks, forest by forest."""
    size = min(_PART_ROWS // n_rows, _PART_TREES) if plan.in_parts else plan.n_trees
    return [
        ForestPart(forest, fold, range(plan.n_trees)[span], settings, child_seed(plan.seed, forest, fold))
        for forest, settings in enumerate(plan.forests)
        for fold in range(n_folds)
        for span in spans(plan.n_trees, size)
    ]


def _map(grow: GrowPart, part: ForestPart, folds: np.ndarray | Splits, *shared: Any) -> list[Any]:
    learned, held_out = _sides(part, folds)
    trees, votes = grow(part, learned, held_out, *shared)
    if not held_out.any():
        return [SideOutput(trees)]
    rows = np.flatnonzero(held_out).astype(np.uint32)
    records = _records(rows, votes).append_column("forest", [np.full(len(rows), part.forest, np.uint16)])
    only_judges = isinstance(folds, Splits) and folds.refit
    return [records] if only_judges else [records, SideOutput(trees)]


def _sides(part: ForestPart, folds: np.ndarray | Splits) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows that a part learns from, and of those that it judges."""
    if not isinstance(folds, Splits):
        held_out = folds[part.forest] == part.fold
        return (held_out if held_out.all() else ~held_out), held_out
    if part.fold < len(folds.train):
        return folds.train[part.fold], folds.test[part.fold]
    every_row = np.ones(folds.train.shape[1], bool)
    return every_row, ~every_row


def _reduce(n_forests: int, records: pa.Table) -> pa.Table:
    """One record for each row, with the votes of each forest in turn."""
    rows, votes = _read_votes(records)
    distinct, slots = np.unique(rows, return_inverse=True)
    # One sparse product adds up the records of each (row, forest), in the order in which they came.
    slots = slots * n_forests + records["forest"].to_numpy()
    ones = np.ones(len(rows), np.float32)
    adder = sparse.csc_array((ones, slots, np.arange(len(rows) + 1)), (len(distinct) * n_forests, len(rows)))
    return _records(distinct, (adder @ votes).reshape(len(distinct), -1))


def _records(rows: np.ndarray, votes: np.ndarray) -> pa.Table:
    flat = votes.astype(np.float32, copy=False).ravel()
    return pa.table({"row": rows, "votes": pa.FixedSizeListArray.from_arrays(flat, votes.shape[1])})


def _read_votes(records: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    flat = np.concatenate([chunk.flatten().to_numpy() for chunk in records["votes"].chunks])
    return records["row"].to_numpy(), flat.reshape(records.num_rows, -1)
