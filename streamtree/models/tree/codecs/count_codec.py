"""Encodes a tree's summary as bits, with every count exact. docs/reference/wire.md specifies them.

Most of the bits are in the histograms. Neighbouring bins have similar counts, so only each count's difference
from the last is sent, in a Rice code that suits the expected noise. An empty bin then costs about one bit.
The leaves follow one another, and so do a leaf's features, so a small node can add two summaries as it reads
them. Each leaf ends with its linear sums (`sums_codec`).

A regression leaf's rows are sent like those of a single class. Its sums of targets and residuals are rounded
to a share of their sampling noise, which its `units` give.
"""

import math

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel, linked_kernel
from streamtree.models.summary import Summary
from streamtree.models.tree.codecs.regression.units import transcode_target_range, transcode_units
from streamtree.models.tree.codecs.sums_codec import scratch_size, transcode_sums
from streamtree.models.tree.codecs.tape import (
    Tape,
    check_read,
    field,
    flag,
    in_steps,
    natural,
    order_for,
    power_of_two,
    reader,
    refuse,
    rice,
    series,
    signed,
    top_bit,
    writer,
    written,
)
from streamtree.stream.leaves.counting.blocks import count_blocks
from streamtree.stream.leaves.layout import (
    MAX_BINS,
    N_COLUMNS,
    LeafLayout,
    Statistics,
    count_categories,
    count_features,
    count_linear,
    count_weights,
    linear_sums_of,
    statistics_of,
    statistics_size,
    total_of,
    unsigned,
)
from streamtree.stream.leaves.numbers.regression import SQUARES, TOTAL, WEIGHT

# An edge that is further than this many bin widths from 0 is sent as a float.
_MOST_WIDTHS = 2.0**48
# The expected size of a first count. After it, the code's order follows the counts themselves.
_EXPECTED_TALLY = 4
_EXPECTED_CLASS_WEIGHT = 16
# The first of more than this many bins is usually in a tail. It is expected to hold the mean count over this.
_MANY_BINS = 8
# Rounding steps in regression, as shares of the sampling noise. One hop adds 2% to the variance of a bin's
# total. A leaf's own totals are few, so they get a finer step.
_BIN_STEP = 0.5
_LEAF_STEP = 1 / 16


class CountCodec:
    """Encodes whole summaries. Bins that are not in use cost nothing."""

    def __init__(self, layout: LeafLayout) -> None:
        self._layout = layout
        self._size = statistics_size(layout)
        self._scratch_size = scratch_size(layout)

    def encode(self, summary: Summary) -> bytes:
        tape = writer(summary.tallies.size + summary.statistics.size)
        self._transcode(tape, summary)
        return written(tape)

    def decode(self, payload: bytes, keys: tuple[int, ...], n_tallies: int) -> Summary:
        summary = Summary(keys, np.zeros(n_tallies), np.zeros((len(keys), self._size)))
        tape = reader(payload)
        self._transcode(tape, summary)
        check_read(tape, payload, summary.statistics)
        return summary

    def _transcode(self, tape: Tape, summary: Summary) -> None:
        _transcode(self._layout, tape, summary.tallies, summary.statistics, np.empty(self._scratch_size))


@fixed_types
@linked_kernel
def _transcode(
    layout: LeafLayout, tape: Tape, tallies: np.ndarray, leaves: np.ndarray, scratch: np.ndarray
) -> None:
    """Write or read the tallies, and then each leaf's rows, hits or losses, histograms and linear sums."""
    series(tape, tallies, _EXPECTED_TALLY)
    for leaf in range(len(leaves)):
        statistics = statistics_of(layout, leaves[leaf])
        rows = statistics.class_weights[: count_weights(layout)]
        series(tape, rows, _EXPECTED_CLASS_WEIGHT)
        if not total_of(rows):
            continue
        scale = 0.0
        if layout.regression:
            scale = _targets_and_losses(layout, tape, leaves[leaf])
        else:
            _hits(tape, statistics)
        _histograms(layout, tape, statistics, scale)
        transcode_sums(layout, tape, leaves[leaf], scale, scratch)


@hot_kernel
def _hits(tape: Tape, statistics: Statistics) -> None:
    """Write or read the correct predictions of each level, as differences from the level before."""
    hits = statistics.hits
    before = statistics.class_weights[0]
    for level in range(len(hits)):
        hits[level] = before + signed(tape, hits[level] - before, 1)
        before = hits[level]
        if before < 0.0:
            refuse(tape)


@hot_kernel
def _targets_and_losses(layout: LeafLayout, tape: Tape, vector: np.ndarray) -> float:
    """Write or read a regression leaf's units, range, totals and losses, and return its scale."""
    scale, origin = transcode_units(layout, tape, vector)
    transcode_target_range(layout, tape, vector, scale, origin)
    rows = vector[WEIGHT]
    step = _LEAF_STEP * scale * math.sqrt(rows)
    order = order_for(int(rows)) // 2 + 4
    for block in range(count_blocks(count_linear(layout))):
        weights = linear_sums_of(layout, vector, block)[1].weights
        multiple = signed(tape, (weights[TOTAL] - rows * origin) / step, order)
        if not tape.writing:
            weights[TOTAL] = rows * origin + step * multiple
    in_steps(tape, vector, TOTAL, step, 5)
    losses = statistics_of(layout, vector).hits
    for place in range(SQUARES + 1):
        in_steps(tape, losses, place, step * scale if place == SQUARES else step, order + 1)
        losses[place] = max(losses[place], 0.0)
    return scale


