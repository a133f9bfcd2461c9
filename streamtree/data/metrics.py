"""Scores from a confusion matrix, whose rows are true classes and whose columns are predictions.

The matrix has one more column than rows, for rows with no prediction, which count as wrong; a square one
works too. Every score also takes a stack of matrices, and is 0 where it would divide by zero.
"""

from typing import Any, NamedTuple

import numpy as np


class Margins(NamedTuple):
    """All that the scores need of a confusion matrix, and so accepted in its place. One count a class."""

    hits: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray


def confusion_matrix(
    true: np.ndarray, predicted: np.ndarray, n_classes: int, repeats: np.ndarray | None = None
) -> np.ndarray:
    """Count pairs of class codes, each once or `repeats` times. The prediction -1 goes to the last column."""
    width = n_classes + 1
    entry = true.astype(np.int64) * width + predicted.astype(np.int64) % width
    counts = np.bincount(entry, repeats, minlength=n_classes * width)
    return counts.astype(np.int64, copy=False).reshape(n_classes, width)


def accuracy(confusion: np.ndarray | Margins) -> Any:
    hits, actual, _ = _margins(confusion)
    return ratio(hits.sum(axis=-1), actual.sum(axis=-1))


def kappa(confusion: np.ndarray | Margins) -> Any:
    """Cohen's kappa: the gain over guessing each class as often as the model does."""
    _, actual, predicted = _margins(confusion)
    chance = ratio((actual * predicted).sum(axis=-1), actual.sum(axis=-1) ** 2)
    return gain_over(accuracy(confusion), chance)


def gain_over(score: Any, baseline: Any) -> Any:
    """The share of a baseline's errors that are avoided."""
    return ratio(score - baseline, 1 - baseline)


def per_class(confusion: np.ndarray | Margins) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Precision, recall and F1 of each class."""
    hits, actual, predicted = _margins(confusion)
    return ratio(hits, predicted), ratio(hits, actual), ratio(2 * hits, actual + predicted)


def macro_f1(confusion: np.ndarray | Margins) -> Any:
    """The mean F1 of the classes that occur or are predicted."""
    _, actual, predicted = _margins(confusion)
    _, _, f1 = per_class(confusion)
    return ratio(f1.sum(axis=-1), np.count_nonzero(actual + predicted, axis=-1))


def ratio(top: Any, bottom: Any) -> Any:
    """`top / bottom`, or 0 where `bottom` is; a float for two numbers, and else an array."""
    result = np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom != 0)
    return result if result.ndim else float(result)


def _margins(confusion: np.ndarray | Margins) -> Margins:
    if isinstance(confusion, Margins):
        return confusion
    hits = np.diagonal(confusion, axis1=-2, axis2=-1)
    actual, predicted = (confusion.sum(axis=axis, dtype=np.float64) for axis in (-1, -2))
    return Margins(hits, actual, predicted[..., : hits.shape[-1]])
