"""Running scores of a stream's class probabilities, in memory that does not grow with the rows."""

from typing import NamedTuple

import numpy as np

MOST_CLASSES_FOR_AUC = 100
# As in river, a probability counts as no nearer than this to 0 or 1.
_LEAST_PROBABILITY = 1e-15
_N_BINS = 1024
# The histogram spans just enough that the least probability falls into its first bin.
_WIDEST_SCORE = np.arcsinh(-np.log(_LEAST_PROBABILITY)) + 0.002


class Quality(NamedTuple):
    """The log loss and the AUC, or None without probabilities. The AUC also needs 2 to 100 classes."""

    log_loss: float | None
    auc: float | None


class ProbabilityScores:
    """Keeps the log loss, and the area under the ROC curve of each class against the rest, averaged.

    For the area, rows are counted in a histogram of their log odds, whose bins are finest near even odds.
    Rows in the same bin count as ties.
    """

    def __init__(self) -> None:
        self._rows = 0
        self._loss = 0.0
        # For each class, a histogram of the probability given to it: over all rows, and over its own rows.
        self._all = np.zeros((0, _N_BINS), np.int64)
        self._members = self._all.copy()
        self._has_too_many_classes = False

    def add(self, y: np.ndarray, probabilities: np.ndarray) -> None:
        """Add rows. `probabilities` has a column for each class so far, and is all 0 in a row without any."""
        given = probabilities.any(axis=1)
        y = y[given]
        probabilities = probabilities[given].clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        rows = np.arange(len(y))
        n_classes = probabilities.shape[1]
        self._has_too_many_classes |= n_classes > MOST_CLASSES_FOR_AUC
        if not self._has_too_many_classes:
            self._make_room(n_classes)
            scores = np.arcsinh(np.log(probabilities / (1 - probabilities)))
            bins = ((scores / _WIDEST_SCORE + 1) * (_N_BINS / 2)).astype(np.intp)
            np.add.at(self._all.reshape(-1), bins + _N_BINS * np.arange(n_classes), 1)
            np.add.at(self._members, (y, bins[rows, y]), 1)
        self._rows += len(y)
        # Summed in order, so that the result does not depend on how the rows are cut into steps.
        self._loss = float(np.append(self._loss, -np.log(probabilities[rows, y])).cumsum()[-1])

    def merge(self, other: "ProbabilityScores") -> None:
        """Add the counts of the rows that came after these."""
        self._has_too_many_classes |= other._has_too_many_classes
        self._make_room(len(other._all))
        other._make_room(len(self._all))
        self._all += other._all
        self._members += other._members
        self._rows += other._rows
        self._loss += other._loss

    def quality(self) -> Quality:
        return Quality(self._loss / self._rows if self._rows else None, self._auc())

    def _auc(self) -> float | None:
        others = self._all - self._members
        pairs = self._members.sum(axis=1, dtype=float) * others.sum(axis=1)
        if self._has_too_many_classes or not pairs.any():
            return None
        in_order = (self._members * (others.cumsum(axis=1) - others / 2)).sum(axis=1)
        return float(np.mean(in_order[pairs > 0] / pairs[pairs > 0]))

    def _make_room(self, n_classes: int) -> None:
        """Add histograms for new classes. All earlier rows gave such a class the probability 0."""
        if (n_new := n_classes - len(self._all)) > 0:
            new = np.zeros((n_new, _N_BINS), np.int64)
            self._members = np.vstack([self._members, new])
            new[:, 0] = self._rows
            self._all = np.vstack([self._all, new])
