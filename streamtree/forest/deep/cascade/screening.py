"""TSWS: rows that the cascade has mastered stop training it, and sure rows leave it early."""

import numpy as np

NO_EXIT = float("inf")
_SMALLEST_DIVISOR = 1e-6


def retiring_rows(
    y: np.ndarray, truth: np.ndarray, truth_before: np.ndarray, accuracy: float, accuracy_before: float
) -> np.ndarray:
    """The rule as rebuilt from the paper, as a mask. `truth` is the held-out probability of a row's label.

    A row retires when its probability has stopped rising while the layer's accuracy still rises, and is
    above that accuracy. If that would leave a class with fewer than two rows, the whole class stays: a later
    layer could not both learn it and be judged on it.
    """
    change = (truth - truth_before) / np.maximum(truth_before, _SMALLEST_DIVISOR)
    retiring = (change <= 0) & (accuracy > accuracy_before) & (truth > accuracy)
    staying = np.bincount(y[~retiring], minlength=y.max() + 1)
    return retiring & (staying[y] >= 2)


def exiting_rows(proba: np.ndarray, threshold: float) -> np.ndarray:
    """The exit that needs no label: the likeliest class stands in for the true one.

    With the layer's accuracy as the threshold, every row that retires also exits. So later layers judge
    only the unsure rows, of which none was withheld from them.
    """
    return proba.max(axis=1) > threshold
