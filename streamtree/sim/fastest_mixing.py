"""The non-negative link weights that mix fastest, by a barrier method.

With L(w) the weighted Laplacian, W = I - L(w), and J the matrix that averages, it is a semidefinite program:

    maximise g  such that  L(w) + 2J - gI >= 0,  (2 - g)I - L(w) >= 0,  w >= 0,  diag L(w) <= 1.

The two matrix bounds keep W's eigenvalues, all but the mean's, within [g - 1, 1 - g]. A point is (w, g).
"""

from contextlib import suppress

import numpy as np
from scipy import linalg, sparse

_RELATIVE_ERROR = 1e-5
_PULL_GROWTH = 8
_MOST_NEWTON_STEPS = 50


def fastest_link_weights(n: int, links: np.ndarray, start: np.ndarray, start_gap: float) -> np.ndarray:
    """Improve on `start`: positive weights, under 1 at each node, whose spectral gap is `start_gap`."""
    barrier = _Barrier(n, links)
    point = np.append(start, start_gap / 2)
    # The centre for a given pull is within `bounds / pull` of the best gap.
    bounds = 3 * n + len(links)
    pull = bounds / start_gap / _PULL_GROWTH
    # Next to the optimum, rounding can make the Hessian singular. Every point on the way is feasible.
    with suppress(linalg.LinAlgError):
        while bounds / pull > _RELATIVE_ERROR * point[-1]:
            pull *= _PULL_GROWTH
            for _ in range(_MOST_NEWTON_STEPS):
                if (better := barrier.newton_step(point, pull)) is None:
                    break
                point = better
    return point[:-1]


class _Barrier:
    """The function `-pull * g - (the logarithms of all slacks)`, which is finite just inside the bounds."""

    def __init__(self, n: int, links: np.ndarray) -> None:
        signs, link_of_end = np.tile([1.0, -1.0], len(links)), np.repeat(np.arange(len(links)), 2)
        self.incidence = sparse.csr_array((signs, (link_of_end, links.ravel())), shape=(len(links), n))
        self.ends = abs(self.incidence)
        self.identity = np.eye(n)

    def slacks(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The two matrices that must stay positive definite, and the weight that each node keeps."""
        weights, gap = point[:-1], point[-1]
        laplacian = (self.incidence.T @ sparse.diags_array(weights) @ self.incidence).toarray()
        return (
            laplacian + 2 / len(laplacian) - gap * self.identity,
            (2 - gap) * self.identity - laplacian,
            1 - laplacian.diagonal(),
        )

    def value(self, point: np.ndarray, pull: float) -> float:
        *matrices, kept = self.slacks(point)
        try:
            pivots = [linalg.cholesky(matrix).diagonal() ** 2 for matrix in matrices]
        except linalg.LinAlgError:
            return np.inf
        slacks = np.concatenate([point[:-1], kept, *pivots])
        return -pull * point[-1] - np.log(slacks).sum() if slacks.min() > 0 else np.inf

    def derivatives(self, point: np.ndarray, pull: float) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and the upper triangle of the Hessian."""
        weights = point[:-1]
        *matrices, kept = self.slacks(point)
        gradient = np.append(self.ends @ (1 / kept) - 1 / weights, -pull)
        hessian = np.zeros((len(point), len(point)))
        linear = self.ends @ sparse.diags_array(kept**-2) @ self.ends.T + sparse.diags_array(weights**-2)
        hessian[:-1, :-1] = linear.toarray()
        for sign, matrix in zip((1, -1), matrices, strict=True):
            inverse = linalg.cho_solve(linalg.cho_factor(matrix), self.identity)
            link_by_node = self.incidence @ inverse
            link_by_link = self.incidence @ link_by_node.T
            gradient[:-1] -= sign * link_by_link.diagonal()
            gradient[-1] += inverse.trace()
            hessian[:-1, :-1] += np.square(link_by_link, out=link_by_link)
            hessian[:-1, -1] -= sign * np.square(link_by_node).sum(axis=1)
            hessian[-1, -1] += np.square(inverse).sum()
        return gradient, hessian

    def newton_step(self, point: np.ndarray, pull: float) -> np.ndarray | None:
        """A better point, or None when this one is near enough to the minimum."""
        gradient, hessian = self.derivatives(point, pull)
        step = -linalg.cho_solve(linalg.cho_factor(hessian, overwrite_a=True), gradient)
        expected_fall = -gradient @ step
        if expected_fall < 0.5:
            return None
        here = self.value(point, pull)
        for length in 0.5 ** np.arange(30):
            if self.value(point + length * step, pull) <= here - 0.1 * length * expected_fall:
                return point + length * step
        return None
