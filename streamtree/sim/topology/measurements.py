"""Measured link quality: the share of frames that got through, each way, and perhaps over time."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

_ROUNDING = 1e-9  # so that a loss of 0.3 counts as a delivery of 0.7


@dataclass(frozen=True, eq=False)
class Measurements:
    """Each directed pair's delivery ratio, as a step function of time.

    The arrays have an entry for each step, sorted by sender, receiver and time; nodes are given by index. A
    pair's first step is at time 0, and each step holds until that pair's next. After `repeat_s` seconds the
    steps start again. A pair without steps hears nothing.
    """

    sender: np.ndarray
    receiver: np.ndarray
    at_s: np.ndarray
    delivery: np.ndarray
    strength_dbm: np.ndarray  # NaN where it was not measured
    repeat_s: float = math.inf

    @classmethod
    def from_readings(
        cls,
        pairs: np.ndarray,
        at_s: np.ndarray,
        delivery: np.ndarray,
        strength_dbm: np.ndarray,
        repeat_s: float = math.inf,
    ) -> "Measurements":
        """Make the steps from readings in any order, each with a row (sender, receiver) of `pairs`.

        Readings of one pair at one time are averaged. A pair's first reading holds from the start.
        """
        order = np.lexsort((at_s, pairs[:, 1], pairs[:, 0]))
        order = order[pairs[order, 0] != pairs[order, 1]]
        new_pair = np.diff(pairs[order], axis=0, prepend=-1).any(axis=1)
        steps = np.flatnonzero(new_pair | (np.diff(at_s[order], prepend=-1) != 0))
        sender, receiver = pairs[order[steps]].T
        step_at_s = np.where(new_pair[steps], 0.0, at_s[order[steps]])
        step_delivery = _means(delivery[order], steps)
        return cls(sender, receiver, step_at_s, step_delivery, _means(strength_dbm[order], steps), repeat_s)

    def renumbered(self, new_index: np.ndarray) -> "Measurements":
        """Return a copy in which node i is `new_index[i]`, or is left out if that is negative."""
        pairs = new_index[np.column_stack([self.sender, self.receiver])]
        kept = (pairs >= 0).all(axis=1)
        readings = (self.at_s[kept], self.delivery[kept], self.strength_dbm[kept])
        return self.from_readings(pairs[kept], *readings, repeat_s=self.repeat_s)

    def heard_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (sender, receiver) pairs that ever deliver, and their mean strength or NaN."""
        heard = self._mean_delivery() > 0
        pairs = np.column_stack([self.sender, self.receiver])[self._firsts]
        return pairs[heard], _means(self.strength_dbm, self._firsts)[heard]

    def two_way_links(self, n_nodes: int, min_delivery: float = 0.0) -> np.ndarray:
        """Return the pairs (i, j), i < j, whose mean delivery each way is at least `min_delivery`."""
        delivery = self._mean_delivery()
        good = self._firsts[(delivery > 0) & (delivery >= min_delivery - _ROUNDING)]
        ends = (self.sender[good], self.receiver[good])
        one_way = sparse.csr_array((np.ones(len(good)), ends), shape=(n_nodes, n_nodes))
        return np.column_stack(sparse.triu(one_way.multiply(one_way.T)).nonzero())

    @property
    def _firsts(self) -> np.ndarray:
        """The index of each pair's first step."""
        return np.flatnonzero(self.at_s == 0)

    def _mean_delivery(self) -> np.ndarray:
        """Return each pair's delivery ratio, averaged over time."""
        if math.isinf(self.repeat_s):
            return self.delivery
        next_at_s = np.roll(self.at_s, -1)
        length_s = np.where(next_at_s == 0, self.repeat_s, next_at_s) - self.at_s
        return np.add.reduceat(self.delivery * length_s, self._firsts) / self.repeat_s


def _means(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the mean of each run of `values` that begins at one of `starts`, ignoring NaN."""
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.where(known, values, 0), starts) / np.add.reduceat(known * 1, starts)
