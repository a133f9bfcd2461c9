"""The baselines of a simulation: what each node would guess from its own labels, without a model."""

import numpy as np

from streamtree._jit.kernels import lean_kernel
from streamtree.sim.labels import Releases

# The rows of a table of guesses.
_TYPICAL, _LATEST = range(2)


def own_guesses(y: np.ndarray, node: np.ndarray, releases: Releases) -> np.ndarray:
    """Return two guesses for each row of the stream: its node's typical label so far, and its latest.

    Only labels that have arrived are used. The typical number is the mean, and NaN is no guess. The typical
    class is the commonest, or the lower code in a tie, and -1 is no guess.
    """
    n_nodes = int(node.max()) + 1
    are_numbers = y.dtype.kind == "f"
    counts = np.zeros((n_nodes, 1 if are_numbers else int(y.max()) + 1), np.int32)
    current = np.full((2, n_nodes), np.nan if are_numbers else -1, y.dtype)
    guesses = np.empty((2, len(y)), y.dtype)
    arrival_order = np.argsort(releases.from_row, kind="stable")
    _follow_labels(y, node, releases.from_row, arrival_order, are_numbers, counts, current, guesses)
    return guesses


@lean_kernel
def _follow_labels(
    y: np.ndarray,
    node: np.ndarray,
    from_row: np.ndarray,
    arrival_order: np.ndarray,
    are_numbers: bool,
    counts: np.ndarray,
    current: np.ndarray,
    guesses: np.ndarray,
) -> None:
    """Fill `guesses`. Before each row, update the nodes' `current` guesses with newly arrived labels."""
    n_arrived = 0
    for row in range(len(y)):
        while n_arrived < len(y) and from_row[arrival_order[n_arrived]] <= row:
            label = y[arrival_order[n_arrived]]
            owner = node[arrival_order[n_arrived]]
            n_arrived += 1
            column = 0 if are_numbers else int(label)
            counts[owner, column] += 1
            count = counts[owner, column]
            typical = current[_TYPICAL, owner]
            current[_LATEST, owner] = label
            if are_numbers:
                current[_TYPICAL, owner] = label if count == 1 else typical + (label - typical) / count
            elif typical < 0 or count + (label < typical) > counts[owner, int(typical)]:
                current[_TYPICAL, owner] = label
        guesses[_TYPICAL, row] = current[_TYPICAL, node[row]]
        guesses[_LATEST, row] = current[_LATEST, node[row]]
