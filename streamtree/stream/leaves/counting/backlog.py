"""Adding a classifier's rows to their leaves' linear sums in batches.

The products of its terms are most of the work for a wide row, and four rows of one leaf can share a pass over
them. A prediction does not read the sums, so rows wait in a *backlog* until something else does.

Each sum still gains its rows in their order, so no result depends on where batches end.
"""

from typing import NamedTuple

import numpy as np

from streamtree._jit.addresses import Pinned, unpinned
from streamtree._jit.kernels import hot_kernel, linked_kernel
from streamtree._jit.lanes import LANES
from streamtree.stream.leaves.counting.blocks import (
    count_blocks,
    is_wide,
    make_terms,
    place_of,
    terms_of_block,
)
from streamtree.stream.leaves.counting.linear_sums import add_later_products, start_row, sums_of, sums_size
from streamtree.stream.leaves.layout import LeafLayout, count_linear, starts_of, unsigned

# A backlog holds two rows for each feature, and at least this many, unless they exceed this many readings.
_LEAST_ROWS = 60
_MOST_READINGS = 2**15
# Rows are sorted into this many buckets, which is a power of two.
_BUCKETS = 64


class Backlog(NamedTuple):
    """The rows that wait to be added. Each has an *entry*, which is its place in these arrays."""

    length: np.ndarray  # one number: the entries in use
    slots: np.ndarray  # each row's leaf, as a row of the statistics
    labels: np.ndarray
    weights: np.ndarray
    any_gaps: np.ndarray  # whether any of a row's gap terms is set
    terms: np.ndarray  # as from `make_terms`
    order: np.ndarray  # scratch: the entries, leaf by leaf
    buckets: np.ndarray  # scratch for sorting them


def make_backlog(layout: LeafLayout) -> Pinned:
    """Return an empty `Backlog`. Leaves without a linear classifier never use theirs."""
    n_features = count_linear(layout)
    room = 1
    if n_features and not layout.regression:
        room = min(max(2 * n_features, _LEAST_ROWS), 1 + _MOST_READINGS // n_features)
    backlog = Backlog(
        length=np.zeros(1, np.int64),
        slots=np.zeros(room, np.int64),
        labels=np.zeros(room, np.int64),
        weights=np.zeros(room),
        any_gaps=np.zeros(room, bool),
        terms=_aligned_rows(room, len(make_terms(n_features))),
        order=np.zeros(room, np.uint64),
        buckets=np.zeros(_BUCKETS + 1, np.uint64),
    )
    return Pinned(backlog)


def _aligned_rows(n_rows: int, least_length: int) -> np.ndarray:
    """Return rows of zeros that each start a cache line. Lanes that straddle two take longer to load."""
    length = least_length + -least_length % LANES
    padded = np.zeros(n_rows * length + LANES)
    first = -padded.ctypes.data // padded.itemsize % LANES
    return padded[first : first + n_rows * length].reshape(n_rows, length)


@hot_kernel
def add_to_backlog(backlog: Backlog, slot: np.uint64, label: int, weight: float, any_gap: bool) -> bool:
    """Add a row whose weight is above 0, and return whether the backlog is now full.

    The row's terms must be in the next entry already.
    """
    entry = unsigned(backlog.length[0])
    backlog.slots[entry] = slot
    backlog.labels[entry] = label
    backlog.weights[entry] = weight
    backlog.any_gaps[entry] = any_gap
    backlog.length[0] += 1
    return backlog.length[0] == len(backlog.slots)


@linked_kernel
def count_backlog(pinned: Pinned, layout: LeafLayout, statistics: np.ndarray) -> None:
    """Add all the waiting rows to their leaves' `statistics`, which has a row for each slot."""
    backlog = unpinned(pinned)
    at = starts_of(layout)
    order = backlog.order[: backlog.length[0]]
    backlog.length[0] = 0
    _sort_by_leaf(backlog, order, len(order) > 2 and at.n_linear > LANES)
    # A wide row's blocks are each copied to the room at the end of its terms.
    own = 2 * at.n_linear if is_wide(at.n_linear) else 0
    for block in range(count_blocks(at.n_linear)):
        first, width, start = place_of(at.n_classes, at.n_linear, block)
        start += at.linear_sums
        stop = start + sums_size(at.n_classes, width)
        for place in range(len(order)):
            entry = order[place]
            terms = backlog.terms[entry]
            if own:
                terms, backlog.any_gaps[entry] = terms_of_block(terms, at.n_linear, first, width)
            sums = sums_of(statistics[unsigned(backlog.slots[entry])][start:stop], at.n_classes, width)
            start_row(sums, terms, backlog.labels[entry], backlog.weights[entry], backlog.any_gaps[entry])
        if 2 * width > LANES:
            _finish_rows(backlog, order, statistics, stop, own, width)


@hot_kernel
def _sort_by_leaf(backlog: Backlog, order: np.ndarray, is_worth_it: bool) -> None:
    """Fill `order` with the entries, by a stable counting sort on the last bits of their slots."""
    if not is_worth_it:
        for entry in range(len(order)):
            order[entry] = entry
        return
    starts = backlog.buckets
    for bucket in range(_BUCKETS + 1):
        starts[bucket] = 0
    for entry in range(len(order)):
        starts[unsigned((backlog.slots[entry] & (_BUCKETS - 1)) + 1)] += unsigned(1)
    for bucket in range(_BUCKETS):
        starts[bucket + 1] += starts[bucket]
    for entry in range(len(order)):
        own = unsigned(backlog.slots[entry] & (_BUCKETS - 1))
        order[starts[own]] = entry
        starts[own] += unsigned(1)


@hot_kernel
def _finish_rows(
    backlog: Backlog, order: np.ndarray, statistics: np.ndarray, stop: int, own: int, width: int
) -> None:
    """Add the products that `start_row` has left, for up to four rows of one leaf at a time.

    The block's sums end at `stop`, and its terms start at `own`.
    """
    slots, weights, terms, any_gaps = backlog.slots, backlog.weights, backlog.terms, backlog.any_gaps
    products = stop - width * (2 * width + 1)
    place = 0
    while place < len(order):
        a = order[unsigned(place)]
        place += 1
        if width > LANES or any_gaps[a]:
            # A group of fewer than four is made up with its first row again, at a weight of 0.
            b, has_b, place = _take_entry(slots, order, place, a)
            c, has_c, place = _take_entry(slots, order, place, a)
            d, has_d, place = _take_entry(slots, order, place, a)
            add_later_products(
                statistics[unsigned(slots[a])][unsigned(products) :],
                (terms[a, own:], terms[b, own:], terms[c, own:], terms[d, own:]),
                (weights[a], weights[b] * has_b, weights[c] * has_c, weights[d] * has_d),
                2 * width if any_gaps[a] | any_gaps[b] | any_gaps[c] | any_gaps[d] else width,
            )


@hot_kernel
def _take_entry(slots: np.ndarray, order: np.ndarray, place: int, first: int) -> tuple[int, bool, int]:
    """Take the entry at `place` if it has the same leaf as `first`, and else `first` again.

    Return the entry, whether it is a new one, and the next place.
    """
    entry = order[unsigned(min(place, len(order) - 1))]
    is_same = (place < len(order)) & (slots[entry] == slots[first])
    return entry if is_same else first, is_same, place + is_same
