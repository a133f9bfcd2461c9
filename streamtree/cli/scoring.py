"""Helpers of `forest` and `text`: scoring on test rows, and checking where to save a model."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamtree._errors import InputError
from streamtree.cli.output import print_classes
from streamtree.data import metrics
from streamtree.data.encoding import LabelEncoder
from streamtree.data.io.files import find_files


@dataclass(frozen=True)
class ClassifierScores:
    """How a classifier did on some rows, overall and class by class."""

    confusion: np.ndarray  # true classes x predicted classes
    classes: list[Hashable]

    @classmethod
    def of(cls, true: Any, predicted: Any, classes: np.ndarray) -> Self:
        """Score predictions. The model's `classes` come first, and then any that only the test rows have."""
        encoder = LabelEncoder(classes.tolist())
        true_codes = encoder.learn(true)
        predicted_codes = encoder.learn(predicted)
        confusion = metrics.confusion_matrix(true_codes, predicted_codes, len(encoder.classes))
        # Its last column counts the rows with no prediction, and a forest leaves none.
        return cls(confusion[:, :-1], encoder.classes)

    def as_dict(self) -> dict[str, Any]:
        """Return the scores in plain types, as --json prints them."""
        by_class = zip(
            self.classes, self.confusion.sum(axis=1), *metrics.per_class(self.confusion), strict=True
        )
        return {
            "accuracy": metrics.accuracy(self.confusion),
            "macro_f1": metrics.macro_f1(self.confusion),
            "scored_rows": int(self.confusion.sum()),
            "classes": [
                {"label": str(label), "rows": int(rows), "precision": precision, "recall": recall, "f1": f1}
                for label, rows, precision, recall, f1 in by_class
            ],
            "confusion": self.confusion.tolist(),
        }

    def print(self, what: str) -> None:
        """Print the table of classes, and a line on all the rows. `what` names them, as in "test rows"."""
        found = self.as_dict()
        print_classes(found["classes"])
        print(
            f"\naccuracy {found['accuracy']:.2%}, macro F1 {found['macro_f1']:.2%} "
            f"on {found['scored_rows']:,} {what}"
        )


def check_destination(path: Path, inputs: Iterable[str | Path | None]) -> None:
    """Refuse, before any work, a `path` that cannot be written or that is among the `inputs`.

    The inputs may be patterns or folders.
    """
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot save to {path}: it must be a file in a folder that exists")
    if path.exists():
        for given in find_files([name for name in inputs if name]):
            if path.resolve().is_relative_to(given.resolve()):
                raise InputError(f"saving would overwrite {path}, which is also read")
