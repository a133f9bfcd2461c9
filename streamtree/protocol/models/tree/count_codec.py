"""A tree's summaries as bits.

Whole counts take an Exp-Golomb code whose order follows the counts before them, so an empty bin
costs a bit or two. Averages take 32-bit floats. The linear sums follow, as `sums_codec` has them.
"""

import math
from functools import lru_cache

import numpy as np

from streamtree._kernel import fixed_types, hot_kernel, lean_kernel
from streamtree.protocol.model import Summary
from streamtree.protocol.models.tree.sums_codec import transcode_sums
from streamtree.protocol.models.tree.tape import Tape, field, natural, series, signed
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
from streamtree.stream.leaves.linear_sums import triangle

_MOST_WORDS_A_NUMBER = 2
# An edge further than this many bin widths from 0 travels as a float.
_MOST_STEPS = 2.0**31
_LENGTH_BYTES = 3
# The first guesses at a count, from which the code's order then follows the counts themselves.
_EXPECTED_TALLY = 4.0
_EXPECTED_CLASS_WEIGHT = 16.0
_NO_FLOATS = np.empty(0, np.float32)


class CountCodec:
    """Whole counts arrive exactly, and averages as 32-bit floats. Bins that are not in use cost nothing."""

    def __init__(self, layout: LeafLayout) -> None:
        self._layout = layout
        self._size = statistics_size(layout)
        n_terms = 2 * count_linear(layout)
        self._scratch_size = n_terms + triangle(n_terms)
        # What this returns is shared between the hearers of one message, and must not be changed.
        self.decode_averages = lru_cache(maxsize=256)(self._decode_averages)

    def encode_counts(self, summary: Summary) -> bytes:
        bits, _ = self._write(summary, whole=True)
        return bits

    def decode_counts(self, payload: bytes, keys: tuple[int, ...], n_tallies: int) -> Summary:
        return self._read(payload, _NO_FLOATS, keys, n_tallies, whole=True)

    def encode_averages(self, summary: Summary) -> bytes:
        """This also rounds `summary`, in place, to just what the hearers will read."""
        bits, floats = self._write(summary, whole=False)
        return len(bits).to_bytes(_LENGTH_BYTES, "little") + bits + floats.astype("<f4", copy=False).tobytes()

    def _decode_averages(self, payload: bytes, keys: tuple[int, ...], n_tallies: int) -> Summary:
        end_of_bits = _LENGTH_BYTES + int.from_bytes(payload[:_LENGTH_BYTES], "little")
        floats = np.frombuffer(payload, "<f4", offset=end_of_bits).astype(np.float32)
        return self._read(payload[_LENGTH_BYTES:end_of_bits], floats, keys, n_tallies, whole=False)

    def _write(self, summary: Summary, whole: bool) -> tuple[bytes, np.ndarray]:
        numbers = summary.tallies.size + summary.statistics.size
        words = np.empty(numbers * _MOST_WORDS_A_NUMBER + 2, np.uint64)
        words[0] = 0
        floats = np.empty(numbers, np.float32)
        tape = Tape(True, whole, words, floats, np.zeros(2, np.int64))
        _transcode(self._layout, tape, summary.tallies, summary.statistics, np.empty(self._scratch_size))
        n_bits, n_floats = tape.position.tolist()
        return words.view(np.uint8)[: (n_bits + 7) // 8].tobytes(), floats[:n_floats]

    def _read(
        self, bits: bytes, floats: np.ndarray, keys: tuple[int, ...], n_tallies: int, whole: bool
    ) -> Summary:
        summary = Summary(keys, np.zeros(n_tallies), np.zeros((len(keys), self._size)))
        words = np.frombuffer(bytearray(bits) + bytes(16 - len(bits) % 8), np.uint64)
        tape = Tape(False, whole, words, floats, np.zeros(2, np.int64))
        _transcode(self._layout, tape, summary.tallies, summary.statistics, np.empty(self._scratch_size))
        return summary


@fixed_types
@lean_kernel
def _transcode(
    layout: LeafLayout, tape: Tape, tallies: np.ndarray, leaves: np.ndarray, scratch: np.ndarray
) -> None:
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
                    _grid(tape, statistics, feature, statistics.edges[start : start + used])
                _bin_counts(tape, statistics, start, used)
        transcode_sums(layout, tape, leaves[leaf], scratch)


@hot_kernel
def _hits(tape: Tape, statistics: Statistics) -> None:
    """Beside whole counts, each level's hits travel as the difference from the level before."""
    hits = statistics.hits
    if not tape.whole:
        series(tape, hits, 1, 0.0)
        return
    before = statistics.class_weights[0]
    for level in range(len(hits)):
        hits[level] = before + signed(tape, hits[level] - before, 1)
        before = hits[level]


@hot_kernel
def _grid(tape: Tape, statistics: Statistics, feature: int, edges: np.ndarray) -> None:
    """Edges travel as steps from one bin to the next where they can, and otherwise as floats."""
    width = statistics.widths[feature]
    if natural(tape, int(width == 0.0), 0) == 0:
        width = 2.0 ** signed(tape, math.log2(width) if tape.writing else 0.0, 2)
        statistics.widths[feature] = width
    step = width if width else 1.0
    per_step = 1 / step  # exact, as a step is a power of two

    irregular = 0
    if tape.writing:
        for edge in edges:
            steps = edge * per_step
            irregular |= (abs(steps) > _MOST_STEPS) | (steps != np.rint(steps))
    if natural(tape, irregular, 0):
        for place in range(len(edges)):
            pattern = field(tape, int(np.float32(edges[place]).view(np.uint32)), 32)
            edges[place] = np.uint32(pattern).view(np.float32)
        return
    edges[0] = step * signed(tape, edges[0] / step, 2)
    for place in range(1, len(edges)):
        skipped = natural(tape, int((edges[place] - edges[place - 1]) * per_step) - 1, 0)
        edges[place] = edges[place - 1] + step * (skipped + 1)


@hot_kernel
def _bin_counts(tape: Tape, statistics: Statistics, start: int, used: int) -> None:
    """One feature's counts, class by class. A class without rows is left out."""
    n_classes = len(statistics.class_weights)
    for label in range(n_classes):
        total = statistics.class_weights[label]
        if total == 0.0:
            continue
        counts = statistics.counts[start * n_classes + label : (start + used) * n_classes]
        # The last whole count follows from the number of missing values, which is mostly 0.
        last = (used - tape.whole) * n_classes
        rest = total - series(tape, counts[:last], n_classes, total / used)
        if tape.whole:
            counts[last] = rest - natural(tape, int(rest - counts[last]), 0)
