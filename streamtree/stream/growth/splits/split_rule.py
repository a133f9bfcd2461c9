"""When a leaf splits: the whole Hoeffding rule. `check_leaf` lists its steps.

After rows of weight n, the Hoeffding bound on a mean of independent values with range R is

    epsilon = sqrt(R^2 ln(1/delta) / 2n).

A leaf splits once epsilon is below the gap between its two best features' gains, or below `tau`, which
calls them tied. Solved for n, that is the *Hoeffding sample size*. The rule is kept in this form, so that
a network can tell how many more rows to wait for.

`delta` is a setting and not a probability. A gain is no mean of independent values, and a leaf is tested
again and again, so the worse feature wins far more often than that. At the same `delta` this rule splits
sooner than river's, since Gini gains are scaled up here (`_scaled_gap`).

For a number, a gain is a share of the variance. The gap is taken as a share of the best gain, as in FIMT
(Ikonomovska, Gama and Džeroski, 2011), so its range is 1. The best gain must also stand out from noise.
"""

import math
import zlib
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import hot_kernel
from streamtree.data.task import Task
from streamtree.stream.by_target import by_target
from streamtree.stream.class_weights import effective_factors
from streamtree.stream.growth.splits.split_search import (
    Search,
    count_present,
    drawing_by,
    search_leaf,
    search_splits,
)
from streamtree.stream.growth.splits.splitting import Offspring, offspring_of
from streamtree.stream.growth.splits.variance_search import search_variance, search_variance_splits
from streamtree.stream.leaves.layout import LeafLayout, statistics_of, total_of
from streamtree.stream.leaves.numbers.regression import WEIGHT
from streamtree.stream.leaves.predicting.predictor import FACTORS
from streamtree.stream.settings import Settings
from streamtree.tree.criteria import GINI

# `may_split` overstates a leaf's weight by this factor, so that rounding leaves a close call to `check_leaf`.
_CLOSE_CALL = 1.001
# Once the bound is below this, a regression leaf splits even on a gain that may be noise. Two features that
# matter only together show no gain until a split has parted one of them.
_EPSILON_TO_SPLIT_ANYWAY = 0.04


class Bound(NamedTuple):
    """The settings that the bound depends on, in a form that kernels take."""

    criterion: int
    delta: float
    tau: float


class Check(NamedTuple):
    """The outcome of an attempt to split a leaf."""

    weight_needed: float  # the Hoeffding sample size for the present gains; infinite if there is no gain
    offspring: Offspring | None  # None if the leaf stays a leaf


def check_leaf(
    search: Search, vector: np.ndarray, settings: Settings, ranks: np.ndarray, class_factors: np.ndarray
) -> Check:
    """Decide whether the leaf with the statistics `vector` splits. The tree is not changed.

    A learner asks each time a leaf has gathered `grace_period` more weight, if `max_depth` and `max_size`
    leave room. The steps:

    1. Keep the leaf if its commonest class has `max_share_to_split` of its weight.
    2. Find each feature's best binary split. Keep the leaf if none has any gain.
       A tree in a forest tries only a random share of the features.
    3. Find the Hoeffding sample size for the gap between the best feature and the runner-up.
    4. Keep the leaf unless its weight is above that size.
    5. Split on the best feature. Of equally good ones, the highest in `ranks` wins.

    With `class_weight`, all of these take the rows as weighted by their `class_factors`.
    """
    if search.layout.regression:
        return _check_regression_leaf(search, vector, settings, ranks)
    n_classes = search.layout.n_classes
    weighted = (
        vector if settings.class_weight is None else _weighted(search.layout, vector, class_factors[FACTORS])
    )
    class_weights = weighted[:n_classes].tolist()
    weight = sum(class_weights)
    if max(class_weights) >= weight * settings.max_share_to_split or not len(ranks):
        return Check(math.inf, None)

    best, runner_up = search_splits(drawing_by(search, ranks), weighted)
    if best <= 0.0:
        return Check(math.inf, None)

    n_present = len(class_weights) - class_weights.count(0.0)
    gap = _scaled_gap(best - runner_up, n_present, settings.criterion)
    sample_size = hoeffding_sample_size(gap, n_present, settings)
    rows_needed = sample_size * (sum(vector[:n_classes].tolist()) / weight)
    if weight <= sample_size:
        return Check(rows_needed, None)

    feature = _best_feature(search, best, runner_up, ranks)
    return Check(rows_needed, offspring_of(search, vector, feature, importance=best * weight))


