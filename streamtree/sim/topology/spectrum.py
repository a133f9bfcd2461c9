"""The extreme eigenvalues of a mixing matrix, which say how fast repeated averaging converges."""

import numpy as np
from scipy import linalg, sparse

from streamtree.sim.topology.hops import MOST_NODES_FOR_EXACT, hops

# A larger dense solve would start the threads of BLAS, whose idle spinning costs more than Lanczos does.
_MOST_NODES_FOR_DENSE = 32
# Lanczos steps in a graph that is too large for exact figures, from a random and from a smooth start.
_RANDOM_STEPS = 256
_SMOOTH_STEPS = 2048
_TOLERANCE = 1e-12


def spectrum(weights: sparse.csr_array) -> tuple[float, float]:
    """Return the second largest and the smallest eigenvalue of a symmetric, doubly stochastic matrix.

    The largest eigenvalue is always 1, for the constant vector. All others lie between the two that are
    returned, which may be equal. A single node has no others, and gives (0, 0). With more nodes than
    `MOST_NODES_FOR_EXACT`, the two are estimates, which span a slightly narrower range than the true values.
    """
    n = weights.shape[0]
    if n == 1:
        return 0.0, 0.0
    if n > MOST_NODES_FOR_EXACT:
        return _estimated_extremes(weights)
    if n > _MOST_NODES_FOR_DENSE:
        return _lanczos_extremes(weights, _random_vector(n), most_steps=20 * n)
    values = linalg.eigvalsh(weights.toarray())
    return float(values[-2]), float(values[0])


def spectral_gap(weights: sparse.csr_array) -> float:
    """Return the least share of the nodes' disagreement that one round of averaging removes."""
    return 1.0 - max(map(abs, spectrum(weights)))


def _estimated_extremes(weights: sparse.csr_array) -> tuple[float, float]:
    """Estimate the two eigenvalues in a fixed number of Lanczos steps.

    So few steps from a random vector would miss a tiny spectral gap. The slowest mode is a wave from one end
    of the network to the other, so a second search starts from such a wave.
    """
    second_largest, smallest = _lanczos_extremes(weights, _random_vector(weights.shape[0]), _RANDOM_STEPS)
    used = sparse.csr_array(weights > 0)
    from_end = hops(used, int(hops(used, 0).argmax()))
    wave = np.cos(np.pi * (from_end + 0.5) / (from_end.max() + 1))
    slowest, _ = _lanczos_extremes(weights, wave, _SMOOTH_STEPS)
    return max(second_largest, slowest), smallest


def _random_vector(n: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(n)


def _lanczos_extremes(weights: sparse.csr_array, start: np.ndarray, most_steps: int) -> tuple[float, float]:
    """Run Lanczos on vectors of mean zero, until doubling the steps moves neither end of the spectrum.

    On rings and lines the eigenvalues crowd at both ends, where ARPACK's restarts stall. The plain recurrence
    needs about n steps there, and its loss of orthogonality only repeats eigenvalues that it has found.
    """
    n = weights.shape[0]
    vector = start - start.mean()
    vector /= np.linalg.norm(vector)
    previous = np.zeros(n)
    length = 0.0
    diagonal: list[float] = []
    off_diagonal: list[float] = []
    ends = (np.inf, np.inf)
    next_check = 32
    while True:
        following = weights @ vector - length * previous
        diagonal.append(vector @ following)
        following -= diagonal[-1] * vector
        following -= following.mean()
        length = float(np.linalg.norm(following))
        exhausted = length < _TOLERANCE or len(diagonal) > most_steps
        if exhausted or len(diagonal) == next_check:
            before = ends
            ends = _tridiagonal_extremes(diagonal, off_diagonal)
            if exhausted or np.allclose(before, ends, rtol=0, atol=_TOLERANCE):
                return ends
            next_check *= 2
        off_diagonal.append(length)
        previous = vector
        vector = following / length


def _tridiagonal_extremes(diagonal: list[float], off_diagonal: list[float]) -> tuple[float, float]:
    """Return the largest and the smallest eigenvalue of a symmetric tridiagonal matrix."""

    def eigenvalue(i: int) -> float:
        return float(linalg.eigvalsh_tridiagonal(diagonal, off_diagonal, select="i", select_range=(i, i))[0])

    return eigenvalue(len(diagonal) - 1), eigenvalue(0)
