"""The arrays that hold the leaves of many versions and replicas of one tree."""

import math
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamtree._jit.kernels import hot_kernel
from streamtree.stream.drift.detection import DRIFT_COLUMNS
from streamtree.stream.leaves.layout import LeafLayout, predictor_size, statistics_of, statistics_size
from streamtree.stream.leaves.numbers.intervals import HISTOGRAM_SIZE

# The entries of `Slots.counts`.
_N_FREED, _N_EVER_USED = range(2)
# Spare slots take no memory until used, while a copy is slow and doubles the peak. So the pool grows by the
# greater factor, as long as it then reserves no more than these bytes.
_LEAST_GROWTH, _GROWTH = 4, 32
_RESERVED_BYTES = 2**29


class Slots(NamedTuple):
    """The leaves' arrays, with one row for each slot, and the record of which slots are free."""

    statistics: np.ndarray
    predictors: np.ndarray
    freed: np.ndarray  # a stack of slots that have been given back
    counts: np.ndarray


class SharedSlot:
    """Owns the slot of a leaf as all nodes were sent it. The slot is freed when no version has that leaf."""

    def __init__(self, number: int, released: list[int]) -> None:
        self.number = number
        self._released = released

    def __del__(self) -> None:
        self._released.append(self.number)


class LeafPool:
    """Holds a *slot* for each leaf, and for each replica, or *member*, a row that points at its slots.

    Slots that have never been used are never touched, and so take no memory. Making room may replace any of
    the arrays. `generation` then rises, so that views of the old arrays can be rebuilt.
    """

    def __init__(self, layout: LeafLayout, adaptive: bool) -> None:
        self._layout = layout
        self._adaptive = adaptive
        self._released: list[int] = []
        self.generation = 0
        self.slots = Slots(
            np.empty((0, statistics_size(layout))),
            np.empty((0, predictor_size(layout))),
            np.empty(0, np.int32),
            np.zeros(2, np.int64),
        )
        # A replica refits only a root that has inherited nothing, so this is blank for every slot.
        self.inherited = np.zeros_like(self.slots.predictors)

        # An entry for each member.
        self._n_members = 0
        self.child = np.zeros((0, 0), np.int32)  # as in `Nodes`, with a slot at each leaf
        self.drift_stats = np.zeros((0, 0, DRIFT_COLUMNS))
        self.error_ratios = np.zeros((0, HISTOGRAM_SIZE if layout.regression else 0))
        self.n_rows = np.zeros(0, np.int64)

    @property
    def n_used(self) -> int:
        """The number of slots that hold a leaf."""
        return int(self.slots.counts[_N_EVER_USED] - self.slots.counts[_N_FREED]) - len(self._released)

    def add_member(self) -> int:
        """Add a replica, and return its number."""
        if self._n_members == len(self.child):
            self._resize_members(2 * self._n_members + 1, self.child.shape[1])
        self._n_members += 1
        return self._n_members - 1

    def share(self, predictor: np.ndarray, widths: np.ndarray) -> SharedSlot:
        """Add a shared leaf with this predictor and these bin widths, and no rows counted."""
        self.make_room(1)
        slot = int(take_slot(self.slots))
        self.slots.statistics[slot] = 0.0
        statistics_of(self._layout, self.slots.statistics[slot]).widths[:] = widths
        self.slots.predictors[slot] = predictor
        return SharedSlot(slot, self._released)

    def make_room(self, n_slots: int) -> None:
        """Make sure that this many more slots can be taken."""
        while self._released:
            free_slot(self.slots, self._released.pop())
        n_freed, n_ever_used = self.slots.counts.tolist()
        needed = n_ever_used - n_freed + n_slots
        if needed > len(self.slots.freed):
            most = _RESERVED_BYTES // (8 * self.slots.statistics.shape[1])
            self._resize_slots(max(_LEAST_GROWTH * needed, min(_GROWTH * needed, most)), n_ever_used)

    def make_room_for_nodes(self, n_nodes: int) -> None:
        """Make sure that a member's tree can have this many nodes."""
        if n_nodes > self.child.shape[1]:
            self._resize_members(len(self.child), n_nodes)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the slots that have never been used, which take no memory until they are copied."""
        *arrays, counts = self.slots
        slots = Slots._make([*(array[: counts[_N_EVER_USED]] for array in arrays), counts])
        return vars(self) | {"slots": slots, "inherited": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, inherited=np.zeros(state["slots"].predictors.shape))

    def _resize_slots(self, n_slots: int, n_kept: int) -> None:
        *arrays, counts = self.slots
        self.slots = Slots._make(
            [*(_padded(array[:n_kept], n_slots, fill=np.empty) for array in arrays), counts]
        )
        self.inherited = _untouched_zeros(self.slots.predictors.shape)
        self.generation += 1

    def _resize_members(self, n_members: int, n_nodes: int) -> None:
        self.child = _padded(self.child, n_members, n_nodes)
        self.drift_stats = _padded(self.drift_stats, n_members, n_nodes if self._adaptive else 0)
        self.error_ratios = _padded(self.error_ratios, n_members)
        self.n_rows = _padded(self.n_rows, n_members)
        self.generation += 1


def _untouched_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Return zeros that take no memory. `np.zeros` writes them all if it reuses memory that was freed."""
    return np.ndarray(shape, buffer=mmap.mmap(-1, 8 * math.prod(shape), access=mmap.ACCESS_COPY))


def _padded(array: np.ndarray, *lengths: int, fill: Callable[..., np.ndarray] = np.zeros) -> np.ndarray:
    """Return a copy whose first axes are extended, by default with zeros."""
    padded = fill((*lengths, *array.shape[len(lengths) :]), array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


@hot_kernel
def take_slot(slots: Slots) -> int:
    """Return a free slot, whose contents are arbitrary. The pool must have room."""
    if slots.counts[_N_FREED]:
        slots.counts[_N_FREED] -= 1
        return slots.freed[slots.counts[_N_FREED]]
    slots.counts[_N_EVER_USED] += 1
    return slots.counts[_N_EVER_USED] - 1


@hot_kernel
def free_slot(slots: Slots, slot: int) -> None:
    slots.freed[slots.counts[_N_FREED]] = slot
    slots.counts[_N_FREED] += 1


@hot_kernel
def copy_row(array: np.ndarray, source: int, target: int) -> None:
    """Copy one slot's statistics, or predictor, to another."""
    given = array[source]
    taken = array[target]
    for index in range(len(given)):
        taken[index] = given[index]


@hot_kernel
def rows_in_slot(statistics: np.ndarray, slot: int, n_weights: int) -> float:
    rows = 0.0
    for column in range(n_weights):
        rows += statistics[slot, column]
    return rows
