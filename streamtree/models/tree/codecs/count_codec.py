"""Encodes a tree's summary as bits, with every count exact.

Counts use an adaptive Exp-Golomb code, whose order follows the preceding counts, so an empty bin costs a bit
or two. Each leaf's linear sums follow its histograms (`sums_codec`).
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
    series,
    signed,
    writer,
    written,
)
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
)

# An edge that is further than this many bin widths from 0 is sent as a float.
_MOST_STEPS = 2.0**48
_MOST_WIDTH_EXPONENT = 400.0
# The expected size of a first count. After it, the code's order follows the counts themselves.
_EXPECTED_TALLY = 4.0
_EXPECTED_CLASS_WEIGHT = 16.0


class CountCodec:
    """Encodes whole summaries. Bins that are not in use cost nothing."""

    def __init__(self, layout: LeafLayout) -> None:
        self._layout = layout
        self._size = statistics_size(layout)
        n_terms = 2 * count_linear(layout)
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
    series(tape, tallies, 1, _EXPECTED_TALLY)
    for leaf in range(len(leaves)):
        statistics = statistics_of(layout, leaves[leaf])
        series(tape, statistics.class_weights, 1, _EXPECTED_CLASS_WEIGHT)
        _hits(tape, statistics)
        for feature in range(count_features(layout)):
            n_categories = count_categories(layout, feature)
            most_bins = n_categories if n_categories else MAX_BINS
            used = min(natural(tape, int(statistics.used[feature]), 2), most_bins)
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
        # The last count follows from the number of missing values, which is mostly 0.
        last = (used - 1) * n_classes
        rest = total - series(tape, counts[:last], n_classes, total / used)
        counts[last] = rest - natural(tape, int(rest - counts[last]), 0)
        if counts[last] < 0.0:
            refuse(tape)
