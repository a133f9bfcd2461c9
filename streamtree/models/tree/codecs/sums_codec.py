"""Encodes the sums from which a leaf's linear model is fitted. They follow the leaf's histograms on the tape.

The sums are rounded, since their sampling error is far larger than the rounding error. Each term has a *step*
near its standard deviation. The scatter matrix within classes is sent as its Cholesky factor, in whole steps.
So it stays positive semi-definite, and one hop adds about as much noise as one more row would. The factor
goes column by column, because a small node can then add each column's products to its own and forget it.

In regression the target is one more row of the factor. Its products with the terms then agree with the
rounded scatter matrix, so rounding does not upset the slopes of correlated features.
"""

import math

import numpy as np

from streamtree._jit.kernels import hot_kernel
from streamtree.models.tree.codecs.tape import (
    Tape,
    capped,
    flag,
    in_steps,
    natural,
    order_for,
    power_of_two,
    refuse,
    signed,
    top_bit,
)
from streamtree.stream.leaves.counting.blocks import block_width, count_blocks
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
    count_weights,
    linear_sums_of,
    statistics_of,
)
from streamtree.stream.leaves.numbers.regression import TOTAL, WEIGHT

# A term's step is at most this share of its standard deviation. An origin is rounded to a finer grid.
_STEP_SHARE = 0.7
_ORIGINS_A_STEP = 4
# The target's step, as a share of the leaf's scale.
_TARGET_STEP = 0.25
_EXPECTED_ENTRY = 4


def scratch_size(layout: LeafLayout) -> int:
    """Return the room that `transcode_sums` needs: a step for each term of a block, and their factor."""
    n_terms = 2 * block_width(count_linear(layout))
    return n_terms + triangle(n_terms + 1)


