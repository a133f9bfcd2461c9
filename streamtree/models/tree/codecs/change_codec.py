"""Encodes a change in a node's estimate of the mean summary, in a few bits for each number.

Every number is rounded to a whole multiple of a *step*, which is a share of its sampling noise. As the
average settles, the multiples fall to 0, and a run of zeros costs about one bit. A histogram is rounded as
running totals, so the rows on each side of any threshold are right to half a step, however many bins they
span. Without this rounding, `consensus` sends three to four times the bytes.
"""

import math
from collections.abc import Hashable
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel, linked_kernel
from streamtree.models.summary import Summary
from streamtree.models.tree.codecs.count_codec import transcode_grid
from streamtree.models.tree.codecs.tape import (
    Tape,
    capped,
    check_read,
    flag,
    magnitude,
    natural,
    reader,
    signed,
    top_bit,
    writer,
    written,
)
from streamtree.stream.leaves.counting.blocks import block_width, count_blocks
from streamtree.stream.leaves.counting.linear_sums import LinearSums, mean_of, move_origin, pair
from streamtree.stream.leaves.layout import (
    MAX_BINS,
    LeafLayout,
    count_categories,
    count_features,
    count_linear,
    count_weights,
    linear_sums_of,
    statistics_of,
    statistics_size,
)
from streamtree.stream.leaves.numbers.regression import TOTAL, WEIGHT

# What "no rounding" means: about the precision of a 32-bit float.
_FINEST_ROUNDING = 2.0**-18
# Steps, as shares of a bin's step. Totals and sums are few, and the model is sensitive to their errors.
_TALLY_SHARE = 0.5
_TOTAL_SHARE = 0.125
_SUM_SHARE = 0.125
_PRODUCT_SHARE = 0.0625
# A tiny sum of squares. It marks a feature's origin as valid when its sums have not changed.
_TRACE = 1e-200


# The arrays of each message that some node still holds. A cache of the latest would keep gigabytes alive.
_HELD_TALLIES: WeakValueDictionary[Hashable, np.ndarray] = WeakValueDictionary()
_HELD_STATISTICS: WeakValueDictionary[Hashable, np.ndarray] = WeakValueDictionary()


class _Scratch(NamedTuple):
    """Work space for one message."""

    multiples: np.ndarray
    roots: np.ndarray  # about the root of each class's weight, and then of their sum
    scales: np.ndarray  # about each linear term's standard deviation; 0 if it is not sent


class ChangeCodec:
    """Encodes changes. The writer's change is rounded in place, so it equals what the readers get."""

    def __init__(self, layout: LeafLayout) -> None:
        self._layout = layout
        self._size = statistics_size(layout)

    def encode(self, change: Summary, level: Summary, rounding: float) -> bytes:
        tape = writer(change.tallies.size + change.statistics.size)
        self._transcode(tape, change, Summary(level.keys, level.tallies, level.statistics.copy()), rounding)
        payload = written(tape)
        heard = self._decode(payload, change.keys, len(change.tallies), rounding)
        change.tallies[:] = heard.tallies
        change.statistics[:] = heard.statistics
        self._share(change, payload, rounding)
        return payload

    def decode(self, payload: bytes, keys: tuple[int, ...], n_tallies: int, rounding: float) -> Summary:
        """Return a change. All who hold the same message share its arrays, and must not modify them."""
        message = self, payload, keys, n_tallies, rounding
        tallies, statistics = _HELD_TALLIES.get(message), _HELD_STATISTICS.get(message)
        if tallies is not None and statistics is not None:
            return Summary(keys, tallies, statistics)
        change = self._decode(payload, keys, n_tallies, rounding)
        self._share(change, payload, rounding)
        return change

    def _share(self, change: Summary, payload: bytes, rounding: float) -> None:
        message = self, payload, change.keys, len(change.tallies), rounding
        _HELD_TALLIES[message] = change.tallies
        _HELD_STATISTICS[message] = change.statistics

    def _decode(self, payload: bytes, keys: tuple[int, ...], n_tallies: int, rounding: float) -> Summary:
        change = Summary(keys, np.zeros(n_tallies), np.zeros((len(keys), self._size)))
        tape = reader(payload)
        self._transcode(tape, change, change, rounding)
        check_read(tape, payload, change.statistics)
        return change

    def _transcode(self, tape: Tape, change: Summary, level: Summary, rounding: float) -> None:
        layout = self._layout
        scratch = _Scratch(
            np.empty(max(self._size, len(change.tallies))),
            np.empty(layout.n_classes + 1),
            np.empty(2 * block_width(count_linear(layout))),
        )
        rounding = max(rounding, _FINEST_ROUNDING)
        _transcode(
            layout,
            tape,
            rounding,
            change.tallies,
            change.statistics,
            level.tallies,
            level.statistics,
            scratch,
        )


