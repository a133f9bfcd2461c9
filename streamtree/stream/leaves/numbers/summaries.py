"""Building a regression leaf's predictor from statistics, as `predicting.summaries` does for classes."""

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, linked_kernel
from streamtree.stream.leaves.counting.blocks import is_wide
from streamtree.stream.leaves.counting.grids import Side
from streamtree.stream.leaves.counting.linear_sums import scatter_of
from streamtree.stream.leaves.counting.ranges import (
    Histogram,
    UsualRange,
    bin_weight,
    histogram_of,
    is_wild_bin,
    usual_range,
)
from streamtree.stream.leaves.layout import (
    N_COLUMNS,
    LeafLayout,
    count_categories,
    linear_sums_of,
    model_of,
    predictor_size,
    starts_of,
)
from streamtree.stream.leaves.numbers.regression import MEAN, N_LEVELS, OWN, TOTAL, WEIGHT
from streamtree.stream.leaves.predicting.linear import varies
from streamtree.stream.leaves.predicting.refitting import refit

# What a leaf inherits weighs at most this many rows, so that its own rows soon prevail.
_INHERITED_ROWS = 20.0
# An inherited linear model may weigh more, since it holds on either side of the split.
_INHERITED_MODEL_ROWS = 40.0


def inheritance(layout: LeafLayout, vector: np.ndarray, side: Side) -> np.ndarray:
    """Return how a child's rows differ from its parent's, as a predictor that `hand_down` completes.

    Its TOTAL holds the side's residuals. Its first `means` entry, which regression has no other use for,
    holds how much of the side's mean target the split feature explains.
    """
    at = starts_of(layout)
    first = at.counts + layout.first_bin[side.feature] * N_COLUMNS
    bins = vector[first : first + len(side.bins) * N_COLUMNS].reshape(-1, N_COLUMNS)
    # Missing values are in no bin, so their side has the total less the other side's bins.
    weight, total = vector[:N_COLUMNS] - ~side.bins @ bins if side.with_missing else side.bins @ bins
    is_categorical = count_categories(layout, side.feature) > 0
    if is_categorical and layout.linear:
        total = side.bins @ bins[:, TOTAL]  # unlike the leaf's total, these include the categories' effects
    child = np.zeros(predictor_size(layout))
    child[WEIGHT] = min(weight, _INHERITED_ROWS)
    # What both sides' residuals have in common is gone once the parent is refitted.
    child[TOTAL] = child[WEIGHT] * (total / weight - vector[TOTAL] / vector[WEIGHT])
    if layout.linear and not is_categorical:
        child[at.means] = _explained_by_position(layout, vector, side)
    return child


@fixed_types
@linked_kernel
def _explained_by_position(layout: LeafLayout, vector: np.ndarray, side: Side) -> float:
    """Return how far a side's mean target lies from the leaf's, by a line through the split feature alone.

    The leaf's own slope would not do: it holds the other features still, and they move with this one.
    The sums of a wide row do not hold that line, and give 0.
    """
    _, sums = linear_sums_of(layout, vector, 0)
    if side.feature >= len(sums.origins) or not varies(sums, side.feature):
        return 0.0
    with_target = sums.totals[TOTAL * 2 * len(sums.origins) + side.feature]
    scatter = scatter_of(sums, side.feature)
    slope = (with_target - sums.totals[side.feature] * sums.weights[TOTAL] / sums.weights[WEIGHT]) / scatter

    bins = histogram_of(layout, starts_of(layout), vector, side.feature)
    usual = usual_range(bins)
    side_weight = 0.0
    for place in range(len(bins.edges)):
        side_weight += bin_weight(bins, place) * side.bins[place]
    side_median, tame_weight = _tame_median(bins, usual, side.bins)
    if not tame_weight > 0.0:
        return 0.0
    # Wild readings count as lying at the middle.
    shift = (side_median - _tame_median(bins, usual, side.bins[:0])[0]) * (tame_weight / side_weight)
    # A shift that the sums cannot hold comes from wild readings that only the bins have let in.
    return slope * shift if side_weight * shift**2 <= 2 * scatter else 0.0


