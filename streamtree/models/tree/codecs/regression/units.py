"""A regression leaf's *units*: a *scale* near the spread of its residuals, and an *origin* near its mean.

In these units the sampling noise in a total is about the square root of its weight, as it is in a count. So
both codecs can round totals as they round counts, and neither the target's unit nor its offset costs bits.
"""

import math

import numpy as np

from streamtree._jit.kernels import lean_kernel
from streamtree.models.tree.codecs.tape import Tape, flag, magnitude, signed
from streamtree.stream.leaves.layout import LeafLayout, starts_of
from streamtree.stream.leaves.numbers.regression import MEAN, SQUARES, TOTAL, WEIGHT

# However well a leaf fits, its scale is at least these shares of the target's spread and of its mean.
_LEAST_OF_SPREAD = 2.0**-6
_LEAST_OF_MEAN = 2.0**-36
# Before a leaf has residuals, its scale is this share of its mean.
_BLIND_SHARE_OF_MEAN = 2.0**-16


@lean_kernel
def transcode_units(layout: LeafLayout, tape: Tape, vector: np.ndarray) -> tuple[float, float]:
    """Write or read a leaf's scale and origin. A writer fits them to the statistics in `vector`."""
    at = starts_of(layout)
    weight = vector[WEIGHT]
    mean = wanted = 0.0
    if tape.writing and weight > 0.0:
        mean = vector[at.summed_weights + TOTAL] / weight
        spread = abs(vector[at.hits + MEAN]) / weight
        wanted = max(math.sqrt(abs(vector[at.hits + SQUARES]) / weight), _LEAST_OF_SPREAD * spread)
        wanted = max(wanted, abs(mean) * (_LEAST_OF_MEAN if wanted else _BLIND_SHARE_OF_MEAN))
    scale = magnitude(tape, wanted)
    scale = scale if scale else 1.0
    return scale, scale * signed(tape, mean / scale, 3)


@lean_kernel
def transcode_target_range(
    layout: LeafLayout, tape: Tape, vector: np.ndarray, scale: float, origin: float
) -> None:
    """Write or read a leaf's least and greatest target, rounded outward to a multiple of its scale.

    A scale is a power of two, so a range does not creep outward from hop to hop, and never crosses zero.
    """
    ends = vector[starts_of(layout).counted_range :]
    if flag(tape, ends[0] != 0.0 or ends[1] != 0.0):
        below = signed(tape, origin / scale - np.floor(ends[0] / scale), 3)
        above = signed(tape, np.ceil(ends[1] / scale) - origin / scale, 3)
        if not tape.writing:
            ends[0] = origin - scale * below
            ends[1] = origin + scale * above
