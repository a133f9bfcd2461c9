"""A leaf's naive Bayes model: a Gaussian for each class and numeric feature, and smoothed category counts.

Each row updates the running sums in the predictor's `PredictorSums`. Predictions read its `BayesTerms`, which
are rebuilt from those sums only now and then, since that takes logarithms. A missing value is ignored. A wild
one is not learned, unless wild values are usual for the row's class.
"""

import math

import numpy as np

from streamtree._jit.kernels import hot_kernel, linked_kernel
from streamtree._jit.lanes import LANES, load, spread, store, sum_of, where
from streamtree.stream.leaves.counting.grids import LARGEST, clipped_lanes
from streamtree.stream.leaves.counting.ranges import (
    has_wild_bins,
    histogram_of,
    is_wild,
    is_wild_bin,
    weigh_wild,
)
from streamtree.stream.leaves.layout import (
    LeafLayout,
    Starts,
    count_categories,
    count_features,
    has_categories,
    numeric_lanes,
    starts_of,
    summary_of,
    terms_of,
    total_of,
    unsigned,
)

# One feature can cost a class at most this much log likelihood, since real readings have heavy tails.
MOST_SURPRISE = 8.0
# Each class's moments are pulled toward the leaf's by this many imaginary rows.
_SHRINKAGE_ROWS = 1.0
# The terms are rebuilt when the leaf has grown by this share, or meets a new class.
_STALE_SHARE = 1 / 8
# Wild readings are *usual* for a class, which may be one of anomalies, if they have this share of its weight,
# and if their odds there are this many times their odds in the other classes.
_USUAL_SHARE = 0.25
_USUAL_ODDS_RATIO = 10.0


