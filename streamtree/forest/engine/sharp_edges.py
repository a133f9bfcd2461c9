"""Moving a few of a feature's edges to where the class changes sharply inside a bin.

Quantiles alone would blur a class that lives in a band narrower than a bin. The G-tests here are so strict
that chance alone moves no edge, so the labels of held-out rows do not leak through the bins.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, xlogy

from streamtree._jit.kernels import kernel

FEWEST_ROWS = 2000  # with fewer, no bin holds enough rows to pass the test

_NEIGHBOURS = 2  # bins on each side, with which a bin is compared
_MOST_SEARCHED = 32  # bins of one feature
_P_TO_SEARCH = 1e-4
_P_TO_CUT = 1e-9
_HEAVY_SHARE = 1 / 64  # of the rows; a bin with more is one common value


class _Cut(NamedTuple):
    """A position in sorted rows, and the G statistic for the difference in classes between its two sides."""

    evidence: float
    n_left: int


def sharpen(edges: np.ndarray, values: np.ndarray, bins: np.ndarray, labels: np.ndarray) -> bool:
    """Move some of `edges` in place, and return whether any moved. `bins` is `values` at the old edges.

    1. Find the bins whose classes differ from their neighbours'.
    2. Search each for a step or a band: one cut or two.
    3. Make room for those cuts by giving up as many edges, spread evenly over the rest of the range.
    """
    counts = np.zeros((len(edges) + 1, int(labels.max()) + 1))
    surprise = np.zeros(len(counts))
    _compare_bins(bins, labels, counts, surprise)
    suspects = np.flatnonzero(surprise > _critical_value(counts.shape[1] - 1, _P_TO_SEARCH))
    if not len(suspects):
        return False

    sizes = counts.sum(axis=1)
    protected = sizes > _HEAVY_SHARE * len(values)
    protected[np.searchsorted(edges, 0)] = True  # a sparse column does not store its zeros
    added: list[np.float32] = []
    for suspect in suspects[np.argsort(-surprise[suspects], kind="stable")[:_MOST_SEARCHED]]:
        inside = np.flatnonzero(bins == suspect)
        found = _edges_inside(values[inside], labels[inside])
        protected[suspect] |= bool(found)
        added += found

    spare = np.flatnonzero(~protected[:-1] & ~protected[1:])
    added = added[: len(spare)]
    edges[spare[(np.arange(len(added)) * 2 + 1) * len(spare) // (2 * len(added) or 1)]] = added
    edges.sort()
    return bool(added)


@cache
def _critical_value(degrees_of_freedom: int, p: float) -> float:
    """Return the G statistic that chance exceeds with probability `p`."""
    return float(chdtri(max(degrees_of_freedom, 1), p))


def _edges_inside(values: np.ndarray, labels: np.ndarray) -> list[np.float32]:
    """Return up to two new edges inside one bin, or none unless together they are significant."""
    if values.min() == values.max():
        return []
    order = np.argsort(values, kind="stable")
    values = values[order]
    classes, labels = np.unique(labels[order], return_inverse=True)
    first = _best_cut(values, labels)
    left = _best_cut(values[: first.n_left], labels[: first.n_left])
    right = _best_cut(values[first.n_left :], labels[first.n_left :])
    second = max(left, right._replace(n_left=first.n_left + right.n_left))
    if first.evidence + second.evidence < _critical_value(2 * (len(classes) - 1), _P_TO_CUT):
        return []
    worthwhile = second.evidence > _critical_value(len(classes) - 1, _P_TO_SEARCH)
    cuts = [first, second] if worthwhile else [first]
    return [_halfway(values[cut.n_left - 1], values[cut.n_left]) for cut in cuts]


def _best_cut(values: np.ndarray, labels: np.ndarray) -> _Cut:
    """Return the cut between two distinct sorted values that tells most about the labels."""
    places = np.flatnonzero(values[1:] > values[:-1]) + 1
    if not len(places):
        return _Cut(0.0, 0)
    gains = -_split_term(places, len(values))
    for label in np.unique(labels):
        running = np.cumsum(labels == label)
        gains += _split_term(running[places - 1], running[-1])
    best = gains.argmax()
    return _Cut(2 * float(gains[best]), int(places[best]))


def _split_term(left: np.ndarray, total: int) -> np.ndarray:
    """Return the change in n log n when `total` rows are split into `left` and the rest."""
    return xlogy(left, left) + xlogy(total - left, total - left) - xlogy(total, total)


def _halfway(low: np.float32, high: np.float32) -> np.float32:
    """Return a float32 edge that is at least `low` and below `high`, as near their middle as possible."""
    middle = np.float32((float(low) + float(high)) / 2)
    return middle if middle < high else low


@kernel
def _compare_bins(bins: np.ndarray, labels: np.ndarray, counts: np.ndarray, surprise: np.ndarray) -> None:
    """Count the classes in each bin, and write how much each impure bin differs from its neighbours.

    `surprise` is the larger of two G statistics: against the bins below, and against those above.
    """
    n_bins = len(counts)
    for row in range(len(bins)):
        if bins[row] < n_bins:  # not missing
            counts[bins[row], labels[row]] += 1
    for at in range(n_bins):
        n_present = 0
        for count in counts[at]:
            n_present += count > 0
        if n_present > 1:
            below = _g_statistic(counts, at, max(at - _NEIGHBOURS, 0), at)
            above = _g_statistic(counts, at, at + 1, min(at + 1 + _NEIGHBOURS, n_bins))
            surprise[at] = max(below, above)


@kernel
def _g_statistic(counts: np.ndarray, at: int, start: int, stop: int) -> float:
    """Return the G statistic for the classes of bin `at` against those of bins `start` to `stop`."""
    own_total = 0.0
    other_total = 0.0
    half = 0.0
    for label in range(counts.shape[1]):
        own = counts[at, label]
        other = 0.0
        for neighbour in range(start, stop):
            other += counts[neighbour, label]
        half -= _pooling_gain(own, other)
        own_total += own
        other_total += other
    return 2 * (half + _pooling_gain(own_total, other_total))


@kernel
def _pooling_gain(one: float, other: float) -> float:
    """Return the growth in n log n when two counts are added together."""
    if one == 0 or other == 0:
        return 0.0
    return one * np.log1p(other / one) + other * np.log1p(one / other)
