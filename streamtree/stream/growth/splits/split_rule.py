"""When a leaf splits. `check_leaf` lists the steps.

**The Hoeffding rule.** After rows of weight n, the Hoeffding bound on a mean of independent values with range
R is

    epsilon = sqrt(R^2 ln(1/delta) / 2n).

A leaf splits once epsilon is below the gap between its two best features' gains, or below `tau`, which
calls them tied. Solved for n, that is the *Hoeffding sample size*. Every rule here is kept in this form, so
that a network can tell how many more rows to wait for. If `tau` is given, this is the whole rule.

**The default for classes.** The Hoeffding rule waits to tell two features apart when either would do. It also
splits where a linear model is already right, since a gain is measured against the majority class. So without
`tau`, a leaf first compares its own predictions with those of the *trunk*, the one linear model of all the
tree's rows, which is what the tree would be without its splits. It has counted the hits of both.

- If the leaf is ahead, splitting pays here. It splits as soon as its best gain is more than noise, as in the
  Extremely Fast Decision Tree (Manapragada, Webb and Salehi, 2018).
- If the trunk is well ahead, another split would only thin out the rows, and the leaf waits.
- Otherwise it follows the Hoeffding rule, but does not split on noise. If it already predicts better than its
  majority class, its gains overstate what a split would add, so it waits for a tie whatever their gap.
  If it does not, its gains are real ones, and it takes a large one at once.

Two features that matter only together show no gain until a split has parted one of them. So a leaf with
enough rows splits on any gain, or on a guess (see `guessing`).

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

from streamtree._jit.kernels import fixed_types, hot_kernel, linked_kernel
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
from streamtree.stream.leaves.layout import TRUNK_LEVEL, LeafLayout, count_levels, statistics_of, total_of
from streamtree.stream.leaves.numbers.regression import WEIGHT
from streamtree.stream.leaves.predicting.predictor import FACTORS
from streamtree.stream.settings import Settings
from streamtree.tree.criteria import GINI, impurity_of

# `may_split` overstates a leaf's weight by this factor, so that rounding leaves a close call to `check_leaf`.
_CLOSE_CALL = 1.001
# Once the bound is below this, a regression leaf splits even on a gain that may be noise.
_EPSILON_TO_SPLIT_ANYWAY = 0.04

# The next six were chosen on Agrawal's functions 3 to 5, other RBF clouds, a random tree, Hyperplane and
# seven real sets, on one stream and in a network, within a limit on the bytes of SEA, LED and the stations.
#
# A leaf is ahead once it has fewer errors than the trunk, by this many standard deviations of that count.
_LEAD_DEVIATIONS = 1.0
# The trunk is well ahead once the leaf has this share more errors, and at least one standard deviation more.
_LAG_SHARE = 0.1
# A gain is large if it removes this share of the leaf's impurity.
_LARGE_GAIN_SHARE = 0.1
# Without a trunk to compare with, as at the root, features tie at this bound.
_TIE_WITHOUT_TRUNK = 0.1
# A leaf splits on any gain at this many times the weight that calls a tie...
_PATIENCE = 4.0
# ...or at that weight itself, if it gets more than this share of its rows wrong.
_POOR_ERROR_RATE = 1 / 3
# Such a leaf may try a guess once the bound is below this. It was chosen on Agrawal's seeds 100 to 109.
_BOUND_TO_GUESS = 0.14


class Bound(NamedTuple):
    """The settings that the bound depends on, in a form that kernels take."""

    criterion: int
    delta: float
    tie: float
    asks_trunk: bool


class Check(NamedTuple):
    """The outcome of an attempt to split a leaf."""

    weight_needed: float  # at which it splits, if gains and hits keep their rates; infinite without a gain
    offspring: Offspring | None  # None if the leaf stays a leaf


def check_leaf(
    search: Search,
    vector: np.ndarray,
    settings: Settings,
    ranks: np.ndarray,
    class_factors: np.ndarray,
    has_split: bool,
    dispersion: float = 1.0,
) -> Check:
    """Decide whether the leaf with the statistics `vector` splits. The tree is not changed.

    A learner asks each time a leaf has gathered `grace_period` more weight, if `max_depth` and `max_size`
    leave room. `has_split` says whether the tree has any split yet. The steps:

    1. Keep the leaf if its commonest class has `max_share_to_split` of its weight.
    2. Find each feature's best binary split. Keep the leaf if none has any gain.
       A tree in a forest tries only a random share of the features.
    3. Find the weight that the leaf needs, by the rules at the top of this module.
    4. Keep the leaf unless its weight is above that.
    5. Split on the best feature. Of equally good ones, the highest in `ranks` wins.

    With `class_weight`, all of these take the rows as weighted by their `class_factors`. Rows that come in
    runs of like ones prove less: `dispersion` says how many times more their counts vary than chance has it.
    """
    if search.layout.regression:
        return _check_regression_leaf(search, vector, settings, ranks)
    n_classes = search.layout.n_classes
    weighted, noise = vector, 1.0
    if settings.class_weight is not None:
        weighted, noise = _weighted(search.layout, vector, class_factors[FACTORS])
    class_weights = weighted[:n_classes].tolist()
    weight = sum(class_weights)
    if max(class_weights) >= weight * settings.max_share_to_split or not len(ranks):
        return Check(math.inf, None)

    best, runner_up = search_splits(drawing_by(search, ranks), weighted)
    if best <= 0.0:
        return Check(math.inf, None)

    bound = Bound(settings.criterion, float(settings.delta), settings.tie, settings.asks_trunk)
    sample_size = _sample_size(
        search.layout, weighted, (best, runner_up), bound, has_split, noise * dispersion
    )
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


def _weighted(layout: LeafLayout, vector: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a copy of a leaf's statistics in which each class's counts are scaled by its factor.

    Also return how many times more the scaled counts vary by chance than plain counts of their size would.
    That is large if a few heavy rows make up most of the leaf's impurity.
    """
    weighted = vector.copy()
    statistics = statistics_of(layout, weighted)
    if not statistics.class_weights.any():
        return weighted, 1.0
    effective = effective_factors(factors, statistics.class_weights)
    statistics.class_weights[:] *= effective
    statistics.counts.reshape(-1, layout.n_classes)[:] *= effective
    statistics.hits[:] *= effective[0] / factors[0]  # they were counted with the plain factors
    shares = statistics.class_weights / statistics.class_weights.sum()
    impurities = shares * (1 - 2 * shares + shares @ shares)  # each class's part of the Gini impurity
    return weighted, max(float(impurities @ effective / max(impurities.sum(), 1e-300)), 1.0)


