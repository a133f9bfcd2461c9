"""Encodes a change in a regression tree's summary, as the classifier's codec does, but in its `units`."""

import numpy as np

from streamtree._jit.kernels import fixed_types, lean_kernel
from streamtree.models.summary import Summary
from streamtree.models.tree.codecs.change_codec import ChangeCodec
from streamtree.models.tree.codecs.regression.units import transcode_target_range, transcode_units
from streamtree.models.tree.codecs.tape import Tape
from streamtree.stream.leaves.counting.blocks import count_blocks
from streamtree.stream.leaves.layout import N_COLUMNS, LeafLayout, linear_sums_of, starts_of
from streamtree.stream.leaves.numbers.regression import N_LEVELS, SQUARES, TOTAL, WEIGHT


class RegressionChangeCodec(ChangeCodec):
    """Sends the sums as if each target were `(target - origin) / scale`, so totals round as weights do."""

    def _transcode(self, tape: Tape, change: Summary, level: Summary, rounding: float) -> None:
        scales, origins = np.empty((2, len(change.statistics)))
        _units_and_ranges(self._layout, tape, change.statistics, level.statistics, scales, origins)
        if tape.writing:
            _convert(self._layout, change.statistics, 1 / scales, -origins)
        super()._transcode(tape, change, level, rounding)
        _convert(self._layout, change.statistics, scales, origins / scales)


@fixed_types
@lean_kernel
def _units_and_ranges(
    layout: LeafLayout,
    tape: Tape,
    leaves: np.ndarray,
    level_leaves: np.ndarray,
    scales: np.ndarray,
    origins: np.ndarray,
) -> None:
    """Write or read each leaf's units, which its level sets, and its range of targets."""
    for leaf in range(len(leaves)):
        scales[leaf], origins[leaf] = transcode_units(layout, tape, level_leaves[leaf])
        transcode_target_range(layout, tape, leaves[leaf], scales[leaf], origins[leaf])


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
