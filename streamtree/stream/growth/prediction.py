"""Predicting a row: finding the leaf that answers for it, and that leaf's prediction."""

from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, linked_kernel
from streamtree.stream.drift.detection import LEAST_STREAK, STREAK
from streamtree.stream.growth.passes import GUESSES, NO_ALTERNATIVE, PredictionArrays
from streamtree.stream.leaves.layout import Starts, starts_of, unsigned
from streamtree.stream.leaves.numbers import regression
from streamtree.stream.leaves.predicting.linear import fill_terms, linear_scores
from streamtree.stream.leaves.predicting.naive_bayes import log_likelihoods
from streamtree.stream.leaves.predicting.predictor import (
    LIKELIHOODS,
    MAJORITY,
    OWN_MODEL,
    REST,
    SCORES,
    TRUNK,
    fill_bases,
    fill_probabilities,
    score_classes,
    trust_level,
)
from streamtree.tree.nodes import LEAF, child_for, find_leaf


class _Prediction(NamedTuple):
    label: int  # -1 if the leaf knows no class
    level: int
    any_gap: bool  # whether the linear model found a reading missing or wild


@linked_kernel
def answer_classes(
    arrays: PredictionArrays, X: np.ndarray, out: np.ndarray, probabilities: np.ndarray
) -> None:
    """Fill `out` with class codes, or -1 where there is no prediction.

    Unless `probabilities` is empty, also fill its row for each prediction.
    """
    at = starts_of(arrays.layout)
    for index in range(len(X)):
        best, level, _ = predict_class(arrays, at, _answering_leaf(arrays, X[index]), X[index])
        out[index] = best
        if len(probabilities) and best >= 0:
            fill_probabilities(arrays.evidence[SCORES], best, level, probabilities[index])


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
def predict_class(arrays: PredictionArrays, at: Starts, leaf: int, row: np.ndarray) -> _Prediction:
    """Predict a row's class at a leaf. `arrays.evidence` and `arrays.terms` keep the workings."""
    predictor = arrays.predictors[unsigned(arrays.nodes.child[unsigned(leaf)])]
    evidence = arrays.evidence
    any_gap = False
    if arrays.leaf_prediction != MAJORITY:
        log_likelihoods(arrays.layout, at, predictor, row, evidence[LIKELIHOODS], evidence[REST])
    if arrays.layout.linear:
        any_gap = fill_terms(arrays.layout, at, predictor, row, arrays.terms)
        model = predictor[unsigned(at.model) :]
        linear_scores(at, model, arrays.trunk, arrays.terms, any_gap, evidence[OWN_MODEL], evidence[TRUNK])
    fill_bases(at, predictor, arrays.trunk, arrays.class_factors, evidence)
    level = trust_level(at, predictor, arrays.leaf_prediction, arrays.nb_threshold)
    return _Prediction(score_classes(evidence, level), level, any_gap)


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
