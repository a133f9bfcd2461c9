"""A regression leaf's predictor made from statistics: the counterpart of `summaries`."""

import numpy as np

from streamtree.stream.leaves.grids import Side
from streamtree.stream.leaves.layout import (
    N_COLUMNS,
    LeafLayout,
    count_categories,
    model_of,
    predictor_size,
    starts_of,
)
from streamtree.stream.leaves.refitting import refit
from streamtree.stream.leaves.regression import N_LEVELS, TOTAL, WEIGHT

# What a leaf inherits weighs at most so many rows, so that its own soon prevail.
_INHERITED_ROWS = 20.0
# The same for an inherited linear model, which holds on either side of the split.
_INHERITED_MODEL_ROWS = 40.0


def inheritance(layout: LeafLayout, vector: np.ndarray, side: Side) -> np.ndarray:
    """What a child's rows had beyond its parent's guesses, as a predictor that `hand_down` completes."""
    at = starts_of(layout)
    first = at.counts + layout.first_bin[side.feature] * N_COLUMNS
    bins = vector[first : first + len(side.bins) * N_COLUMNS].reshape(-1, N_COLUMNS)
    # Missing values are in no bin, so their side has the total less the other side's bins.
    weight, total = vector[:N_COLUMNS] - ~side.bins @ bins if side.with_missing else side.bins @ bins
    is_categorical = count_categories(layout, side.feature) > 0
    if is_categorical and layout.linear:
        total = side.bins @ bins[:, TOTAL]  # these bins have the categories' effects, and the leaf has not
    child = np.zeros(predictor_size(layout))
    child[WEIGHT] = min(weight, _INHERITED_ROWS)
    child[TOTAL] = child[WEIGHT] * total / weight
    if layout.linear and not is_categorical:
        # How far the side's rows lie from the leaf's along the split feature, for the parent's slope.
        first_edge = at.edges + layout.first_bin[side.feature]
        child[at.means + side.feature] = _median_edge(vector[first_edge:], bins[:, WEIGHT] * side.bins)
        child[at.means + side.feature] -= _median_edge(vector[first_edge:], bins[:, WEIGHT])
    return child


def _median_edge(edges: np.ndarray, weights: np.ndarray) -> float:
    so_far = weights.cumsum()
    return edges[so_far.searchsorted(so_far[-1] / 2)] if so_far[-1] > 0 else np.nan


def hand_down(layout: LeafLayout, parent: np.ndarray, child: np.ndarray) -> None:
    """Add the parent's mean and linear model to a child's `inheritance`, with its losses and usual ranges."""
    at = starts_of(layout)
    mean_residual = child[TOTAL] / child[WEIGHT]
    child[at.growth_until_refit :] = parent[at.growth_until_refit :]
    child[at.hits : at.hits + N_LEVELS] = parent[at.hits : at.hits + N_LEVELS]
    model = model_of(child[at.model :], N_COLUMNS)
    shifts = child[at.means : at.means + at.n_linear]
    explained = np.nan_to_num(shifts) @ model.slopes[: at.n_linear]
    child[at.means : at.squares] = 0.0
    child[TOTAL] += child[WEIGHT] * (parent[TOTAL] / parent[WEIGHT] + explained)
    if model.weight[0]:
        model.weight[0] = min(model.weight[0], _INHERITED_MODEL_ROWS)
        model.intercepts[0] += mean_residual


def predictor_from(layout: LeafLayout, vector: np.ndarray, inherited: np.ndarray) -> np.ndarray:
    """The predictor of a leaf that began with `inherited`, and has counted the statistics in `vector`."""
    at = starts_of(layout)
    own = np.zeros(predictor_size(layout))
    first_weight = at.linear_sums + at.n_linear
    own[:N_COLUMNS] = vector[first_weight : first_weight + N_COLUMNS]
    if own[WEIGHT] > 0:
        own[at.hits : at.hits + N_LEVELS] = vector[at.hits : at.hits + N_LEVELS] / own[WEIGHT]
    if layout.linear:
        is_category = np.repeat(np.diff(layout.first_category) > 0, np.diff(layout.first_bin) * N_COLUMNS)
        own[at.category_counts : at.weight_until_stale] = vector[at.counts : at.edges][is_category]
    predictor = combined(layout, inherited, own)
    refit(layout, vector, predictor, inherited)
    return predictor


def combined(layout: LeafLayout, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """A settled predictor that has learned what these two have, with the first's `Fitted` part."""
    at = starts_of(layout)
    predictor = np.zeros_like(one)
    predictor[at.growth_until_refit :] = one[at.growth_until_refit :]
    for added in slice(N_COLUMNS), slice(at.category_counts, at.weight_until_stale):
        predictor[added] = one[added] + other[added]
    if predictor[WEIGHT] > 0:
        losses = slice(at.hits, at.hits + N_LEVELS)
        predictor[losses] = (one[WEIGHT] * one[losses] + other[WEIGHT] * other[losses]) / predictor[WEIGHT]
    return predictor
