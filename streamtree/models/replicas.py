"""Ask and teach many nodes' models in a few calls, since a call from Python costs far more than a row.

A row's *owner* is the position of its model among them. Each owner's rows are adjacent and in order, and
make a *run*. All that is here works for any model. The tree and the forest have faster ways.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamtree.data.task import Task

# A model that learns alone is asked about up to this many labelled rows at once, before it learns them.
_CHUNK_ROWS = 32


class Batch(NamedTuple):
    """Some nodes' rows, each with the place in an array where its prediction belongs."""

    owners: np.ndarray
    places: np.ndarray
    X: np.ndarray
    y: np.ndarray

    def at(self, rows: np.ndarray | slice) -> "Batch":
        return Batch(self.owners[rows], self.places[rows], self.X[rows], self.y[rows])


class Answers(NamedTuple):
    """Models' predictions for some rows, in the kinds of array that kernels are compiled for."""

    predicted: np.ndarray
    opinions: np.ndarray  # the class probabilities, or else the predicted numbers again


class Replicas:
    """Passes at least one row to many nodes' replicas. A subclass may be faster, with the same results."""

    def __init__(self, replicas: Sequence[Any], task: Task) -> None:
        self._replicas = replicas
        self._task = task

    def predict(self, owners: np.ndarray, X: np.ndarray) -> np.ndarray:
        return np.concatenate([self._replicas[owner].predict(X[rows]) for owner, rows in runs_of(owners)])

    def stand_ins(self, owners: np.ndarray) -> np.ndarray:
        """Return for each owner one that is sure to predict just as it does, which may be itself."""
        return owners

    def ask(self, owners: np.ndarray, X: np.ndarray) -> Answers:
        return _joined([ask(self._replicas[owner], X[rows], self._task) for owner, rows in runs_of(owners)])

    def observe(self, owners: np.ndarray, X: np.ndarray, y: np.ndarray, *, count: bool = True) -> np.ndarray:
        return np.concatenate(
            [self._replicas[owner].observe(X[rows], y[rows], count=count) for owner, rows in runs_of(owners)]
        )

    def ask_then_observe(self, owners: np.ndarray, X: np.ndarray, y: np.ndarray, *, count: bool) -> Answers:
        answers = self.ask(owners, X)
        self.observe(owners, X, y, count=count)
        return answers


def bounds_of(owners: np.ndarray) -> np.ndarray:
    """Return where each run starts, and then where the last one ends."""
    is_bound = np.ones(len(owners) + 1, bool)
    np.not_equal(owners[1:], owners[:-1], out=is_bound[1:-1])
    return is_bound.nonzero()[0]


def runs_of(owners: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Yield each owner, with the slice of its rows."""
    bounds = bounds_of(owners)
    return zip(owners[bounds[:-1]].tolist(), map(slice, bounds.tolist(), bounds[1:].tolist()), strict=True)


def ask(model: Any, X: np.ndarray, task: Task) -> Answers:
    """Return one model's answers. A model with a method `_answers` gives them in one call."""
    if hasattr(model, "_answers"):
        return model._answers(X)
    predicted: np.ndarray = np.array(model.predict(X), task.label_dtype)
    opinions = model.predict_proba(X) if task is Task.CLASSIFICATION else predicted
    return Answers(predicted, np.array(opinions, np.float64, order="C"))


def learns_row_by_row(model: Any) -> bool:
    """Return whether `learn_in_turns` gives the same answers however a model's rows are cut into calls."""
    return hasattr(model, "_learn_in_turns")


def learn_in_turns(runs: Sequence[tuple[Any, slice]], X: np.ndarray, y: np.ndarray, task: Task) -> Answers:
    """Have each model answer for its rows in their order, and learn alone from those that have a label.

    A model's class may do that in a static method `_learn_in_turns`. Other models get the rows in chunks.
    """
    if learns_row_by_row(runs[0][0]):
        return runs[0][0]._learn_in_turns(runs, X, y)
    has_label = task.is_label(y)
    answers = []
    for model, own in runs:
        for learns, alike in runs_of(has_label[own]):
            stop = own.start + alike.stop
            for start in range(own.start + alike.start, stop, _CHUNK_ROWS):
                chunk = slice(start, min(start + _CHUNK_ROWS, stop))
                answers.append(ask(model, X[chunk], task))
                if learns:
                    model.learn_alone(X[chunk], y[chunk])
    return _joined(answers)


def _joined(answers: Sequence[Answers]) -> Answers:
    return Answers._make(map(np.concatenate, zip(*answers, strict=True)))
