"""Predicting a row: finding the leaf that answers for it, and that leaf's prediction."""

from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, linked_kernel
from streamtree._jit.lanes import LANES, Lanes, spread, store, where
from streamtree.stream.drift.detection import LEAST_STREAK, STREAK
from streamtree.stream.growth.passes import GUESSES, NO_ALTERNATIVE, PredictionArrays
from streamtree.stream.leaves.layout import Starts, count_features, has_categories, starts_of, unsigned
from streamtree.stream.leaves.numbers import regression
from streamtree.stream.leaves.predicting.linear import count_modelled, fill_terms, linear_scores
from streamtree.stream.leaves.predicting.naive_bayes import fill_category_logs, log_likelihoods
from streamtree.stream.leaves.predicting.predictor import (
    FACTORS,
    MAJORITY,
    fill_probabilities,
    score_levels,
    trust_level,
)
from streamtree.tree.nodes import LEAF, child_for, find_leaf


class _Prediction(NamedTuple):
    label: int  # -1 if the leaf knows no class
    level: int
    any_gap: bool  # whether the linear model found a reading missing or wild
    best_scores: Lanes  # of any class, at each level


@linked_kernel
def answer_classes(
    arrays: PredictionArrays, X: np.ndarray, out: np.ndarray, probabilities: np.ndarray
) -> None:
    """Fill `out` with class codes, or -1 where there is no prediction.

    Unless `probabilities` is empty, also fill its row for each prediction.
    """
    at = starts_of(arrays.layout)
    for index in range(len(X)):
        leaf = _answering_leaf(arrays, X[index])
        best, level, _, _ = predict_class(arrays, at, leaf, X[index], arrays.terms)
        out[index] = best
        if len(probabilities) and best >= 0:
            fill_probabilities(arrays.evidence, best, level, probabilities[index])


@linked_kernel
def answer_numbers(arrays: PredictionArrays, X: np.ndarray, out: np.ndarray, scales: np.ndarray) -> None:
    """Fill `out` with predicted numbers, or NaN where there is none.

    Unless `scales` is empty, also fill its one column with the usual error of each prediction.
    """
    at = starts_of(arrays.layout)
    for index in range(len(X)):
        out[index], _ = predict_number(arrays, at, _answering_leaf(arrays, X[index]), X[index])
        if len(scales):
            scales[index, 0] = arrays.evidence[GUESSES, regression.SCALE]


# The same, for Python to call.
predict_rows = fixed_types(answer_classes)
predict_numbers = fixed_types(answer_numbers)


@hot_kernel
def predict_class(
    arrays: PredictionArrays, at: Starts, leaf: int, row: np.ndarray, terms: np.ndarray
) -> _Prediction:
    """Predict a row's class at a leaf. `terms` gets the row's terms, and `arrays.evidence` the scores."""
    layout = arrays.layout
    predictor = arrays.predictors[unsigned(arrays.nodes.child[unsigned(leaf)])]
    uses_bayes = arrays.leaf_prediction != MAJORITY
    uses_categories = uses_bayes and has_categories(at)
    if uses_categories:
        fill_category_logs(layout, at, predictor, row, arrays.scratch)
    any_gap = fill_terms(layout, at, predictor, row, terms)
    n_modelled = count_modelled(at, predictor)
    best_scores = spread(-np.inf)
    best_labels = spread(-1.0)
    for label in range(at.n_classes):
        if not predictor[label] > 0.0:
            scores = spread(-np.inf)  # a class that the leaf has never met is ruled out
        elif uses_bayes:
            known = arrays.scratch[label] if uses_categories else 0.0
            likelihoods = log_likelihoods(
                at, predictor, row, n_modelled, label * count_features(layout), known
            )
            linear = (
                linear_scores(at, predictor, arrays.trunk, terms, any_gap, label)
                if layout.linear
                else (0.0, 0.0)
            )
            scores = score_levels(
                at, predictor, arrays.trunk, arrays.class_factors, label, likelihoods, linear
            )
        else:
            scores = spread(predictor[label] * arrays.class_factors[FACTORS, label])
        store(arrays.evidence[label], 0, LANES, scores)
        best_labels = where(scores > best_scores, label, best_labels)
        best_scores = where(scores > best_scores, scores, best_scores)
    level = trust_level(at, predictor, arrays.leaf_prediction, arrays.nb_threshold)
    store(arrays.scratch, 0, LANES, best_labels)
    return _Prediction(int(arrays.scratch[unsigned(level)]), level, any_gap, best_scores)


@hot_kernel
def predict_number(arrays: PredictionArrays, at: Starts, leaf: int, row: np.ndarray) -> tuple[float, bool]:
    """Predict a row's number at a leaf, and return it with whether the row has a missing reading.

    `arrays.evidence[GUESSES]` keeps each level's guess, and `arrays.terms` the row's terms.
    """
    predictor = arrays.predictors[unsigned(arrays.nodes.child[unsigned(leaf)])]
    guesses = arrays.evidence[GUESSES]
    any_gap = regression.guess_levels(arrays.layout, at, predictor, arrays.trunk, row, arrays.terms, guesses)
    level = regression.best_level(at, predictor, arrays.leaf_prediction)
    is_settled = regression.is_settled(at, predictor)
    guesses[regression.SCALE] = predictor[unsigned(at.hits + level)] if is_settled else np.nan
    low, high = regression.leaf_bounds(at, predictor)
    guess = guesses[unsigned(level)]
    return low if guess < low else high if guess > high else guess, any_gap


@hot_kernel
def _overruled_at(arrays: PredictionArrays, row: np.ndarray) -> int:
    """Return the node on a row's path whose alternative answers for it, or -1 if the tree itself does.

    That is the alternative with the best streak, if its streak is above `LEAST_STREAK`.
    """
    found = -1
    best_streak = LEAST_STREAK
    node = 0
    while True:
        if arrays.drift_stats[node, STREAK] > best_streak and arrays.alternative[node] != NO_ALTERNATIVE:
            found = node
            best_streak = arrays.drift_stats[node, STREAK]
        if arrays.nodes.feature[node] == LEAF:
            return found
        node = child_for(arrays.nodes, node, row)


@hot_kernel
def _answering_leaf(arrays: PredictionArrays, row: np.ndarray) -> int:
    node = _overruled_at(arrays, row) if arrays.adaptive else -1
    return find_leaf(arrays.nodes, 0 if node < 0 else arrays.alternative[node], row)
