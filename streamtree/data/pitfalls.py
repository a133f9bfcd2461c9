"""Warnings of what reads without an error, and yet spoils a study."""

import logging
from collections.abc import Hashable, Iterable

import numpy as np

from streamtree._words import listed

log = logging.getLogger("streamtree")

# A column is lost if 32-bit floats have fewer steps than this over the middle of its values.
_LEAST_FLOAT32_STEPS = 50
_LARGEST_FLOAT32 = 1e38
_SAMPLE_ROWS = 5_000
_LEAST_ROWS_FOR_RUNS = 100


def is_coarse_as_float32(X: np.ndarray) -> np.ndarray:
    """For each column, whether its values lie within a few steps of a 32-bit float, as a constant's do."""
    sample = X[:: 1 + len(X) // _SAMPLE_ROWS]
    coarse = np.zeros(X.shape[1], bool)
    # Sorting puts missing values last.
    for at, column in enumerate(np.sort(sample.T, axis=1)):
        if n_values := len(column) - int(np.isnan(column).sum()):
            low = column[n_values // 20]
            high = column[n_values - 1 - n_values // 20]
            step = float(np.spacing(np.float32(min(abs(high), _LARGEST_FLOAT32))))
            coarse[at] = high != 0 and float(high) - float(low) < _LEAST_FLOAT32_STEPS * step
    return coarse


def warn_of_float32(columns: Iterable[tuple[Hashable, np.ndarray]]) -> None:
    """Of some columns that are coarse as 32-bit floats, name those that had finer values."""
    lost = []
    for name, column in columns:
        distinct = np.unique(column[~np.isnan(column)])
        if len(np.unique(distinct.astype(np.float32))) < 0.75 * len(distinct):
            lost.append(name)
    if lost:
        log.warning(
            "%s: the values differ too little for their size, and are lost when held as 32-bit floats; "
            "subtract a typical value first",
            _columns(lost),
        )


def warn_of_runs(label: Hashable, y: np.ndarray, latest: np.ndarray) -> None:
    """Warn if the `latest` label that a row's node has seen halves the errors of the commonest class."""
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
    """The label of the same node's row before, or -1."""
    node = np.zeros(len(y), np.int32) if node is None else node
    order = np.argsort(node, kind="stable")
    previous = np.full(len(y), -1)
    previous[order[1:]] = np.where(np.diff(node[order]) == 0, y[order[:-1]], -1)
    return previous


def _columns(names: list[Hashable]) -> str:
    return f"column{'s' * (len(names) > 1)} {listed(names)}"
