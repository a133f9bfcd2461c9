"""Measured link quality: the share of frames that got through, each way, and perhaps over time."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Measurements:
    """Steps of delivery ratio, sorted by sender, receiver and time. Nodes are known by their index.

    Each pair's first step is at time 0, and a step holds until the pair's next. After `repeat_s` all begins
    again. A pair without steps hears nothing.
    """

    sender: np.ndarray
    receiver: np.ndarray
    at_s: np.ndarray
    delivery: np.ndarray
    strength_dbm: np.ndarray  # NaN where it was not measured
    repeat_s: float = math.inf

    def heard_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """A row (sender, receiver) for each pair that ever delivers, and its mean strength or NaN."""
        firsts = np.flatnonzero(self.at_s == 0)
        known = ~np.isnan(self.strength_dbm)
        with np.errstate(invalid="ignore"):
            total_dbm = np.add.reduceat(np.where(known, self.strength_dbm, 0), firsts)
            mean_dbm = total_dbm / np.add.reduceat(known.astype(int), firsts)
        heard = np.maximum.reduceat(self.delivery, firsts) > 0
        return np.column_stack([self.sender, self.receiver])[firsts[heard]], mean_dbm[heard]
