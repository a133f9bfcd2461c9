"""A leaf's predictor: naive Bayes, trusted as far as it has proved right in that leaf.

Naive Bayes counts correlated features twice, which makes it overconfident. So a leaf scores several
powers of the likelihood, from 0 (the majority class) to 1, and predicts with the best so far.
"""

import math

import numpy as np

from streamtree._kernel import hot_kernel, lean_kernel
from streamtree.stream.layout import (
    N_TRUSTS,
    TRUST,
    Layout,
    count_categories,
    count_features,
    summary_of,
    tables_of,
)
from streamtree.stream.statistics import LARGEST

MAJORITY, NAIVE_BAYES, ADAPTIVE = range(3)

# One feature costs a class at most this much log likelihood: real readings have heavy tails.
_MOST_SURPRISE = 8.0
# Each class's moments are pulled toward the leaf's by this many imaginary rows.
_SHRINKAGE_ROWS = 1.0
# Tables are rebuilt when the leaf has grown by this share.
_STALE_SHARE = 1 / 8


@hot_kernel
def log_likelihoods(layout: Layout, predictor: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
    tables = tables_of(layout, predictor)
    for label in range(layout.n_classes):
        start = label * len(row)
        centres, half_precisions = tables.centres[start:], tables.half_precisions[start:]
        log_scales = tables.log_scales[start:]
        total = 0.0
        for feature in range(len(row)):
            distance = row[feature] - centres[feature]
            surprise = min(distance * half_precisions[feature] * distance, _MOST_SURPRISE)
            total += 0.0 if math.isnan(distance) else log_scales[feature] + surprise
        out[label] = -total
    if layout.first_category[-1]:
        for feature in range(len(row)):
            if 0 <= row[feature] < count_categories(layout, feature):
                start = (layout.first_category[feature] + int(row[feature])) * layout.n_classes
                for label in range(layout.n_classes):
                    out[label] += tables.category_logs[start + label]


@hot_kernel
def trust_level(layout: Layout, predictor: np.ndarray, leaf_prediction: int, nb_threshold: float) -> int:
    summary = summary_of(layout, predictor)
    if leaf_prediction == MAJORITY or (nb_threshold > 0 and total_of(summary.class_weights) < nb_threshold):
        return 0
    best = N_TRUSTS - 1
    if leaf_prediction == ADAPTIVE:
        for level in range(N_TRUSTS - 2, -1, -1):
            if summary.hits[level] > summary.hits[best]:
                best = level
    return best


@hot_kernel
def class_score(
    layout: Layout, predictor: np.ndarray, likelihoods: np.ndarray, level: int, label: int
) -> float:
    """A class's weight at level 0, and otherwise its log probability up to a constant."""
    if level == 0:
        return predictor[label]
    return tables_of(layout, predictor).log_priors[label] + TRUST[level] * likelihoods[label]


@hot_kernel
def best_class(layout: Layout, predictor: np.ndarray, likelihoods: np.ndarray, level: int) -> int:
    """The likeliest of the classes that the leaf knows, or -1 if it knows none."""
    best, best_score = -1, -np.inf
    for label in range(layout.n_classes):
        score = class_score(layout, predictor, likelihoods, level, label)
        if (predictor[label] > 0.0) & (score > best_score):
            best, best_score = label, score
    return best


@hot_kernel
def learn_features(layout: Layout, predictor: np.ndarray, row: np.ndarray, label: int, weight: float) -> None:
    """Add a row whose class weight has been added already."""
    summary, tables = summary_of(layout, predictor), tables_of(layout, predictor)
    start = label * len(row)
    seen, means, squares = summary.seen[start:], summary.means[start:], summary.squares[start:]
    for feature in range(len(row)):
        value = row[feature]
        room = count_categories(layout, feature)
        if room:
            if 0 <= value < room:
                category = layout.first_category[feature] + int(value)
                summary.category_counts[category * layout.n_classes + label] += weight
        elif not math.isnan(value):
            distance = min(max(value, -LARGEST), LARGEST) - means[feature]
            share = weight / (seen[feature] + weight)
            means[feature] += share * distance
            squares[feature] += seen[feature] * share * distance * distance
            seen[feature] += weight
    tables.weight_until_stale[0] -= weight
    if tables.weight_until_stale[0] <= 0.0 or summary.class_weights[label] == weight:
        build_tables(layout, predictor)


@lean_kernel
def build_tables(layout: Layout, predictor: np.ndarray) -> None:
    class_weights, tables = summary_of(layout, predictor).class_weights, tables_of(layout, predictor)
    tables.weight_until_stale[0] = _STALE_SHARE * total_of(class_weights)
    for label in range(layout.n_classes):
        tables.log_priors[label] = math.log(class_weights[label]) if class_weights[label] > 0.0 else 0.0
    for feature in range(count_features(layout)):
        if count_categories(layout, feature):
            _build_category_table(layout, predictor, feature)
        else:
            _build_gaussians(layout, predictor, feature)


@hot_kernel
def _build_gaussians(layout: Layout, predictor: np.ndarray, feature: int) -> None:
    summary, tables = summary_of(layout, predictor), tables_of(layout, predictor)
    places = range(feature, len(summary.seen), count_features(layout))
    seen = mean = squares = 0.0
    for at in places:
        seen, mean, squares = pooled(
            seen, mean, squares, summary.seen[at], summary.means[at], summary.squares[at]
        )
    variance = squares / seen if seen > 0.0 else 0.0
    for at in places:
        tables.centres[at] = tables.half_precisions[at] = tables.log_scales[at] = 0.0
        # Below this, the spread is rounding error and the feature is constant.
        if variance > 1e-24 * mean * mean + 1e-250:
            weight = summary.seen[at] + _SHRINKAGE_ROWS
            own_variance = (summary.squares[at] + _SHRINKAGE_ROWS * variance) / weight
            tables.centres[at] = summary.means[at] + (mean - summary.means[at]) * _SHRINKAGE_ROWS / weight
            tables.half_precisions[at] = 0.5 / own_variance
            tables.log_scales[at] = 0.5 * math.log(own_variance / variance)


@hot_kernel
def _build_category_table(layout: Layout, predictor: np.ndarray, feature: int) -> None:
    n_classes = layout.n_classes
    start, stop = layout.first_category[feature] * n_classes, layout.first_category[feature + 1] * n_classes
    counts = summary_of(layout, predictor).category_counts[start:stop]
    logs = tables_of(layout, predictor).category_logs[start:stop]
    known = 0
    for first in range(0, len(counts), n_classes):
        present = total_of(counts[first : first + n_classes]) > 0.0
        known += present
        for at in range(first, first + n_classes):
            logs[at] = present
    for label in range(n_classes):
        weight = 0.0
        for at in range(label, len(counts), n_classes):
            weight += counts[at]
        # A category that the leaf has never met says nothing about the class.
        for at in range(label, len(counts), n_classes):
            if logs[at]:
                logs[at] = math.log((counts[at] + 1.0) / (weight + known))


@hot_kernel
def pooled(
    seen: float, mean: float, squares: float, other_seen: float, other_mean: float, other_squares: float
) -> tuple[float, float, float]:
    """The moments of two samples together. A negative weight takes a sample out."""
    total = seen + other_seen
    if total <= 0.0:
        return 0.0, 0.0, 0.0
    distance, share = other_mean - mean, other_seen / total
    return total, mean + share * distance, max(squares + other_squares + seen * share * distance**2, 0.0)


@hot_kernel
def total_of(weights: np.ndarray) -> float:
    total = 0.0
    for at in range(len(weights)):
        total += weights[at]
    return total
