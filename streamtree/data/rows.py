"""Encoded rows, in the form that kernels take, and the `Schema` that says what their codes mean."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamtree.data.task import Task


@dataclass(frozen=True, init=False)
class Schema:
    """The features, their categories and the classes, which the codes in encoded rows stand for.

    Args:
        features: The features' names, in the order of the columns.
        categories: For each feature, its categories in the order of their codes, or None if it is numeric.
        classes: The classes in the order of their codes. Only classification has any.
        regression: True is short for `task=Task.REGRESSION`.
        task: The kind of label.

    Examples:
        >>> schema = Schema(("level", "wind"), (None, ("N", "S")), classes=("dry", "wet"))
        >>> schema.task.value
        'classification'
    """

    features: tuple[Hashable, ...]
    categories: tuple[tuple[Hashable, ...] | None, ...]  # for each feature; None where it is numeric
    classes: tuple[Hashable, ...]
    task: Task

    def __init__(
        self,
        features: tuple[Hashable, ...],
        categories: tuple[tuple[Hashable, ...] | None, ...],
        classes: tuple[Hashable, ...] = (),
        regression: bool = False,
        *,
        task: Task = Task.CLASSIFICATION,
    ) -> None:
        task = Task.REGRESSION if regression else Task(task)
        vars(self).update(features=features, categories=categories, classes=classes, task=task)

    @property
    def regression(self) -> bool:
        """Whether the label is a number."""
        return self.task is Task.REGRESSION


@dataclass(frozen=True, eq=False)
class Rows:
    """Encoded rows. `rows[a:b]`, or an array of positions, selects some under the same schema."""

    schema: Schema
    X: np.ndarray  # float64, C-contiguous and writable; NaN is missing, and a category is its code
    # int32 codes into schema.classes, or in regression float64 numbers. A row has UNLABELLED, or NaN, only
    # where a reader was asked to keep those without a label.
    y: np.ndarray
    node: np.ndarray | None = None  # int32 codes into node_names
    node_names: tuple[Hashable, ...] | None = None
    time_s: np.ndarray | None = None  # float64, ascending; dates are seconds since 1970
    # In a forecast, a row's label is a later reading. This gives, for each row, the position of the first
    # row by which that label is known. Selecting rows drops it.
    label_known_from: np.ndarray | None = None
    # The `LogSteps` by which a file was read and reshaped into these rows. A model stores them, so that it
    # can read new files in the same way.
    steps: Any = None
    label: str | None = None  # the label's column, where the source names it
    has_dates: bool = False  # whether `time_s` came from dates
    # For an anomaly detector `y` is all NaN. If the source has labels, they are kept here only for scoring:
    # 1 is an anomaly, 0 a normal row, and NaN unknown.
    is_anomaly: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def labelled(self) -> np.ndarray:
        """A mask of the rows that have a label. In an unsupervised task, no row lacks one."""
        if self.schema.task is Task.UNSUPERVISED:
            return np.ones(len(self), bool)
        return self.schema.task.is_label(self.y)

    def __getitem__(self, which: slice | np.ndarray) -> "Rows":
        return Rows(
            self.schema,
            np.ascontiguousarray(self.X[which]),
            np.ascontiguousarray(self.y[which]),
            None if self.node is None else self.node[which],
            self.node_names,
            None if self.time_s is None else self.time_s[which],
            steps=self.steps,
            label=self.label,
            has_dates=self.has_dates,
            is_anomaly=None if self.is_anomaly is None else self.is_anomaly[which],
        )
