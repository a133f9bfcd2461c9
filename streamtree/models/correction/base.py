"""The order in which a correction asks its two models, predicts and learns, for any kind of label."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from streamtree._jit.addresses import Pinned
from streamtree.data.rows import Schema
from streamtree.models.base import SharedModel
from streamtree.models.correction.experts import BY_EXPERT, Expert, Turns, blank_scratch, blank_state
from streamtree.models.correction.notes import blank_notes, lengthened
from streamtree.models.replicas import Answers, ask, learn_in_turns, learns_row_by_row

Learn = Callable[[np.ndarray, np.ndarray], np.ndarray]

_NO_PROBABILITIES = np.empty((0, 0))


class Correction(ABC):
    """Predicts for one node, from the shared model and that node's own labelled rows.

    `alone` is a blank model, which the correction teaches the node's rows. It is None if the shared model
    itself learns only those rows. The same rows in the same batches always give the same predictions.
    """

    experts: ClassVar[tuple[Expert, ...]]
    _labels: Any  # a named tuple of the arrays that describe the node's labels

    def __init__(self, schema: Schema, shared: SharedModel, alone: SharedModel | None) -> None:
        self._task = schema.task
        self._shared = shared
        self._alone = alone
        self._state = blank_state(schema, self.experts)
        self._scratch = blank_scratch(schema)
        self._notes = blank_notes(len(schema.features), self._scratch.answers.shape)
        self._pinned: Pinned | None = None
        self.before_use: Callable[[], None] = _nothing  # a `Backlog` takes the waiting turns here

    @property
    def can_wait(self) -> bool:
        """Whether its turns come out the same when they are taken later, and in longer runs."""
        return learns_row_by_row(self._alone) and self._shared.class_factors is None

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return a prediction for each row, or -1 or NaN where there is none yet. Nothing is changed."""
        return self._ask(X, wants_probabilities=False).predicted

    def await_labels(self, X: np.ndarray) -> None:
        """Note each expert's answer for these rows. From now on, experts are judged only by such notes."""
        self._blend(self._turns(X, self._task.no_labels(len(X))), slice(0, len(X)), labels_are_late=True)

    def learn(self, X: np.ndarray, y: np.ndarray, teach_shared: Learn | None = None) -> np.ndarray:
        """Predict each row and then learn it. The shared model must not have learned these rows yet.

        If `teach_shared` is given, the shared model learns them too: by that function, after all have been
        predicted, or else row by row if it is the model that learns alone.
        """
        self.before_use()
        runs = [(self, slice(0, len(y)))]
        if not len(y):
            return np.empty_like(y)
        if self._alone is None and teach_shared is None:
            return self._blend(self._turns(X, y), slice(0, len(y)))
        if self._alone is None:
            return correct_in_turns(runs, X, y)
        predicted = correct_in_turns(runs, X, y, ask(self._shared, X, self._task))
        if teach_shared is not None:
            teach_shared(X, y)
        return predicted

    def _turns(self, X: np.ndarray, y: np.ndarray) -> Turns:
        """Return turns with both models' present opinions on the rows."""
        self.before_use()
        predicted, shared = ask(self._shared, X, self._task)
        alone = shared if self._alone is None else ask(self._alone, X, self._task).opinions
        return Turns(X, y, shared, alone, predicted.copy(), _NO_PROBABILITIES, only_asks=False)

    def _ask(self, X: np.ndarray, wants_probabilities: bool) -> Turns:
        turns = self._turns(X, self._task.no_labels(len(X)))
        probabilities = turns.shared.copy() if wants_probabilities else _NO_PROBABILITIES
        turns = turns._replace(probabilities=probabilities, only_asks=True)
        self._blend(turns, slice(0, len(X)))
        return turns

    def _blend(self, turns: Turns, own: slice, labels_are_late: bool = False) -> np.ndarray:
        """Take this node's `own` turns, and return `turns.predicted`."""
        if labels_are_late and not len(self._notes.rows):
            self._lengthen_notes()
        start = own.start
        while (start := self._take_turns(self._pinned or self._pin(), turns, start, own.stop)) < own.stop:
            self._lengthen_notes()
        return turns.predicted

    def _lengthen_notes(self) -> None:
        self._notes = lengthened(self._notes)
        self._pinned = None

    def _pin(self) -> Pinned:
        self._pinned = Pinned((self._state, self._scratch, self._notes, self._labels))
        return self._pinned

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pinned": None}  # a copy's arrays have other addresses

    def state(self) -> dict[str, Any]:
        """Return what the correction has learned, as plain values and arrays."""
        self.before_use()
        arrays = {name: array.copy() for name, array in self._learned_arrays().items()}
        return {
            "arrays": arrays if self._state.has_learned[0] else {},
            "alone": None if self._alone is None else self._alone.state(),
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Read a `state`. Arrays of another shape, from another release, are dropped and soon relearned."""
        if self._alone is not None:
            self._alone.load_state(state["alone"])
        arrays = {name: array for name, array in self._learned_arrays().items() if name in state["arrays"]}
        if arrays and all(np.shape(state["arrays"][name]) == array.shape for name, array in arrays.items()):
            self._state.has_learned[0] = True
            for name, array in arrays.items():
                array[...] = state["arrays"][name]

    def _learned_arrays(self) -> dict[str, np.ndarray]:
        """Return views of the arrays to store, with the experts first. Integers follow from the schema."""
        arrays = self._state._asdict() | self._labels._asdict()
        for name in BY_EXPERT:
            arrays[name] = np.moveaxis(arrays[name], -1, 0)[: len(self.experts)]
        return {name: array for name, array in arrays.items() if array.dtype.kind == "f"}

    @abstractmethod
    def _take_turns(self, pinned: Pinned, turns: Turns, start: int, stop: int) -> int:
        """Predict each turn, and then learn its label if it has one. Return where full notes stopped that."""


def _nothing() -> None:
    pass


def correct_in_turns(
    runs: Sequence[tuple[Correction, slice]],
    X: np.ndarray,
    y: np.ndarray,
    shared: Answers | None = None,
    labels_are_late: bool = False,
) -> np.ndarray:
    """Have some nodes' corrections predict the rows without a label, and learn those with one, in order.

    This does what `predict`, `await_labels` and `learn` would, one turn after another. `runs` gives each
    correction its rows. `shared` holds the shared models' answers. It is None if those are the models that
    learn alone, and they then learn each label in its turn.
    """
    learners: list[Any] = [(each._shared if shared is None else each._alone, own) for each, own in runs]
    alone = learn_in_turns(learners, X, y, runs[0][0]._task)
    predicted, opinions = shared or alone
    turns = Turns(X, y, opinions, alone.opinions, predicted.copy(), _NO_PROBABILITIES, only_asks=False)
    for correction, own in runs:
        correction._blend(turns, own, labels_are_late)
    return turns.predicted