def _may_split_classes(
    y: np.ndarray, search: Search, vector: np.ndarray, bound: Bound, has_split: bool
) -> bool:
    if bound.tie == math.inf:
        return True
    n_classes = search.layout.n_classes
    weight = _CLOSE_CALL * total_of(vector[:n_classes])
    if weight <= _class_sample_size(search.layout, vector, (math.inf, 0.0), bound, has_split, 1.0):
        return False  # no gain would do, so the search is spared
    gains = search_leaf(search, vector)
    if (
        (bound.asks_trunk and has_split and gains[0] > 0.0)
        and weight_to_guess(bound) < weight <= weight_beyond_noise(vector[:n_classes], gains[0], bound)
        and is_poor(search.layout, vector)
    ):
        return True
    return weight > _class_sample_size(search.layout, vector, gains, bound, has_split, 1.0)


def _may_split_numbers(
    y: np.ndarray, search: Search, vector: np.ndarray, bound: Bound, has_split: bool
) -> bool:
    best, runner_up = search_variance(search, vector)
    return _CLOSE_CALL * vector[WEIGHT] > regression_sample_size(best, runner_up, bound)


# A quick version of steps 2 to 4 of `check_leaf`, for kernels. It is False only where
# `check_leaf` would keep the leaf. It also passes a poor leaf that may try a guess.
may_split = by_target(_may_split_classes, _may_split_numbers)


