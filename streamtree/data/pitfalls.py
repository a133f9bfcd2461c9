"""Warning of data that makes a model look better than it is: ids, leaks, and labels that come in runs.

Such data is read correctly, and only the user can know whether it is meant, so it is never refused.
"""

import logging
import math
import re
from collections.abc import Hashable, Sequence

import numpy as np

from streamtree._words import listed
from streamtree.data.checks import REGRESSION_HINT
from streamtree.data.columns import is_number
from streamtree.data.rows import Rows
from streamtree.data.task import Task

log = logging.getLogger("streamtree")

SAMPLE_ROWS = 5_000
_USUAL_NUMERIC_CLASSES = 50
_FEW_ROWS = 20  # too few to judge a column by
_LEAST_ROWS_FOR_RUNS = 100


def warn_of_columns(rows: Rows, label: Hashable) -> None:
    """Warn of ids, and of columns that give the label away."""
    schema = rows.schema
    sample = rows[:: math.ceil(len(rows) / SAMPLE_ROWS)]
    gives_away = _is_label_rescaled if schema.task is Task.REGRESSION else _decides
    if schema.classes:
        _warn_of_many_classes(label, schema.classes, len(rows))
    leaks = []
    for name, categories, column in zip(schema.features, schema.categories, sample.X.T, strict=True):
        present = ~np.isnan(column)
        if present.sum() < _FEW_ROWS:
            continue
        if _is_id(name, column[present], categories is not None):
            log.warning("column %r looks like an id or a time; --drop leaves it out", name)
        elif gives_away(column[present], sample.y[present], categories is not None):
            leaks.append(name)
    if len(leaks) == 1:
        log.warning("column %r alone gives the label away; if it is a leak, --drop leaves it out", *leaks)
    elif leaks:
        log.warning(
            "columns %s each give the label away; if they leak, --drop leaves them out", listed(leaks)
        )


def _warn_of_many_classes(label: Hashable, classes: Sequence[Hashable], n_rows: int) -> None:
    doubt = f"the label, column {label!r}, has {len(classes)} values: is it a measurement or an id?"
    if is_number(classes[0]):
        if len(classes) > _USUAL_NUMERIC_CLASSES:
            log.warning("%s %s", doubt, REGRESSION_HINT)
    elif len(classes) > max(_FEW_ROWS, n_rows / 2):
        log.warning("%s", doubt)


def _is_id(name: Hashable, values: np.ndarray, categorical: bool) -> bool:
    """Say whether a column is nearly all different words, or whole numbers that rise or are named an id."""
    if categorical:
        return len(np.unique(values)) > 0.9 * len(values)
    if (values != np.round(values)).any():
        return False
    named = re.search(r"(?i:(^|[\W_])(id|index)$)|[a-z]I[dD]$", str(name)) is not None
    return bool((np.diff(values) > 0).all()) or (named and len(np.unique(values)) > _FEW_ROWS)


def _decides(values: np.ndarray, y: np.ndarray, categorical: bool) -> bool:
    """Say whether a column's categories, or a few thresholds on it, remove 98% of a blind guess's errors."""
    classes, y = np.unique(y, return_inverse=True)
    blind_errors = len(y) - np.bincount(y).max()
    if blind_errors < _FEW_ROWS / 2 or len(classes) > 100:
        return False
    distinct, group = np.unique(values, return_inverse=True)
    counts = np.bincount(group * len(classes) + y, minlength=len(distinct) * len(classes))
    counts = counts.reshape(len(distinct), len(classes))
    if len(y) - counts.max(axis=1).sum() > 0.02 * blind_errors:
        return False
    if categorical:
        return 5 * len(distinct) <= len(y)
    return bool(np.count_nonzero(np.diff(counts.argmax(axis=1))) < len(classes) + 0.02 * blind_errors)


def _is_label_rescaled(values: np.ndarray, y: np.ndarray, categorical: bool) -> bool:
    """Say whether a column is a copy of a numeric label, perhaps in another unit."""
    if categorical or not np.ptp(y) or not 0 < np.ptp(values) < 1e100:
        return False
    return bool(abs(np.corrcoef(values, y)[0, 1]) > 0.99999)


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
