"""Online bagging (Oza and Russell, 2001): each tree takes each row a Poisson number of times."""

import math
import zlib

import numpy as np

from streamtree._jit.kernels import lean_kernel
from streamtree.stream.growth.draws import draw_uniform


def tree_seed(seed: int | None, index: int) -> int:
    """Return the seed of one of a forest's trees, from which it draws its rows and its features."""
    return zlib.crc32(f"tree {index} of {seed}".encode())


class Bagging:
    """Draws the trees' weights for rows. A draw depends only on the seed, the tree and the row's position."""

    def __init__(self, seed: int | None, n_trees: int, rate: float) -> None:
        self.seeds = np.array([tree_seed(seed, index) for index in range(n_trees)], np.int64)
        self.rate = float(rate)
        self.n_rows = 0

    def draw(self, weights: np.ndarray) -> np.ndarray:
        """Return the weight with which each tree takes each of the next rows, as trees x rows."""
        bagged = np.zeros((len(self.seeds), len(weights)))
        self.n_rows = _draw(self.seeds, self.rate, self.n_rows, weights, bagged)
        return bagged


@lean_kernel
def _draw(seeds: np.ndarray, rate: float, n_rows: int, weights: np.ndarray, bagged: np.ndarray) -> int:
    """Fill `bagged`, and return the new count of rows. Rows of weight 0 are not counted."""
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
    """Turn a uniform draw into a Poisson one. `chance` is the probability of 0, which is exp(-rate)."""
    times = 0
    while uniform >= chance > 0.0:
        uniform -= chance
        times += 1
        chance *= rate / times
    return times
