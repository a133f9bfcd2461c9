"""TSWS, the paper's screening of rows: what is learned well need not pass through later layers.

In training, a row *retires* once the cascade predicts its label confidently and has stopped improving on it.
That rule reads the label, which prediction lacks. So at a layer where rows retired, a new row *exits* if its
most probable class is more probable than the layer's accuracy.

The rule for retiring follows the paper's prose, as its formulas were not available.
"""

import numpy as np

NO_EXIT = float("inf")
_SMALLEST_DIVISOR = 1e-6


def retiring_rows(
    y: np.ndarray, truth: np.ndarray, truth_before: np.ndarray, accuracy: float, accuracy_before: float
) -> np.ndarray:
    """Return a mask of the rows that retire. `truth` is the held-out probability of each row's label.

    A row retires when the layer's accuracy has risen, while that probability has not, and is above the
    accuracy. If this would leave a class with fewer than two rows, the whole class stays, as a later layer
    needs one row to learn from and one to hold out.
    """
    change = (truth - truth_before) / np.maximum(truth_before, _SMALLEST_DIVISOR)
    retiring = (change <= 0) & (accuracy > accuracy_before) & (truth > accuracy)
    staying = np.bincount(y[~retiring], minlength=y.max() + 1)
    return retiring & (staying[y] >= 2)


def exiting_rows(proba: np.ndarray, threshold: float) -> np.ndarray:
    """Return a mask of the rows whose most probable class is above `threshold`.

    With the layer's accuracy as the threshold, every row that retires would also exit. So later layers
    predict only the kind of row that they learned from.
    """
    return proba.max(axis=1) > threshold
