"""Prediction intervals, calibrated on recent errors by normalised conformal prediction.

Each absolute error is divided by its *scale*, which is the usual error of the leaf that made it. A histogram
counts those ratios. An interval is the prediction plus and minus its scale times a quantile of that
histogram. So it assumes no distribution, and is wider where the leaf predicts worse.
"""

import math
from numbers import Real

import numpy as np

from streamtree._errors import InputError
from streamtree._jit.kernels import hot_kernel

# The bins are evenly spaced on a log scale, for this many octaves on each side of 1.
_OCTAVES = 8
_BINS_PER_OCTAVE = 8
_N_BINS = 2 * _OCTAVES * _BINS_PER_OCTAVE
# A histogram's last entry is the total of its bins.
HISTOGRAM_SIZE = _N_BINS + 1
# When the total reaches this, all counts are halved, so that old errors fade.
_MOST_ERRORS = 2000.0


@hot_kernel
def count_error(histogram: np.ndarray, error: float, scale: float) -> None:
    """Add an absolute error. The first and the last bin take all that lies beyond them."""
    place = _BINS_PER_OCTAVE * (math.log2(error / scale) + _OCTAVES) if error > 0.0 else 0.0
    histogram[int(min(place, _N_BINS - 1.0)) if place > 0.0 else 0] += 1.0
    histogram[_N_BINS] += 1.0
    if histogram[_N_BINS] >= _MOST_ERRORS:
        for index in range(HISTOGRAM_SIZE):
            histogram[index] /= 2


def half_widths(histogram: np.ndarray, scales: np.ndarray, coverage: float) -> np.ndarray:
    """Return half of each interval's width, given its scale. It is infinite if errors are too few."""
    if not (isinstance(coverage, Real) and 0 < coverage < 1):
        raise InputError(f"coverage must be a number between 0 and 1, such as 0.9, not {coverage!r}")
    counts = histogram[:_N_BINS]
    so_far = counts.cumsum()
    # The next error is one more among those that were counted.
    rank = coverage * (so_far[-1] + 1)
    place = int(so_far.searchsorted(rank))
    if place == _N_BINS:
        return np.full(len(scales), np.inf)
    upper = place + 1 - (so_far[place] - rank) / counts[place]
    return np.where(np.isnan(scales), np.inf, scales * 2.0 ** (upper / _BINS_PER_OCTAVE - _OCTAVES))
