"""What a leaf does with one labelled row: it predicts it, learns it, and notes when upkeep is due."""

from typing import Any, NamedTuple

import numpy as np

from streamtree._jit.addresses import unpinned
from streamtree._jit.kernels import hot_kernel
from streamtree._jit.lanes import LANES, load, store, where
from streamtree.stream.by_target import by_target
from streamtree.stream.growth.passes import (
    ADAPT,
    CHECK_FOR_SPLIT,
    COUNT,
    FULL,
    GUESSES,
    PAUSE,
    REFIT,
    REFIT_LEAF,
    ROUTED,
    LearningArrays,
    PredictionArrays,
    add_pending,
)
from streamtree.stream.growth.prediction import predict_class, predict_number
from streamtree.stream.leaves.counting.backlog import add_to_backlog, count_backlog
from streamtree.stream.leaves.counting.statistics import NO_BIN, fill_edges, find_bins, widen_range
from streamtree.stream.leaves.layout import Starts, unsigned
from streamtree.stream.leaves.numbers import regression
from streamtree.stream.leaves.numbers.intervals import count_error
from streamtree.stream.leaves.predicting.naive_bayes import build_terms, learn_features
from streamtree.stream.leaves.predicting.predictor import ADAPTIVE, FACTORS, MAJORITY, fill_probabilities


class Example(NamedTuple):
    """A row to learn."""

    row: np.ndarray
    label: Any  # a class code or a number
    weight: float


def _learn_class(
    example: Example,
    arrays: PredictionArrays,
    learning: LearningArrays,
    at: Starts,
    leaf: int,
    mode: int,
    shares: np.ndarray,
) -> int:
    """Add a row to a leaf, and return the class that the leaf predicted for it just before.

    Unless `shares` is empty, it gets that prediction's probabilities, which are all 0 if the leaf knows no
    class.
    """
    row, label, weight = example
    slot = unsigned(arrays.nodes.child[unsigned(leaf)])
    predictor = arrays.predictors[slot]
    statistics = learning.statistics[slot]
    # Edges, bins and counts each wait for the one before, so the processor is given other work in between.
    fill_edges(at, statistics, row, learning.edges)
    # The row's terms go straight to the backlog's next entry.
    backlog = unpinned(learning.backlog)
    prediction = predict_class(arrays, at, leaf, row, backlog.terms[unsigned(backlog.length[0])])
    if len(shares) and prediction.label >= 0:
        fill_probabilities(arrays.evidence, prediction.label, prediction.level, shares)
    else:
        for other in range(len(shares)):
            shares[other] = 0.0
    if weight <= 0.0:
        return prediction.label
    if mode & COUNT:
        find_bins(arrays.layout, at, statistics, row, learning.edges, learning.bins)
    # A level has a hit if no class scores higher there. None predicts a class that the leaf has never met.
    if arrays.leaf_prediction >= ADAPTIVE and predictor[unsigned(label)] > 0.0:
        is_beaten = prediction.best_scores > load(arrays.evidence[unsigned(label)], 0, LANES)
        hits = where(is_beaten, 0.0, weight * arrays.class_factors[FACTORS, unsigned(label)])
        n_levels = at.counts - at.hits
        if mode & COUNT:
            store(statistics, at.hits, n_levels, load(statistics, at.hits, n_levels) + hits)
        if mode & ADAPT:
            store(predictor, at.hits, n_levels, load(predictor, at.hits, n_levels) + hits)
    if mode & ADAPT:
        predictor[unsigned(label)] += weight
        if arrays.leaf_prediction != MAJORITY and learn_features(
            arrays.layout, at, predictor, row, label, weight
        ):
            build_terms(arrays.layout, predictor)
    if mode & COUNT:
        statistics[unsigned(label)] += weight
        for feature in range(len(row)):
            if learning.bins[feature] != NO_BIN:
                statistics[unsigned(learning.bins[feature] + label)] += weight
        if at.n_linear == 0:  # the linear sums then have only weights
            statistics[unsigned(at.summed_weights + label)] += weight
            statistics[unsigned(at.summed_weights + at.n_classes)] += weight
        elif add_to_backlog(backlog, slot, label, weight, prediction.any_gap):
            count_backlog(learning.backlog, arrays.layout, learning.statistics)
    return prediction.label


