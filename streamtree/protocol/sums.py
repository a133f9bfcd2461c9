"""What nodes add up."""

from typing import NamedTuple

import numpy as np

from streamtree._kernel import fixed_types, lean_kernel
from streamtree.stream.leaves.layout import LeafLayout
from streamtree.stream.leaves.statistics import add_scaled


class Sums(NamedTuple):
    tallies: np.ndarray
    statistics: np.ndarray  # a row for each leaf that was asked for

    def zeros(self) -> "Sums":
        return Sums(np.zeros(self.tallies.shape), np.zeros(self.statistics.shape))


@fixed_types
@lean_kernel
def add_sums(
    layout: LeafLayout,
    tallies: np.ndarray,
    statistics: np.ndarray,
    other_tallies: np.ndarray,
    other_statistics: np.ndarray,
    factor: float,
) -> None:
    """Add `factor` times the other sums, which have the same shapes."""
    for at in range(len(tallies)):
        tallies[at] += factor * other_tallies[at]
    for at in range(len(statistics)):
        add_scaled(layout, statistics[at], other_statistics[at], factor)
