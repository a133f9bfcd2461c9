"""The range that is declared for each sensor, over which packed rows and the linear model scale readings."""

import math
from typing import NamedTuple

import numpy as np

from streamtree.stream.leaves.counting.ranges import usual_range_of

# A reading is wild, and counts as missing, if it is outside its range by more than this many spans.
WILD_SPANS = 0.5
# An outlier lies this many spans beyond the middle nine tenths of its column's distinct values.
_OUTLIER_SPANS = 5
_TAIL_SHARE = 0.05
# A range reaches toward its outliers by this share of its span, so that they keep a level of their own.
_ROOM_FOR_OUTLIERS = 1 / 16


class SensorRange(NamedTuple):
    """The values that one sensor can read. A category's reading is its code."""

    low: float
    high: float
    whole: bool  # whether all its readings are integers
    may_be_missing: bool


def range_of(readings: np.ndarray) -> SensorRange:
    """Return the range that one would declare for a sensor. Outliers such as -9999 do not stretch it."""
    missing = np.isnan(readings)
    values = np.unique(readings[~missing]) if not missing.all() else np.zeros(1)
    usual = _without_outliers(values, readings) if len(values) > 2 else values
    whole = bool((np.rint(usual) == usual).all())
    room = _ROOM_FOR_OUTLIERS * np.ptp(usual)
    room = math.ceil(room) if whole else room
    low = usual[0] - room * (values[0] < usual[0])
    high = usual[-1] + room * (values[-1] > usual[-1])
    has_wild = max(low - values[0], values[-1] - high) > WILD_SPANS * (high - low)
    return SensorRange(float(low), float(high), whole, bool(missing.any() or has_wild))


def _without_outliers(values: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """Filter a column's sorted distinct `values`.

    Each value counts once, so neither a frequent fill value nor a column of mostly zeros misleads the test.
    """
    n_tail = math.ceil(_TAIL_SHARE * len(values))
    middle = values[n_tail:-n_tail]
    margin = _OUTLIER_SPANS * max(np.ptp(middle), np.diff(values).min())
    low, high = middle[0] - margin, middle[-1] + margin
    # A tree's leaves also recognise a fill value that lies nearer. A second cluster of real values stays.
    fences = usual_range_of(readings)
    if fences.wild_low < fences.wild_high and fences.wild_low <= middle[0] <= middle[-1] <= fences.wild_high:
        low, high = max(low, fences.wild_low), min(high, fences.wild_high)
    return values[(low <= values) & (values <= high)]
