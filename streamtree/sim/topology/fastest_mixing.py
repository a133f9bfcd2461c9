"""The non-negative link weights that mix fastest.

With L(w) the weighted Laplacian, W = I - L(w), and J the matrix that averages, it is a semidefinite program:

    maximise g  such that  L(w) + 2J - gI >= 0,  (2 - g)I - L(w) >= 0,  w >= 0,  diag L(w) <= 1.

The two matrix bounds keep W's eigenvalues, all but the mean's, within [g - 1, 1 - g]. It is solved by a
primal-dual interior-point method (the HKM direction, with Mehrotra's corrector). A point is (w, g). Each
bound has a slack, which is affine in the point, and a price, which is its Lagrange multiplier.
"""

import logging
from contextlib import suppress

import numpy as np
from scipy import linalg, sparse

_RELATIVE_ERROR = 1e-5
_MOST_STEPS = 60
_SHARE_OF_WAY_TO_BOUND = 0.9

_log = logging.getLogger("streamtree")


def fastest_link_weights(n: int, links: np.ndarray, start: np.ndarray, start_gap: float) -> np.ndarray:
    """Return the weight of each link that gives the largest spectral gap.

    `start` is a strictly feasible point: positive weights that sum to under 1 at each node, and whose
    spectral gap is `start_gap`.
    """
    signs = np.tile([1.0, -1.0], len(links))
    link_of_end = np.repeat(np.arange(len(links)), 2)
    incidence = sparse.csr_array((signs, (link_of_end, links.ravel())), shape=(len(links), n))
    bounds: list[_Bound] = [
        _MatrixBound(incidence, +1, np.full((n, n), 2 / n)),
        _MatrixBound(incidence, -1, 2 * np.eye(n)),
        _SignBounds(incidence),
    ]
    solver = _Solver(bounds, np.append(start, start_gap / 2))
    # Next to the optimum, rounding can make a matrix singular. Every point on the way is feasible.
    with suppress(linalg.LinAlgError):
        for _ in range(_MOST_STEPS):
            if solver.relative_error() <= _RELATIVE_ERROR:
                break
            solver.step()
    if (error := solver.relative_error()) > 100 * _RELATIVE_ERROR:
        _log.warning("The search for the fastest weights stopped up to %.1f%% short.", 100 * error)
    return solver.point[:-1]