@fixed_types
@linked_kernel
def _transcode(
    layout: LeafLayout,
    tape: Tape,
    rounding: float,
    tallies: np.ndarray,
    leaves: np.ndarray,
    level_tallies: np.ndarray,
    level_leaves: np.ndarray,
    scratch: _Scratch,
) -> None:
    """Write or read the tallies and then each leaf. The `level` arrays set the steps."""
    usual_tally = 0.0
    for place in range(len(tallies)):
        usual_tally += max(abs(tallies[place]), abs(level_tallies[place])) / len(tallies)
    tally_step = _TALLY_SHARE * rounding * magnitude(tape, math.sqrt(usual_tally))
    _rounded(tape, tallies, 1, tally_step, False, scratch.multiples)
    for leaf in range(len(leaves)):
        _counts(layout, tape, rounding, leaves[leaf], level_leaves[leaf], scratch)
        for block in range(count_blocks(count_linear(layout))):
            first, sums = linear_sums_of(layout, leaves[leaf], block)
            _weights(layout, tape, rounding, leaves[leaf], sums.weights, scratch)
            if scratch.roots[-1] and len(sums.origins):
                _, level = linear_sums_of(layout, level_leaves[leaf], block)
                _origins_and_scales(layout, tape, first, sums, level, scratch)
                _linear_sums(tape, rounding, sums, count_weights(layout), scratch)


@hot_kernel
def _counts(
    layout: LeafLayout, tape: Tape, rounding: float, vector: np.ndarray, level: np.ndarray, scratch: _Scratch
) -> None:
    """Write or read one leaf's class weights, hits and histograms. An unchanged feature takes one bit."""
    statistics = statistics_of(layout, vector)
    n_classes = layout.n_classes
    roots = scratch.roots
    squares = 0.0
    for label in range(count_weights(layout)):
        roots[label] = magnitude(tape, math.sqrt(max(abs(vector[label]), abs(level[label]))))
        squares += roots[label] ** 2
        _rounded(
            tape,
            vector[label : label + 1],
            1,
            _TOTAL_SHARE * rounding * roots[label],
            False,
            scratch.multiples,
        )
    roots[-1] = math.sqrt(squares)
    if not squares:
        return
    if layout.regression:
        # In standard units, a total has the noise of its weight.
        roots[TOTAL] = roots[WEIGHT]
        step = _TOTAL_SHARE * rounding * roots[TOTAL]
        _rounded(tape, vector[TOTAL : TOTAL + 1], 1, step, False, scratch.multiples)
    _rounded(tape, statistics.hits, 1, _TOTAL_SHARE * rounding * roots[-1], False, scratch.multiples)
    for feature in range(count_features(layout)):
        n_categories = count_categories(layout, feature)
        start = layout.first_bin[feature]
        used = int(statistics.used[feature])
        changed = False
        for label in range(n_classes * tape.writing):
            counts = statistics.counts[start * n_classes + label : (start + used) * n_classes]
            step = rounding * roots[label] / math.sqrt(max(used, 1))
            changed |= _round(counts, n_classes, step, True, scratch.multiples) > 0
        if not flag(tape, changed):
            continue
        used = min(natural(tape, used, 3), n_categories if n_categories else MAX_BINS)
        statistics.used[feature] = used
        if used and not n_categories:
            transcode_grid(tape, statistics, feature, statistics.edges[start : start + used])
        for label in range(n_classes):
            counts = statistics.counts[start * n_classes + label : (start + used) * n_classes]
            step = rounding * roots[label] / math.sqrt(max(used, 1))
            _rounded(tape, counts, n_classes, step, True, scratch.multiples)


@hot_kernel
def _weights(
    layout: LeafLayout,
    tape: Tape,
    rounding: float,
    vector: np.ndarray,
    weights: np.ndarray,
    scratch: _Scratch,
) -> None:
    """Set a block's weights to the leaf's. In regression, also write or read the block's total."""
    weights[-1] = 0.0
    for label in range(count_weights(layout)):
        weights[label] = vector[label]
        weights[-1] += vector[label]
    if layout.regression and scratch.roots[-1]:
        step = _TOTAL_SHARE * rounding * scratch.roots[TOTAL]
        _rounded(tape, weights[TOTAL : TOTAL + 1], 1, step, False, scratch.multiples)


@hot_kernel
def _origins_and_scales(
    layout: LeafLayout, tape: Tape, first: int, sums: LinearSums, level: LinearSums, scratch: _Scratch
) -> None:
    """Write or read each linear term's origin and scale: about its mean and its standard deviation.

    Measuring from near the mean keeps a large offset from costing bits.
    """
    n_features = len(sums.origins)
    weight = scratch.roots[-1] ** 2
    for feature in range(n_features):
        gap = n_features + feature
        scratch.scales[feature] = scratch.scales[gap] = 0.0
        if count_categories(layout, first + feature):
            continue
        mean = mean_of(level, feature) if tape.writing else 0.0
        if tape.writing:
            move_origin(level, feature, mean)
            move_origin(sums, feature, mean)
        spread = math.sqrt(_second_moment(sums, level, feature) / weight)
        # A constant has no spread, so its mean sets the scale.
        scale = magnitude(tape, spread if spread > abs(mean) * 2.0**-44 else abs(mean) * 2.0**-24)
        origin = scale * signed(tape, mean / scale, 2) if scale else 0.0
        if tape.writing:
            move_origin(sums, feature, origin)
        sums.origins[feature] = origin
        scratch.scales[feature] = scale
        scratch.scales[gap] = magnitude(tape, math.sqrt(_second_moment(sums, level, gap) / weight))


