"""The scores that every command shares, and the one rule for a row that has no prediction.

Such a row is counted as `unpredicted`, and is scored as a miss, so that a model gains nothing by silence:

- A missing class is wrong.
- A missing number errs as a random draw from the labels known so far would. That is always worse than
  guessing their mean. Until the first label arrives there is nothing to draw from, and no model can know
  even the labels' unit, so those rows are in no score, whatever was predicted for them.

A confusion matrix has a row for each true class, a column for each predicted class, and optionally a last
column for no prediction. Its scores also take a stack of matrices, and are 0 where they would divide by zero.
"""

from typing import Any, NamedTuple

import numpy as np


class Margins(NamedTuple):
    """Each class's hits, true rows and predicted rows. The scores accept this in place of a matrix."""

    hits: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray


class LabelMoments:
    """The running mean and variance of numeric labels."""

    def __init__(self) -> None:
        self._count = 0
        self._first = 0.0  # is subtracted from every label, so that a large offset costs no precision
        self._sums = np.zeros((2, 1))

    def after_each(self, y: np.ndarray) -> np.ndarray:
        """Add labels, and return two rows: the mean and the variance just after each."""
        if not len(y):
            return np.empty((2, 0))
        if not self._count:
            self._first = y[0]
        shifted = y - self._first
        sums = self._sums + np.cumsum([shifted, shifted**2], axis=1)
        mean, mean_square = sums / (self._count + np.arange(1, len(y) + 1))
        self._count += len(y)
        self._sums = sums[:, -1:]
        return np.stack([self._first + mean, np.maximum(mean_square - mean**2, 0)])


def known_moments(y: np.ndarray, known_from: np.ndarray) -> np.ndarray:
    """Return the mean and the variance of the labels known at each row, or NaN where none is.

    Row r's label is known from row `known_from[r]` on.
    """
    arrived = np.argsort(known_from, kind="stable")
    n_known = np.searchsorted(known_from[arrived], np.arange(len(y)), side="right")
    moments = LabelMoments().after_each(y[arrived[: n_known[-1]]])
    return np.hstack([np.full((2, 1), np.nan), moments])[:, n_known]


def absolute_errors(predicted: np.ndarray, y: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return each row's error by this module's rule, or NaN for a row that is in no score.

    `moments` holds the mean and the variance of the labels that were known at each row.

    >>> y = np.array([10.0, 16.0, 17.0, 17.0])
    >>> absolute_errors(np.array([0, 11, np.nan, 15]), y, known_moments(y, np.arange(1, 5))).tolist()
    [nan, 5.0, 5.0, 2.0]
    """
    mean, variance = moments
    is_predicted = np.isfinite(predicted) & ~np.isnan(mean)
    return np.where(is_predicted, np.abs(predicted - y), np.sqrt((y - mean) ** 2 + variance))


def confusion_matrix(
    true: np.ndarray, predicted: np.ndarray, n_classes: int, repeats: np.ndarray | None = None
) -> np.ndarray:
    """Count pairs of class codes, each once or `repeats` times. The last column is for no class."""
    width = n_classes + 1
    column = np.where((predicted >= 0) & (predicted < n_classes), predicted, n_classes)
    entry = true.astype(np.int64) * width + column.astype(np.int64)
    counts = np.bincount(entry, repeats, minlength=n_classes * width)
    return counts.astype(np.int64, copy=False).reshape(n_classes, width)


def accuracy(confusion: np.ndarray | Margins) -> Any:
    """Return the share of rows that were predicted correctly."""
    hits, actual, _ = _margins(confusion)
    return ratio(hits.sum(axis=-1), actual.sum(axis=-1))


def kappa(confusion: np.ndarray | Margins) -> Any:
    """Return Cohen's kappa: the gain over guessing each class as often as the model predicts it."""
    _, actual, predicted = _margins(confusion)
    chance = ratio((actual * predicted).sum(axis=-1), actual.sum(axis=-1) ** 2)
    return gain_over(accuracy(confusion), chance)


def gain_over(score: Any, baseline: Any) -> Any:
    """Return the share of a baseline's errors that are avoided, given the two accuracies."""
    return ratio(score - baseline, 1 - baseline)


def per_class(confusion: np.ndarray | Margins) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the precision, the recall and the F1 of each class."""
    hits, actual, predicted = _margins(confusion)
    return ratio(hits, predicted), ratio(hits, actual), ratio(2 * hits, actual + predicted)


def macro_f1(confusion: np.ndarray | Margins) -> Any:
    """Return the mean F1 of the classes that occur or are predicted."""
    _, actual, predicted = _margins(confusion)
    _, _, f1 = per_class(confusion)
    return ratio(f1.sum(axis=-1), np.count_nonzero(actual + predicted, axis=-1))


def ratio(top: Any, bottom: Any) -> Any:
    """Return `top / bottom`, or 0 where `bottom` is 0. Two numbers give a float, and arrays an array."""
    result = np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom != 0)
    return result if result.ndim else float(result)


def _margins(confusion: np.ndarray | Margins) -> Margins:
    if isinstance(confusion, Margins):
        return confusion
    hits = np.diagonal(confusion, axis1=-2, axis2=-1)
    actual, predicted = (confusion.sum(axis=axis, dtype=np.float64) for axis in (-1, -2))
    return Margins(hits, actual, predicted[..., : hits.shape[-1]])
