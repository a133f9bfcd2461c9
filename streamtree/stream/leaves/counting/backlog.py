"""Adding a classifier's rows to their leaves' linear sums in batches.

The products of its terms are most of the work for a wide row, and four rows of one leaf can share a pass over
them. A prediction does not read the sums, so rows wait in a *backlog* until something else does.

Each sum still gains its rows in their order, so no result depends on where batches end.
"""

from typing import NamedTuple

import numpy as np

from streamtree._jit.addresses import Pinned, unpinned
from streamtree._jit.intrinsics import trailing_zeros
from streamtree._jit.kernels import hot_kernel, linked_kernel
from streamtree._jit.lanes import LANES, bits_of, load
from streamtree.stream.leaves.counting.blocks import (
    count_blocks,
    is_wide,
    make_terms,
    place_of,
    terms_of_block,
)
from streamtree.stream.leaves.counting.linear_sums import add_later_products, start_row, sums_of, sums_size
from streamtree.stream.leaves.layout import LeafLayout, count_linear, starts_of, unsigned

# A backlog has room for this many rows, or for fewer if they would have more readings than the second number.
_MOST_ROWS = 60  # a set of entries must fit in the bits of an integer
_MOST_READINGS = 2**14


class Backlog(NamedTuple):
    """The rows that wait to be added. Each has an *entry*, which is its place in these arrays."""

    length: np.ndarray  # one number: the entries in use
    slots: np.ndarray  # each row's leaf, as a row of the statistics
    labels: np.ndarray
    weights: np.ndarray
    any_gaps: np.ndarray  # whether any of a row's gap terms is set
    terms: np.ndarray  # as from `make_terms`


def make_backlog(layout: LeafLayout) -> Pinned:
    """Return an empty `Backlog`. Leaves without a linear classifier never use theirs."""
    n_features = count_linear(layout)
    room = 1 if layout.regression or not n_features else min(1 + _MOST_READINGS // n_features, _MOST_ROWS)
    backlog = Backlog(
        length=np.zeros(1, np.int64),
        slots=np.zeros(room, np.int64),
        labels=np.zeros(room, np.int64),
        weights=np.zeros(room),
        any_gaps=np.zeros(room, bool),
        terms=np.zeros((room, len(make_terms(n_features)))),
    )
    return Pinned(backlog)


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
    n_entries = backlog.length[0]
    backlog.length[0] = 0
    # A wide row's blocks are each copied to the room at the end of its terms.
    own = 2 * at.n_linear if is_wide(at.n_linear) else 0
    for block in range(count_blocks(at.n_linear)):
        first, width, start = place_of(at.n_classes, at.n_linear, block)
        start += at.linear_sums
        stop = start + sums_size(at.n_classes, width)
        for entry in range(n_entries):
            terms = backlog.terms[entry]
            if own:
                terms, backlog.any_gaps[entry] = terms_of_block(terms, at.n_linear, first, width)
            sums = sums_of(statistics[unsigned(backlog.slots[entry])][start:stop], at.n_classes, width)
            start_row(sums, terms, backlog.labels[entry], backlog.weights[entry], backlog.any_gaps[entry])
        if 2 * width > LANES:
            _finish_rows(backlog, n_entries, statistics, stop, own, width)


@hot_kernel
def _finish_rows(
    backlog: Backlog, n_entries: int, statistics: np.ndarray, stop: int, own: int, width: int
) -> None:
    """Add the products that `start_row` has left, for up to four rows of one leaf at a time.

    The block's sums end at `stop`, and its terms start at `own`.
    """
    slots, weights, terms, any_gaps = backlog.slots, backlog.weights, backlog.terms, backlog.any_gaps
    products = stop - width * (2 * width + 1)
    waiting = 0  # a bit for each entry
    for entry in range(n_entries):
        waiting |= (width > LANES or any_gaps[entry]) << entry
    while waiting:
        oldest = trailing_zeros(unsigned(waiting))
        same = 0
        # To look for rows of the same leaf pays only as far ahead as the rows are wide.
        for entry in range(oldest, min(oldest + width, n_entries), LANES):
            same |= bits_of(load(slots, entry, n_entries - entry) == slots[oldest]) << entry
        same &= waiting
        waiting &= ~same
        while same:
            # A group of fewer than four is made up with the oldest row again, at a weight of 0.
            a, _, same = _take_entry(same, oldest)
            b, has_b, same = _take_entry(same, oldest)
            c, has_c, same = _take_entry(same, oldest)
            d, has_d, same = _take_entry(same, oldest)
            add_later_products(
                statistics[unsigned(slots[a])][unsigned(products) :],
                (terms[a, own:], terms[b, own:], terms[c, own:], terms[d, own:]),
                (weights[a], weights[b] * has_b, weights[c] * has_c, weights[d] * has_d),
                2 * width if any_gaps[a] | any_gaps[b] | any_gaps[c] | any_gaps[d] else width,
            )


@hot_kernel
def _take_entry(entries: int, otherwise: int) -> tuple[np.uint64, bool, int]:
    """Return the first of a set of entries, or else `otherwise`; whether there was one; and the others."""
    first = trailing_zeros(unsigned(entries)) if entries else otherwise
    return unsigned(first), entries != 0, entries & (entries - 1)