@hot_kernel
def _histograms(layout: LeafLayout, tape: Tape, statistics: Statistics, scale: float) -> None:
    """Write or read each feature's bins, and their counts class by class. In regression, residuals follow."""
    n_columns = layout.n_classes
    used = 0
    for feature in range(count_features(layout)):
        n_categories = count_categories(layout, feature)
        # Neighbouring features tend to use about as many bins.
        used += int(signed(tape, statistics.used[feature] - used, 2))
        if not 0 <= used <= (n_categories if n_categories else MAX_BINS):
            refuse(tape)
            return
        statistics.used[feature] = used
        if not used:
            continue
        start = layout.first_bin[feature]
        if not n_categories:
            transcode_grid(tape, statistics, feature, statistics.edges[start : start + used])
        counts = statistics.counts[start * n_columns : (start + used) * n_columns]
        for label in range(count_weights(layout)):
            _bin_counts(tape, counts[label:], n_columns, used, int(statistics.class_weights[label]))
        for place in range(0, len(counts) if layout.regression else 0, N_COLUMNS):
            rows = counts[place + WEIGHT]
            if rows:
                in_steps(tape, counts, place + TOTAL, _BIN_STEP * scale * math.sqrt(rows), 2)


@lean_kernel
def transcode_grid(tape: Tape, statistics: Statistics, feature: int, edges: np.ndarray) -> None:
    """Write or read a histogram's bin width and edges: as whole steps if they are regular, else as floats."""
    step = 1.0
    if flag(tape, statistics.widths[feature] > 0.0):
        step = statistics.widths[feature] = power_of_two(tape, statistics.widths[feature], 0)
    per_step = 1 / step  # exact, as a step is a power of two

    irregular = needs_float64 = False
    if tape.writing:
        for edge in edges:
            steps = edge * per_step
            irregular |= (abs(steps) > _MOST_WIDTHS) | (steps != np.rint(steps))
            needs_float64 |= np.float32(edge) != edge
    if flag(tape, irregular):
        needs_float64 = flag(tape, needs_float64)
        for place in range(len(edges)):
            edges[place] = _float(tape, edges[place], needs_float64)
            if place and not edges[place] > edges[place - 1]:
                refuse(tape)
        return
    edges[0] = step * signed(tape, edges[0] * per_step, 4)
    has_gaps = flag(tape, edges[-1] - edges[0] != step * (len(edges) - 1))
    for place in range(1, len(edges)):
        skipped = natural(tape, int((edges[place] - edges[place - 1]) * per_step) - 1, 0) if has_gaps else 0
        edges[place] = edges[place - 1] + step * (skipped + 1)


@lean_kernel
def _float(tape: Tape, value: float, is_float64: bool) -> float:
    """Write or read a float of 32 or 64 bits."""
    if not is_float64:
        pattern = field(tape, int(np.float32(value).view(np.uint32)), 32)
        return np.float64(np.uint32(pattern).view(np.float32))
    whole = int(np.float64(value).view(np.int64))
    low = field(tape, whole, 32)
    high = field(tape, whole >> 32, 32)
    return np.uint64(np.uint64(high) << np.uint64(32) | np.uint64(low)).view(np.float64)


@lean_kernel
def _bin_counts(tape: Tape, counts: np.ndarray, stride: int, used: int, rest: int) -> None:
    """Write or read every `stride`-th count of a class that has `rest` rows, until none are left."""
    expected = rest // (used * _MANY_BINS if used > _MANY_BINS else used)
    last = (used - 1) * stride
    for place in range(0, last + 1, stride):
        count = int(counts[unsigned(place)])
        if tape.writing and not 0 <= count <= rest:
            raise ValueError("these sums cannot be sent: a count is negative, or more than its class has")
        if not rest:
            continue
        if place == last:
            # The last count follows from the number of missing values, which is mostly 0.
            count = rest - natural(tape, rest - count, 0)
        else:
            # Differences are zigzagged as far as both signs are possible. A larger count stands for itself.
            code = count
            if count <= 2 * expected:
                code = 2 * (count - expected) if count >= expected else 2 * (expected - count) - 1
            # A difference is noise, which grows as the root of the count, and slope, which grows with it.
            code = rice(tape, code, 3 * top_bit(2 * expected + 1) // 4)
            count = code if code > 2 * expected else expected + ((code >> 1) ^ -(code & 1))
        if not 0 <= count <= rest:
            refuse(tape)
            return
        counts[unsigned(place)] = expected = count
        rest -= count