@hot_kernel
def fill_category_logs(
    layout: LeafLayout, at: Starts, predictor: np.ndarray, row: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with the log likelihood of a row's categories under each class."""
    for label in range(at.n_classes):
        out[label] = 0.0
    for feature in range(len(row)):
        if 0 <= row[feature] < count_categories(layout, feature):
            category = layout.first_category[feature] + int(row[feature])
            for label in range(at.n_classes):
                out[label] += predictor[unsigned(at.category_logs + category * at.n_classes + label)]


@hot_kernel
def log_likelihoods(
    at: Starts, predictor: np.ndarray, row: np.ndarray, n_modelled: int, first: int, of_categories: float
) -> tuple[float, float]:
    """Return a row's log likelihood, up to a constant, under the class whose Gaussians start at `first`.

    Also return that of the features which a linear model of the first `n_modelled` leaves out.
    """
    rest = of_categories
    if n_modelled < len(row):
        rest -= _penalty(at, predictor, row, n_modelled, len(row), first)
    if n_modelled == 0:
        return rest, rest
    return rest - _penalty(at, predictor, row, 0, min(n_modelled, len(row)), first), rest


@hot_kernel
def _penalty(at: Starts, predictor: np.ndarray, row: np.ndarray, start: int, stop: int, first: int) -> float:
    """Return minus the log likelihood of `row[start:stop]`, under the Gaussians from `first` on."""
    total = spread(0.0)
    for feature in range(start, stop, LANES):
        count = stop - feature
        gaussian = first + feature
        distance = load(row, feature, count) - load(predictor, at.centres + gaussian, count)
        square = distance * load(predictor, at.half_precisions + gaussian, count) * distance
        term = load(predictor, at.log_scales + gaussian, count) + where(
            square < MOST_SURPRISE, square, MOST_SURPRISE
        )
        total += where(distance == distance, term, 0.0)
    return sum_of(total)


@hot_kernel
def learn_features(
    layout: LeafLayout, at: Starts, predictor: np.ndarray, row: np.ndarray, label: int, weight: float
) -> bool:
    """Learn a row whose class weight was just added, and return whether the terms need rebuilding."""
    if has_categories(at):
        for feature in range(len(row)):
            if 0 <= row[feature] < count_categories(layout, feature):
                category = layout.first_category[feature] + int(row[feature])
                predictor[unsigned(at.category_counts + category * layout.n_classes + label)] += weight
    for feature in range(0, len(row), LANES):
        _update_moments(layout, at, predictor, row, feature, label, weight)
    predictor[unsigned(at.weight_until_stale)] -= weight
    first_of_its_class = predictor[unsigned(label)] == weight
    return predictor[unsigned(at.weight_until_stale)] <= 0.0 or first_of_its_class


@hot_kernel
def _update_moments(
    layout: LeafLayout,
    at: Starts,
    predictor: np.ndarray,
    row: np.ndarray,
    first: int,
    label: int,
    weight: float,
) -> None:
    """Do Welford's weighted update of a class's means and variances, for `LANES` features from `first`."""
    count = len(row) - first
    gaussian = label * count_features(layout) + first
    values = load(row, first, count)
    seen = load(predictor, at.seen + gaussian, count)
    means = load(predictor, at.means + gaussian, count)
    lows = load(predictor, at.wild_lows + first, count)
    highs = load(predictor, at.wild_highs + first, count)
    # A wild reading is left out, in a class whose readings so far are not wild.
    stray = is_wild(values, lows, highs) & (seen > 0.0) & (lows <= means) & (means <= highs)
    taken = numeric_lanes(layout, at, first, count) & (values == values) & ~stray
    distances = where(taken, clipped_lanes(values, -LARGEST, LARGEST) - means, 0.0)
    steps = weight / (seen + weight) * distances
    squares = load(predictor, at.squares + gaussian, count)
    store(predictor, at.seen + gaussian, count, where(taken, seen + weight, seen))
    store(predictor, at.means + gaussian, count, means + steps)
    store(predictor, at.squares + gaussian, count, squares + seen * steps * distances)


@linked_kernel
def summarise_feature(
    layout: LeafLayout,
    vector: np.ndarray,
    predictor: np.ndarray,
    feature: int,
    wild_low: float,
    wild_high: float,
) -> None:
    """Set a numeric feature's moments from its bins in `vector`, taking values to lie evenly in a bin."""
    at = starts_of(layout)
    n_classes = layout.n_classes
    bins = histogram_of(layout, at, vector, feature)
    edges, counts, width = bins.edges, bins.counts, bins.width
    all_wild = all_weight = 0.0
    first_tame, after_tame = 0, len(edges)
    if has_wild_bins(bins, wild_low, wild_high):
        all_wild, all_weight, _ = weigh_wild(bins, wild_low, wild_high)
        while first_tame < after_tame and is_wild_bin(bins, first_tame, wild_low, wild_high):
            first_tame += 1
        while first_tame < after_tame and is_wild_bin(bins, after_tame - 1, wild_low, wild_high):
            after_tame -= 1
    for label in range(n_classes):
        wild = tame = 0.0
        for place in range(len(edges) if all_wild > 0.0 else 0):
            if is_wild_bin(bins, place, wild_low, wild_high):
                wild += counts[place * n_classes + label]
            else:
                tame += counts[place * n_classes + label]
        others_wild = all_wild - wild
        others_tame = all_weight - all_wild - tame
        keeps_wild = (
            wild >= _USUAL_SHARE * vector[label]
            and wild * others_tame > _USUAL_ODDS_RATIO * tame * others_wild
        )
        first, stop = (0, len(edges)) if keeps_wild else (first_tame, after_tame)
        while first < stop and counts[unsigned(first * n_classes + label)] == 0.0:
            first += 1
        # Values are measured from the class's first one, so that a constant has no variance at all.
        origin = edges[first] if first < stop else 0.0
        seen = total = squares = 0.0
        for place in range(first, stop):
            count = counts[unsigned(place * n_classes + label)]
            seen += count
            total += count * (edges[unsigned(place)] - origin)
        mean = origin + total / seen if seen > 0.0 else origin
        for place in range(first, stop):
            squares += counts[unsigned(place * n_classes + label)] * (edges[unsigned(place)] - mean) ** 2
        squares = max(squares + seen * width * width / 12, 0.0)
        seen, mean, squares = (seen, mean - width / 2, squares) if seen > 0.0 else (0.0, 0.0, 0.0)
        gaussian = label * count_features(layout) + feature
        predictor[at.seen + gaussian] = seen
        predictor[at.means + gaussian] = mean
        predictor[at.squares + gaussian] = squares


@linked_kernel
def build_terms(layout: LeafLayout, predictor: np.ndarray) -> None:
    """Compute a predictor's `BayesTerms` from its `PredictorSums`."""
    class_weights = summary_of(layout, predictor).class_weights
    terms = terms_of(layout, predictor)
    terms.weight_until_stale[0] = _STALE_SHARE * total_of(class_weights)
    for label in range(layout.n_classes):
        terms.log_priors[label] = math.log(class_weights[label]) if class_weights[label] > 0.0 else 0.0
    for feature in range(count_features(layout)):
        if count_categories(layout, feature):
            _build_category_logs(layout, predictor, feature)
    for feature in range(0, count_features(layout), LANES):
        _build_gaussians(layout, predictor, feature)
    for gaussian in range(len(terms.log_scales)):
        terms.log_scales[gaussian] = 0.5 * math.log(terms.log_scales[gaussian])


@hot_kernel
def _build_gaussians(layout: LeafLayout, predictor: np.ndarray, first: int) -> None:
    """Build each class's Gaussians for `LANES` features, shrunk toward those of all classes together.

    `log_scales` gets ratios of variances, whose logarithms the caller takes. A categorical feature has no
    moments, and so counts as constant.
    """
    at = starts_of(layout)
    n_features = count_features(layout)
    count = n_features - first
    seen = mean = squares = spread(0.0)
    for label in range(layout.n_classes):
        # As in `pooled`.
        gaussian = label * n_features + first
        own_seen = load(predictor, at.seen + gaussian, count)
        distance = load(predictor, at.means + gaussian, count) - mean
        total = seen + own_seen
        share = own_seen / total
        squares = (
            squares + load(predictor, at.squares + gaussian, count) + seen * share * (distance * distance)
        )
        squares = where((total > 0.0) & (squares > 0.0), squares, 0.0)
        mean = where(total > 0.0, mean + share * distance, 0.0)
        seen = where(total > 0.0, total, 0.0)
    variance = where(seen > 0.0, squares / seen, 0.0)
    # Below this, the spread is rounding error and the feature is constant.
    varies = variance > 1e-28 * mean * mean + 1e-250
    for label in range(layout.n_classes):
        gaussian = label * n_features + first
        weight = load(predictor, at.seen + gaussian, count) + _SHRINKAGE_ROWS
        own_mean = load(predictor, at.means + gaussian, count)
        own_variance = (load(predictor, at.squares + gaussian, count) + _SHRINKAGE_ROWS * variance) / weight
        centre = own_mean + (mean - own_mean) * _SHRINKAGE_ROWS / weight
        store(predictor, at.centres + gaussian, count, where(varies, centre, 0.0))
        store(predictor, at.half_precisions + gaussian, count, where(varies, 0.5 / own_variance, 0.0))
        store(predictor, at.log_scales + gaussian, count, where(varies, own_variance / variance, 1.0))


@hot_kernel
def _build_category_logs(layout: LeafLayout, predictor: np.ndarray, feature: int) -> None:
    """Compute each category's log probability in each class, with Laplace smoothing.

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
    """Return the weight, mean and sum of squares of two samples together. A negative weight removes one."""
    total = seen + other_seen
    if total <= 0.0:
        return 0.0, 0.0, 0.0
    distance = other_mean - mean
    share = other_seen / total
    return total, mean + share * distance, max(squares + other_squares + seen * share * distance**2, 0.0)
