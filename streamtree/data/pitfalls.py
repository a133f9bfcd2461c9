"""Warnings of what reads without an error, and yet spoils a study."""

import logging
from collections.abc import Hashable

import numpy as np

log = logging.getLogger("streamtree")

_LEAST_ROWS_FOR_RUNS = 100


def warn_of_runs(label: Hashable, y: np.ndarray, latest: np.ndarray) -> None:
    """Warn if repeating a node's last label makes under half the errors of guessing the commonest class.

    `latest` is the last label that each row's node had seen, or -1.
    """
    if len(y) < _LEAST_ROWS_FOR_RUNS:
        return
    seen = latest >= 0
    if not seen.any():
        return
    repeat = float(np.mean(latest[seen] == y[seen]))
    majority = np.bincount(y[seen]).max() / seen.sum()
    if 1 - repeat < (1 - majority) / 2:
        log.warning(
            "the labels in %r come in runs, so compare a model with the baseline that repeats the last "
            "known label",
            label,
        )


def previous_labels(y: np.ndarray, node: np.ndarray | None) -> np.ndarray:
    """Return, for each row, the label of the same node's previous row, or -1 if there is none."""
    node = np.zeros(len(y), np.int32) if node is None else node
    order = np.argsort(node, kind="stable")
    previous = np.full(len(y), -1)
    previous[order[1:]] = np.where(np.diff(node[order]) == 0, y[order[:-1]], -1)
    return previous
