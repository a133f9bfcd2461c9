"""A split, and what the two children of a leaf start from."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamtree.stream.growth.splits.split_search import Search
from streamtree.stream.leaves.counting.grids import FINEST_WIDTH, Side
from streamtree.stream.leaves.layout import count_categories, count_weights, starts_of, statistics_of
from streamtree.stream.leaves.predicting.summaries import inheritance

# A child's bins may be this many times finer than its parent's, and finer again along the split feature.
_REFINEMENT = 4
_SPLIT_FEATURE_REFINEMENT = 8


@dataclass(frozen=True)
class Split:
    """The test at a branch. Numbers up to the threshold go left, as do the listed categories."""

    feature: int
    threshold: float  # 0 for a categorical split
    categories: tuple[int, ...]  # the codes that go left; none for a numeric split
    missing_left: bool


class Offspring(NamedTuple):
    """All that it takes to split a leaf, so that every copy of a tree can make the same edit."""

    split: Split
    importance: float  # the split's gain times the weight that it was decided on
    predictors: tuple[np.ndarray, ...]  # the left child's and the right child's
    widths: np.ndarray  # for each feature, the finest bins that the children may use


def offspring_of(search: Search, vector: np.ndarray, feature: int, importance: float) -> Offspring:
    """Prepare the split of a leaf on a feature. `search` must just have run on its statistics, `vector`."""
    layout = search.layout
    at = starts_of(layout)
    start = layout.first_bin.item(feature)
    stop = start + int(vector.item(at.used + feature))
    left = search.bin_left[start:stop]
    right = ~left
    missing_left = search.missing_left.item(feature)
    if count_categories(layout, feature):
        counts = statistics_of(layout, vector).counts.reshape(-1, layout.n_classes)
        weights = counts[start:stop, : count_weights(layout)].sum(axis=1)
        right &= weights > 0
        # Unseen categories go right, so that should be the heavier side.
        if right.any() and weights[left].sum() > weights[right].sum():
            left, right = right, left
            missing_left = not missing_left
        split = Split(feature, 0.0, tuple(np.flatnonzero(left).tolist()), missing_left)
    else:
        edges = vector[at.edges + start : at.edges + stop].tolist()
        threshold = _threshold(edges, left.tolist(), width=vector.item(at.widths + feature))
        split = Split(feature, threshold, (), missing_left)

    sides = Side(feature, left, missing_left), Side(feature, right, not missing_left)
    widths = vector[at.widths : at.used] / _REFINEMENT
    widths[feature] /= _SPLIT_FEATURE_REFINEMENT
    widths[widths < FINEST_WIDTH] = 0.0
    return Offspring(split, importance, inheritance(layout, vector, *sides), widths)


def _threshold(edges: list[float], left: list[bool], width: float) -> float:
    """Return the middle of the gap between the two sides, or infinity if only missing values go right."""
    last_left = len(left) - 1 - left[::-1].index(True)
    if last_left == len(edges) - 1:
        return math.inf
    below = edges[last_left]
    above = edges[last_left + 1] - width
    middle = (below + above) / 2
    return middle if below <= middle < above else below
