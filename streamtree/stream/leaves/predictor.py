"""A leaf's predictor: naive Bayes, trusted as far as it has proved right in that leaf.

Naive Bayes counts correlated features twice, which makes it overconfident. So a leaf scores several
powers of the likelihood, from 0 (the majority class) to 1, and predicts with the best so far.
"""

import math

import numpy as np

from streamtree._kernel import hot_kernel, lean_kernel, summing_kernel
from streamtree.stream.leaves.layout import (
    N_TRUSTS,
    TRUST,
    LeafLayout,
    Starts,
    count_categories,
    count_features,
    summary_of,
    terms_of,
    unsigned,
)
from streamtree.stream.leaves.statistics import LARGEST

MAJORITY, NAIVE_BAYES, ADAPTIVE = range(3)
_TRUSTS = np.array(TRUST)

# One feature costs a class at most this much log likelihood: real readings have heavy tails.
MOST_SURPRISE = 8.0
# Each class's moments are pulled toward the leaf's by this many imaginary rows.
_SHRINKAGE_ROWS = 1.0
# BayesTerms are rebuilt when the leaf has grown by this share.
_STALE_SHARE = 1 / 8


@hot_kernel
def log_likelihoods(
    layout: LeafLayout, at: Starts, predictor: np.ndarray, row: np.ndarray, out: np.ndarray
) -> None:
    for label in range(layout.n_classes):
        out[label] = -_surprise(at, predictor, row, label * count_features(layout))
    if at.category_counts < at.weight_until_stale:
        for feature in range(len(row)):
            if 0 <= row[feature] < count_categories(layout, feature):
                category = layout.first_category[feature] + int(row[feature])
                for label in range(layout.n_classes):
                    out[label] += predictor[unsigned(at.category_logs + category * layout.n_classes + label)]


@summing_kernel
def _surprise(at: Starts, predictor: np.ndarray, row: np.ndarray, first: int) -> float:
    total = 0.0
    for feature in range(len(row)):
        distance = row[feature] - predictor[unsigned(at.centres + first + feature)]
        square = distance * predictor[unsigned(at.half_precisions + first + feature)] * distance
        term = predictor[unsigned(at.log_scales + first + feature)] + min(MOST_SURPRISE, square)
        total += 0.0 if math.isnan(distance) else term
    return total


@hot_kernel
def trust_level(at: Starts, predictor: np.ndarray, leaf_prediction: int, nb_threshold: float) -> int:
    if leaf_prediction == MAJORITY or (nb_threshold > 0 and total_of(predictor[: at.hits]) < nb_threshold):
        return 0
    best = N_TRUSTS - 1
    if leaf_prediction == ADAPTIVE:
        most = predictor[unsigned(at.hits + best)]
        for level in range(N_TRUSTS - 2, -1, -1):
            hits = predictor[unsigned(at.hits + level)]
            best, most = level if hits > most else best, max(hits, most)
    return best


@hot_kernel
def score_classes(at: Starts, predictor: np.ndarray, evidence: np.ndarray, level: int) -> int:
    """Fill `evidence[1]` from the likelihoods in `evidence[0]`, and return the best class or -1.

    A score is a class's weight at level 0, and otherwise its log probability up to a constant.
    """
    best, best_score, trust = -1, -np.inf, _TRUSTS[unsigned(level)]
    for label in range(at.hits):
        weight = predictor[label]
        score = predictor[unsigned(at.log_priors + label)] + trust * evidence[0, label] if level else weight
        score = evidence[1, label] = score if weight > 0.0 else -np.inf
        best, best_score = label if score > best_score else best, max(best_score, score)
    return best


@hot_kernel
def wrong_levels(at: Starts, predictor: np.ndarray, evidence: np.ndarray, label: int) -> int:
    """A bit for each level of trust at which some class is likelier than `label`."""
    own_weight, own_likelihood = predictor[unsigned(label)], evidence[0, unsigned(label)]
    own_prior = predictor[unsigned(at.log_priors + label)]
    wrong = 0 if own_weight > 0.0 else -1
    for other in range(at.hits):
        weight = predictor[other]
        prior_lead = predictor[unsigned(at.log_priors + other)] - own_prior if weight > 0.0 else -np.inf
        wrong |= weight > own_weight
        for level in range(1, N_TRUSTS):
            wrong |= (prior_lead + _TRUSTS[level] * (evidence[0, other] - own_likelihood) > 0.0) << level
    return wrong


@hot_kernel
def learn_features(
    layout: LeafLayout, at: Starts, predictor: np.ndarray, row: np.ndarray, label: int, weight: float
) -> None:
    """Add a row whose class weight has been added already."""
    any_categorical, first = at.category_counts < at.weight_until_stale, label * count_features(layout)
    for feature in range(len(row)):
        value = row[feature]
        room = count_categories(layout, feature) if any_categorical else 0
        if room:
            if 0 <= value < room:
                category = layout.first_category[feature] + int(value)
                predictor[unsigned(at.category_counts + category * layout.n_classes + label)] += weight
        elif not math.isnan(value):
            seen_at, mean_at = unsigned(at.seen + first + feature), unsigned(at.means + first + feature)
            seen, mean = predictor[seen_at], predictor[mean_at]
            distance = min(max(value, -LARGEST), LARGEST) - mean
            step = weight / (seen + weight) * distance
            predictor[seen_at], predictor[mean_at] = seen + weight, mean + step
            predictor[unsigned(at.squares + first + feature)] += seen * step * distance
    predictor[unsigned(at.weight_until_stale)] -= weight
    if predictor[unsigned(at.weight_until_stale)] <= 0.0 or predictor[unsigned(label)] == weight:
        build_terms(layout, predictor)


@lean_kernel
def build_terms(layout: LeafLayout, predictor: np.ndarray) -> None:
    class_weights, tables = summary_of(layout, predictor).class_weights, terms_of(layout, predictor)
    tables.weight_until_stale[0] = _STALE_SHARE * total_of(class_weights)
    for label in range(layout.n_classes):
        tables.log_priors[label] = math.log(class_weights[label]) if class_weights[label] > 0.0 else 0.0
    for feature in range(count_features(layout)):
        if count_categories(layout, feature):
            _build_category_table(layout, predictor, feature)
        else:
            _build_gaussians(layout, predictor, feature)


@hot_kernel
def _build_gaussians(layout: LeafLayout, predictor: np.ndarray, feature: int) -> None:
    summary, tables = summary_of(layout, predictor), terms_of(layout, predictor)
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
def _build_category_table(layout: LeafLayout, predictor: np.ndarray, feature: int) -> None:
    n_classes = layout.n_classes
    start, stop = layout.first_category[feature] * n_classes, layout.first_category[feature + 1] * n_classes
    counts = summary_of(layout, predictor).category_counts[start:stop]
    logs = terms_of(layout, predictor).category_logs[start:stop]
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
