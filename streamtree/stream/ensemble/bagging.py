"""Online bagging (Oza and Russell, 2001): each tree takes each row a Poisson number of times."""

import math
import zlib

import numpy as np

from streamtree._jit.kernels import lean_kernel
from streamtree.stream.growth.draws import draw_uniform


def tree_seed(seed: int | None, index: int) -> int:
    """The seed of a forest's tree, from which it draws its rows and its features."""
    return zlib.crc32(f"tree {index} of {seed}".encode())


class Bagging:
    """A row's draws depend only on the seed and on how many rows of any weight came before it."""

    def __init__(self, seed: int | None, n_trees: int, rate: float) -> None:
        self.seeds = np.array([tree_seed(seed, index) for index in range(n_trees)], np.int64)
        self.rate = float(rate)
        self.n_rows = 0

    def draw(self, weights: np.ndarray) -> np.ndarray:
        """The weight at which each tree takes each of the next rows: trees x rows."""
        bagged = np.zeros((len(self.seeds), len(weights)))
        self.n_rows = _draw(self.seeds, self.rate, self.n_rows, weights, bagged)
        return bagged


@lean_kernel
def _draw(seeds: np.ndarray, rate: float, n_rows: int, weights: np.ndarray, bagged: np.ndarray) -> int:
    chance_of_none = math.exp(-rate)
    for row in range(len(weights)):
        if weights[row] > 0.0:
            n_rows += 1
            for tree in range(len(seeds)):
                times = _poisson(draw_uniform(seeds[tree], n_rows), rate, chance_of_none)
                bagged[tree, row] = times * weights[row]
    return n_rows


@lean_kernel
def _poisson(uniform: float, rate: float, chance: float) -> int:
    """Invert the distribution, starting from the `chance` of 0."""
    times = 0
    while uniform >= chance > 0.0:
        uniform -= chance
        times += 1
        chance *= rate / times
    return times
