"""The interface through which a deep forest's stages reach the training rows, in memory or on disk."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from streamtree.forest.deep.blocks.source import Source
from streamtree.forest.deep.context import FitContext
from streamtree.forest.deep.crossfit import Block, CrossFitPlan, CrossFitted, Finish, Labels, Learner
from streamtree.forest.deep.matrices import side_by_side
from streamtree.forest.engine.bins import Edges

# The entries that every block starts with: its float32 matrix of features, and its `Labels`.
ROWS = "rows"
LABELS = "labels"


@dataclass(frozen=True, kw_only=True)
class TrainingRows(ABC):
    """The blocks of one fit. Their entries `columns`, side by side, are the features for the next stage."""

    blocks: Sequence[Block]
    classes: np.ndarray
    class_sizes: np.ndarray  # the number of rows of each class
    class_weights: np.ndarray  # a row counts by its class's weight times its own
    categorical: np.ndarray  # a mask of the features
    context: FitContext
    columns: tuple[str, ...] = (ROWS,)

    @property
    def block_rows(self) -> int:
        """The number of rows in the largest block."""
        return -(-int(self.class_sizes.sum()) // len(self.blocks))

    @property
    def prior(self) -> np.ndarray:
        """The total weight of each class."""
        return self.class_sizes * self.class_weights

    def transformed(self, name: str, transform: Callable[[Any], Any], categorical: np.ndarray) -> Self:
        """Store `transform(features)` in each block as `name`, and return rows that have those features."""
        self.each(partial(_transform, self.columns, name, transform))
        return replace(self, columns=(name,), categorical=categorical)

    def widened(self, names: Sequence[str], n_features: int) -> Self:
        """Return rows that also have the entries `names`, which hold `n_features` numeric features in all."""
        categorical = np.append(self.categorical, np.zeros(n_features, bool))
        return replace(self, columns=(*self.columns, *names), categorical=categorical)

    @abstractmethod
    def each(self, work: Callable[[Block], Any]) -> list[Any]:
        """Run `work` on every block, and return the results in order."""

    @abstractmethod
    def sample(self, names: Sequence[str]) -> Any:
        """Return the entries `names` side by side, for the rows that the driver can hold."""

    @abstractmethod
    def sample_labels(self) -> Labels:
        """Return the labels of the rows of `sample`."""

    @abstractmethod
    def source(self) -> Source:
        """Return the original features in the form that DRIT's jobs read."""

    @abstractmethod
    def shared_edges(self, learner: Learner, categorical: np.ndarray) -> Edges | None:
        """Return bin edges that suit what `learner` reads in all blocks, or None if there is one block."""

    @abstractmethod
    def cross_fit(
        self, what: str, plan: CrossFitPlan, learner: Learner, finish: Finish, reach: int = 1
    ) -> CrossFitted:
        """Run the job that `crossfit` describes. `what` names it in reports of progress.

        Each tree learns from `reach` blocks.
        """


def features_of(block: Block, columns: Sequence[str]) -> Any:
    """Return a block's entries `columns` as one matrix."""
    return side_by_side([block[name] for name in columns])


def _transform(columns: Sequence[str], name: str, transform: Callable[[Any], Any], block: Block) -> None:
    block[name] = transform(features_of(block, columns))
