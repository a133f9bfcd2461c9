"""Trees that learn the same encoded rows, and vote.

No tree depends on another, or on the vote. So each tree makes its own compiled pass over a block of rows, on
any thread. One more pass then combines their *opinions* (see `votes`), in the order of the rows.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamtree._threads import on_threads, spans
from streamtree.data.task import Task
from streamtree.stream.ensemble.bagging import Bagging
from streamtree.stream.ensemble.votes import NUMBER, SCALE, Skill, vote
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree

# A function that makes one tree predict rows and then learn them: `(index, X, y, weights, probabilities)`.
Teach = Callable[[int, np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]

# A block's opinions are about this many numbers, which bounds their memory. A longer block keeps a tree in
# the processor's cache for longer, and has threads wait for each other less often.
_BLOCK_NUMBERS = 2**19
# With fewer rows than this, starting threads would take longer than the work.
_LEAST_ROWS_FOR_THREADS = 256


class GrowingForest:
    """Predicts and learns as a `GrowingTree` does. Neither threads nor batch sizes change the result.

    The trees must all have one layout. Their owner keeps it so, and passes the function by which they learn.
    """

    def __init__(self, trees: Sequence[GrowingTree], bagging: Bagging, skill: Skill) -> None:
        self.trees = list(trees)
        self.bagging = bagging
        self.skill = skill
        self.n_jobs: int | None = None
        self._task = self.trees[0].settings.task

    def predict(self, X: np.ndarray, probabilities: np.ndarray = NO_PROBABILITIES) -> np.ndarray:
        """Return class codes or numbers, as `GrowingTree.predict` does."""
        predicted = self._task.no_labels(len(X))
        for block in self._blocks(len(X)):
            rows = X[block]
            opinions = self._opinions(
                len(rows), lambda index, out, rows=rows: self.trees[index].predict(rows, out)
            )
            unknown = np.zeros(len(rows))
            predicted[block] = self._answers(
                vote(self.skill, opinions, unknown, unknown), probabilities[block]
            )
        return predicted

    def predict_then_learn(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        teach: Teach,
        probabilities: np.ndarray = NO_PROBABILITIES,
    ) -> np.ndarray:
        """Learn the rows in order, and return what the forest predicted for each just before."""
        predicted = self._task.no_labels(len(y))
        for block in self._blocks(len(y)):
            joined = self._learn_block(X[block], y[block], weights[block], teach)
            predicted[block] = self._answers(joined, probabilities[block])
        return predicted

    def _learn_block(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, teach: Teach) -> np.ndarray:
        bagged = self.bagging.draw(weights)
        opinions = self._opinions(len(y), lambda index, out: teach(index, X, y, bagged[index], out))
        return vote(self.skill, opinions, y, weights)

    def _opinions(self, n_rows: int, ask: Callable[..., np.ndarray]) -> np.ndarray:
        """Collect the trees' opinions, as trees x rows x columns.

        `ask(index, out)` must return one tree's predictions, and fill `out` with their probabilities or with
        their usual errors.
        """
        regression = self._task is Task.REGRESSION
        details = np.zeros((len(self.trees), n_rows, 1 if regression else self.trees[0].layout.n_classes))
        indices = range(len(self.trees))
        if n_rows < _LEAST_ROWS_FOR_THREADS:
            answers = [ask(index, details[index]) for index in indices]
        else:
            answers = list(on_threads(lambda index: ask(index, details[index]), indices, self.n_jobs))
        return np.concatenate([np.array(answers)[..., None], details], axis=2) if regression else details

    def _answers(self, joined: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return the predictions in the forest's opinions, and fill `probabilities` unless it is empty."""
        if self._task is Task.REGRESSION:
            if len(probabilities):
                probabilities[:, 0] = joined[:, SCALE]
            return joined[:, NUMBER]
        known = joined.any(axis=1)
        if len(probabilities):
            probabilities[known] = joined[known]
        return np.where(known, joined.argmax(axis=1), -1)

    def _blocks(self, n_rows: int) -> list[slice]:
        return spans(n_rows, _BLOCK_NUMBERS // (len(self.trees) * self.trees[0].layout.n_classes))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Arrays that were memory-mapped, or sent between processes, may come back read-only.
        vars(self).update(state)
        regression, *arrays = self.skill
        self.skill = Skill(regression, *map(np.array, arrays))