@linked_kernel
def _class_sample_size(
    layout: LeafLayout,
    vector: np.ndarray,
    gains: tuple[float, float],
    settings: Bound,
    has_split: bool,
    noise: float,
) -> float:
    """Return the weight past which a classification leaf splits, given its two best features' gains.

    `noise` is how many times more the counts vary than those of independent rows without weights.
    """
    best, runner_up = gains
    if best <= 0.0:
        return math.inf
    class_weights = vector[: layout.n_classes]
    n_present = count_present(class_weights)
    gap = _scaled_gap(best - runner_up, n_present, settings.criterion)
    if not settings.asks_trunk:
        return hoeffding_sample_size(gap, n_present, settings)

    weight = total_of(class_weights)
    hits = vector[layout.n_classes : layout.n_classes + count_levels(layout)]
    own_hits = _greatest(hits[:TRUNK_LEVEL])
    trunk_hits = hits[TRUNK_LEVEL] if layout.linear else own_hits
    lead = own_hits - trunk_hits
    trunk_errors = max(weight - trunk_hits, 1.0)
    deviation = math.sqrt(noise * trunk_errors)
    best_hits = max(own_hits, trunk_hits)
    majority_hits = _greatest(class_weights)
    for_any_gain = (
        noise
        * hoeffding_sample_size(0.0, n_present, settings)
        * (1.0 if is_poor(layout, vector) else _PATIENCE)
    )
    if -lead > max(_LAG_SHARE * trunk_errors, deviation):
        return for_any_gain
    needed = noise * weight_beyond_noise(class_weights, best, settings)
    if lead <= _LEAD_DEVIATIONS * deviation:
        if not (has_split and layout.linear):
            gap = max(gap, _TIE_WITHOUT_TRUNK)
        elif best_hits > majority_hits + deviation:
            gap = 0.0  # a feature's lead in gain may be only a trend that the leaf already follows
        elif best > _LARGE_GAIN_SHARE * impurity_of(class_weights, settings.criterion):
            return min(needed, for_any_gain)
        needed = max(needed, hoeffding_sample_size(gap, n_present, settings))
    return min(needed, for_any_gain)


# The same, for Python to call.
_sample_size = fixed_types(_class_sample_size)


@hot_kernel
def is_pure(layout: LeafLayout, vector: np.ndarray, share: float) -> bool:
    """Return whether one class has this share of a classification leaf's weight."""
    class_weights = vector[: layout.n_classes]
    return not layout.regression and _greatest(class_weights) >= total_of(class_weights) * share


@hot_kernel
def is_poor(layout: LeafLayout, vector: np.ndarray) -> bool:
    """Return whether a leaf gets many of its rows wrong, at every level and by its majority class."""
    most_right = _greatest(vector[: layout.n_classes + count_levels(layout)])
    return most_right < (1 - _POOR_ERROR_RATE) * total_of(vector[: layout.n_classes])


@hot_kernel
def weight_to_guess(settings: Settings | Bound) -> float:
    """Return the weight past which a poor leaf without any real gain may try a guess."""
    return -math.log(settings.delta) / 2 / _BOUND_TO_GUESS**2


@hot_kernel
def weight_beyond_noise(class_weights: np.ndarray, gain: float, settings: Settings | Bound) -> float:
    """Return the weight past which a gain of this size is more than noise would give.

    In pure noise, a cut's gain times the weight is about a sum of chi-squared terms. It must pass the mean of
    that sum by ln(1/delta) times the greatest scale that a term can have.
    """
    evidence = -math.log(settings.delta)
    if settings.criterion != GINI:
        return (count_present(class_weights) - 1 + evidence) / (2 * math.log(2)) / gain
    impurity = impurity_of(class_weights, GINI)
    return (impurity + evidence * min(impurity, _greatest(class_weights) / total_of(class_weights))) / gain


@hot_kernel
def _greatest(weights: np.ndarray) -> float:
    """Return the greatest of some weights, or 0 if there are none."""
    greatest = 0.0
    for index in range(len(weights)):
        greatest = max(greatest, weights[index])
    return greatest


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
    """Return the weight past which a leaf no longer waits to tell its best features apart."""
    tied = hoeffding_sample_size(0.0, n_classes, settings)
    return (
        max(tied, -math.log(settings.delta) / 2 / _EPSILON_TO_SPLIT_ANYWAY**2)
        if settings.task is Task.REGRESSION
        else tied
    )


@hot_kernel
def hoeffding_sample_size(gap: float, n_classes: int, settings: Settings | Bound) -> float:
    """Return the weight past which the Hoeffding bound is below `gap`, or calls a tie."""
    epsilon = max(gap, settings.tie)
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
