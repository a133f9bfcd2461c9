"""The training rows as they pass from stage to stage, dense or sparse."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamtree.forest.deep.splits import Splits


class Examples(NamedTuple):
    """Labelled rows: `X` is float32, dense or CSR, and `y` holds class codes."""

    X: Any
    y: np.ndarray
    weights: np.ndarray  # all above 0
    categorical: np.ndarray
    n_classes: int
    splits: Splits | None = None  # None if rows are held out at random

    @property
    def prior(self) -> np.ndarray:
        """Each class's total weight."""
        return np.bincount(self.y, self.weights, self.n_classes)

    @property
    def judged(self) -> np.ndarray:
        """A mask of the rows that get a held-out class vector."""
        return np.ones(len(self.y), bool) if self.splits is None else self.splits.judged

    def take(self, rows: np.ndarray) -> "Examples":
        """The sorted, distinct `rows`."""
        return self._replace(
            X=take_rows(self.X, rows),
            y=self.y[rows],
            weights=self.weights[rows],
            splits=self.splits and self.splits.take(rows),
        )

    def widened(self, numbers: np.ndarray) -> "Examples":
        """The same rows, with more numeric features after their own."""
        categorical = np.append(self.categorical, np.zeros(numbers.shape[1], bool))
        return self._replace(X=side_by_side([self.X, numbers]), categorical=categorical)


def side_by_side(blocks: Sequence[Any]) -> Any:
    """Join columns. The result is sparse if any block is."""
    blocks = [block for block in blocks if block.shape[1]]
    if len(blocks) == 1:
        return blocks[0]
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr", dtype=np.float32)
    return np.hstack(blocks, dtype=np.float32)


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Sorted, distinct `rows` of X, without a copy if that is all of them."""
    return X if len(rows) == X.shape[0] else X[rows]
