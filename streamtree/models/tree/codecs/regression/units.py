"""Converts a regression leaf's sums to *standard units*, in which a residual has a spread of about 1.

The sampling noise in a total is then about the square root of its weight, as it is in a count. So both codecs
can round totals as they round counts, and neither the target's unit nor its offset costs bits.
"""

import math

import numpy as np

from streamtree._jit.kernels import fixed_types, lean_kernel
from streamtree.models.tree.codecs.tape import Tape, magnitude, natural, signed
from streamtree.stream.leaves.counting.blocks import count_blocks
from streamtree.stream.leaves.layout import N_COLUMNS, LeafLayout, linear_sums_of, starts_of
from streamtree.stream.leaves.numbers.regression import MEAN, N_LEVELS, SQUARES, TOTAL, WEIGHT

# The columns of `units`, which has a row for each leaf.
_SCALE, _ORIGIN = range(2)
# However well a leaf fits, its scale is at least these shares of the target's spread and of its mean.
_LEAST_OF_SPREAD = 2.0**-6
_LEAST_OF_MEAN = 2.0**-36
# Before a leaf has residuals, its scale is this share of its mean.
_BLIND_SHARE_OF_MEAN = 2.0**-16
# No multiple of a scale is larger, so that every one fits the tape's code.
_MOST_STEPS = 2.0**44


def transcode_units(layout: LeafLayout, tape: Tape, leaves: np.ndarray) -> np.ndarray:
    """Write or read each leaf's scale and origin. A writer fits them to the statistics in `leaves`."""
    units = np.empty((len(leaves), 2))
    _transcode_units(layout, tape, leaves, units)
    return units


def transcode_target_ranges(layout: LeafLayout, tape: Tape, leaves: np.ndarray, units: np.ndarray) -> None:
    """Transcode each leaf's least and greatest target, rounded outward to a multiple of its scale.

    A scale is a power of two, so a range does not creep outward from hop to hop, and never crosses zero.
    """
    _transcode_target_ranges(layout, tape, leaves, units)


def to_standard(layout: LeafLayout, leaves: np.ndarray, units: np.ndarray) -> None:
    """Make the statistics what they would be if each target were `(target - origin) / scale`."""
    _convert(layout, leaves, 1 / units[:, _SCALE], -units[:, _ORIGIN])


def from_standard(layout: LeafLayout, leaves: np.ndarray, units: np.ndarray) -> None:
    """Undo `to_standard`."""
    _convert(layout, leaves, units[:, _SCALE] * 1.0, units[:, _ORIGIN] / units[:, _SCALE])


@fixed_types
@lean_kernel
def _transcode_units(layout: LeafLayout, tape: Tape, leaves: np.ndarray, units: np.ndarray) -> None:
    at = starts_of(layout)
    for leaf in range(len(leaves)):
        vector = leaves[leaf]
        weight = vector[WEIGHT]
        mean = wanted = 0.0
        if tape.writing and weight > 0.0:
            mean = vector[at.summed_weights + TOTAL] / weight
            spread = abs(vector[at.hits + MEAN]) / weight
            wanted = max(math.sqrt(abs(vector[at.hits + SQUARES]) / weight), _LEAST_OF_SPREAD * spread)
            wanted = max(wanted, abs(mean) * (_LEAST_OF_MEAN if wanted else _BLIND_SHARE_OF_MEAN))
        scale = magnitude(tape, wanted)
        scale = scale if scale else 1.0
        units[leaf, _SCALE] = scale
        units[leaf, _ORIGIN] = scale * signed(tape, mean / scale, 3)


@fixed_types
@lean_kernel
def _transcode_target_ranges(layout: LeafLayout, tape: Tape, leaves: np.ndarray, units: np.ndarray) -> None:
    first = starts_of(layout).counted_range
    for leaf in range(len(leaves)):
        ends = leaves[leaf, first : first + 2]
        if natural(tape, int(ends[0] != 0.0 or ends[1] != 0.0), 0):
            scale = units[leaf, _SCALE]
            origin = units[leaf, _ORIGIN] / scale
            below = signed(tape, min(max(origin - np.floor(ends[0] / scale), -_MOST_STEPS), _MOST_STEPS), 3)
            above = signed(tape, min(max(np.ceil(ends[1] / scale) - origin, -_MOST_STEPS), _MOST_STEPS), 3)
            if not tape.writing:
                ends[0] = scale * (origin - below)
                ends[1] = scale * (origin + above)


@fixed_types
@lean_kernel
def _convert(layout: LeafLayout, leaves: np.ndarray, factors: np.ndarray, shifts: np.ndarray) -> None:
    """Rewrite each leaf's sums as if its targets were `(target + shift) * factor`."""
    at = starts_of(layout)
    for leaf in range(len(leaves)):
        vector = leaves[leaf]
        factor = factors[leaf]
        vector[TOTAL] *= factor
        vector[at.hits + SQUARES] *= factor * factor
        for level in range(N_LEVELS):
            vector[at.hits + level] *= factor
        for place in range(at.counts + TOTAL, at.edges, N_COLUMNS):
            vector[place] *= factor
        for block in range(count_blocks(at.n_linear)):
            _, sums = linear_sums_of(layout, vector, block)
            n_terms = 2 * len(sums.origins)
            sums.weights[TOTAL] = factor * (sums.weights[TOTAL] + shifts[leaf] * sums.weights[WEIGHT])
            for term in range(n_terms):
                place = TOTAL * n_terms + term
                sums.totals[place] = factor * (sums.totals[place] + shifts[leaf] * sums.totals[term])
