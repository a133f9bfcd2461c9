"""Running errors of a regressor on a stream, beside two baselines that ignore the features."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamtree.data.metrics import LabelMoments, absolute_errors, ratio
from streamtree.stream.evaluation.scores import Baselines, Step

# The prefixes of the columns of the model's errors, and of the two baselines'.
_PREDICTORS = ("", "mean_", "repeat_")


class NumberBaselines(Baselines):
    """Predicts the mean label so far, and the latest, from the labels that have arrived."""

    no_guess = np.nan

    def __init__(self, delay: int) -> None:
        super().__init__(delay)
        self._moments = LabelMoments()

    def summarise(self, y: np.ndarray) -> np.ndarray:
        """Return the mean and the variance after each label."""
        return self._moments.after_each(y)


class _Sums(NamedTuple):
    """Sums over the scored rows. The errors have an entry for each of `_PREDICTORS`."""

    rows: np.ndarray
    unpredicted: np.ndarray
    labels: np.ndarray  # less the stream's first label, so that a large offset costs no precision
    squared_labels: np.ndarray
    absolute_errors: np.ndarray
    squared_errors: np.ndarray


class ErrorBoard:
    """Adds up a regressor's errors, and makes a table with a row for each window, as `Scoreboard` does."""

    def __init__(self, delay: int) -> None:
        self.n_rows = 0
        self._baselines = NumberBaselines(delay)
        self._seconds = 0.0
        self._first_label = 0.0
        self._open: list[_Sums] = []  # the sums of each step in the current window
        self._closed: list[_Sums] = []
        self._ends: list[tuple[int, float, int | None, int | None]] = []

    def add(self, step: Step) -> None:
        """Add a step's errors. `data.metrics` has the rule for a row with no prediction."""
        guesses = self._baselines.predict(step.y) if step.baselines is None else step.baselines
        mean, variance, repeat = guesses
        if not self.n_rows:
            self._first_label = step.y[0]
        self.n_rows += len(step.y)
        self._seconds += step.seconds
        scored = ~np.isnan(mean)
        unpredicted = np.sum(~(np.isfinite(step.predicted) & scored))
        predictions = np.stack([step.predicted, mean, repeat])
        errors = absolute_errors(predictions, step.y, np.stack([mean, variance]))[:, scored]
        labels = step.y[scored] - self._first_label
        with np.errstate(over="ignore"):  # a model that has diverged has an infinite error
            squares = (errors**2).sum(axis=1)
        self._open.append(
            _Sums(scored.sum(), unpredicted, labels.sum(), labels @ labels, errors.sum(axis=1), squares)
        )

    def close_window(self, leaves: int | None, nodes: int | None) -> None:
        """End a window here, and note the model's size."""
        self._closed.append(_Sums(*(np.sum(parts, axis=0) for parts in zip(*self._open, strict=True))))
        self._open = []
        self._ends.append((self.n_rows, self._seconds, leaves, nodes))

    def table(self) -> pa.Table:
        """Return a row for each closed window."""
        in_window = _Sums(*map(np.array, zip(*self._closed, strict=True)))
        so_far = _Sums(*(sums.cumsum(axis=0) for sums in in_window))
        rows, seconds, leaves, nodes = zip(*self._ends, strict=True)
        return pa.table(
            {
                "rows": rows,
                "unpredicted": so_far.unpredicted,
                **_scores(so_far),
                **{f"window_{name}": score for name, score in _scores(in_window).items()},
                "rows_per_s": ratio(np.array(rows), np.array(seconds)),
                "leaves": pa.array(leaves, pa.int64()),
                "nodes": pa.array(nodes, pa.int64()),
            }
        )


def _scores(sums: _Sums) -> dict[str, pa.Array]:
    """Return the MAE, RMSE and R². They are null without scored rows, and R² also if no label differs."""
    scores = {}
    for prefix, absolute, squared in zip(
        _PREDICTORS, sums.absolute_errors.T, sums.squared_errors.T, strict=True
    ):
        scores[f"{prefix}mae"] = pa.array(ratio(absolute, sums.rows), mask=sums.rows == 0)
        scores[f"{prefix}rmse"] = pa.array(np.sqrt(ratio(squared, sums.rows)), mask=sums.rows == 0)
    scatter = sums.squared_labels - ratio(sums.labels**2, sums.rows)
    own_squares, *_ = sums.squared_errors.T
    scores["r2"] = pa.array(1 - ratio(own_squares, scatter), mask=scatter <= 1e-12 * sums.squared_labels)
    return scores
