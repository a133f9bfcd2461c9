"""A numeric feature's *usual range*, which keeps a wild reading such as -9999 out of means and variances.

The range comes from a leaf's bins, on which a few wild readings have no pull. A reading a little outside it
is clipped, and one far outside is *wild*, and counts as missing. A range of no length sets no bounds.
"""

import math
from typing import Any

import numpy as np

from streamtree._kernel import hot_kernel
from streamtree._lanes import Lanes, where
from streamtree.stream.leaves.grids import LARGEST, clipped_lanes
from streamtree.stream.leaves.layout import LeafLayout, Starts, total_of

# The range is that of the bins without this share of the weight at each end, widened by so many spans.
TAIL_SHARE = 0.05
_MARGIN_SPANS = 3.0
# For a normal distribution, that is so many standard deviations from the mean.
USUAL_DEVIATIONS = 11.5
# A reading is wild if it is outside the range by this many times the range's length.
WILD_LENGTHS = 3.0


@hot_kernel
def bins_of(
    layout: LeafLayout, at: Starts, vector: np.ndarray, feature: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """The edges, counts and width of a numeric feature's bins in use."""
    start = layout.first_bin[feature]
    stop = start + int(vector[at.used + feature])
    counts = vector[at.counts + start * at.n_classes : at.counts + stop * at.n_classes]
    return vector[at.edges + start : at.edges + stop], counts, vector[at.widths + feature]


@hot_kernel
def usual_range(edges: np.ndarray, counts: np.ndarray, width: float) -> tuple[float, float]:
    """From one feature's bins in use. If one bin has nearly all the weight, the range has no length."""
    n_classes = len(counts) // max(len(edges), 1)
    total = total_of(counts)
    so_far = low = high = 0.0
    for place in range(len(edges)):
        low = edges[place] if so_far <= TAIL_SHARE * total else low
        high = edges[place] if so_far < (1.0 - TAIL_SHARE) * total else high
        so_far += total_of(counts[place * n_classes : (place + 1) * n_classes])
    margin = _MARGIN_SPANS * (high - low + width)
    return (low - width - margin, high + margin) if low < high else (0.0, 0.0)


@hot_kernel
def is_wild(value: float | Lanes, low: float | Lanes, high: float | Lanes) -> Any:
    """A flag, or for lanes their flags."""
    reach = WILD_LENGTHS * (high - low)
    return (reach > 0.0) & ((value < low - reach) | (value > high + reach))


@hot_kernel
def tamed(values: Lanes, lows: Lanes, highs: Lanes) -> Lanes:
    """Readings within their ranges, or NaN where they are missing or wild."""
    bounded = lows < highs
    within = clipped_lanes(values, where(bounded, lows, -LARGEST), where(bounded, highs, LARGEST))
    return where(is_wild(values, lows, highs), math.nan, within)
