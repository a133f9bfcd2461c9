"""Cross-fitting: growing forests so that each training row gets votes from trees that never saw it.

It is a MapReduce job. A map task grows part of each forest without some of the rows, and emits the votes of
those trees for the rows that were held out. Reducers add up each row's votes. The trees of all tasks are
kept, and predict together.

Each stage that grows forests (window scanning, or a layer of the cascade) supplies a `Learner`, which says
what its trees learn from. The rows are stored in blocks, and those decide which rows are held out: a single
block is cut into folds (`blocks.memory`), and several blocks are folds already (`blocks.disk`). Tasks and
seeds depend only on the data, so the result is the same on any number of workers.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamtree.data.folds import deal_folds
from streamtree.forest.deep.splits import Splits
from streamtree.forest.engine.training import Training, TreeSettings
from streamtree.forest.engine.trees import Trees

FOREST_KINDS = ("random", "extra", "completely_random")
OUT_OF_BAG = 0  # as a number of folds: each tree holds out the rows that its bootstrap did not draw


class Block(Protocol):
    """Some training rows, as named entries. In memory it is a dict.

    An entry is written once and never changed, so a task that was lost can be run again.
    """

    def __getitem__(self, name: str, /) -> Any: ...
    def __setitem__(self, name: str, value: Any, /) -> None: ...
    def __delitem__(self, name: str, /) -> None: ...


class Labels(NamedTuple):
    """The class codes of some rows, their positive sample weights, and any train/test splits from `cv`."""

    y: np.ndarray
    weights: np.ndarray
    splits: Splits | None = None

    @property
    def scored(self) -> np.ndarray:
        """A mask of the rows that get held-out votes: all, or those in a test set of the user's splits."""
        return np.ones(len(self.y), bool) if self.splits is None else self.splits.tested

    def take(self, rows: np.ndarray) -> "Labels":
        """Return the labels of the sorted, distinct `rows`."""
        if len(rows) == len(self.y):
            return self
        return Labels(self.y[rows], self.weights[rows], self.splits and self.splits.take(rows))


class CrossFitPlan(NamedTuple):
    """The forests that one job grows. A checkpoint's file names depend on the order of these fields."""

    forests: Sequence[TreeSettings]
    # With one block, each forest grows this many trees in every fold. Several blocks divide them up.
    n_trees: int
    n_folds: int
    seed: int
    in_parts: bool = True  # if False, one task grows all of a forest's trees for a fold


class ForestPart(NamedTuple):
    """Some trees of one forest, which learn from the same rows."""

    forest: int
    fold: int
    numbers: range  # of its trees
    settings: TreeSettings
    seed: int


class CrossFitted(NamedTuple):
    """The result of a job: the whole forests, and what `Finish` returned for each block."""

    forests: list[Trees]
    reports: list[Any]
    shuffled_bytes: int


Finish = Callable[[Block, np.ndarray], Any]
"""Takes a block and its summed votes, as rows x forests x values. Stores what follows from them in the block,
and returns anything small that the driver needs."""


class Learner(Protocol):
    """The interface that gives one stage's trees their training features, and collects their votes."""

    def read(self, block: Block) -> tuple[Any, Labels]:
        """Return the features and the labels of those rows of a block that take part."""

    def prepare(self, blocks: Sequence[Block]) -> tuple[Any, ...]:
        """Return all that trees need to learn from these blocks, such as their binned rows."""

    def training(self, part: ForestPart, prepared: Any, weights: np.ndarray | float) -> Training:
        """Set up the growing of a part on the `prepared` rows. A row of weight 0 is held out."""

    def votes(self, forests: list[Trees], X: Any) -> np.ndarray:
        """Return the forests' votes for features that `read` gave, as rows x forests x values.

        The values are one vote for each class. In scanning, each region of windows has its own.
        """

    def job_inputs(self, block: Block, plan: CrossFitPlan) -> list[Any]:
        """Return all that a whole job on this block depends on, by which a checkpoint names its result."""


def tree_settings(kind: str, n_folds: int, **limits: Any) -> TreeSettings:
    """Return the settings for one of FOREST_KINDS. Without folds, every kind needs a bootstrap."""
    return TreeSettings(
        random_splits=kind != "random",
        max_features=1 if kind == "completely_random" else "sqrt",
        bootstrap=kind == "random" or n_folds == OUT_OF_BAG,
        **limits,
    )


def count_folds(cv: Any, splits: Splits | None) -> int:
    """Return the number of folds for the parameter `cv`, given any splits that were read from it."""
    if splits is not None:
        return len(splits.train)
    return OUT_OF_BAG if cv == "oob" else int(cv)


def draw_folds(y: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Return each row's stratified fold. With OUT_OF_BAG, all rows are in fold 0."""
    return deal_folds(y, max(n_folds, 1), np.random.default_rng(seed).permutation(len(y)))


def as_shares(votes: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Scale votes along the last axis, in place, to sum to 1. A vector with no votes becomes the prior."""
    totals = votes.sum(axis=-1, keepdims=True)
    np.divide(votes, totals, out=votes, where=totals > 0)
    votes[totals[..., 0] == 0] = prior / prior.sum()
    return votes
