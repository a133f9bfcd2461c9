"""Encodes a tree's summary as bits, with every count exact.

Most of the bits are in the histograms. Neighbouring bins have similar counts, so each count is predicted from
those before it, and only the difference is sent, in a Rice code that suits the expected noise. An empty bin
then costs about one bit. Each leaf's linear sums follow its histograms (`sums_codec`).
"""

import math

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel, linked_kernel
from streamtree.models.summary import Summary
from streamtree.models.tree.codecs.sums_codec import transcode_sums
from streamtree.models.tree.codecs.tape import (
    Tape,
    check_read,
    field,
    natural,
    reader,
    refuse,
    rice,
    series,
    signed,
    top_bit,
    writer,
    written,
)
from streamtree.stream.leaves.counting.blocks import block_width
from streamtree.stream.leaves.counting.linear_sums import triangle
from streamtree.stream.leaves.layout import (
    MAX_BINS,
    LeafLayout,
    Statistics,
    count_categories,
    count_features,
    count_linear,
    statistics_of,
    statistics_size,
    unsigned,
)

# An edge that is further than this many bin widths from 0 is sent as a float.
_MOST_STEPS = 2.0**48
_MOST_WIDTH_EXPONENT = 400.0
# The expected size of a first count. After it, the code's order follows the counts themselves.
_EXPECTED_TALLY = 4.0
_EXPECTED_CLASS_WEIGHT = 16.0
# The first of many bins is usually in a tail, so it is predicted to hold this share of the mean count.
_FIRST_BIN_SHARE = 0.1
_MANY_BINS = 8
# The weight of the latest count in the prediction of the next.
_LATEST_SHARE = 0.8
# A zigzagged difference is about this many times the root of the prediction, plus this share of it.
_NOISE_FACTOR = 1.55
_SLOPE_SHARE = 0.2


class CountCodec:
    """Encodes whole summaries. Bins that are not in use cost nothing."""

    def __init__(self, layout: LeafLayout) -> None:
        self._layout = layout
        self._size = statistics_size(layout)
        n_terms = 2 * block_width(count_linear(layout))
        self._scratch_size = n_terms + triangle(n_terms)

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
    """Write or read the tallies, and then each leaf's class weights, hits, histograms and linear sums."""
    series(tape, tallies, _EXPECTED_TALLY)
    for leaf in range(len(leaves)):
        statistics = statistics_of(layout, leaves[leaf])
        series(tape, statistics.class_weights, _EXPECTED_CLASS_WEIGHT)
        _hits(tape, statistics)
        used = 0
        for feature in range(count_features(layout)):
            n_categories = count_categories(layout, feature)
            most_bins = n_categories if n_categories else MAX_BINS
            # Neighbouring features tend to use about as many bins.
            used = min(max(used + int(signed(tape, statistics.used[feature] - used, 2)), 0), most_bins)
            statistics.used[feature] = used
            if used:
                start = layout.first_bin[feature]
                if not n_categories:
                    transcode_grid(tape, statistics, feature, statistics.edges[start : start + used])
                _bin_counts(tape, statistics, start, used)
        transcode_sums(layout, tape, leaves[leaf], scratch)


@hot_kernel
def _hits(tape: Tape, statistics: Statistics) -> None:
    """Write or read the correct predictions of each level, as differences from the level before."""
    hits = statistics.hits
    before = statistics.class_weights[0]
    for level in range(len(hits)):
        hits[level] = before + signed(tape, hits[level] - before, 1)
        before = hits[level]