@hot_kernel
def _second_moment(sums: LinearSums, level: LinearSums, term: int) -> float:
    return max(abs(sums.products[pair(term, term)]), abs(level.products[pair(term, term)]))


@hot_kernel
def _linear_sums(tape: Tape, rounding: float, sums: LinearSums, n_weights: int, scratch: _Scratch) -> None:
    """Write or read a block's linear sums. Each term is divided by its scale, so that one step suits all."""
    scales = scratch.scales[: 2 * len(sums.origins)]
    n_terms = len(scales)
    n_classes = len(sums.weights) - 1
    scaled = scratch.multiples[len(scratch.multiples) - n_terms :]
    for term in range(n_terms):
        sums.totals[n_classes * n_terms + term] = 0.0
    for row in range(n_classes + n_terms):
        if row < n_classes:
            values = sums.totals[row * n_terms : (row + 1) * n_terms]
            step = _SUM_SHARE * rounding * scratch.roots[row]
        else:
            values = sums.products[pair(row - n_classes, 0) : pair(row - n_classes + 1, 0)]
            step = _PRODUCT_SHARE * rounding * scratch.roots[-1] * scales[row - n_classes]
        n_sent = 0
        for term in range(len(values)):
            if scales[term]:
                scaled[n_sent] = values[term] / scales[term]
                n_sent += 1
        _rounded(tape, scaled[:n_sent], 1, step, False, scratch.multiples)
        for term in range(len(values) - 1, -1, -1):
            n_sent -= scales[term] > 0.0
            values[term] = scaled[n_sent] * scales[term] if scales[term] else 0.0
            if row < n_weights:
                sums.totals[n_classes * n_terms + term] += values[term]
    for feature in range(len(sums.origins)):
        if scales[feature] and not sums.products[pair(feature, feature)]:
            sums.products[pair(feature, feature)] = _TRACE


@lean_kernel
def _round(values: np.ndarray, stride: int, step: float, running: bool, multiples: np.ndarray) -> float:
    """Round every `stride`-th value to `multiples` of `step`, and return the sum of their magnitudes.

    If `running`, each rounding error is carried on to the next value.
    """
    carried = 0.0
    size = 0.0
    for place in range(0, len(values) if step else 0, stride):
        wanted = capped(values[place] / step + carried)
        multiples[place // stride] = np.rint(wanted)
        carried = wanted - np.rint(wanted) if running else 0.0
        size += abs(np.rint(wanted))
    return size


@lean_kernel
def _rounded(
    tape: Tape, values: np.ndarray, stride: int, step: float, running: bool, multiples: np.ndarray
) -> None:
    """Write or read every `stride`-th value as a multiple of `step`.

    If most multiples are 0, the runs of zeros are coded. Otherwise each takes a code that suits their size.
    """
    count = (len(values) + stride - 1) // stride
    size = _round(values, stride, step, running, multiples) if tape.writing else 0.0
    for place in range(count):
        values[place * stride] = 0.0
    if not (step and count and flag(tape, size > 0.0)):
        return
    if flag(tape, size < 0.6 * count and count > 3):
        _sparse(tape, values, stride, step, multiples[:count])
        return
    order = min(natural(tape, top_bit(max(1.5 * size / count, 1.0)), 0), 44)
    for place in range(count):
        values[place * stride] = step * signed(tape, multiples[place], order)


@hot_kernel
def _sparse(tape: Tape, values: np.ndarray, stride: int, step: float, multiples: np.ndarray) -> None:
    """Write or read the number of nonzero multiples, and then each with the run of zeros before it."""
    n_nonzero = 0
    for place in range(len(multiples) * tape.writing):
        n_nonzero += multiples[place] != 0.0
    n_nonzero = min(1 + natural(tape, max(n_nonzero - 1, 0), 1), len(multiples))
    order = top_bit(max((len(multiples) - n_nonzero) / (n_nonzero + 1), 1.0))
    place = -1
    for _ in range(n_nonzero):
        zeros = 0
        while tape.writing and multiples[place + 1 + zeros] == 0.0:
            zeros += 1
        place = min(place + 1 + natural(tape, zeros, order), len(multiples) - 1)
        multiple = multiples[place] if tape.writing else 1.0
        negative = flag(tape, multiple < 0.0)
        values[place * stride] = step * (1 + natural(tape, int(abs(multiple)) - 1, 0)) * (1 - 2 * negative)
