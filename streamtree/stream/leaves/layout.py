"""Where each number of a leaf lies.

A leaf is two flat vectors: its *statistics*, which merge and choose splits, and its *predictor*.
Flat vectors make a leaf cheap to copy, store and send. The functions here name their parts, and
work both in kernels and in Python.
"""

from collections.abc import Sequence, Sized
from typing import NamedTuple

import numpy as np

from streamtree._kernel import hot_kernel

MAX_BINS = 32
MAX_CATEGORIES = 1024  # later ones are routed, but never chosen for a split

# How far a leaf may trust naive Bayes: the power of its likelihood. 0 is the majority class.
TRUST = (0.0, 0.125, 0.25, 0.5, 1.0)
N_TRUSTS = len(TRUST)

# Code that runs for every row indexes through this, which spares it Numba's test for a negative index.
unsigned = np.uint64


class LeafLayout(NamedTuple):
    n_classes: int
    first_bin: np.ndarray  # where each feature's cells start, and then their number
    first_category: np.ndarray  # the same, counting only the cells of categorical features


class Statistics(NamedTuple):
    class_weights: np.ndarray
    hits: np.ndarray  # the weight that each level of trust predicted rightly
    counts: np.ndarray  # cells x classes; what a feature's cells lack of `class_weights` was missing
    edges: np.ndarray  # each numeric cell's upper edge, ascending within a feature
    widths: np.ndarray  # each feature's cell width: a power of two, or 0 while values are kept whole
    used: np.ndarray  # each feature's number of cells in use


class Summary(NamedTuple):
    """The start of a predictor: all that it has learned or inherited."""

    class_weights: np.ndarray
    hits: np.ndarray
    seen: np.ndarray  # classes x features, as are the next two
    means: np.ndarray
    squares: np.ndarray  # sums of squared distances from the mean
    category_counts: np.ndarray  # categories x classes


class BayesTerms(NamedTuple):
    """The rest of a predictor: its summary in the form that is quick to predict from."""

    weight_until_stale: np.ndarray  # one number
    log_priors: np.ndarray
    centres: np.ndarray  # classes x features, as are the next two
    half_precisions: np.ndarray
    log_scales: np.ndarray
    category_logs: np.ndarray  # categories x classes


class Starts(NamedTuple):
    """Where the parts above start. Code that runs for every row uses these, as views cost it too much."""

    hits: int  # in both vectors
    counts: int
    edges: int
    widths: int
    used: int
    seen: int
    means: int
    squares: int
    category_counts: int
    weight_until_stale: int
    log_priors: int
    centres: int
    half_precisions: int
    log_scales: int
    category_logs: int


def make_layout(n_classes: int, categories: Sequence[Sized | None]) -> LeafLayout:
    """`categories` has an entry for each feature, None where it is numeric."""
    return layout_of(n_classes, [category_room(known) for known in categories])


def roomy_layout(n_classes: int, categories: Sequence[Sized | None]) -> LeafLayout:
    """Where labels or features are many it has spare ones, so that new ones seldom move the leaves."""
    spare_features = [None] * (_rounded_up(len(categories), 64) - len(categories))
    return make_layout(_rounded_up(n_classes, 32), [*categories, *spare_features])


def layout_of(n_classes: int, rooms: Sequence[int]) -> LeafLayout:
    room = np.array([0, *rooms], np.int64)
    # A numeric feature has one cell to spare, which it fills just before its grid is coarsened.
    cells = np.where(room, room, MAX_BINS + 1)
    return LeafLayout(max(n_classes, 1), cells.cumsum() - cells[0], room.cumsum())


def category_room(known: Sized | None) -> int:
    """Room for categories doubles, for the same reason."""
    return 0 if known is None else min(1 << max(len(known) - 1, 1).bit_length(), MAX_CATEGORIES)


def _rounded_up(count: int, exact_until: int) -> int:
    step = 1 if count <= exact_until else 1 << count.bit_length() - 4
    return -(-count // step) * step


@hot_kernel
def count_features(layout: LeafLayout) -> int:
    return len(layout.first_bin) - 1


@hot_kernel
def count_categories(layout: LeafLayout, feature: int) -> int:
    """The room for a feature's categories. It is 0 if the feature is numeric."""
    return layout.first_category[feature + 1] - layout.first_category[feature]


@hot_kernel
def starts_of(layout: LeafLayout) -> Starts:
    n_classes, n_features, n_cells = layout.n_classes, count_features(layout), int(layout.first_bin[-1])
    head, block = n_classes + N_TRUSTS, n_classes * n_features
    edges = head + n_cells * n_classes
    stale = head + 3 * block + int(layout.first_category[-1]) * n_classes
    centres = stale + 1 + n_classes
    return Starts(
        hits=n_classes,
        counts=head,
        edges=edges,
        widths=edges + n_cells,
        used=edges + n_cells + n_features,
        seen=head,
        means=head + block,
        squares=head + 2 * block,
        category_counts=head + 3 * block,
        weight_until_stale=stale,
        log_priors=stale + 1,
        centres=centres,
        half_precisions=centres + block,
        log_scales=centres + 2 * block,
        category_logs=centres + 3 * block,
    )


@hot_kernel
def statistics_of(layout: LeafLayout, vector: np.ndarray) -> Statistics:
    at = starts_of(layout)
    return Statistics(
        vector[: at.hits],
        vector[at.hits : at.counts],
        vector[at.counts : at.edges],
        vector[at.edges : at.widths],
        vector[at.widths : at.used],
        vector[at.used :],
    )


@hot_kernel
def summary_of(layout: LeafLayout, vector: np.ndarray) -> Summary:
    at = starts_of(layout)
    return Summary(
        vector[: at.hits],
        vector[at.hits : at.seen],
        vector[at.seen : at.means],
        vector[at.means : at.squares],
        vector[at.squares : at.category_counts],
        vector[at.category_counts : at.weight_until_stale],
    )


@hot_kernel
def terms_of(layout: LeafLayout, vector: np.ndarray) -> BayesTerms:
    at = starts_of(layout)
    return BayesTerms(
        vector[at.weight_until_stale : at.log_priors],
        vector[at.log_priors : at.centres],
        vector[at.centres : at.half_precisions],
        vector[at.half_precisions : at.log_scales],
        vector[at.log_scales : at.category_logs],
        vector[at.category_logs :],
    )


def statistics_size(layout: LeafLayout) -> int:
    cells, features = int(layout.first_bin[-1]), len(layout.first_bin) - 1
    return layout.n_classes + N_TRUSTS + cells * (layout.n_classes + 1) + 2 * features


def summary_size(layout: LeafLayout) -> int:
    features = len(layout.first_bin) - 1
    return N_TRUSTS + (1 + 3 * features + int(layout.first_category[-1])) * layout.n_classes


def predictor_size(layout: LeafLayout) -> int:
    return 2 * summary_size(layout) - N_TRUSTS + 1
