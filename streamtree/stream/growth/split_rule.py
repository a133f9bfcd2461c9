"""Whether a leaf splits, by the Hoeffding bound, and what its children start from."""

import math
import zlib
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from streamtree.stream.growth.split_search import Search, scaled_gap, search_splits
from streamtree.stream.growth.splitting import Offspring, offspring_of
from streamtree.stream.settings import Settings
from streamtree.tree.criteria import GINI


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
    needed = hoeffding_sample_size(
        scaled_gap(best - runner_up, settings.criterion, classes_present), classes_present, settings
    )
    if weight <= needed:
        return Check(needed, None)
    feature = int((search.gains if runner_up < best else np.where(search.gains == best, ranks, -1)).argmax())
    return Check(needed, offspring_of(search, vector, feature, best * weight))


def tie_ranks(features: Sequence[Hashable], seed: int | None) -> np.ndarray:
    """Ranks that follow the features' names, and so not the order in which they came."""
    return np.array([zlib.crc32(f"{name} {seed}".encode(errors="replace")) for name in features], np.int64)


def hoeffding_sample_size(gap: float, n_classes: int, settings: Settings) -> float:
    """The weight n past which `sqrt(R^2 ln(1/delta) / 2n)` is below the gap, or below tau."""
    margin = max(gap, settings.tau)
    return evidence_needed(n_classes, settings) / margin / margin if margin > 0 else math.inf


def evidence_needed(n_classes: int, settings: Settings) -> float:
    """`R^2 ln(1/delta) / 2`, which a leaf's weight times its squared gap must pass."""
    gain_range = 1.0 if settings.criterion == GINI else math.log2(max(n_classes, 2))
    return gain_range**2 * -math.log(settings.delta) / 2
