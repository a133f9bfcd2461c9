"""Growing forests in parts, as a MapReduce job that gives each row class vectors it had no say in.

Map: grow a few trees without one fold, and emit (row, forest, votes) for that fold's rows.
Reduce: add up each row's votes. Parts and partitions depend on the data alone, never on the workers.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from streamtree._threads import spans
from streamtree.forest.deep.checkpoint import Checkpoint, Grown
from streamtree.forest.engine.training import TreeSettings
from streamtree.forest.engine.trees import Trees
from streamtree.shuffle.job import SideOutput
from streamtree.shuffle.run import map_reduce

FOREST_KINDS = ("random", "extra", "completely_random")
OUT_OF_BAG = 0  # as a number of folds

# A part is big enough that growing it outweighs shuffling its votes, and small enough to share out evenly.
_PART_ROWS, _PART_TREES = 2**19, 25
# On a cluster, each partition costs the scheduler a task for every part.
_PARTITION_ROWS, _MOST_PARTITIONS = 2**14, 16

Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Run:
    """Where and how a fit runs. Only the seed has a bearing on the model."""

    seed: int
    executor: Any
    n_jobs: int | None = None
    checkpoint: Checkpoint | None = None
    verbose: bool = False
    progress: Progress | None = None

    def seed_for(self, *path: int) -> int:
        return child_seed(self.seed, *path)

    def say(self, message: str) -> None:
        if self.verbose:
            print(message, file=sys.stderr, flush=True)

    def remember(self, what: str, inputs: list[Any], grow: Callable[[], Grown]) -> Grown:
        if self.checkpoint is None:
            return grow()
        grown, found = self.checkpoint.recall(inputs, grow)
        if found:
            self.say(f"{what}: read from the checkpoint")
        return grown


class Plan(NamedTuple):
    forests: Sequence[TreeSettings]
    n_trees: int  # of each forest, in each fold
    n_folds: int
    seed: int
    in_parts: bool = True


class Part(NamedTuple):
    forest: int
    fold: int
    numbers: range
    settings: TreeSettings
    seed: int


Grow = Callable[..., tuple[Trees, np.ndarray]]
"""`grow(part, held_out, *shared)` returns the trees, and the votes for the rows in the mask `held_out`."""


def child_seed(seed: int, *path: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0])


def tree_settings(kind: str, n_folds: int, **limits: Any) -> TreeSettings:
    return TreeSettings(
        random_splits=kind != "random",
        max_features=1 if kind == "completely_random" else "sqrt",
        bootstrap=kind == "random" or n_folds == OUT_OF_BAG,
        **limits,
    )


def cross_fit(what: str, plan: Plan, y: np.ndarray, grow: Grow, shared: Sequence[Any], run: Run) -> Grown:
    folds = np.array(
        [deal_folds(y, plan.n_folds, child_seed(plan.seed, k)) for k in range(len(plan.forests))]
    )
    parts = _parts(plan, len(y), n_folds=int(folds.max()) + 1)
    result = map_reduce(
        parts,
        partial(_map, grow),
        partial(_reduce, len(plan.forests)),
        key="row",
        partitions=n_partitions(len(y)),
        shared=[folds, *shared],
        executor=run.executor,
        progress=lambda done: run.progress and run.progress(what, done, len(parts)),
    )
    rows, summed = _read_votes(result.table)
    votes = np.empty_like(summed)
    votes[rows] = summed
    # Popped, so that each part is freed as it is copied.
    grown, per_forest = result.side_outputs, len(parts) // len(plan.forests)
    forests = [Trees.join(grown.pop(0) for _ in range(per_forest)) for _ in plan.forests]
    return Grown(forests, votes.reshape(len(y), len(forests), -1), result.shuffled_bytes)


def n_partitions(n_rows: int) -> int:
    return min(1 + n_rows // _PARTITION_ROWS, _MOST_PARTITIONS)


def deal_folds(y: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold, dealt class by class. Unlike `StratifiedKFold`, this takes classes of any size."""
    shuffled = np.random.default_rng(seed).permutation(len(y))
    folds = np.empty(len(y), np.min_scalar_type(n_folds))
    folds[shuffled[np.argsort(y[shuffled], kind="stable")]] = np.arange(len(y)) % max(n_folds, 1)
    return folds


def as_shares(votes: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Scale class vectors, in place, to sum to 1. One that no tree voted on becomes the prior."""
    totals = votes.sum(axis=-1, keepdims=True)
    np.divide(votes, totals, out=votes, where=totals > 0)
    votes[totals[..., 0] == 0] = prior / prior.sum()
    return votes


def _parts(plan: Plan, n_rows: int, n_folds: int) -> list[Part]:
    size = min(_PART_ROWS // n_rows, _PART_TREES) if plan.in_parts else plan.n_trees
    return [
        Part(forest, fold, range(plan.n_trees)[span], settings, child_seed(plan.seed, forest, fold))
        for forest, settings in enumerate(plan.forests)
        for fold in range(n_folds)
        for span in spans(plan.n_trees, size)
    ]


def _map(grow: Grow, part: Part, folds: np.ndarray, *shared: Any) -> list[Any]:
    held_out = folds[part.forest] == part.fold
    trees, votes = grow(part, held_out, *shared)
    rows = np.flatnonzero(held_out).astype(np.uint32)
    records = _records(rows, votes).append_column("forest", [np.full(len(rows), part.forest, np.uint16)])
    return [records, SideOutput(trees)]


def _reduce(n_forests: int, records: pa.Table) -> pa.Table:
    rows, votes = _read_votes(records)
    distinct, slots = np.unique(rows, return_inverse=True)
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
