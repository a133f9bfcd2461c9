"""Collecting in full only the features that could still win a leaf's split.

After a check, most features are so far behind the best that sampling noise cannot explain it. The next poll
says which are not, and nodes send the others in a few wide bins. That keeps their gaps and their rough
shape, which the leaf's predictor needs, and lets one that has gained ground become a contender again.
"""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel
from streamtree.stream.leaves.counting.grids import FINEST_WIDTH, coarsen
from streamtree.stream.leaves.counting.ranges import Histogram, histogram_of, usual_range, weigh_wild
from streamtree.stream.leaves.layout import (
    LeafLayout,
    count_categories,
    count_features,
    starts_of,
    statistics_of,
)

# The root of rows times gain varies by about 0.7 between samples, so this is three standard deviations.
_MARGIN = 2.2
_WIDE_BINS = 6
# Bins that stretch over more widths than this hold a far reading, even if they are too few to show a bulk.
_MOST_BIN_WIDTHS = 160


class _Standing(NamedTuple):
    """What the last check of a leaf showed."""

    is_behind: np.ndarray  # for each feature
    widths: np.ndarray  # of each feature's bins, when it was last collected in full


class Contenders:
    """What a deciding node remembers of its checks. One that takes over knows nothing, and collects all."""

    def __init__(self, layout: LeafLayout) -> None:
        self._layout = layout
        self._standings: dict[int, _Standing] = {}
        self._was_asked: set[int] = set()

    def focus(self, keys: Sequence[int], leaves: Container[int]) -> bytes:
        """A bit for each feature of each of these leaves, set if it is behind. Empty if none is."""
        self._standings = {key: standing for key, standing in self._standings.items() if key in leaves}
        self._was_asked = self._standings.keys() & keys
        if not any(self._standings[key].is_behind.any() for key in self._was_asked):
            return b""
        none = np.zeros(count_features(self._layout), bool)
        flags = [self._standings[key].is_behind if key in self._was_asked else none for key in keys]
        return np.packbits(flags).tobytes()

    def fine_widths(self, key: int, statistics: np.ndarray) -> np.ndarray:
        """The widths that a leaf's bins would have, had none been widened."""
        widths = statistics_of(self._layout, statistics).widths
        if key not in self._was_asked:
            return widths.copy()
        return np.where(self._standings[key].is_behind, self._standings[key].widths, widths)

    def note(self, key: int, statistics: np.ndarray, gains: np.ndarray, rows: float) -> None:
        scores = np.sqrt(rows * gains.clip(0))
        self._standings[key] = _Standing(scores < scores.max() - _MARGIN, self.fine_widths(key, statistics))
        self._was_asked.discard(key)


def widen_bins(layout: LeafLayout, leaves: np.ndarray, focus: bytes) -> None:
    """Do to copies of some leaves' statistics what a focus asks."""
    n_flags = len(leaves) * count_features(layout)
    if len(focus) != (n_flags + 7) // 8:
        return  # a focus only saves bytes, so one that makes no sense is no reason not to answer
    _widen(layout, leaves, np.unpackbits(np.frombuffer(focus, np.uint8), count=n_flags))


@hot_kernel
def _has_far_readings(bins: Histogram) -> bool:
    """Return whether wide bins would lump a feature's wild readings together with its others."""
    if len(bins.edges) and bins.edges[-1] - bins.edges[0] > _MOST_BIN_WIDTHS * bins.width > 0.0:
        return True
    usual = usual_range(bins)
    return weigh_wild(bins, usual.wild_low, usual.wild_high)[0] > 0.0


@fixed_types
@lean_kernel
def _widen(layout: LeafLayout, leaves: np.ndarray, is_behind: np.ndarray) -> None:
    n_features = count_features(layout)
    for leaf in range(len(leaves)):
        statistics = statistics_of(layout, leaves[leaf])
        for feature in range(n_features):
            if not is_behind[leaf * n_features + feature] or count_categories(layout, feature):
                continue
            start = layout.first_bin[feature]
            if _has_far_readings(histogram_of(layout, starts_of(layout), leaves[leaf], feature)):
                continue
            while statistics.used[feature] > _WIDE_BINS:
                # The middle half of the bins sets the width, so that a wild reading does not.
                used = int(statistics.used[feature])
                span = statistics.edges[start + 3 * used // 4] - statistics.edges[start + used // 4]
                width = 2.0 ** math.floor(math.log2(max(span / _WIDE_BINS, FINEST_WIDTH)))
                coarsen(layout, leaves[leaf], feature, max(width, 2.0 * statistics.widths[feature]))
