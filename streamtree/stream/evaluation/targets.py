"""The parts of an evaluation that differ between classes and numbers."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from river import base

from streamtree._errors import InputError
from streamtree.data.checks import check_classes, check_stream_classes
from streamtree.data.encoding import LabelEncoder, numeric_labels
from streamtree.data.io.memory import LABEL
from streamtree.data.rows import Rows
from streamtree.data.task import Task
from streamtree.stream.evaluation.errors import ErrorBoard, NumberBaselines
from streamtree.stream.evaluation.scores import Baselines, ClassScores, Scoreboard, Step, missed_rare_classes

log = logging.getLogger("streamtree")


class Target(ABC):
    """Asks one model for predictions, encodes them with the labels as a `Step`, and holds the `board`."""

    task: ClassVar[Task]
    baselines: ClassVar[type[Baselines]]
    board: Scoreboard | ErrorBoard

    def __init__(self, model: Any) -> None:
        self.model = model

    @abstractmethod
    def labels_of(self, rows: Rows) -> np.ndarray:
        """Return the rows' labels, encoded as in a `Step`."""

    @abstractmethod
    def coded(self, labels: list[Any], first_row: int) -> np.ndarray:
        """Check and encode a stream's raw labels. Error messages number the rows from `first_row`."""

    @abstractmethod
    def compiled_step(self, rows: Rows) -> Step:
        """Have one of our own models predict and learn the rows in one compiled pass."""

    @abstractmethod
    def ask(self, x: dict[Hashable, Any]) -> Any:
        """Return the model's answer for one row, in the form that `step_of` takes."""

    @abstractmethod
    def step_of(self, y: np.ndarray, answers: Sequence[Any], seconds: float) -> Step:
        """Make a step of some rows' encoded labels, and the answers that `ask` gave for them."""

    def table(self) -> pa.Table:
        return self.board.table()


class NumberTarget(Target):
    """The target of a regressor."""

    task = Task.REGRESSION
    baselines = NumberBaselines

    def __init__(self, model: Any, delay: int) -> None:
        super().__init__(model)
        self.board = ErrorBoard(delay)

    def labels_of(self, rows: Rows) -> np.ndarray:
        return rows.y

    def coded(self, labels: list[Any], first_row: int) -> np.ndarray:
        return numeric_labels(labels, LABEL, first_row=first_row)

    def compiled_step(self, rows: Rows) -> Step:
        started = perf_counter()
        predicted = self.model._prequential_rows(rows)
        return Step(rows.y, predicted, perf_counter() - started)

    def ask(self, x: dict[Hashable, Any]) -> Any:
        return self.model.predict_one(x)

    def step_of(self, y: np.ndarray, answers: Sequence[Any], seconds: float) -> Step:
        try:
            return Step(y, np.array(answers, np.float64).reshape(len(y)), seconds)
        except (TypeError, ValueError):
            raise InputError("in regression, predict_one must return one number, or None") from None


class ClassTarget(Target):
    """The target of a classifier. `labels` collects the classes that the codes stand for."""

    task = Task.CLASSIFICATION
    baselines = Baselines
    board: Scoreboard

    def __init__(self, model: Any, delay: int) -> None:
        super().__init__(model)
        self.board = Scoreboard(delay)
        self.labels = LabelEncoder()
        self._probabilities_of: Callable[..., Any] | None = getattr(model, "predict_proba_one", None)
        self._predicts_likeliest = getattr(model.predict_one, "__func__", None) is base.Classifier.predict_one

    def labels_of(self, rows: Rows) -> np.ndarray:
        return np.array([self.labels.add(label) for label in rows.schema.classes])[rows.y]

    def coded(self, labels: list[Any], first_row: int) -> np.ndarray:
        y = self.labels.learn(labels)
        check_classes(LABEL, self.labels.classes)
        return y

    def compiled_step(self, rows: Rows) -> Step:
        check_stream_classes(rows.schema.classes)
        y = self.labels_of(rows)
        started = perf_counter()
        predicted, shares = self.model._prequential_rows(rows)
        seconds = perf_counter() - started
        # A model that has learned before may predict a class that the source has yet to show.
        codes = [self.labels.add(label) for label in self.model.classes]
        probabilities = np.zeros((len(rows), len(self.labels.classes)))
        probabilities[:, codes] = shares
        return Step(y, np.array([*codes, -1])[predicted], seconds, probabilities=probabilities)

    def ask(self, x: dict[Hashable, Any]) -> tuple[Any, dict[Any, float]]:
        """Return the predicted label, and the probabilities if the model gives any."""
        shares = {}
        if self._probabilities_of is not None:
            try:
                shares = dict(self._probabilities_of(x) or {})
            except NotImplementedError:
                self._probabilities_of = None
        if shares and self._predicts_likeliest:  # `predict_one` would only work the same shares out again
            return max(shares, key=shares.__getitem__), shares
        return self.model.predict_one(x), shares

    def step_of(self, y: np.ndarray, answers: Sequence[Any], seconds: float) -> Step:
        predicted = self.labels.learn([label for label, _ in answers], allow_missing=True)
        codes = self.labels.codes
        probabilities = np.zeros((len(y), len(codes)))
        for row, (label, shares) in zip(probabilities, answers, strict=True):
            if label is not None:
                known = [name for name in shares if name in codes]
                row[[codes[name] for name in known]] = [shares[name] for name in known]
        return Step(y, predicted, seconds, probabilities=np.nan_to_num(probabilities, copy=False))

    def table(self) -> pa.Table:
        """Return the board's table, with each class's scores and the confusion matrix in its metadata."""
        classes = self.board.by_class(self.labels.classes)
        _warn_of_missed_classes(self.model, classes)
        details = {"classes": [scores._asdict() for scores in classes], "confusion": self.board.confusion()}
        return self.board.table().replace_schema_metadata({key: json.dumps(details[key]) for key in details})


def _warn_of_missed_classes(model: Any, classes: list[ClassScores]) -> None:
    if not (missed := missed_rare_classes(classes)):
        return
    worst = missed[0]
    message = f"the rare class {worst.label!r} is mostly missed, which accuracy hides: "
    message += f"{round(worst.recall * worst.rows):,} of its {worst.rows:,} rows were found"
    if len(missed) > 1:
        message += f" ({len(missed):,} rare classes fare like this)"
    if hasattr(model, "class_weight") and model.class_weight is None:
        message += "; if it matters, set class_weight=balanced"
    log.warning("%s", message)
