"""Encodes a regression tree's summaries. The classifier's codecs do most of the work, in standard `units`."""

import math

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel
from streamtree.models.summary import Summary
from streamtree.models.tree.codecs.change_codec import ChangeCodec
from streamtree.models.tree.codecs.count_codec import CountCodec
from streamtree.models.tree.codecs.regression.units import (
    from_standard,
    to_standard,
    transcode_target_ranges,
    transcode_units,
)
from streamtree.models.tree.codecs.tape import Tape, signed, top_bit
from streamtree.stream.leaves.counting.blocks import count_blocks
from streamtree.stream.leaves.counting.linear_sums import (
    LinearSums,
    dot,
    factorise,
    move_origin,
    pair,
    triangle,
)
from streamtree.stream.leaves.layout import N_COLUMNS, LeafLayout, count_features, linear_sums_of, starts_of
from streamtree.stream.leaves.numbers.regression import SQUARES, TOTAL, WEIGHT

# Rounding steps, as shares of the sampling noise. One hop adds 2% to the variance of a bin's total. The other
# sums are few, so they get finer steps.
_BIN_STEP = 0.5
_LEAF_STEP = 1 / 16
_SLOPE_STEP = 0.25
# The cap on a multiple, so that every one fits the tape's code.
_MOST_STEPS = 2.0**44


class RegressionCountCodec(CountCodec):
    """Sends the weights exactly, like the counts of a single class, and then the rounded totals."""

    def _transcode(self, tape: Tape, summary: Summary) -> None:
        layout = self._layout
        units = transcode_units(layout, tape, summary.statistics)
        transcode_target_ranges(layout, tape, summary.statistics, units)
        if tape.writing:
            targets = summary.statistics.copy()
            to_standard(layout, targets, units)
            weights = summary.statistics.copy()
            weights[:, TOTAL : starts_of(layout).counts] = 0.0
        else:
            targets = weights = summary.statistics
        super()._transcode(tape, Summary(summary.keys, summary.tallies, weights))
        _transcode_totals(layout, tape, targets, weights, np.empty(self._scratch_size))
        if not tape.writing:
            from_standard(layout, summary.statistics, units)


class RegressionChangeCodec(ChangeCodec):
    """Encodes changes in standard units, in which a total is rounded by the same step as its weight."""

    def _transcode(self, tape: Tape, change: Summary, level: Summary, rounding: float) -> None:
        units = transcode_units(self._layout, tape, level.statistics)
        transcode_target_ranges(self._layout, tape, change.statistics, units)
        if tape.writing:
            to_standard(self._layout, change.statistics, units)
        super()._transcode(tape, change, level, rounding)
        from_standard(self._layout, change.statistics, units)


@fixed_types
@lean_kernel
def _transcode_totals(
    layout: LeafLayout, tape: Tape, leaves: np.ndarray, as_sent: np.ndarray, scratch: np.ndarray
) -> None:
    """Write or read every sum that involves the target. `as_sent` has the origins that the reader knows."""
    at = starts_of(layout)
    for leaf in range(len(leaves)):
        vector = leaves[leaf]
        if vector[WEIGHT] <= 0.0:
            continue
        step = _LEAF_STEP * math.sqrt(vector[WEIGHT])
        order = top_bit(vector[WEIGHT]) // 2 + 4
        for block in range(count_blocks(at.n_linear)):
            _, sums = linear_sums_of(layout, vector, block)
            origins = linear_sums_of(layout, as_sent[leaf], block)[1].origins
            for feature in range(len(origins) * tape.writing):
                move_origin(sums, feature, origins[feature])
            total = sums.weights[TOTAL]
            sums.weights[TOTAL] = _in_steps(tape, total, step, order)
            mean = (total if tape.writing else sums.weights[TOTAL]) / vector[WEIGHT]
            _products_with_target(tape, sums, mean, scratch)
        vector[TOTAL] = _in_steps(tape, vector[TOTAL], step, 5)
        for place in range(at.hits, at.hits + SQUARES + 1):
            vector[place] = max(_in_steps(tape, vector[place], step, order + 1), 0.0)
        for feature in range(count_features(layout)):
            first = at.counts + layout.first_bin[feature] * N_COLUMNS
            for place in range(first, first + int(vector[at.used + feature]) * N_COLUMNS, N_COLUMNS):
                if vector[place + WEIGHT] > 0.0:
                    step = _BIN_STEP * math.sqrt(vector[place + WEIGHT])
                    vector[place + TOTAL] = _in_steps(tape, vector[place + TOTAL], step, 2)


@hot_kernel
def _products_with_target(tape: Tape, sums: LinearSums, mean: float, scratch: np.ndarray) -> None:
    """Write or read the products of the terms with the target, as one more row of the Cholesky factor.

    The reader multiplies that row by its own rounded factor. So the products agree with its scatter matrix,
    and rounding does not upset the slopes of correlated features.
    """
    n_terms = 2 * len(sums.origins)
    row = scratch[:n_terms]
    factor = scratch[n_terms:]
    products = sums.totals[TOTAL * n_terms :]
    for term in range(n_terms):
        for other in range(term + 1):
            by_means = sums.totals[term] * sums.totals[other] / sums.weights[WEIGHT]
            factor[pair(term, other)] = sums.products[pair(term, other)] - by_means
    factorise(factor, n_terms)
    for term in range(n_terms * tape.writing):
        pivot = factor[pair(term, term)]
        left_over = products[term] - mean * sums.totals[term] - dot(factor[triangle(term) :], row, term)
        row[term] = left_over / pivot if pivot else 0.0
    for term in range(n_terms):
        order = 3 if term < len(sums.origins) else 0  # most gap terms are 0
        row[term] = _in_steps(tape, row[term] if tape.writing else 0.0, _SLOPE_STEP, order)
        products[term] = dot(factor[triangle(term) :], row, term + 1) + mean * sums.totals[term]


@lean_kernel
def _in_steps(tape: Tape, value: float, step: float, order: int) -> float:
    """Write or read a value as a whole multiple of `step`."""
    return step * signed(tape, min(max(value / step, -_MOST_STEPS), _MOST_STEPS), min(order, 44))
