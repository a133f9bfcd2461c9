"""A split, and what the two children of a leaf start from."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamtree.stream.growth.split_search import Search
from streamtree.stream.leaves.layout import count_categories, starts_of, statistics_of
from streamtree.stream.leaves.statistics import FINEST_WIDTH
from streamtree.stream.leaves.summaries import Side, inheritance


@dataclass(frozen=True)
class Split:
    feature: int
    threshold: float  # 0 for a categorical split
    categories: tuple[int, ...]  # the codes that go left; none for a numeric split
    missing_left: bool


class Offspring(NamedTuple):
    split: Split
    importance: float  # the split's gain times the weight that it was decided on
    predictors: tuple[np.ndarray, np.ndarray]
    widths: np.ndarray  # the finest cells that the children may use


def offspring_of(search: Search, vector: np.ndarray, feature: int, importance: float) -> Offspring:
    layout, at = search.layout, starts_of(search.layout)
    start, used = layout.first_bin.item(feature), int(vector.item(at.used + feature))
    left, missing_left = search.cell_left[start : start + used], search.missing_left.item(feature)
    right = ~left
    if count_categories(layout, feature):
        counts = statistics_of(layout, vector).counts.reshape(-1, layout.n_classes)
        weights = counts[start : start + used].sum(axis=1)
        right &= weights > 0
        # Unseen categories go right, so that should be the heavier side.
        if right.any() and weights[left].sum() > weights[right].sum():
            left, right, missing_left = right, left, not missing_left
        split = Split(feature, 0.0, tuple(np.flatnonzero(left).tolist()), missing_left)
    else:
        edges = vector[at.edges + start : at.edges + start + used].tolist()
        split = Split(
            feature, _threshold(edges, left.tolist(), vector.item(at.widths + feature)), (), missing_left
        )

    to_left = inheritance(layout, vector, Side(feature, left, missing_left))
    to_right = inheritance(layout, vector, Side(feature, right, not missing_left))
    # Children may see finer than their parent, most of all along the feature that parts them.
    widths = vector[at.widths : at.used] / 4
    widths[feature] /= 8
    widths[widths < FINEST_WIDTH] = 0.0
    return Offspring(split, importance, (to_left, to_right), widths)


def _threshold(edges: list[float], left: list[bool], width: float) -> float:
    """Midway across the gap between the two sides' cells. It is infinite if only missing values go right."""
    last = len(left) - 1 - left[::-1].index(True)
    if last == len(edges) - 1:
        return math.inf
    below, above = edges[last], edges[last + 1] - width
    middle = (below + above) / 2
    return middle if below <= middle < above else below
