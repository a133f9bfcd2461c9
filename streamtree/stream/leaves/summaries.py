"""Predictors made from statistics: for a new leaf, and for rows that were counted elsewhere."""

from typing import NamedTuple

import numpy as np

from streamtree._kernel import fixed_types, hot_kernel, lean_kernel
from streamtree.stream.leaves.layout import (
    LeafLayout,
    count_categories,
    count_features,
    predictor_size,
    statistics_of,
    summary_of,
)
from streamtree.stream.leaves.predictor import build_terms, pooled, total_of

# A cell counts as no further from the central 98% of the weight than this many times its span.
_OUTLIER_SPANS = 3.0
# What a leaf inherits weighs at most this many rows for each class, so that its own soon prevail.
_INHERITED_ROWS = 100.0


class Side(NamedTuple):
    """The rows that a split sends to one child."""

    feature: int
    cells: np.ndarray  # a flag for each of the feature's cells in use
    with_missing: bool


def inheritance(layout: LeafLayout, vector: np.ndarray, side: Side) -> np.ndarray:
    """A child's first predictor. Given the class, the other features are taken to be as in the parent."""
    narrowed, factors = vector.copy(), np.empty(layout.n_classes + 1)
    _narrow(layout, narrowed, side, factors)
    parent, child = np.zeros(predictor_size(layout)), np.zeros(predictor_size(layout))
    _summarise(layout, narrowed, parent)
    _add_summary(layout, child, parent, factors)
    _build_terms(layout, child)
    return child


def predictor_from(layout: LeafLayout, vector: np.ndarray, inherited: np.ndarray) -> np.ndarray:
    """The predictor of a leaf with these statistics."""
    summary = np.zeros(predictor_size(layout))
    _summarise(layout, vector, summary)
    return combined(layout, (summary, 1.0), (inherited, 1.0))


def combined(layout: LeafLayout, *weighted: tuple[np.ndarray, float]) -> np.ndarray:
    """A predictor that has learned what these have, each scaled by its factor."""
    predictor = np.zeros(predictor_size(layout))
    for other, factor in weighted:
        _add_summary(layout, predictor, other, np.full(layout.n_classes + 1, float(factor)))
    _build_terms(layout, predictor)
    return predictor


@fixed_types
@lean_kernel
def _narrow(layout: LeafLayout, vector: np.ndarray, side: Side, factors: np.ndarray) -> None:
    """Keep only one side's counts of the split feature, and find how much of each class it inherits."""
    statistics, n_classes = statistics_of(layout, vector), layout.n_classes
    counts = statistics.counts[layout.first_bin[side.feature] * n_classes :]
    weight, classes_present = 0.0, 0
    for label in range(n_classes):
        total = statistics.class_weights[label]
        inside = total if side.with_missing else 0.0
        for cell in range(len(side.cells)):
            inside += (int(side.cells[cell]) - int(side.with_missing)) * counts[cell * n_classes + label]
        factors[label] = inside / total if inside > 1e-9 * total > 0.0 else 0.0
        weight += factors[label] * total
        classes_present += factors[label] > 0.0
        # The split feature's own counts are known for this side, so undo the scaling that follows.
        for cell in range(len(side.cells)):
            counts[cell * n_classes + label] *= side.cells[cell] / factors[label] if factors[label] else 0.0
    factors[n_classes] = weight / total_of(statistics.class_weights)
    for at in range(n_classes + 1):
        factors[at] *= min(1.0, _INHERITED_ROWS * classes_present / weight)


@fixed_types
@lean_kernel
def _summarise(layout: LeafLayout, vector: np.ndarray, predictor: np.ndarray) -> None:
    """Fill a blank predictor's summary from a leaf's statistics."""
    statistics, summary = statistics_of(layout, vector), summary_of(layout, predictor)
    n_classes = layout.n_classes
    for at in range(n_classes + len(summary.hits)):
        predictor[at] = vector[at]
    for feature in range(count_features(layout)):
        start, n_cells = layout.first_bin[feature], int(statistics.used[feature])
        counts = statistics.counts[start * n_classes : (start + n_cells) * n_classes]
        if count_categories(layout, feature):
            for at in range(len(counts)):
                summary.category_counts[layout.first_category[feature] * n_classes + at] = counts[at]
            continue
        edges, width = statistics.edges[start : start + n_cells], statistics.widths[feature]
        low, high = _usual_range(edges, counts, width)
        for label in range(n_classes):
            seen = mean = squares = 0.0
            for cell in range(n_cells):
                count, centre = counts[cell * n_classes + label], min(max(edges[cell], low), high) - width / 2
                seen, mean, squares = pooled(seen, mean, squares, count, centre, count * width * width / 12)
            at = label * count_features(layout) + feature
            summary.seen[at], summary.means[at], summary.squares[at] = seen, mean, squares


@hot_kernel
def _usual_range(edges: np.ndarray, counts: np.ndarray, width: float) -> tuple[float, float]:
    total, so_far, low, high = total_of(counts), 0.0, 0.0, 0.0
    n_classes = len(counts) // max(len(edges), 1)
    for cell in range(len(edges)):
        low = edges[cell] if so_far <= 0.01 * total else low
        high = edges[cell] if so_far < 0.99 * total else high
        so_far += total_of(counts[cell * n_classes : (cell + 1) * n_classes])
    margin = _OUTLIER_SPANS * (high - low + width)
    return (low - margin, high + margin) if margin > 0.0 else (-np.inf, np.inf)


@fixed_types
@lean_kernel
def _add_summary(layout: LeafLayout, predictor: np.ndarray, other: np.ndarray, factors: np.ndarray) -> None:
    """Add another predictor's summary, each class weighted by its factor. The hits take the last factor."""
    ours, theirs = summary_of(layout, predictor), summary_of(layout, other)
    n_classes, n_features = layout.n_classes, count_features(layout)
    for level in range(len(ours.hits)):
        ours.hits[level] += factors[n_classes] * theirs.hits[level]
    for label in range(n_classes):
        factor = factors[label]
        ours.class_weights[label] += factor * theirs.class_weights[label]
        for at in range(label * n_features, (label + 1) * n_features):
            ours.seen[at], ours.means[at], ours.squares[at] = pooled(
                ours.seen[at],
                ours.means[at],
                ours.squares[at],
                factor * theirs.seen[at],
                theirs.means[at],
                factor * theirs.squares[at],
            )
        for at in range(label, len(ours.category_counts), n_classes):
            ours.category_counts[at] += factor * theirs.category_counts[at]


_build_terms = fixed_types(build_terms)
