"""A leaf's naive Bayes model: a Gaussian for each class and numeric feature, and smoothed category counts.

Each row updates the predictor's `PredictorSums`. Predictions read its `BayesTerms`, which are rebuilt from
those only now and then, as that takes logarithms. A missing value is left out of both, and a wild one
out of the sums, unless such values are usual for its class.
"""

import math

import numpy as np

from streamtree._kernel import hot_kernel, linked_kernel, summing_kernel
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
from streamtree.stream.leaves.ranges import bins_of, is_wild, usual_range

# One feature costs a class at most this much log likelihood: real readings have heavy tails.
MOST_SURPRISE = 8.0
# Each class's moments are pulled toward the leaf's by this many imaginary rows.
_SHRINKAGE_ROWS = 1.0
# The terms are rebuilt when the leaf has grown by this share, or meets a new class.
_STALE_SHARE = 1 / 8
# Wild bins count for a class if they have this share of its weight: it may be a class of anomalies.
_USUAL_SHARE = 0.25


@hot_kernel
def log_likelihoods(
    layout: LeafLayout, at: Starts, predictor: np.ndarray, row: np.ndarray, out: np.ndarray, rest: np.ndarray
) -> None:
    """Fill `out` with a row's log likelihood under each class, up to a constant that they share.

    `rest` gets that of the features that a linear model leaves out.
    """
    for label in range(layout.n_classes):
        rest[label] = 0.0
    if has_categories(at):
        for feature in range(len(row)):
            if 0 <= row[feature] < count_categories(layout, feature):
                category = layout.first_category[feature] + int(row[feature])
                for label in range(layout.n_classes):
                    rest[label] += predictor[unsigned(at.category_logs + category * layout.n_classes + label)]
    for label in range(layout.n_classes):
        first = label * count_features(layout)
        if at.n_linear < len(row):
            rest[label] -= _surprise(at, predictor, row[at.n_linear :], first + at.n_linear)
        out[label] = rest[label] - _surprise(at, predictor, row[: at.n_linear], first)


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
) -> bool:
    """Add a row whose class weight has been added already, and say whether the terms are now stale."""
    any_categorical = has_categories(at)
    first = label * count_features(layout)
    for feature in range(len(row)):
        value = row[feature]
        room = count_categories(layout, feature) if any_categorical else 0
        if room:
            if 0 <= value < room:
                category = layout.first_category[feature] + int(value)
                predictor[unsigned(at.category_counts + category * layout.n_classes + label)] += weight
        elif not (math.isnan(value) or _is_stray(at, predictor, feature, first + feature, value)):
            _update_moments(at, predictor, first + feature, clipped(value), weight)
    predictor[unsigned(at.weight_until_stale)] -= weight
    first_of_its_class = predictor[unsigned(label)] == weight
    return predictor[unsigned(at.weight_until_stale)] <= 0.0 or first_of_its_class


@hot_kernel
def _is_stray(at: Starts, predictor: np.ndarray, feature: int, gaussian: int, value: float) -> bool:
    """Whether a reading is wild, in a class whose readings so far are not."""
    low = predictor[unsigned(at.lows + feature)]
    high = predictor[unsigned(at.highs + feature)]
    if not is_wild(value, low, high):
        return False
    mean = predictor[unsigned(at.means + gaussian)]
    return predictor[unsigned(at.seen + gaussian)] > 0.0 and low <= mean <= high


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


@hot_kernel
def summarise_feature(
    layout: LeafLayout, at: Starts, vector: np.ndarray, predictor: np.ndarray, feature: int
) -> None:
    """Set a numeric feature's moments from its bins in `vector`. Values lie evenly within their bin."""
    n_classes = layout.n_classes
    edges, counts, width = bins_of(layout, at, vector, feature)
    low, high = usual_range(edges, counts, width)
    for label in range(n_classes):
        wild_weight = 0.0
        for place in range(len(edges)):
            wild_weight += counts[place * n_classes + label] * is_wild(edges[place], low, high)
        keeps_wild = wild_weight >= _USUAL_SHARE * vector[label]
        seen = mean = squares = 0.0
        for place in range(len(edges)):
            if keeps_wild or not is_wild(edges[place], low, high):
                count = counts[place * n_classes + label]
                centre = edges[place] - width / 2
                seen, mean, squares = pooled(seen, mean, squares, count, centre, count * width * width / 12)
        gaussian = label * count_features(layout) + feature
        predictor[at.seen + gaussian] = seen
        predictor[at.means + gaussian] = mean
        predictor[at.squares + gaussian] = squares


@linked_kernel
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
