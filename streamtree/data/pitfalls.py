"""Warnings of what reads without an error, and yet spoils a study."""

import logging
import re
from collections.abc import Hashable, Iterable

import numpy as np

from streamtree._words import listed

log = logging.getLogger("streamtree")

# What loggers write for "no reading": nines, the ends of integer types, and a few makers' own.
_USUAL_SENTINEL = re.compile(
    r"-99+(\.9+)?|999+(\.9+)?|-?(6999|7999|8888)|-(127|200|1000+)|-?3276[78]|-?327\.6[78]|65535|6553\.5|655\.35"
    r"|-?214748364[78]|4294967295"
)
_LEAST_ROWS = 10
_LEAST_DISTINCT = 3
# Any other value must come this often, and be this many times the others' range away from them.
_LEAST_REPEATS = 3
_FAR_RANGES = 10

# A column is lost if 32-bit floats have fewer steps than this over the middle of its values.
_LEAST_FLOAT32_STEPS = 50
_LARGEST_FLOAT32 = 1e38
_SAMPLE_ROWS = 5_000
_LEAST_ROWS_FOR_RUNS = 100


def warn_of_sentinels(
    columns: Iterable[tuple[Hashable, np.ndarray]], known: set[float] | None = None
) -> None:
    """Warn once of each value that seems to stand for no reading. It is added to those `known` already."""
    known = set() if known is None else known
    found: dict[float, list[Hashable]] = {}
    for name, column in columns:
        for value in _sentinels(column):
            found.setdefault(value, []).append(name)
    for value, names in found.items():
        if value not in known:
            known.add(value)
            log.warning(
                "%.10g is far from the other values of %s; if it stands for no reading, pass --missing %.10g",
                value,
                _columns(names),
                value,
            )


def _sentinels(column: np.ndarray) -> Iterable[float]:
    """The least and the greatest value, if they stand well apart from all others."""
    values = column[~np.isnan(column)]
    if len(values) < _LEAST_ROWS:
        return
    ends = (float(values.min()), float(values.max()))
    inner = values[(values > ends[0]) & (values < ends[1])]
    if not len(inner):
        return
    low = inner.min()
    high = inner.max()
    for end, gap in zip(ends, (low - ends[0], ends[1] - high), strict=True):
        if _USUAL_SENTINEL.fullmatch(f"{end:.10g}"):
            is_suspect = gap > (high - low) / 2 or end < 0 <= low
        else:
            is_far = end != 0 and gap > _FAR_RANGES * (high - low)
            is_suspect = is_far and (values == end).sum() >= _LEAST_REPEATS
            is_suspect = is_suspect and len(np.unique(inner)) >= _LEAST_DISTINCT
        if is_suspect:
            yield end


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
            "the labels in %r come in runs: repeating the last one is right on %s of rows, and the commonest "
            "class on %s. A model is of use only if it beats the first",
            label,
            f"{repeat:.1%}",
            f"{majority:.1%}",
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