class _MatrixBound:
    """The constraint that `constant + sign * L(w) - gI` is positive semidefinite."""

    def __init__(self, incidence: sparse.csr_array, sign: int, constant: np.ndarray) -> None:
        self.incidence = incidence
        self.sign = sign
        self.constant = constant

    def apply(self, point: np.ndarray) -> np.ndarray:
        """Return the part of the slack that is linear in the point."""
        laplacian = self.incidence.T @ sparse.diags_array(point[:-1]) @ self.incidence
        return self.sign * laplacian.toarray() - point[-1] * np.eye(len(self.constant))

    def adjoint(self, price: np.ndarray) -> np.ndarray:
        """Apply the transpose of `apply`, which takes a price to a vector shaped like the point."""
        return np.append(self.sign * (self.incidence * (self.incidence @ price)).sum(axis=1), -price.trace())

    def add_curvature(self, system: np.ndarray, price: np.ndarray, inverse: np.ndarray) -> None:
        """Add this bound's term to the upper triangle of the Newton `system`, which Cholesky reads."""
        left = self.incidence @ price
        right = self.incidence @ inverse
        system[:-1, :-1] += (self.incidence @ left.T) * (self.incidence @ right.T)
        system[:-1, -1] -= self.sign * (left * right).sum(axis=1)
        system[-1, -1] += np.vdot(price, inverse)

    def invert(self, slack: np.ndarray) -> np.ndarray:
        return linalg.cho_solve(linalg.cho_factor(slack), np.eye(len(slack)))

    def product(self, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        """Return the symmetric part of the product of three matrices."""
        whole = a @ b @ c
        return (whole + whole.T) / 2

    def fastest_fall(self, value: np.ndarray, change: np.ndarray) -> float:
        """Return the reciprocal of the step along `change` at which `value` stops being positive."""
        return -linalg.eigh(change, value, eigvals_only=True, subset_by_index=(0, 0))[0]


class _SignBounds:
    """The constraints that no link's weight is negative, nor the weight that a node keeps.

    It has the methods of `_MatrixBound`, for diagonal matrices that are held as vectors.
    """

    def __init__(self, incidence: sparse.csr_array) -> None:
        m, n = incidence.shape
        on_weights = sparse.vstack([sparse.eye_array(m), -abs(incidence).T])
        self.matrix = sparse.hstack([on_weights, sparse.csr_array((m + n, 1))], format="csr")
        self.constant = np.append(np.zeros(m), np.ones(n))

    def apply(self, point: np.ndarray) -> np.ndarray:
        return self.matrix @ point

    def adjoint(self, price: np.ndarray) -> np.ndarray:
        return self.matrix.T @ price

    def add_curvature(self, system: np.ndarray, price: np.ndarray, inverse: np.ndarray) -> None:
        system += (self.matrix.T @ sparse.diags_array(price * inverse) @ self.matrix).toarray()

    def invert(self, slack: np.ndarray) -> np.ndarray:
        return 1 / slack

    def product(self, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        return a * b * c

    def fastest_fall(self, value: np.ndarray, change: np.ndarray) -> float:
        return -(change / value).min()


_Bound = _MatrixBound | _SignBounds
_PerBound = list[np.ndarray]  # one array for each bound


class _Solver:
    """The interior-point iteration. `point` is the links' weights and then the gap g, and stays feasible."""

    def __init__(self, bounds: list[_Bound], point: np.ndarray) -> None:
        self.bounds = bounds
        self.point = point
        self.objective = np.append(np.zeros(len(point) - 1), 1.0)
        self.slacks = self._slacks_at(point)
        self.prices = [point[-1] * inverse for inverse in self._inverses()]

    def relative_error(self) -> float:
        """Bound the distance from the best gap by duality, given that no coordinate can move by over 1."""
        residual = self.objective + self._adjoint(self.prices)
        return (_dot(self.prices, self.slacks) + abs(residual).sum()) / abs(self.point[-1])

    def step(self) -> None:
        """Take one predictor-corrector step, with one factorisation of the Newton system."""
        inverses = self._inverses()
        system = np.zeros((len(self.point),) * 2)
        for bound, price, inverse in zip(self.bounds, self.prices, inverses, strict=True):
            bound.add_curvature(system, price, inverse)
        factor = linalg.cho_factor(system, overwrite_a=True)

        # A trial step straight for the optimum shows how much of the duality gap the real one can close.
        _, slack_moves, price_moves = self._direction(factor, inverses, [0 * x for x in inverses])
        now = _dot(self.prices, self.slacks)
        then = _dot(self._advance(self.prices, price_moves), self._advance(self.slacks, slack_moves))
        level = (then / now) ** 2 * now / sum(map(len, inverses))
        aims = [
            level * inverse - bound.product(price_move, slack_move, inverse)
            for bound, price_move, slack_move, inverse in zip(
                self.bounds, price_moves, slack_moves, inverses, strict=True
            )
        ]

        move, slack_moves, price_moves = self._direction(factor, inverses, aims)
        self.prices = self._advance(self.prices, price_moves)
        self.point = self.point + self._length(self.slacks, slack_moves) * move
        self.slacks = self._slacks_at(self.point)

    def _direction(
        self, factor: tuple, inverses: _PerBound, aims: _PerBound
    ) -> tuple[np.ndarray, _PerBound, _PerBound]:
        """Return the Newton step: how the point, the slacks and the prices move."""
        move = linalg.cho_solve(factor, self.objective + self._adjoint(aims))
        slack_moves = [bound.apply(move) for bound in self.bounds]
        price_moves = [
            aims[k] - self.prices[k] - bound.product(self.prices[k], slack_moves[k], inverses[k])
            for k, bound in enumerate(self.bounds)
        ]
        return move, slack_moves, price_moves

    def _length(self, values: _PerBound, moves: _PerBound) -> float:
        """Return the longest step, up to 1, that stays well inside every bound."""
        fall = max(bound.fastest_fall(values[k], moves[k]) for k, bound in enumerate(self.bounds))
        return 1 / max(1.0, fall / _SHARE_OF_WAY_TO_BOUND)

    def _advance(self, values: _PerBound, moves: _PerBound) -> _PerBound:
        length = self._length(values, moves)
        return [value + length * move for value, move in zip(values, moves, strict=True)]

    def _slacks_at(self, point: np.ndarray) -> _PerBound:
        return [bound.constant + bound.apply(point) for bound in self.bounds]

    def _inverses(self) -> _PerBound:
        return [bound.invert(slack) for bound, slack in zip(self.bounds, self.slacks, strict=True)]

    def _adjoint(self, blocks: _PerBound) -> np.ndarray:
        return np.sum(
            [bound.adjoint(block) for bound, block in zip(self.bounds, blocks, strict=True)], axis=0
        )


def _dot(left: _PerBound, right: _PerBound) -> float:
    return sum(float(np.vdot(a, b)) for a, b in zip(left, right, strict=True))
