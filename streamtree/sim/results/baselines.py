"""What each node would guess with no model: the typical label so far, and the latest. All nodes at once."""

from collections.abc import Callable

import numpy as np

from streamtree.sim.labels import Releases

# From labels that are grouped by node, and where each one's group starts, to the guess after each label.
Typical = Callable[[np.ndarray, np.ndarray], np.ndarray]


def own_guesses(
    y: np.ndarray, node: np.ndarray, releases: Releases, typical: Typical, no_guess: float
) -> np.ndarray:
    """Two rows, with a guess for each row of the stream, from its node's labels as they really come."""
    known, starts = releases.in_order(node, int(node.max()) + 1)
    labels = y[known]
    after_each = np.array([typical(labels, starts[node[known]]), labels], y.dtype)
    # One search finds every row's latest label, as each node has a stretch of the keys to itself.
    offsets = node.astype(np.int64) * (len(y) + 1)
    keys = offsets[known] + releases.from_row[known]
    latest = np.searchsorted(keys, offsets + np.arange(len(y)), side="right") - 1
    has_label = latest >= starts[node]
    guesses = np.full((2, len(y)), no_guess, y.dtype)
    guesses[:, has_label] = after_each[:, latest[has_label]]
    return guesses


def commonest_so_far(labels: np.ndarray, group_start: np.ndarray) -> np.ndarray:
    """The earlier class wins a tie."""
    n_classes = int(labels.max(initial=0)) + 1
    kinds = group_start * n_classes + labels
    order = np.argsort(kinds, kind="stable")
    earlier = np.empty(len(labels), np.int64)  # of the same class, at the same node
    earlier[order] = np.arange(len(labels)) - np.searchsorted(kinds[order], kinds[order])
    # The leader is the running maximum of (count, -class). A group's start lifts it above all before it.
    return -np.maximum.accumulate((group_start + earlier) * n_classes - labels) % n_classes


def mean_so_far(labels: np.ndarray, group_start: np.ndarray) -> np.ndarray:
    # Sums run on from node to node, so they are kept small.
    first = labels[group_start]
    totals = np.cumsum(labels - first)
    return first + (totals - totals[group_start]) / (np.arange(len(labels)) - group_start + 1)
