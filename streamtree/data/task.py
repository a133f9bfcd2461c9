"""What a model is asked to predict: a class, a number, or nothing at all."""

from enum import StrEnum

import numpy as np

UNLABELLED = -1


class Task(StrEnum):
    """The kind of label that rows have, which decides how labels and predictions are stored.

    In classification they are int32 codes into the schema's classes, and `UNLABELLED` (-1) marks a row that
    has none. In the other tasks they are float64, and NaN marks a row that has none.

    Examples:
        >>> Task.REGRESSION.is_label(np.array([2.5, np.nan])).tolist()
        [True, False]
    """

    CLASSIFICATION = "classification"
    """Each row belongs to one of a fixed set of classes."""
    REGRESSION = "regression"
    """Each row's label is a number."""
    UNSUPERVISED = "unsupervised"
    """Rows have no label, and a model's output for a row is a score."""

    @classmethod
    def of(cls, regression: bool) -> "Task":
        """Return the task that a user's `regression` keyword or flag asks for."""
        return cls.REGRESSION if regression else cls.CLASSIFICATION

    @property
    def label_dtype(self) -> type:
        """The NumPy type of an array of labels or predictions."""
        return np.int32 if self is Task.CLASSIFICATION else np.float64

    def no_labels(self, n_rows: int) -> np.ndarray:
        """Return labels, or predictions, for `n_rows` rows that have none."""
        return np.full(n_rows, UNLABELLED if self is Task.CLASSIFICATION else np.nan, self.label_dtype)

    def is_label(self, y: np.ndarray) -> np.ndarray:
        """Return, for each entry of an array of labels or predictions, whether it is present."""
        return y != UNLABELLED if self is Task.CLASSIFICATION else ~np.isnan(y)
