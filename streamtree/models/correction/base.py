"""The order in which a correction asks its two models, predicts and learns, for any kind of label."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from streamtree.data.rows import Schema
from streamtree.models.base import SharedModel, runs_of
from streamtree.models.correction.experts import NO_NOTES, Expert, Lesson, Notes, blank_scratch, blank_state
from streamtree.models.correction.turns import CHUNK_ROWS, chunk_numbers, opinions_in_turns

# The experts' answers are kept for at most this many rows that await their labels, the latest.
_MOST_AWAITED = 4096

Learn = Callable[[np.ndarray, np.ndarray], np.ndarray]
Opinions = tuple[np.ndarray, np.ndarray]  # of the shared model, and of the one that learns alone


class Correction(ABC):
    """Predicts for one node, from the shared model and that node's own labelled rows.

    `alone` is a blank model, which the correction teaches the node's rows. It is None if the shared model
    itself learns only those rows. The same rows in the same batches always give the same predictions.
    """

    experts: ClassVar[tuple[Expert, ...]]
    asks_probabilities: ClassVar[bool]  # whether a model's opinion is its probabilities, or its prediction

    def __init__(self, schema: Schema, shared: SharedModel, alone: SharedModel | None) -> None:
        self._task = schema.task
        self._shared = shared
        self._alone = alone
        self._state = blank_state(schema, self.experts)
        self._scratch = blank_scratch(schema, self.experts)
        self._has_learned = False
        # For each row that awaits its label, by its bytes: an array of answers, and the row's place in it.
        self._awaited: OrderedDict[bytes, tuple[np.ndarray, int]] | None = None

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return a prediction for each row, or -1 or NaN where there is none yet. Nothing is changed."""
        if not self._has_learned:
            return self._shared.predict(X)
        no_labels = self._task.no_labels(len(X))
        predicted = np.empty_like(no_labels)
        opinions = self._opinions(X, self._opinion(self._shared, X))
        self._blend(X, opinions, Lesson(no_labels, np.ones(len(X)), NO_NOTES), predicted)
        return predicted

    def await_labels(self, X: np.ndarray) -> None:
        """Note each expert's answer for these rows. From now on, experts are judged only by such notes."""
        self.take_turns(X, self._task.no_labels(len(X)), None, labels_are_late=True)

    def learn(self, X: np.ndarray, y: np.ndarray, teach_shared: Learn | None = None) -> np.ndarray:
        """Predict each row and then learn it. The shared model must not have learned these rows yet.

        If `teach_shared` is given, it is called on each chunk of rows, to teach them to the shared model.
        """
        predicted = np.empty_like(y)
        for start in range(0, len(y), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            predicted[chunk] = self.learn_chunk(X[chunk], y[chunk], self._opinion(self._shared, X[chunk]))
            if teach_shared is not None:
                teach_shared(X[chunk], y[chunk])
        return predicted

    def learn_chunk(self, X: np.ndarray, y: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """Predict and then learn up to `CHUNK_ROWS` rows, given the `shared` model's opinions of them."""
        predicted = np.empty_like(y)
        self._blend(X, self._opinions(X, shared), Lesson(y, self._weights(y), self._notes(X, y)), predicted)
        if not self._has_learned:
            predicted[0] = self._shared.predict(X[:1])[0]
            self._has_learned = True
        if self._alone is not None:
            self._alone.learn_alone(X, y)
        return predicted

    def take_turns(
        self, X: np.ndarray, y: np.ndarray, shared: np.ndarray | None, labels_are_late: bool
    ) -> np.ndarray:
        """Predict the rows without a label and learn those with one, in their order, in a few calls.

        This does what `predict`, `await_labels` and `learn` would, one turn after another. `shared` holds
        the shared model's opinions, if the caller has them. If there is no separate model that learns
        alone, the shared one learns each label in its turn.
        """
        if labels_are_late and self._awaited is None:
            self._awaited = OrderedDict()
        has_label = self._task.is_label(y)
        weights = np.ones(len(y))
        if self.asks_probabilities and self._shared.class_factors is not None:
            for _, chunk in runs_of(chunk_numbers(has_label)):
                if has_label[chunk.start]:
                    weights[chunk] = self._weights(y[chunk])
        # Until its first label, a correction leaves the prediction to the shared model.
        n_early = 0 if self._has_learned else int(np.append(has_label, True).argmax())
        early = self._shared.predict(X[:n_early]) if n_early else y[:0]
        self._has_learned |= n_early < len(y)

        learner = self._shared if self._alone is None else self._alone
        alone = _as_opinions(opinions_in_turns(learner, X, y, self._task, self.asks_probabilities))
        if shared is None:
            shared = alone if self._alone is None else self._opinion(self._shared, X)
        predicted = np.empty_like(y)
        self._blend(X, (shared, alone), Lesson(y, weights, self._notes(X, y)), predicted)
        predicted[:n_early] = early
        return predicted

    def _notes(self, X: np.ndarray, y: np.ndarray) -> Notes:
        """Match each label with the answers noted for its row, and reserve a note for each new row.

        A label without a note gets zeros from all experts, so that none of them gains by it.
        """
        awaited = self._awaited
        if awaited is None:
            return NO_NOTES
        notes = Notes(np.zeros((len(y), *self._scratch.answers.shape)), np.arange(len(y)))
        for turn, (row, has_label) in enumerate(zip(X, self._task.is_label(y).tolist(), strict=True)):
            if not has_label:
                awaited[row.tobytes()] = (notes.answers, turn)
                if len(awaited) > _MOST_AWAITED:
                    awaited.popitem(last=False)
            elif note := awaited.pop(row.tobytes(), None):
                answers, place = note
                if answers is notes.answers:  # the kernel has yet to fill it in
                    notes.of_turn[turn] = place
                else:
                    notes.answers[turn] = answers[place]
        return notes

    def state(self) -> dict[str, Any]:
        """Return what the correction has learned, as plain values and arrays."""
        return {
            "arrays": self._learned_arrays() if self._has_learned else {},
            "alone": None if self._alone is None else self._alone.state(),
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Read a `state`. Arrays of another shape, from another release, are dropped and soon relearned."""
        if self._alone is not None:
            self._alone.load_state(state["alone"])
        arrays = {name: array for name, array in self._learned_arrays().items() if name in state["arrays"]}
        if arrays and all(np.shape(state["arrays"][name]) == array.shape for name, array in arrays.items()):
            self._has_learned = True
            for name, array in arrays.items():
                array[...] = state["arrays"][name]

    def _learned_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store. Integer arrays are left out, since they follow from the schema."""
        arrays = self._state._asdict() | self._label_arrays()
        return {name: array for name, array in arrays.items() if array.dtype.kind == "f"}

    def _opinions(self, X: np.ndarray, shared: np.ndarray) -> Opinions:
        """Return both models' opinions on the rows, given the shared model's."""
        return shared, shared if self._alone is None else self._opinion(self._alone, X)

    def _opinion(self, model: SharedModel, X: np.ndarray) -> np.ndarray:
        """Return a model's opinion on each row: class probabilities, or a number."""
        return _as_opinions(model.predict_proba(X) if self.asks_probabilities else model.predict(X))

    # What depends on the kind of label.

    @abstractmethod
    def _blend(self, X: np.ndarray, opinions: Opinions, lesson: Lesson, out: np.ndarray) -> None:
        """Predict each row into `out`, and then learn its label if it has one.

        A lesson with neither labels nor notes only asks, and must change nothing.
        """

    @abstractmethod
    def _label_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that describe the node's labels, by the names under which they are stored."""

    def _weights(self, y: np.ndarray) -> np.ndarray:
        """Return each row's weight in the loss."""
        return np.ones(len(y))


def _as_opinions(answers: np.ndarray) -> np.ndarray:
    """Convert a model's answers to the one kind of array that the kernels are compiled for."""
    return np.ascontiguousarray(answers, np.float64)