def _check_regression_leaf(
    search: Search, vector: np.ndarray, settings: Settings, ranks: np.ndarray
) -> Check:
    """Do steps 2 to 5 of `check_leaf` for a regression leaf."""
    weight = vector.item(WEIGHT)
    best, runner_up = search_variance_splits(drawing_by(search, ranks), vector)
    sample_size = regression_sample_size(best, runner_up, settings)
    if weight <= sample_size:
        return Check(sample_size, None)
    feature = _best_feature(search, best, runner_up, ranks)
    return Check(sample_size, offspring_of(search, vector, feature, importance=best * weight))


def _best_feature(search: Search, best: float, runner_up: float, ranks: np.ndarray) -> int:
    """Return the feature with the best gain. Of several, the one with the highest rank wins."""
    preference = search.gains if runner_up < best else np.where(search.gains == best, ranks, -1)
    return int(preference.argmax())


def _weighted(layout: LeafLayout, vector: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return a copy of a leaf's statistics in which each class's counts are scaled by its factor."""
    weighted = vector.copy()
    statistics = statistics_of(layout, weighted)
    if statistics.class_weights.any():
        factors = effective_factors(factors, statistics.class_weights)
        statistics.class_weights[:] *= factors
        statistics.counts.reshape(-1, layout.n_classes)[:] *= factors
    return weighted


def _may_split_classes(y: np.ndarray, search: Search, vector: np.ndarray, bound: Bound) -> bool:
    class_weights = vector[: search.layout.n_classes]
    weight = _CLOSE_CALL * total_of(class_weights)
    n_present = count_present(class_weights)
    if weight > hoeffding_sample_size(0.0, n_present, bound):
        return True  # enough for any gap, so the search is left to `check_leaf`
    best, runner_up = search_leaf(search, vector)
    gap = _scaled_gap(best - runner_up, n_present, bound.criterion)
    return weight > hoeffding_sample_size(gap, n_present, bound)


def _may_split_numbers(y: np.ndarray, search: Search, vector: np.ndarray, bound: Bound) -> bool:
    best, runner_up = search_variance(search, vector)
    return _CLOSE_CALL * vector[WEIGHT] > regression_sample_size(best, runner_up, bound)


# A quick version of steps 2 to 4 of `check_leaf`, for kernels. It is False only where
# `check_leaf` would keep the leaf.
may_split = by_target(_may_split_classes, _may_split_numbers)


@hot_kernel
def regression_sample_size(best: float, runner_up: float, settings: Settings | Bound) -> float:
    """Return the weight past which the best gain is known to lead or to tie, and to be more than noise.

    In pure noise, a cut's gain times the weight is about chi-squared with two degrees of freedom.
    """
    if best <= 0.0:
        return math.inf
    evidence = -math.log(settings.delta)
    beyond_noise = min(2 * evidence / best, evidence / 2 / _EPSILON_TO_SPLIT_ANYWAY**2)
    return max(hoeffding_sample_size(1 - runner_up / best, 2, settings), beyond_noise)


def certain_sample_size(n_classes: int, settings: Settings) -> float:
    """Return the weight past which a leaf with any gain splits, however small its lead."""
    tied = hoeffding_sample_size(0.0, n_classes, settings)
    return (
        max(tied, -math.log(settings.delta) / 2 / _EPSILON_TO_SPLIT_ANYWAY**2)
        if settings.task is Task.REGRESSION
        else tied
    )


@hot_kernel
def hoeffding_sample_size(gap: float, n_classes: int, settings: Settings | Bound) -> float:
    """Return the weight past which the Hoeffding bound is below `gap`, or below `tau`."""
    epsilon = max(gap, settings.tau)
    if epsilon <= 0:
        return math.inf
    gain_range = 1.0 if settings.criterion == GINI else math.log2(max(n_classes, 2))
    return gain_range**2 * -math.log(settings.delta) / 2 / epsilon / epsilon


@hot_kernel
def _scaled_gap(gap: float, n_classes: int, criterion: int) -> float:
    """Scale a Gini gap to the bound's range of 1, since Gini gains are at most 1 - 1/K for K classes."""
    if criterion == GINI and n_classes > 1:
        return gap * n_classes / (n_classes - 1)
    return gap


def tie_ranks(features: Sequence[Hashable], seed: int | None) -> np.ndarray:
    """Return ranks that break ties. They depend on the features' names, and not on their order."""
    return np.array([zlib.crc32(f"{name} {seed}".encode(errors="replace")) for name in features], np.int64)
