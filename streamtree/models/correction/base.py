"""The order in which a correction asks, predicts and learns, whatever the kind of label."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from streamtree.data.rows import Schema
from streamtree.models.base import SharedModel
from streamtree.models.correction.experts import NO_ANSWERS, Expert, Lesson, blank_scratch, blank_state

# Opinions are asked for so many rows at once, before their models learn any of them.
CHUNK_ROWS = 32
# Of the rows that await their labels, the experts' answers are kept for so many of the latest.
_MOST_AWAITED = 4096

Learn = Callable[[np.ndarray, np.ndarray], np.ndarray]
Opinions = tuple[np.ndarray, np.ndarray]  # of the shared model, and of the one that learns alone


class Correction(ABC):
    """Predicts for one node, from the shared model and that node's own labelled rows.

    `alone` is a blank model for it to teach those rows, or None if the shared model learns no others.
    The same rows in the same batches always give the same predictions.
    """

    experts: ClassVar[tuple[Expert, ...]]

    def __init__(self, schema: Schema, shared: SharedModel, alone: SharedModel | None) -> None:
        self._label_dtype = schema.label_dtype
        self._shared = shared
        self._alone = alone
        self._state = blank_state(schema, self.experts)
        self._scratch = blank_scratch(schema, self.experts)
        self._has_learned = False
        self._awaited: OrderedDict[bytes, np.ndarray] | None = None  # the experts' answers, by row

    def predict(self, X: np.ndarray) -> np.ndarray:
        """A prediction for each row, which is -1 or NaN where there is none yet. It changes nothing."""
        if not self._has_learned:
            return self._shared.predict(X)
        predicted: np.ndarray = np.empty(len(X), self._label_dtype)
        self._predict_rows(X, predicted, NO_ANSWERS)
        return predicted

    def await_labels(self, X: np.ndarray) -> None:
        """Note what each expert says of these rows. From now on, experts are judged only by such notes."""
        if self._awaited is None:
            self._awaited = OrderedDict()
        answers = np.empty((len(X), *self._scratch.answers.shape))
        self._predict_rows(X, np.empty(len(X), self._label_dtype), answers)
        self._awaited.update(zip(map(np.ndarray.tobytes, X), answers, strict=True))
        while len(self._awaited) > _MOST_AWAITED:
            self._awaited.popitem(last=False)

    def learn(self, X: np.ndarray, y: np.ndarray, teach_shared: Learn | None = None) -> np.ndarray:
        """Predict each row and then learn it. The shared model must not have learned these rows yet.

        It is taught them by `teach_shared`, which is called on one stretch of the rows after another.
        """
        predicted: np.ndarray = np.empty(len(y), self._label_dtype)
        for start in range(0, len(y), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            rows = X[chunk]
            labels = y[chunk]
            self.learn_chunk(rows, labels, self._opinion(self._shared, rows), predicted[chunk])
            if teach_shared is not None:
                teach_shared(rows, labels)
        return predicted

    def learn_chunk(self, X: np.ndarray, y: np.ndarray, shared: np.ndarray, out: np.ndarray) -> None:
        """One step of `learn`, given the `shared` model's opinion. It predicts into `out`."""
        lesson = Lesson(y, self._weights(y), self._take_answers(X))
        self._learn_rows(X, self._opinions(X, shared), lesson, out)
        if not self._has_learned:
            out[0] = self._shared.predict(X[:1])[0]
            self._has_learned = True
        if self._alone is not None:
            self._alone.learn_alone(X, y)

    def _take_answers(self, X: np.ndarray) -> np.ndarray:
        """For a row that was not noted, all experts get the same answer, so that none gains by it."""
        if self._awaited is None:
            return NO_ANSWERS
        blank = np.zeros(self._scratch.answers.shape)
        return np.array([self._awaited.pop(row.tobytes(), blank) for row in X])

    def state(self) -> dict[str, Any]:
        """What it has learned, in plain values and arrays."""
        return {
            "arrays": self._learned_arrays() if self._has_learned else {},
            "alone": None if self._alone is None else self._alone.state(),
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Weights of another shape, as another release may have, are let go: they are soon learned again."""
        if self._alone is not None:
            self._alone.load_state(state["alone"])
        arrays = {name: array for name, array in self._learned_arrays().items() if name in state["arrays"]}
        if arrays and all(np.shape(state["arrays"][name]) == array.shape for name, array in arrays.items()):
            self._has_learned = True
            for name, array in arrays.items():
                array[...] = state["arrays"][name]

    def _learned_arrays(self) -> dict[str, np.ndarray]:
        """Arrays of integers are left out: they hold places, which follow from the schema."""
        arrays = self._state._asdict() | self._label_arrays()
        return {name: array for name, array in arrays.items() if array.dtype.kind == "f"}

    def _opinions(self, X: np.ndarray, shared: np.ndarray | None = None) -> Opinions:
        if shared is None:
            shared = self._opinion(self._shared, X)
        return shared, shared if self._alone is None else self._opinion(self._alone, X)

    # What depends on the kind of label.

    @abstractmethod
    def _opinion(self, model: SharedModel, X: np.ndarray) -> np.ndarray:
        """What a model makes of each row."""

    @abstractmethod
    def _predict_rows(self, X: np.ndarray, out: np.ndarray, answers: np.ndarray) -> None:
        """Fill `out` with predictions, and `answers` with each expert's unless it is empty."""

    @abstractmethod
    def _learn_rows(self, X: np.ndarray, opinions: Opinions, lesson: Lesson, out: np.ndarray) -> None:
        """Predict each row into `out`, and then learn it."""

    @abstractmethod
    def _label_arrays(self) -> dict[str, np.ndarray]:
        """What it has learned of the labels themselves."""

    def _weights(self, y: np.ndarray) -> np.ndarray:
        return np.ones(len(y))
