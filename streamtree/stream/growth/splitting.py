"""Whether a leaf splits, by the Hoeffding bound, and what its children start from."""

import math
import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamtree.stream.growth.split_search import Search, scaled_gap, search_splits
from streamtree.stream.leaves.layout import count_categories, starts_of, statistics_of
from streamtree.stream.leaves.statistics import FINEST_WIDTH
from streamtree.stream.leaves.summaries import Side, inheritance
from streamtree.stream.settings import Settings
from streamtree.tree.criteria import GINI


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


class Check(NamedTuple):
    weight_needed: float  # the weight at which the bound would be met, if the gains stayed as they are
    offspring: Offspring | None


def check_leaf(search: Search, vector: np.ndarray, settings: Settings, ranks: np.ndarray) -> Check:
    """Of equally good features, the one with the highest tie rank wins."""
    class_weights = vector[: search.layout.n_classes].tolist()
    weight = sum(class_weights)
    if max(class_weights) >= weight * settings.max_share_to_split or not len(ranks):
        return Check(math.inf, None)
    best, runner_up = search_splits(search, vector)
    if best <= 0.0:
        return Check(math.inf, None)
    classes_present = len(class_weights) - class_weights.count(0.0)
    needed = weight_to_tell(
        scaled_gap(best - runner_up, settings.criterion, classes_present), classes_present, settings
    )
    if weight <= needed:
        return Check(needed, None)
    feature = int((search.gains if runner_up < best else np.where(search.gains == best, ranks, -1)).argmax())
    return Check(needed, _offspring(search, vector, feature, best * weight))


def tie_ranks(features: Sequence[Hashable], seed: int | None) -> np.ndarray:
    """Ranks that follow the features' names, and so not the order in which they came."""
    return np.array([zlib.crc32(f"{name} {seed}".encode(errors="replace")) for name in features], np.int64)


def weight_to_tell(gap: float, n_classes: int, settings: Settings) -> float:
    """The weight n past which `sqrt(R^2 ln(1/delta) / 2n)` is below the gap, or below tau."""
    margin = max(gap, settings.tau)
    return evidence_needed(n_classes, settings) / margin / margin if margin > 0 else math.inf


def evidence_needed(n_classes: int, settings: Settings) -> float:
    """`R^2 ln(1/delta) / 2`, which a leaf's weight times its squared gap must pass."""
    gain_range = 1.0 if settings.criterion == GINI else math.log2(max(n_classes, 2))
    return gain_range**2 * -math.log(settings.delta) / 2


def _offspring(search: Search, vector: np.ndarray, feature: int, importance: float) -> Offspring:
    layout, at = search.layout, starts_of(search.layout)
    start, used = layout.first_cell.item(feature), int(vector.item(at.used + feature))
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