@hot_kernel
def _tame_median(bins: Histogram, usual: UsualRange, chosen: np.ndarray) -> tuple[float, float]:
    """Return the median edge and the weight of the bins that are not wild: the `chosen` ones, or else all."""
    total = median = 0.0
    for _ in range(2):  # the first pass finds the total
        so_far = 0.0
        for place in range(len(bins.edges)):
            median = bins.edges[place] if so_far < total / 2 else median
            is_chosen = len(chosen) == 0 or chosen[place]
            if is_chosen and not is_wild_bin(bins, place, usual.wild_low, usual.wild_high):
                so_far += bin_weight(bins, place)
        total = so_far
    return median, total


def hand_down(layout: LeafLayout, parent: np.ndarray, child: np.ndarray) -> None:
    """Complete a child's `inheritance` with its parent's mean, linear model, losses and ranges."""
    at = starts_of(layout)
    # A model that does worse than the mean has met rows unlike those that it was fitted to. Most of its
    # residuals are then its own mistakes, which the refit has mended, and say little about the targets.
    mean_loss, own_loss = parent[at.hits + MEAN], parent[at.hits + OWN]
    if own_loss > mean_loss:
        child[TOTAL] *= (mean_loss / own_loss) ** 2
    mean_residual = child[TOTAL] / child[WEIGHT]
    child[at.growth_until_refit :] = parent[at.growth_until_refit :]
    child[at.hits : at.hits + N_LEVELS] = parent[at.hits : at.hits + N_LEVELS]
    model = model_of(child[at.model :], N_COLUMNS)
    child[TOTAL] += child[WEIGHT] * (parent[TOTAL] / parent[WEIGHT] + child[at.means : at.squares].sum())
    child[at.means : at.squares] = 0.0
    least, most = parent[at.target_range : at.model]
    if least < most:
        child[TOTAL] = child[WEIGHT] * min(max(child[TOTAL] / child[WEIGHT], least), most)
    if model.weight[0]:
        model.weight[0] = min(model.weight[0], _INHERITED_MODEL_ROWS)
        model.intercepts[0] += mean_residual


def predictor_from(
    layout: LeafLayout, vector: np.ndarray, inherited: np.ndarray, former: np.ndarray | None
) -> np.ndarray:
    """Return the predictor of a leaf that began with `inherited`, and has counted the statistics `vector`.

    The linear model of a wide row is fitted in steps, and so goes on from that of the `former` predictor.
    """
    at = starts_of(layout)
    own = np.zeros(predictor_size(layout))
    own[:N_COLUMNS] = vector[at.summed_weights : at.summed_weights + N_COLUMNS]
    if own[WEIGHT] > 0:
        own[at.hits : at.hits + N_LEVELS] = vector[at.hits : at.hits + N_LEVELS] / own[WEIGHT]
    if layout.linear:
        is_category = np.repeat(np.diff(layout.first_category) > 0, np.diff(layout.first_bin) * N_COLUMNS)
        own[at.category_counts : at.weight_until_stale] = vector[at.counts : at.edges][is_category]
    predictor = combined(layout, inherited, own)
    if is_wide(at.n_linear) and former is not None:
        predictor[at.model :] = former[at.model :]
    refit(layout, vector, predictor, inherited)
    return predictor


def combined(layout: LeafLayout, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return a predictor that has learned what these two have, with the first one's `Fitted` part."""
    at = starts_of(layout)
    predictor = np.zeros_like(one)
    predictor[at.growth_until_refit :] = one[at.growth_until_refit :]
    for added in slice(N_COLUMNS), slice(at.category_counts, at.weight_until_stale):
        predictor[added] = one[added] + other[added]
    if predictor[WEIGHT] > 0:
        losses = slice(at.hits, at.hits + N_LEVELS)
        predictor[losses] = (one[WEIGHT] * one[losses] + other[WEIGHT] * other[losses]) / predictor[WEIGHT]
    return predictor
