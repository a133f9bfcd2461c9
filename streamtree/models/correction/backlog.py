"""Put off the work of many nodes' corrections, and then do each one's turns of many periods in one call.

Nothing that a node sends depends on its correction, so its turns can wait until their predictions are wanted.
A correction and its lone tree then stay in the processor's cache for hundreds of rows, and not for a few.
"""

from collections.abc import Sequence

import numpy as np

from streamtree.models.correction.base import Correction, correct_in_turns
from streamtree.models.replicas import Answers, Batch, runs_of

# Turns wait until they hold about this many numbers.
_MOST_NUMBERS = 2**19


class Backlog:
    """The turns that some corrections have yet to take. Each prediction goes to its place in `predicted`.

    A correction that is asked anything meanwhile has the backlog cleared first.
    """

    def __init__(
        self, corrections: Sequence[Correction], predicted: np.ndarray, labels_are_late: bool
    ) -> None:
        self._corrections = corrections
        self._predicted = predicted
        self._labels_are_late = labels_are_late
        self._waiting: list[tuple[np.ndarray, ...]] = []
        self._n_numbers = 0
        for correction in corrections:
            correction.before_use = self.clear

    def add(self, batch: Batch, shared: Answers) -> None:
        """Add some turns, with what the shared models say of them now."""
        self._waiting.append((*batch, *shared))
        self._n_numbers += batch.X.size + shared.opinions.size
        if self._n_numbers >= _MOST_NUMBERS or not self._corrections[0].can_wait:
            self.clear()

    def clear(self) -> None:
        """Take all the turns that are waiting."""
        if not self._waiting:
            return
        columns = list(map(np.concatenate, zip(*self._waiting, strict=True)))
        self._waiting = []
        self._n_numbers = 0
        by_owner = np.argsort(columns[0].astype(np.min_scalar_type(len(self._corrections))), kind="stable")
        owners, places, X, y, *shared = (column.take(by_owner, axis=0) for column in columns)
        runs = [(self._corrections[owner], own) for owner, own in runs_of(owners)]
        self._predicted[places] = correct_in_turns(runs, X, y, Answers(*shared), self._labels_are_late)