def _learn_number(
    example: Example,
    arrays: PredictionArrays,
    learning: LearningArrays,
    at: Starts,
    leaf: int,
    mode: int,
    scale: np.ndarray,
) -> float:
    """Add a row to a regression leaf, and return what the leaf predicted just before, or NaN.

    Unless `scale` is empty, it gets the leaf's usual error.
    """
    row, raw_target, weight = example
    slot = unsigned(arrays.nodes.child[unsigned(leaf)])
    statistics = learning.statistics[slot]
    fill_edges(at, statistics, row, learning.edges)
    predicted, any_gap = predict_number(arrays, at, leaf, row)
    guesses = arrays.evidence[GUESSES]
    if len(scale):
        scale[0] = guesses[regression.SCALE]
    if weight <= 0.0:
        return predicted
    layout = arrays.layout
    predictor = arrays.predictors[slot]
    target = regression.clipped_target(at, predictor, guesses, raw_target)
    if mode & COUNT:
        find_bins(layout, at, statistics, row, learning.edges, learning.bins)
        regression.add_to_sums(at, statistics, predictor, arrays.terms, any_gap, target, weight)
        regression.count_target(
            layout, at, statistics, predictor, guesses, row, learning.bins, target, weight
        )
        widen_range(statistics, at.counted_range, raw_target, raw_target)
    if mode & ADAPT:
        widen_range(predictor, at.target_range, raw_target, raw_target)
        if regression.is_settled(at, predictor):
            count_error(learning.error_ratios, abs(raw_target - predicted), guesses[regression.SCALE])
            regression.adapt_to_target(
                layout, at, predictor, guesses, row, target, target != raw_target, weight
            )
        elif regression.take_first_target(at, predictor, target, weight):
            regression.forget_targets(at, statistics, predictor)
    return predicted


def _class_column(example: Example) -> int:
    return example.label


def _weight_column(example: Example) -> int:
    return regression.WEIGHT


def _finish_classes(y: np.ndarray, arrays: PredictionArrays, learning: LearningArrays) -> None:
    count_backlog(learning.backlog, arrays.layout, learning.statistics)


learn_at_leaf = by_target(_learn_class, _learn_number)
# Bring the statistics up to date with all the rows that `learn_at_leaf` was given.
finish_counting = by_target(_finish_classes, lambda y, arrays, learning: None)


# The column of a leaf that an example's weight is added to.
_column_of = by_target(_class_column, _weight_column)


@hot_kernel
def count_down(
    arrays: PredictionArrays,
    learning: LearningArrays,
    at: Starts,
    leaf: int,
    example: Example,
    mode: int,
    n_pending: int,
) -> int:
    """Count a row toward a leaf's next refit and its next check for a split.

    Whatever falls due is added to `learning.pending`. Return the new number of entries there.
    """
    weight = example.weight
    if mode & REFIT and weight > 0.0:
        predictor = arrays.predictors[unsigned(arrays.nodes.child[unsigned(leaf)])]
        predictor[unsigned(at.growth_until_refit)] -= weight / predictor[unsigned(_column_of(example))]
        if predictor[unsigned(at.growth_until_refit)] <= 0.0:
            n_pending = add_pending(learning, n_pending, leaf, REFIT_LEAF)
    if mode & ROUTED:
        return n_pending
    learning.weight_until_check[unsigned(leaf)] -= weight
    if mode & PAUSE and learning.weight_until_check[unsigned(leaf)] <= 0.0:
        if not mode & FULL:
            return add_pending(learning, n_pending, leaf, CHECK_FOR_SPLIT)
        learning.weight_until_check[unsigned(leaf)] = learning.grace_period
    return n_pending
