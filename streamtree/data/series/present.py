"""Forecasts of a number that start from its present value.

*Persistence* is the forecast that nothing will change, and it is hard to beat. So a model learns only the
change from the present value. A young model's changes are mostly noise, so they count in proportion to the
rows that it has learned, and in full from `FULL_TRUST_ROWS` on:

    forecast = present value + min(1, rows learned / FULL_TRUST_ROWS) * predicted change

A model of other sites may not suit a new one. So in a node's corrected forecast, the network's rows earn only
half of that trust until the node has labels of its own (`rows_to_trust`).

A node that never measures the label has no present value to add a change to. In a network that has such a
node, the model learns the label itself, and that node takes its prediction as it is. The others take the
prediction's distance from their present value as the predicted change.

The regressors, the simulator's and a live node's hosts, and an exported C header all follow this rule.
"""

from typing import Any

import msgspec
import numpy as np

# Chosen on daily forecasts of the stations' MinTemp, Humidity3pm and Pressure9am, and of India's NO2 and O3.
FULL_TRUST_ROWS = 300
# Each of a node's own labels lets this many more of the network's rows count.
_ROWS_AN_OWN_LABEL = 2


class PresentValue(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Converts between a forecast's labels and the changes that its model learns.

    >>> start = PresentValue(feature="level", usual=5.0)
    >>> start.changes(np.array([12.0]), present=np.array([10.0])).tolist()
    [2.0]
    >>> start.forecasts(np.array([2.0]), present=np.array([10.0]), learned_rows=150).tolist()
    [11.0]
    """

    feature: Any  # the name of the feature that holds the label's latest known value
    usual: float  # the median label, which stands in if a saved model or a live node is given no such value
    has_negatives: bool = True  # if not, a forecast never falls from zero or above to below zero
    learned_rows: int = 0  # by the model when this was stored, counted up to `FULL_TRUST_ROWS`
    learns_changes: bool = True  # or else the labels themselves

    def changes(self, y: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Return what to learn for these labels. Without a present value, that is no change."""
        if not self.learns_changes:
            return y
        change = y - np.where(np.isfinite(present), present, y)
        # Rows travel as 32-bit floats, and every protocol must learn the same numbers.
        return change.astype(np.float32).astype(np.float64)

    def trust(self, learned_rows: Any = 0) -> Any:
        """Return the share of a predicted change that counts, once so many more rows have been learned."""
        return np.minimum((self.learned_rows + learned_rows) / FULL_TRUST_ROWS, 1.0)

    def forecasts(self, predicted: np.ndarray, present: np.ndarray, learned_rows: Any = 0) -> np.ndarray:
        """Return the forecasts for a model's predictions, where NaN is no change.

        A change without a present value gives NaN.
        """
        if not self.learns_changes:
            present = np.where(np.isfinite(present), present, predicted)
            predicted = predicted - present
        forecasts = present + self.trust(learned_rows) * np.nan_to_num(predicted)
        return forecasts if self.has_negatives else np.where(present >= 0, forecasts.clip(0), forecasts)

    def or_usual(self, present: np.ndarray) -> np.ndarray:
        """Return the present values, with the usual label in place of each missing one that is needed."""
        return np.where(np.isfinite(present), present, self.usual) if self.learns_changes else present

    def after(self, n_rows: int) -> "PresentValue":
        """Return this for a model that has learned `n_rows` more rows."""
        return msgspec.structs.replace(self, learned_rows=min(self.learned_rows + n_rows, FULL_TRUST_ROWS))


def rows_to_trust(shared_rows: Any, own_labels: Any, is_corrected: bool) -> Any:
    """Return the `learned_rows` for a node's own forecast, given the rows behind the shared model."""
    if is_corrected:
        shared_rows = np.minimum(shared_rows, FULL_TRUST_ROWS // 2 + _ROWS_AN_OWN_LABEL * own_labels)
    return np.maximum(shared_rows, own_labels)


def carried_forward(values: np.ndarray) -> np.ndarray:
    """Return one node's values in time order, with the latest known one in place of each that is missing."""
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]
