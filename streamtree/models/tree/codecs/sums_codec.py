"""Encodes the sums from which a leaf's linear model is fitted. They follow the leaf's histograms on the tape.

The sums are rounded, since their sampling error is far larger than the rounding error. Each term has a *step*
near its standard deviation. The scatter matrix within classes is sent as its Cholesky factor, in whole steps.
So it stays positive semi-definite, and one hop adds about as much noise as one more row would.
"""

import math

import numpy as np

from streamtree._jit.kernels import hot_kernel
from streamtree.models.tree.codecs.tape import Tape, natural, signed, top_bit
from streamtree.stream.leaves.counting.blocks import count_blocks
from streamtree.stream.leaves.counting.linear_sums import (
    LinearSums,
    add_class_products,
    dot,
    factorise,
    mean_of,
    move_origin,
    pair,
    scatter_of,
    triangle,
)
from streamtree.stream.leaves.layout import (
    LeafLayout,
    count_categories,
    count_linear,
    linear_sums_of,
    statistics_of,
)

# A term's step is at most this share of its standard deviation. An origin is rounded to a finer grid.
_STEP_SHARE = 0.7
_ORIGINS_A_STEP = 4


@hot_kernel
def transcode_sums(layout: LeafLayout, tape: Tape, vector: np.ndarray, scratch: np.ndarray) -> None:
    """Write or read one leaf's linear sums, block by block. Writing moves their origins to the rounded ones.

    `scratch` has room for a number for each term of a block, and then for a triangular matrix of them.
    """
    for block in range(count_blocks(count_linear(layout))):
        first, sums = linear_sums_of(layout, vector, block)
        n_terms = 2 * len(sums.origins)
        sums.weights[-1] = 0.0
        for label in range(layout.n_classes):
            sums.weights[label] = vector[label]
            sums.weights[-1] += vector[label]
        if sums.weights[-1] > 0.0:
            steps = scratch[:n_terms]
            for term in range(len(sums.origins)):
                steps[term] = steps[len(sums.origins) + term] = 0.0
                if not count_categories(layout, first + term):
                    _gaps_and_origin(layout, tape, vector, sums, first, term, steps)
            _in_steps(tape, sums, steps, scratch[n_terms : n_terms + triangle(n_terms)])


@hot_kernel
def _gaps_and_origin(
    layout: LeafLayout,
    tape: Tape,
    vector: np.ndarray,
    sums: LinearSums,
    first: int,
    feature: int,
    steps: np.ndarray,
) -> None:
    """Write or read a feature's count of missing values and its origin, and set its two terms' `steps`.

    `feature` counts from the block's `first`. The step of a feature that is constant stays 0.
    """
    statistics = statistics_of(layout, vector)
    gap = len(sums.origins) + feature
    start = layout.first_bin[first + feature]
    used = int(statistics.used[first + feature])
    gaps = 0.0
    for label in range(layout.n_classes):
        if sums.weights[label] > 0.0:
            # The histogram already gives the missing values, so only the number of wild readings is sent.
            missing = sums.weights[label]
            for place in range(start, start + used):
                missing -= statistics.counts[place * layout.n_classes + label]
            at = label * len(steps) + gap
            sums.totals[at] = missing + natural(tape, max(round(sums.totals[at] - missing), 0), 0)
            gaps += sums.totals[at]
    sums.totals[gap - len(steps)] = gaps
    share = gaps / sums.weights[-1]
    if share >= 1.0:
        return
    steps[gap] = _STEP_SHARE * math.sqrt(share * (1.0 - share))

    anchor = statistics.edges[start + used // 2]
    offset = wanted = 0.0
    if tape.writing:
        move_origin(sums, feature, mean_of(sums, feature))
        offset = sums.origins[feature] - anchor
        deviation = math.sqrt(max(scatter_of(sums, feature), 0.0) / sums.weights[-1])
        wanted = max(_STEP_SHARE * deviation, abs(offset) / 16)
    if natural(tape, int(wanted > 0.0), 0):
        width = statistics.widths[first + feature]
        usual = top_bit(width) if width else 0
        exponent = usual + signed(tape, top_bit(wanted) - usual, 2)
        steps[feature] = 2.0 ** min(exponent, 400.0)
        grid = steps[feature] / _ORIGINS_A_STEP
        anchor += grid * signed(tape, offset / grid, 3)
    if tape.writing:
        move_origin(sums, feature, anchor)
    sums.origins[feature] = anchor


@hot_kernel
def _in_steps(tape: Tape, sums: LinearSums, steps: np.ndarray, factor: np.ndarray) -> None:
    """Write or read the Cholesky factor and each class's totals. The reader rebuilds the products."""
    n_terms = len(steps)
    for index in range(len(factor)):
        factor[index] = sums.products[index]
    if tape.writing:
        add_class_products(sums, -1.0, factor)
        for term in range(n_terms):
            factor[pair(term, term)] *= steps[term] > 0.0
        factorise(factor, n_terms)
    expected = 2.0
    for term in range(n_terms):
        if steps[term]:
            row = factor[triangle(term) :]
            # A column is sent only if its pivot is not 0, so a positive pivot must not round to 0.
            pivot = max(round(row[term] / steps[term]), int(row[term] > 0.0))
            row[term] = steps[term] * natural(tape, pivot, top_bit(sums.weights[-1]) // 2)
            for other in range(term):
                if factor[pair(other, other)]:
                    count = signed(tape, row[other] / steps[term], top_bit(max(1.5 * expected, 1.0)))
                    expected = 0.7 * expected + 0.3 * abs(count)
                    row[other] = steps[term] * count
    for term in range(len(sums.origins)):
        total = 0.0
        for label in range(len(sums.weights) - 1):
            step = steps[term] * math.sqrt(sums.weights[label]) / 2
            if step:
                at = label * n_terms + term
                sums.totals[at] = step * signed(tape, sums.totals[at] / step, 3)
                total += sums.totals[at]
        sums.totals[term - n_terms] = total
    if not tape.writing:
        for term in range(n_terms):
            for other in range(term + 1):
                sums.products[pair(term, other)] = dot(
                    factor[triangle(term) :], factor[triangle(other) :], other + 1
                )
        add_class_products(sums, 1.0, sums.products)
