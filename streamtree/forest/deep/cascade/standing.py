"""The state of one block's training rows while the cascade grows, and their scores."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from streamtree.forest.deep.cascade.model import ActiveRows
from streamtree.forest.deep.cascade.screening import exiting_rows, retiring_rows


class Scores(NamedTuple):
    """Weighted sums over the rows of a block, from which the scores of all rows follow."""

    weight: float
    right: float
    squared_error: float  # from each class vector to its row's label
    n_active: int

    @classmethod
    def total(cls, parts: Iterable["Scores"]) -> Self:
        """Add up the sums of several blocks."""
        return cls._make(sum(values) for values in zip(*parts, strict=True))

    @property
    def accuracy(self) -> float:
        return self.right / self.weight

    @property
    def brier_score(self) -> float:
        return self.squared_error / self.weight


class Standing(NamedTuple):
    """The state of a block's rows after some layer.

    A row that has exited keeps its `final_proba` from that layer, even if it has not retired and so goes on
    training. Thus the scores are those that prediction would get.
    """

    active: ActiveRows
    truth_before: np.ndarray  # for each active row, the probability of its label a layer earlier
    final_proba: np.ndarray  # for every row, the held-out class vector that prediction would give it
    exited: np.ndarray

    @classmethod
    def start(cls, n_rows: int, n_classes: int) -> Self:
        """Return the standing before the first layer."""
        active = ActiveRows.start(n_rows, n_classes)
        return cls(active, np.zeros(n_rows), active.proba, np.zeros(n_rows, bool))

    def after(self, by_forest: np.ndarray, y: np.ndarray, depth: int, blend: bool) -> "Standing":
        """Return the standing after the layer at `depth`, given its class vectors for the active rows."""
        active = self.active.after(by_forest, depth, blend)
        final_proba = self.final_proba.copy()
        undecided = ~self.exited[active.rows]
        final_proba[active.rows[undecided]] = active.proba[undecided]
        return Standing(active, self._truth(y), final_proba, self.exited)

    def scores(self, y: np.ndarray, weights: np.ndarray) -> Scores:
        """Score `final_proba` against the labels `y`."""
        final_proba = self.final_proba
        truth = final_proba[np.arange(len(y)), y]
        squared_errors = np.einsum("ij,ij->i", final_proba, final_proba) - 2 * truth + 1
        return Scores(
            weight=float(weights.sum()),
            right=float(((final_proba.argmax(axis=1) == y) * weights).sum()),
            squared_error=float((squared_errors * weights).sum()),
            n_active=len(self.active.rows),
        )

    def retiring(self, y: np.ndarray, score: float, last_score: float) -> np.ndarray:
        """Return a mask of the active rows that TSWS would retire."""
        return retiring_rows(y[self.active.rows], self._truth(y), self.truth_before, score, last_score)

    def screened(self, retiring: np.ndarray, threshold: float) -> "Standing":
        """Return the standing without the `retiring` rows, once the layer has an exit at `threshold`."""
        exited = self.exited.copy()
        exited[self.active.rows] |= exiting_rows(self.active.proba, threshold)
        return Standing(self.active.without(retiring), self.truth_before[~retiring], self.final_proba, exited)

    def _truth(self, y: np.ndarray) -> np.ndarray:
        """Return the probability of each active row's own label."""
        return self.active.proba[np.arange(len(self.active.rows)), y[self.active.rows]]
