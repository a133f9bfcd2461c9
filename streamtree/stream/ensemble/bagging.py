"""Online bagging (Oza and Russell, 2001): each tree takes each row a Poisson number of times."""

import math
import zlib
from functools import cache

import numpy as np

from streamtree._jit.kernels import lean_kernel
from streamtree._jit.lanes import LANES, load, sum_of, where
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
        bagged = np.empty((len(self.seeds), len(weights)))
        self.n_rows = _draw(self.seeds, _poisson_steps(self.rate), self.n_rows, weights, bagged)
        return bagged


@cache
def _poisson_steps(rate: float) -> np.ndarray:
    """Return the chance of at most 0, 1, 2... in a Poisson draw, up to where more is as good as never."""
    most = LANES * math.ceil((rate + 8 * math.sqrt(rate) + 7) / LANES)
    return np.cumprod([math.exp(-rate), *(rate / times for times in range(1, most))]).cumsum()


@lean_kernel
def _draw(seeds: np.ndarray, steps: np.ndarray, n_rows: int, weights: np.ndarray, bagged: np.ndarray) -> int:
    """Fill `bagged`, and return the new count of rows. Rows of weight 0 are not counted."""
    for row in range(len(weights)):
        n_rows += weights[row] > 0.0
        for tree in range(len(seeds)):
            uniform = draw_uniform(seeds[tree], n_rows)
            # Counting all the steps below the draw has no branch to mispredict.
            times = where(load(steps, 0, LANES) <= uniform, 1.0, 0.0)
            for first in range(LANES, len(steps), LANES):
                times += where(load(steps, first, LANES) <= uniform, 1.0, 0.0)
            bagged[tree, row] = sum_of(times) * weights[row]
    return n_rows
