"""A leaf's naive Bayes model: a Gaussian for each class and numeric feature, and smoothed category counts.

Each row updates the predictor's `PredictorSums`. Predictions read its `BayesTerms`, which are rebuilt from
those only now and then, as that takes logarithms. A missing value is left out of both.
"""

import math

import numpy as np

from streamtree._kernel import hot_kernel, lean_kernel, summing_kernel
from streamtree.stream.leaves.grids import clipped
from streamtree.stream.leaves.layout import (
    LeafLayout,
    Starts,
    count_categories,
    count_features,
    has_categories,
    summary_of,
    terms_of,
    total_of,
    unsigned,
)

# One feature costs a class at most this much log likelihood: real readings have heavy tails.
MOST_SURPRISE = 8.0
# Each class's moments are pulled toward the leaf's by this many imaginary rows.
_SHRINKAGE_ROWS = 1.0
# The terms are rebuilt when the leaf has grown by this share, or meets a new class.
_STALE_SHARE = 1 / 8


@hot_kernel
def log_likelihoods(
    layout: LeafLayout, at: Starts, predictor: np.ndarray, row: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with a row's log likelihood under each class, up to a constant that they share."""
    for label in range(layout.n_classes):
        out[label] = -_surprise(at, predictor, row, label * count_features(layout))
    if has_categories(at):
        for feature in range(len(row)):
            if 0 <= row[feature] < count_categories(layout, feature):
                category = layout.first_category[feature] + int(row[feature])
                for label in range(layout.n_classes):
                    out[label] += predictor[unsigned(at.category_logs + category * layout.n_classes + label)]


@summing_kernel
def _surprise(at: Starts, predictor: np.ndarray, row: np.ndarray, first: int) -> float:
    """Minus the log likelihood of a row's numbers, under the class whose Gaussians start at `first`."""
    total = 0.0
    for feature in range(len(row)):
        distance = row[feature] - predictor[unsigned(at.centres + first + feature)]
        square = distance * predictor[unsigned(at.half_precisions + first + feature)] * distance
        term = predictor[unsigned(at.log_scales + first + feature)] + min(MOST_SURPRISE, square)
        total += 0.0 if math.isnan(distance) else term
    return total


@hot_kernel
def learn_features(
    layout: LeafLayout, at: Starts, predictor: np.ndarray, row: np.ndarray, label: int, weight: float
) -> None:
    """Add a row whose class weight has been added already, and rebuild the terms if they are stale."""
    any_categorical = has_categories(at)
    first = label * count_features(layout)
    for feature in range(len(row)):
        value = row[feature]
        room = count_categories(layout, feature) if any_categorical else 0
        if room:
            if 0 <= value < room:
                category = layout.first_category[feature] + int(value)
                predictor[unsigned(at.category_counts + category * layout.n_classes + label)] += weight
        elif not math.isnan(value):
            _update_moments(at, predictor, first + feature, clipped(value), weight)
    predictor[unsigned(at.weight_until_stale)] -= weight
    first_of_its_class = predictor[unsigned(label)] == weight
    if predictor[unsigned(at.weight_until_stale)] <= 0.0 or first_of_its_class:
        build_terms(layout, predictor)


@hot_kernel
def _update_moments(at: Starts, predictor: np.ndarray, gaussian: int, value: float, weight: float) -> None:
    """Welford's update, with a weight."""
    seen = predictor[unsigned(at.seen + gaussian)]
    mean = predictor[unsigned(at.means + gaussian)]
    distance = value - mean
    step = weight / (seen + weight) * distance
    predictor[unsigned(at.seen + gaussian)] = seen + weight
    predictor[unsigned(at.means + gaussian)] = mean + step
    predictor[unsigned(at.squares + gaussian)] += seen * step * distance


@lean_kernel
def build_terms(layout: LeafLayout, predictor: np.ndarray) -> None:
    """Work out a predictor's `BayesTerms` from its `PredictorSums`."""
    class_weights = summary_of(layout, predictor).class_weights
    terms = terms_of(layout, predictor)
    terms.weight_until_stale[0] = _STALE_SHARE * total_of(class_weights)
    for label in range(layout.n_classes):
        terms.log_priors[label] = math.log(class_weights[label]) if class_weights[label] > 0.0 else 0.0
    for feature in range(count_features(layout)):
        if count_categories(layout, feature):
            _build_category_logs(layout, predictor, feature)
        else:
            _build_gaussians(layout, predictor, feature)


@hot_kernel
def _build_gaussians(layout: LeafLayout, predictor: np.ndarray, feature: int) -> None:
    """A feature's Gaussian for each class, shrunk toward that of all classes together."""
    summary = summary_of(layout, predictor)
    terms = terms_of(layout, predictor)
    gaussians = range(feature, len(summary.seen), count_features(layout))
    seen = mean = squares = 0.0
    for gaussian in gaussians:
        seen, mean, squares = pooled(
            seen, mean, squares, summary.seen[gaussian], summary.means[gaussian], summary.squares[gaussian]
        )
    variance = squares / seen if seen > 0.0 else 0.0
    # Below this, the spread is rounding error and the feature is constant.
    varies = variance > 1e-24 * mean * mean + 1e-250
    for gaussian in gaussians:
        terms.centres[gaussian] = terms.half_precisions[gaussian] = terms.log_scales[gaussian] = 0.0
        if varies:
            weight = summary.seen[gaussian] + _SHRINKAGE_ROWS
            own_mean = summary.means[gaussian]
            own_variance = (summary.squares[gaussian] + _SHRINKAGE_ROWS * variance) / weight
            terms.centres[gaussian] = own_mean + (mean - own_mean) * _SHRINKAGE_ROWS / weight
            terms.half_precisions[gaussian] = 0.5 / own_variance
            terms.log_scales[gaussian] = 0.5 * math.log(own_variance / variance)


@hot_kernel
def _build_category_logs(layout: LeafLayout, predictor: np.ndarray, feature: int) -> None:
    """Each category's log probability in each class, with Laplace smoothing.

    A category that the leaf has never met says nothing about the class, and gets 0 for all.
    """
    n_classes = layout.n_classes
    start = layout.first_category[feature] * n_classes
    stop = layout.first_category[feature + 1] * n_classes
    counts = summary_of(layout, predictor).category_counts[start:stop]
    logs = terms_of(layout, predictor).category_logs[start:stop]
    # At first `logs` only flags the categories that were met.
    n_met = 0
    for first in range(0, len(counts), n_classes):
        met = total_of(counts[first : first + n_classes]) > 0.0
        n_met += met
        for index in range(first, first + n_classes):
            logs[index] = met
    for label in range(n_classes):
        weight = 0.0
        for index in range(label, len(counts), n_classes):
            weight += counts[index]
        for index in range(label, len(counts), n_classes):
            if logs[index]:
                logs[index] = math.log((counts[index] + 1.0) / (weight + n_met))


@hot_kernel
def pooled(
    seen: float, mean: float, squares: float, other_seen: float, other_mean: float, other_squares: float
) -> tuple[float, float, float]:
    """The weight, mean and sum of squares of two samples together. A negative weight takes a sample out."""
    total = seen + other_seen
    if total <= 0.0:
        return 0.0, 0.0, 0.0
    distance = other_mean - mean
    share = other_seen / total
    return total, mean + share * distance, max(squares + other_squares + seen * share * distance**2, 0.0)
