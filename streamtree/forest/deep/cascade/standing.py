"""Where training rows stand as a cascade grows. It serves for all rows at once, and for one block of them."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from streamtree.forest.deep.cascade.model import ActiveRows
from streamtree.forest.deep.cascade.screening import exiting_rows, retiring_rows


class Scores(NamedTuple):
    """Weighted sums over some rows, which add up to those over all."""

    weight: float
    right: float
    squared_error: float  # from each class vector to its row's label
    n_active: int

    @classmethod
    def total(cls, parts: Iterable["Scores"]) -> Self:
        return cls._make(sum(values) for values in zip(*parts, strict=True))

    @property
    def accuracy(self) -> float:
        return self.right / self.weight

    @property
    def brier_score(self) -> float:
        return self.squared_error / self.weight


class Standing(NamedTuple):
    """Rows after some layer. One that has met an exit keeps its verdict, even if it goes on training."""

    active: ActiveRows
    truth_before: np.ndarray  # for each active row, the probability of its label a layer earlier
    verdicts: np.ndarray  # for every row, the held-out class vector that prediction would give it
    exited: np.ndarray

    @classmethod
    def start(cls, n_rows: int, n_classes: int) -> Self:
        """All rows, before the first layer."""
        active = ActiveRows.start(n_rows, n_classes)
        return cls(active, np.zeros(n_rows), active.proba, np.zeros(n_rows, bool))

    def after(self, by_forest: np.ndarray, y: np.ndarray, depth: int, blend: bool) -> "Standing":
        """The standing after the layer at `depth`, given its class vectors for the active rows."""
        active = self.active.after(by_forest, depth, blend)
        verdicts = self.verdicts.copy()
        undecided = ~self.exited[active.rows]
        verdicts[active.rows[undecided]] = active.proba[undecided]
        return Standing(active, self._truth(y), verdicts, self.exited)

    def scores(self, y: np.ndarray, weights: np.ndarray) -> Scores:
        verdicts = self.verdicts
        truth = verdicts[np.arange(len(y)), y]
        squared_errors = np.einsum("ij,ij->i", verdicts, verdicts) - 2 * truth + 1
        return Scores(
            weight=float(weights.sum()),
            right=float(((verdicts.argmax(axis=1) == y) * weights).sum()),
            squared_error=float((squared_errors * weights).sum()),
            n_active=len(self.active.rows),
        )

    def retiring(self, y: np.ndarray, score: float, last_score: float) -> np.ndarray:
        """The mask of the active rows that TSWS would stop training."""
        return retiring_rows(y[self.active.rows], self._truth(y), self.truth_before, score, last_score)

    def screened(self, retiring: np.ndarray, threshold: float) -> "Standing":
        """The standing without the `retiring` rows, once the layer has an exit at `threshold`."""
        exited = self.exited.copy()
        exited[self.active.rows] |= exiting_rows(self.active.proba, threshold)
        return Standing(self.active.without(retiring), self.truth_before[~retiring], self.verdicts, exited)

    def _truth(self, y: np.ndarray) -> np.ndarray:
        """The probability of each active row's own label."""
        return self.active.proba[np.arange(len(self.active.rows)), y[self.active.rows]]