@hot_kernel
def transcode_sums(
    layout: LeafLayout, tape: Tape, vector: np.ndarray, scale: float, scratch: np.ndarray
) -> None:
    """Write or read the linear sums of a leaf that has rows. Writing moves the origins to the rounded ones.

    `scale` is that of a regression leaf's residuals, and otherwise 0.
    """
    for block in range(count_blocks(count_linear(layout))):
        first, sums = linear_sums_of(layout, vector, block)
        sums.weights[-1] = 0.0
        for label in range(count_weights(layout)):
            sums.weights[label] = vector[label]
            sums.weights[-1] += vector[label]
        n_features = len(sums.origins)
        steps = scratch[: 2 * n_features]
        factor = scratch[2 * n_features :]
        for term in range(n_features):
            steps[term] = steps[n_features + term] = 0.0
            if not count_categories(layout, first + term):
                _gaps_and_origin(layout, tape, vector, sums, first, term, steps)
        # In regression, the column of the targets must not be taken for a class.
        by_class = LinearSums(
            sums.origins, sums.weights[: count_weights(layout) + 1], sums.totals, sums.products
        )
        _class_totals(tape, by_class, steps)
        if tape.writing:
            _fill_factor(sums, by_class, steps, layout.regression, factor)
        _columns(tape, steps, _TARGET_STEP * scale, int(sums.weights[-1]), factor)
        if not tape.writing:
            _fill_products(sums, by_class, layout.regression, factor)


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
    for label in range(count_weights(layout)):
        binned = 0.0
        for place in range(start, start + used):
            binned += statistics.counts[place * layout.n_classes + label]
        # The histogram already gives the missing values, so only the number of wild readings is sent.
        missing = sums.weights[label] - binned
        at = label * len(steps) + gap
        wild = natural(tape, round(min(max(sums.totals[at] - missing, 0.0), binned)), 0) if binned else 0
        if wild > binned:
            refuse(tape)
        sums.totals[at] = missing + wild
        gaps += missing + wild
    sums.totals[gap - len(steps)] = gaps
    rows = sums.weights[-1]
    if gaps >= rows:
        return
    steps[gap] = _STEP_SHARE * math.sqrt(gaps * (rows - gaps)) / rows

    origin = statistics.edges[start + used // 2]
    offset = wanted = 0.0
    if tape.writing:
        move_origin(sums, feature, mean_of(sums, feature))
        offset = sums.origins[feature] - origin
        deviation = math.sqrt(max(scatter_of(sums, feature), 0.0) / rows)
        wanted = max(_STEP_SHARE * deviation, abs(offset) / 16)
    if flag(tape, wanted > 0.0):
        width = statistics.widths[first + feature]
        steps[feature] = power_of_two(tape, wanted, top_bit(width) if width else 0)
        grid = steps[feature] / _ORIGINS_A_STEP
        origin += grid * signed(tape, offset / grid, 3)
    if tape.writing:
        move_origin(sums, feature, origin)
    sums.origins[feature] = origin


@hot_kernel
def _class_totals(tape: Tape, by_class: LinearSums, steps: np.ndarray) -> None:
    """Write or read each class's totals of the value terms. The reader adds them up over the classes."""
    n_terms = len(steps)
    for label in range(len(by_class.weights) - 1):
        noise = math.sqrt(by_class.weights[label])
        for term in range(len(by_class.origins) if noise else 0):
            if steps[term]:
                in_steps(tape, by_class.totals, label * n_terms + term, steps[term] * noise / 2, 3)
                if not tape.writing:
                    by_class.totals[term - n_terms] += by_class.totals[label * n_terms + term]


@hot_kernel
def _fill_factor(
    sums: LinearSums, by_class: LinearSums, steps: np.ndarray, has_target: bool, factor: np.ndarray
) -> None:
    """Work out the factor of the scatter within classes, with the target as its last row."""
    n_terms = len(steps)
    for index in range(len(sums.products)):
        factor[index] = sums.products[index]
    add_class_products(by_class, -1.0, factor)
    for term in range(n_terms):
        factor[pair(term, term)] *= steps[term] > 0.0
    if has_target:
        mean = sums.weights[TOTAL] / sums.weights[WEIGHT]
        for term in range(n_terms):
            factor[pair(n_terms, term)] = sums.totals[TOTAL * n_terms + term] - mean * sums.totals[term]
        factor[pair(n_terms, n_terms)] = 1.0  # it is not sent, but `factorise` skips a row without one
    factorise(factor, n_terms + has_target)


@hot_kernel
def _columns(tape: Tape, steps: np.ndarray, target_step: float, rows: int, factor: np.ndarray) -> None:
    """Write or read the factor. A term without a step has no row or column, and nor has such a target."""
    n_terms = len(steps)
    for index in range(0 if tape.writing else triangle(n_terms + 1)):
        factor[index] = 0.0
    expected = _EXPECTED_ENTRY
    for column in range(n_terms):
        if not steps[column]:
            continue
        # A column is sent only if its pivot is not 0, so a positive pivot must not round to 0.
        at = pair(column, column)
        pivot = max(round(capped(factor[at] / steps[column])), int(factor[at] > 0.0))
        pivot = natural(tape, pivot, order_for(rows) // 2)
        factor[at] = steps[column] * pivot
        if not pivot:
            continue
        for term in range(column + 1, n_terms):
            if steps[term]:
                at = triangle(term) + column
                multiple = signed(tape, factor[at] / steps[term], order_for(expected))
                expected = (expected + 2 * int(abs(multiple))) >> 1
                factor[at] = steps[term] * multiple
        if target_step:
            in_steps(tape, factor, triangle(n_terms) + column, target_step, 3)


@hot_kernel
def _fill_products(sums: LinearSums, by_class: LinearSums, has_target: bool, factor: np.ndarray) -> None:
    """Undo `_fill_factor`."""
    n_terms = 2 * len(sums.origins)
    for term in range(n_terms):
        row = factor[triangle(term) :]
        for other in range(term + 1):
            sums.products[pair(term, other)] = dot(row, factor[triangle(other) :], other + 1)
        if has_target:
            by_means = sums.weights[TOTAL] / sums.weights[WEIGHT] * sums.totals[term]
            sums.totals[TOTAL * n_terms + term] = dot(row, factor[triangle(n_terms) :], term + 1) + by_means
    add_class_products(by_class, 1.0, sums.products)
