"""An `EncodedTree` whose targets are numbers."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.data.columns import is_missing, is_number
from streamtree.data.encoding import numeric_labels
from streamtree.stream.dicts import extend
from streamtree.stream.encoded_tree import BAD_WEIGHT, MOST_WEIGHT, EncodedTree, checked_weights, count_rows
from streamtree.stream.leaves.intervals import half_widths

# The limit of `numeric_labels`, below which weighted sums of squares cannot overflow.
MOST_TARGET = float(np.finfo(np.float32).max)
_BAD_TARGET = f"a target must be a number from {-MOST_TARGET:.2g} to {MOST_TARGET:.2g}"


class EncodedRegressionTree(EncodedTree):
    """It has no labels. Where it has no prediction, because it has learned nothing, it gives NaN."""

    @property
    def error_ratios(self) -> np.ndarray:
        """The histogram that intervals are calibrated on."""
        return self.tree.error_ratios

    def learn_one(self, x: Mapping[Hashable, Any], y: Any, weight: float) -> None:
        """Learn a dict, which may bring new features or categories."""
        if not (type(y) is float and abs(y) <= MOST_TARGET):
            y = checked_target(y)
        if not ((type(weight) is float or is_number(weight)) and 0.0 <= weight <= MOST_WEIGHT):
            raise InputError(f"{BAD_WEIGHT}, not {weight!r}")
        if self._learn_row(x, False, y, weight):
            return
        packed, known = self.dicts.read(x)
        if not known:
            n_features = len(self.features.names)
            self.adopt(self.labels, n_features, extend(self.features, x))
            packed, _ = self.dicts.read(x)
        self._learn_row(packed, True, y, weight)

    def learn_batch(self, X: Any, y: Any, w: Any) -> np.ndarray:
        """Test-then-train. Input that is refused is not learned in part."""
        targets = checked_targets(y)
        n_rows = count_rows(X)
        if n_rows != len(targets):
            raise InputError(f"there are {n_rows:,} rows but {len(targets):,} targets")
        return self.learn_coded(X, self.labels, targets, checked_weights(w, n_rows))

    def intervals(self, X: np.ndarray, coverage: float) -> np.ndarray:
        """The lower and the upper end for each encoded row."""
        scales = np.empty((len(X), 1))
        centres = np.nan_to_num(self.predict(X, scales))
        reach = half_widths(self.error_ratios, scales[:, 0], coverage)
        return np.column_stack([centres - reach, centres + reach])


def checked_target(y: Any) -> float:
    """One target as a float."""
    if is_missing(y):
        raise InputError("the row has no target")
    if not (is_number(y) and abs(y if isinstance(y, int) else float(y)) <= MOST_TARGET):
        raise InputError(f"{_BAD_TARGET}, not {y!r}")
    return float(y)


def checked_targets(y: Any) -> np.ndarray:
    """Targets in the form that kernels take."""
    targets = numeric_labels(y)
    if targets.ndim != 1:
        raise InputError(f"the targets must be one column of numbers, and their shape is {targets.shape}")
    if (gaps := np.isnan(targets)).any():
        raise InputError(f"row {gaps.argmax()} (counting from 0) has no target")
    return targets
