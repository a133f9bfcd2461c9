"""Rows for an anomaly detector. They need no label, and one that they have is kept apart, for scoring."""

import logging
from dataclasses import replace

import numpy as np

from streamtree.data.rows import Rows
from streamtree.data.task import UNLABELLED, Task

log = logging.getLogger("streamtree")

RANKINGS = ("roc_auc", "average_precision")
_NORMAL = {"0", "0.0", "false", "no", "none", "normal", "ok", "good", "healthy"}


def as_unsupervised(rows: Rows) -> Rows:
    """Return rows that were read with classes, or with no label, as rows that have only `is_anomaly`."""
    is_anomaly = None
    if rows.schema.classes:
        is_anomaly = np.where(rows.y == UNLABELLED, np.nan, ~np.isin(rows.y, _normal_codes(rows)))
    schema = replace(rows.schema, classes=(), task=Task.UNSUPERVISED)
    return replace(rows, schema=schema, y=schema.task.no_labels(len(rows)), is_anomaly=is_anomaly)


def _normal_codes(rows: Rows) -> list[int]:
    """Return the classes that mean no anomaly: those whose names say so, or else the commonest."""
    classes = rows.schema.classes
    if named := [code for code, label in enumerate(classes) if str(label).casefold() in _NORMAL]:
        return named
    commonest = int(np.bincount(rows.y[rows.labelled]).argmax())
    log.info("the commonest label, %r, is taken as normal, and any other as an anomaly", classes[commonest])
    return [commonest]


def ranking_by_node(
    is_anomaly: np.ndarray | None, scores: np.ndarray, node: np.ndarray, n_nodes: int
) -> dict[str, list[float | None]]:
    """Return each node's `roc_auc` and `average_precision`, over its rows that have a label.

    A node has neither unless it has both anomalies and normal rows. A row without a score ranks last.
    """
    found: dict[str, list[float | None]] = {name: [None] * n_nodes for name in RANKINGS}
    if is_anomaly is None:
        return found
    from sklearn.metrics import average_precision_score, roc_auc_score  # late, as it is slow to import

    judged = np.flatnonzero(~np.isnan(is_anomaly))
    by_node = judged[np.argsort(node[judged], kind="stable")]
    scores = np.nan_to_num(scores, nan=-1e300, posinf=1e300, neginf=-1e300)
    for index, own in enumerate(
        np.split(by_node, np.bincount(node[judged], minlength=n_nodes).cumsum()[:-1])
    ):
        if 0 < is_anomaly[own].sum() < len(own):
            found["roc_auc"][index] = float(roc_auc_score(is_anomaly[own], scores[own]))
            found["average_precision"][index] = float(average_precision_score(is_anomaly[own], scores[own]))
    return found


def mean_of_known(values: list[float | None]) -> float | None:
    """Return the mean over the nodes that have a score, or None if none has."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
