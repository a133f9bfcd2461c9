"""Where each number of a leaf lies.

A leaf is two flat vectors: its *statistics*, which merge and choose splits, and its *predictor*.
Flat vectors make a leaf cheap to copy, store and send. The functions here name their parts, and
work both in kernels and, through `py_func`, on NumPy views.
"""

from collections.abc import Sequence, Sized
from typing import NamedTuple

import numpy as np

from streamtree._kernel import Function, hot_kernel, inline_kernel

MAX_CELLS = 32
MAX_CATEGORIES = 1024  # later ones are routed, but never chosen for a split

# How far a leaf may trust naive Bayes: the power of its likelihood. 0 is the majority class.
TRUST = (0.0, 0.125, 0.25, 0.5, 1.0)
N_TRUSTS = len(TRUST)


class Layout(NamedTuple):
    n_classes: int
    first_cell: np.ndarray  # where each feature's cells start, and then their number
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


class Tables(NamedTuple):
    """The rest of a predictor: its summary in the form that is quick to predict from."""

    weight_until_stale: np.ndarray  # one number
    log_priors: np.ndarray
    centres: np.ndarray  # classes x features, as are the next two
    half_precisions: np.ndarray
    log_scales: np.ndarray
    category_logs: np.ndarray  # categories x classes


def make_layout(n_classes: int, categories: Sequence[Sized | None]) -> Layout:
    """`categories` has an entry for each feature, None where it is numeric."""
    # Room for categories doubles, so that a stream of new ones seldom moves the leaves.
    room = [
        0 if known is None else min(1 << max(len(known) - 1, 1).bit_length(), MAX_CATEGORIES)
        for known in categories
    ]
    # A numeric feature has one cell to spare, which it fills just before its grid is coarsened.
    cells = [size or MAX_CELLS + 1 for size in room]
    return Layout(max(n_classes, 1), np.cumsum([0, *cells]), np.cumsum([0, *room]))


@hot_kernel
def count_features(layout: Layout) -> int:
    return len(layout.first_cell) - 1


@hot_kernel
def count_categories(layout: Layout, feature: int) -> int:
    """The room for a feature's categories. It is 0 if the feature is numeric."""
    return layout.first_category[feature + 1] - layout.first_category[feature]


@inline_kernel
def statistics_of(layout: Layout, vector: np.ndarray) -> Statistics:
    hits = layout.n_classes
    counts = hits + N_TRUSTS
    edges = counts + layout.first_cell[-1] * layout.n_classes
    widths = edges + layout.first_cell[-1]
    used = widths + len(layout.first_cell) - 1
    return Statistics(
        vector[:hits],
        vector[hits:counts],
        vector[counts:edges],
        vector[edges:widths],
        vector[widths:used],
        vector[used:],
    )


@inline_kernel
def summary_of(layout: Layout, vector: np.ndarray) -> Summary:
    block = layout.n_classes * (len(layout.first_cell) - 1)
    hits = layout.n_classes
    seen = hits + N_TRUSTS
    means, squares, categories = seen + block, seen + 2 * block, seen + 3 * block
    return Summary(
        vector[:hits],
        vector[hits:seen],
        vector[seen:means],
        vector[means:squares],
        vector[squares:categories],
        vector[categories : categories + layout.first_category[-1] * layout.n_classes],
    )


@inline_kernel
def tables_of(layout: Layout, vector: np.ndarray) -> Tables:
    block = layout.n_classes * (len(layout.first_cell) - 1)
    stale = N_TRUSTS + 3 * block + (1 + layout.first_category[-1]) * layout.n_classes
    centres = stale + 1 + layout.n_classes
    precisions, scales, categories = centres + block, centres + 2 * block, centres + 3 * block
    return Tables(
        vector[stale : stale + 1],
        vector[stale + 1 : centres],
        vector[centres:precisions],
        vector[precisions:scales],
        vector[scales:categories],
        vector[categories:],
    )


def statistics_size(layout: Layout) -> int:
    cells, features = int(layout.first_cell[-1]), len(layout.first_cell) - 1
    return layout.n_classes + N_TRUSTS + cells * (layout.n_classes + 1) + 2 * features


def summary_size(layout: Layout) -> int:
    features = len(layout.first_cell) - 1
    return N_TRUSTS + (1 + 3 * features + int(layout.first_category[-1])) * layout.n_classes


def predictor_size(layout: Layout) -> int:
    return 2 * summary_size(layout) - N_TRUSTS + 1


def statistics_view(layout: Layout, vector: np.ndarray) -> Statistics:
    return _in_python(statistics_of)(layout, vector)


def summary_view(layout: Layout, vector: np.ndarray) -> Summary:
    return _in_python(summary_of)(layout, vector)


def tables_view(layout: Layout, vector: np.ndarray) -> Tables:
    return _in_python(tables_of)(layout, vector)


def _in_python(function: Function) -> Function:
    return getattr(function, "py_func", function)
