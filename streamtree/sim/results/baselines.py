"""What each node would guess with no model: the typical label so far, and the latest."""

import numpy as np

from streamtree._jit.kernels import lean_kernel
from streamtree.sim.labels import Releases

# The rows of a table of guesses.
_TYPICAL, _LATEST = range(2)


def own_guesses(y: np.ndarray, node: np.ndarray, releases: Releases) -> np.ndarray:
    """Two rows, with a guess for each row of the stream, from its node's labels as they really come.

    Of numbers the typical one is the mean, and NaN is no guess. Of classes it is the commonest, or in a tie
    the earlier, and -1 is no guess.
    """
    n_nodes = int(node.max()) + 1
    are_numbers = y.dtype.kind == "f"
    counts = np.zeros((n_nodes, 1 if are_numbers else int(y.max()) + 1), np.int32)
    present = np.full((2, n_nodes), np.nan if are_numbers else -1, y.dtype)
    guesses = np.empty((2, len(y)), y.dtype)
    as_they_come = np.argsort(releases.from_row, kind="stable")
    _follow_labels(y, node, releases.from_row, as_they_come, are_numbers, counts, present, guesses)
    return guesses


@lean_kernel
def _follow_labels(
    y: np.ndarray,
    node: np.ndarray,
    from_row: np.ndarray,
    as_they_come: np.ndarray,
    are_numbers: bool,
    counts: np.ndarray,
    present: np.ndarray,
    guesses: np.ndarray,
) -> None:
    """Before each row, bring the nodes' `present` guesses up to date with the labels that have come."""
    n_come = 0
    for row in range(len(y)):
        while n_come < len(y) and from_row[as_they_come[n_come]] <= row:
            label = y[as_they_come[n_come]]
            owner = node[as_they_come[n_come]]
            n_come += 1
            column = 0 if are_numbers else int(label)
            counts[owner, column] += 1
            count = counts[owner, column]
            typical = present[_TYPICAL, owner]
            present[_LATEST, owner] = label
            if are_numbers:
                present[_TYPICAL, owner] = label if count == 1 else typical + (label - typical) / count
            elif typical < 0 or count + (label < typical) > counts[owner, int(typical)]:
                present[_TYPICAL, owner] = label
        guesses[_TYPICAL, row] = present[_TYPICAL, node[row]]
        guesses[_LATEST, row] = present[_LATEST, node[row]]