@lean_kernel
def transcode_grid(tape: Tape, statistics: Statistics, feature: int, edges: np.ndarray) -> None:
    """Write or read a histogram's bin width and edges: as whole steps if they are regular, else as floats."""
    width = statistics.widths[feature]
    if natural(tape, int(width == 0.0), 0) == 0:
        exponent = signed(tape, math.log2(width) if tape.writing else 0.0, 2)
        if abs(exponent) > _MOST_WIDTH_EXPONENT:
            refuse(tape)
        width = 2.0 ** min(max(exponent, -_MOST_WIDTH_EXPONENT), _MOST_WIDTH_EXPONENT)
        statistics.widths[feature] = width
    step = width if width else 1.0
    per_step = 1 / step  # exact, as a step is a power of two

    irregular = 0
    needs_float64 = 0
    if tape.writing:
        for edge in edges:
            steps = edge * per_step
            irregular |= (abs(steps) > _MOST_STEPS) | (steps != np.rint(steps))
            needs_float64 |= np.float32(edge) != edge
    float_words = natural(tape, irregular * (1 + needs_float64), 0)
    if float_words:
        for place in range(len(edges)):
            edges[place] = _float(tape, edges[place], float_words)
            if place and not (tape.writing or edges[place] >= edges[place - 1]):
                refuse(tape)
        return
    edges[0] = step * signed(tape, edges[0] / step, 2)
    has_gaps = natural(tape, int(edges[-1] - edges[0] != step * (len(edges) - 1)), 0)
    for place in range(1, len(edges)):
        skipped = natural(tape, int((edges[place] - edges[place - 1]) * per_step) - 1, 0) if has_gaps else 0
        edges[place] = edges[place - 1] + step * (skipped + 1)


@lean_kernel
def _float(tape: Tape, value: float, n_words: int) -> float:
    """Write or read a float, in one 32-bit word or in two."""
    if n_words == 1:
        pattern = field(tape, int(np.float32(value).view(np.uint32)), 32)
        return np.float64(np.uint32(pattern).view(np.float32))
    whole = int(np.float64(value).view(np.int64))
    low = field(tape, whole, 32)
    high = field(tape, whole >> 32, 32)
    return np.uint64(np.uint64(high) << np.uint64(32) | np.uint64(low)).view(np.float64)


@hot_kernel
def _bin_counts(tape: Tape, statistics: Statistics, start: int, used: int) -> None:
    """Write or read one feature's counts, class by class. A class without rows is left out."""
    n_classes = len(statistics.class_weights)
    for label in range(n_classes):
        total = statistics.class_weights[label]
        if total == 0.0:
            continue
        counts = statistics.counts[start * n_classes + label : (start + used) * n_classes]
        last = (used - 1) * n_classes
        expected = total / used * (_FIRST_BIN_SHARE if used > _MANY_BINS else 1.0)
        rest = _predicted_counts(tape, counts[:last], n_classes, total, expected)
        # The last count follows from the number of missing values, which is mostly 0.
        if rest or counts[last]:
            counts[last] = rest - natural(tape, int(rest - counts[last]), 0)
        if counts[last] < 0.0:
            refuse(tape)


@lean_kernel
def _predicted_counts(tape: Tape, counts: np.ndarray, stride: int, rest: float, expected: float) -> float:
    """Write or read every `stride`-th count, and return how many of the class's `rest` rows are left.

    Once no rows are left, the remaining bins cost nothing.
    """
    for place in range(0, len(counts), stride):
        count = int(counts[unsigned(place)])
        if tape.writing and not 0 <= count <= rest:
            raise ValueError("these sums cannot be sent: a count is negative, or more than its class has")
        if rest > 0.0:
            centre = int(expected + 0.5)
            # Differences are zigzagged as far as both signs are possible. A larger count stands for itself.
            code = count
            if count <= 2 * centre:
                code = 2 * (count - centre) if count >= centre else 2 * (centre - count) - 1
            usual_code = _NOISE_FACTOR * math.sqrt(expected) + _SLOPE_SHARE * expected
            code = rice(tape, code, min(top_bit(max(usual_code, 1.0)), 52))
            count = code if code > 2 * centre else centre + ((code >> 1) ^ -(code & 1))
            if not 0 <= count <= rest:
                refuse(tape)
                return 0.0
            counts[unsigned(place)] = count
            expected += _LATEST_SHARE * (count - expected)
            rest -= count
    return rest
