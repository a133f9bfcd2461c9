"""Many nodes that one thread drives, and whose rows it hands over in one call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamtree.models.base import runs_of
from streamtree.models.correction.base import CHUNK_ROWS
from streamtree.protocol.node import Node, replica_of
from streamtree.protocol.sharing import SharingNode


def can_form_crowd(kind: type[Node]) -> bool:
    """Whether such nodes leave their rows wholly to their replicas and corrections."""
    return kind.observe is SharingNode.observe and kind.predict is Node.predict


class Crowd:
    """Does for all its nodes what `observe` does with their rows. Each one's `begin_period` does the rest.

    Every node ends just as if it had been driven alone. Owners are as in `Replicas`, and rows must have been
    checked against the schema.
    """

    def __init__(self, nodes: Sequence[SharingNode]) -> None:
        replicas = [replica_of(node) for node in nodes]
        self.replicas = replicas[0].together(replicas)
        self._corrections: list[Any] = [node._correction for node in nodes]
        self._deployment = nodes[0].setup.deployment
        self._counts = nodes[0].counts_own_rows

    def observe(self, owners: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Returns what each row's owner predicted for it."""
        if not self._deployment.personal:
            return self.replicas.observe(owners, X, y, count=self._counts)
        # A correction takes its node's rows in chunks. So all first chunks go together, then all second ones.
        chunk_numbers = (np.arange(len(y)) - np.searchsorted(owners, owners)) // CHUNK_ROWS
        in_order = np.argsort(chunk_numbers, kind="stable")
        predicted = np.empty_like(y)
        for rows in np.split(in_order, np.bincount(chunk_numbers).cumsum()[:-1]):
            predicted[rows] = self._observe_chunks(owners[rows], X[rows], y[rows])
        return predicted

    def _observe_chunks(self, owners: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        opinion_of = (
            self.replicas.predict if self._deployment.schema.regression else self.replicas.predict_proba
        )
        opinions = opinion_of(owners, X)
        predicted = np.empty_like(y)
        for owner, rows in runs_of(owners):
            self._corrections[owner].learn_chunk(X[rows], y[rows], opinions[rows], predicted[rows])
        self.replicas.observe(owners, X, y, count=self._counts)
        return predicted
