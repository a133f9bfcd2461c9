"""Random numbers, and each tree's *bag*: the weight that each row has in that tree.

A tree's random numbers depend only on the forest's seed and the tree's position. So any part of a forest can
be grown anywhere, and a bag can be drawn again instead of being stored.
"""

from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import hot_kernel, lean_kernel
from streamtree.forest.engine.bins import count_below


class Bagging(NamedTuple):
    """All that is needed to draw the bag of any tree of one forest."""

    seed: np.uint64
    n_draws: int  # 0 without a bootstrap, when each tree takes every row at its weight
    weights: np.ndarray  # float64, one a row
    eligible: np.ndarray  # uint32, the rows of positive weight
    cumulative: np.ndarray  # float64, the running sum of their weights; empty if those are all equal


@hot_kernel
def _mix(bits: np.uint64) -> np.uint64:
    """Apply SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@hot_kernel
def _next_bits(random: np.ndarray) -> np.uint64:
    """Advance Knuth's 64-bit linear congruential generator. Only the high bits of the result are good."""
    random[0] = random[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return random[0]


@hot_kernel
def random_below(random: np.ndarray, bound: int) -> int:
    """Return a random whole number from 0 to `bound - 1`. `random` holds the generator's state."""
    return int(np.int64(((_next_bits(random) >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32)))


@lean_kernel
def draw_bag(bagging: Bagging, tree: int, random: np.ndarray, bag: np.ndarray) -> None:
    """Seed `random` for this tree, and write each row's weight in the tree into `bag`."""
    random[0] = _mix(_mix(~bagging.seed) + np.uint64(tree))
    eligible = bagging.eligible
    cumulative = bagging.cumulative
    for row in range(len(bag)):
        bag[row] = 0.0 if bagging.n_draws else bagging.weights[row]
    for _ in range(bagging.n_draws):
        if len(cumulative):
            fraction = (_next_bits(random) >> np.uint64(11)) * 2.0**-53
            drawn = count_below(cumulative, fraction * cumulative[-1])
        else:
            drawn = random_below(random, len(eligible))
        bag[drawn if len(eligible) == len(bag) else np.int64(eligible[drawn])] += 1.0
