"""A fixed set of timers in a tournament tree: setting one takes log n steps, and the earliest is known.

Timer t is leaf `len(due_s) + t` of the tree `earliest`, each of whose entries names the earliest timer below
it. Of two that are due together, the lower number wins.
"""

import numpy as np

from streamtree._jit.kernels import hot_kernel

ROOT = 1


def make_timers(n_timers: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the arrays `due_s` and `earliest`, with no timer set."""
    n_leaves = 1 << (n_timers - 1).bit_length()
    earliest = np.arange(-n_leaves, n_leaves)
    for entry in reversed(range(n_leaves)):
        earliest[entry] = earliest[2 * entry]
    return np.full(n_leaves, np.inf), earliest


@hot_kernel
def set_timer(due_s: np.ndarray, earliest: np.ndarray, timer: int, at_s: float) -> None:
    """Set a timer to `at_s`, or stop it if that is infinite."""
    due_s[timer] = at_s
    entry = (len(due_s) + timer) // 2
    while entry >= ROOT:
        left = earliest[2 * entry]
        right = earliest[2 * entry + 1]
        earliest[entry] = left if due_s[left] <= due_s[right] else right
        entry //= 2
