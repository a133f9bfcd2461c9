"""How fast a mixing matrix mixes."""

import numpy as np
from scipy import linalg, sparse

_MOST_NODES_FOR_DENSE = 300
_TOLERANCE = 1e-12


def spectrum(weights: sparse.csr_array) -> tuple[float, float]:
    """The second largest and the smallest eigenvalue of a symmetric, doubly stochastic matrix.

    All eigenvalues but the mean's own 1 lie between the two, which may be equal. A single node has no such
    eigenvalue and nothing to mix, and gives (0, 0).
    """
    n = weights.shape[0]
    if n == 1:
        return 0.0, 0.0
    if n > _MOST_NODES_FOR_DENSE:
        return _lanczos_extremes(weights)
    values = linalg.eigvalsh(weights.toarray())
    return float(values[-2]), float(values[0])


def spectral_gap(weights: sparse.csr_array) -> float:
    """The share of the nodes' disagreement that one round removes, at the least."""
    return 1.0 - max(map(abs, spectrum(weights)))


def _lanczos_extremes(weights: sparse.csr_array) -> tuple[float, float]:
    """Lanczos on vectors of mean zero, until doubling the steps moves neither end of the spectrum.

    On rings and lines the eigenvalues crowd at both ends, where ARPACK's restarts stall. The plain recurrence
    needs about n steps there, and its loss of orthogonality only repeats eigenvalues that it has found.
    """
    n = weights.shape[0]
    vector = np.random.default_rng(0).standard_normal(n)
    vector -= vector.mean()
    vector /= np.linalg.norm(vector)
    previous = np.zeros(n)
    length = 0.0
    diagonal: list[float] = []
    beside: list[float] = []
    ends = (np.inf, np.inf)
    next_check = 32
    while True:
        following = weights @ vector - length * previous
        diagonal.append(vector @ following)
        following -= diagonal[-1] * vector
        following -= following.mean()
        length = float(np.linalg.norm(following))
        exhausted = length < _TOLERANCE or len(diagonal) > 20 * n
        if exhausted or len(diagonal) == next_check:
            before = ends
            ends = _tridiagonal_extremes(diagonal, beside)
            if exhausted or np.allclose(before, ends, rtol=0, atol=_TOLERANCE):
                return ends
            next_check *= 2
        beside.append(length)
        previous = vector
        vector = following / length


def _tridiagonal_extremes(diagonal: list[float], beside: list[float]) -> tuple[float, float]:
    def eigenvalue(i: int) -> float:
        return float(linalg.eigvalsh_tridiagonal(diagonal, beside, select="i", select_range=(i, i))[0])

    return eigenvalue(len(diagonal) - 1), eigenvalue(0)
