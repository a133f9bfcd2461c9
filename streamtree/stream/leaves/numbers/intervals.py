"""Prediction intervals, calibrated on recent errors.

An error is measured in *scales*: the loss of the leaf that made it. A histogram keeps those ratios, from
predictions that were made before their rows were learned. An interval is the prediction plus and minus the
scale times a quantile of the histogram, as in normalised conformal prediction. So it assumes no distribution,
and is wider where the leaf is worse.
"""

import math
from numbers import Real

import numpy as np

from streamtree._errors import InputError
from streamtree._jit.kernels import hot_kernel

# The bins are evenly spaced on a log scale, for so many octaves on each side of 1.
_OCTAVES = 8
_BINS_AN_OCTAVE = 8
_N_BINS = 2 * _OCTAVES * _BINS_AN_OCTAVE
# After its bins, a histogram has their total.
HISTOGRAM_SIZE = _N_BINS + 1
# When the total reaches this, all counts are halved, so that old errors fade.
_MOST_ERRORS = 2000.0


@hot_kernel
def count_error(histogram: np.ndarray, error: float, scale: float) -> None:
    """Add an absolute error. The first and the last bin take all that lies beyond them."""
    place = _BINS_AN_OCTAVE * (math.log2(error / scale) + _OCTAVES) if error > 0.0 else 0.0
    histogram[int(min(place, _N_BINS - 1.0)) if place > 0.0 else 0] += 1.0
    histogram[_N_BINS] += 1.0
    if histogram[_N_BINS] >= _MOST_ERRORS:
        for index in range(HISTOGRAM_SIZE):
            histogram[index] /= 2


def half_widths(histogram: np.ndarray, scales: np.ndarray, coverage: float) -> np.ndarray:
    """For predictions of these scales. They are infinite while the errors are too few to tell."""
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
    return np.where(np.isnan(scales), np.inf, scales * 2.0 ** (upper / _BINS_AN_OCTAVE - _OCTAVES))
