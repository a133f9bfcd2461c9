"""Drive many nodes of one kind in a few calls, with the same outcome as driving each by its own events.

A call from Python costs far more than predicting a row. A crowd therefore takes the rows of all its nodes
at once, and passes them straight to the nodes' models and corrections. That is sound only where the nodes'
class inherits the events that would have done so. If it overrides one, the crowd calls that event instead.

A row's *owner* is the index of its node. Each owner's rows lie together, in their order, and have already
been checked against the schema.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.data.task import Task
from streamtree.models.base import Replicas, runs_of
from streamtree.models.correction.turns import CHUNK_ROWS, opinions_in_turns
from streamtree.protocol.node import Node, has_protocol, predict_uncorrected, replica_of
from streamtree.protocol.sharing import SharingNode

_TURN_METHODS = ("predict", "await_labels", "adapt", "learn")


class Crowd:
    """All the nodes of a simulated network."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        kind = type(nodes[0])
        self._nodes: Sequence[Any] = nodes
        self._deployment = nodes[0].setup.deployment
        self._task = self._deployment.schema.task
        self.has_protocol = has_protocol(kind)
        self._inherits_turns = all(getattr(kind, name) is getattr(Node, name) for name in _TURN_METHODS)
        self._inherits_observe = self._inherits_turns and kind.observe is SharingNode.observe
        # Under a budget, a node must hear in every period what its radio has sent.
        self._may_sleep = self._inherits_observe and self._deployment.budget is None
        replicas = [replica_of(node) for node in nodes]
        together = self._deployment._factory.together if self._inherits_observe else Replicas
        self._replicas = together(replicas)
        self.stirred: list[int] = []  # the nodes whose guards need `begin_period` after the last `observe`

    def predict_uncorrected(self, owners: np.ndarray, X: np.ndarray) -> np.ndarray:
        """Return what each row's owner predicts for it without its own correction."""
        if self._inherits_turns:
            return self._replicas.predict(owners, X)
        return np.concatenate(
            [predict_uncorrected(self._nodes[owner], X[own].copy()) for owner, own in runs_of(owners)]
        )

    # Rows whose labels are late, scarce or absent.

    def take_turns(
        self, period: int, owners: np.ndarray, X: np.ndarray, y: np.ndarray, labels_are_late: bool
    ) -> np.ndarray:
        """Have the owners predict the rows without a label, and adapt to those with one, in their order.

        This stands for the events `predict`, `await_labels` and `adapt`. A node without a protocol has no
        use for periods, so it gets `observe` in place of `adapt`. The predictions that are returned for
        labelled rows mean nothing.
        """
        if not self._inherits_turns:
            return self._call_turn_events(period, owners, X, y, labels_are_late)
        if self.has_protocol and not self._deployment.personal:
            return self._replicas.predict(owners, X)

        # A protocol's model learns nothing until the turns are over, so it can be asked about all at once.
        opinions = self._opinions(owners, X) if self.has_protocol else None
        predicted = np.empty_like(y)
        for owner, own in runs_of(owners):
            node = self._nodes[owner]
            if node._correction is None:
                predicted[own] = opinions_in_turns(replica_of(node), X[own], y[own], self._task)
            elif opinions is None:
                predicted[own] = node._correction.take_turns(X[own], y[own], None, labels_are_late)
            elif node._teaches_replica:
                node._labels_come_by_adapt |= bool(self._task.is_label(y[own]).any())
                predicted[own] = node._correction.take_turns(X[own], y[own], opinions[own], labels_are_late)
            else:  # `adapt` ignores labels until the protocol has taught its model
                predicted[own] = self._call_turn_events(period, owners[own], X[own], y[own], labels_are_late)
        return predicted

    def _call_turn_events(
        self, period: int, owners: np.ndarray, X: np.ndarray, y: np.ndarray, labels_are_late: bool
    ) -> np.ndarray:
        """Do `take_turns` by the nodes' own events. They get copies, so none can see another's rows."""
        has_label = self._task.is_label(y)
        predicted = np.empty_like(y)
        for _, run in runs_of(2 * owners + has_label):
            node = self._nodes[owners[run.start]]
            if not has_label[run.start]:
                predicted[run] = _checked(node.predict(X[run].copy()), X[run], node, "predict")
                if labels_are_late:
                    node.await_labels(X[run].copy())
            elif self.has_protocol:
                node.adapt(X[run].copy(), y[run].copy())
            else:
                node.observe(period, X[run].copy(), y[run].copy())
        return predicted

    # A period's labelled rows. `observe` and then `begin_period` together stand for the event `observe`.

    def observe(
        self, period: int, owners: np.ndarray, X: np.ndarray, y: np.ndarray, are_new: bool
    ) -> np.ndarray:
        """Teach the rows to their owners' models, and return the predictions that `begin_period` completes.

        Rows that `are_new` also teach the corrections. Other rows have done so in `take_turns`.
        """
        self.stirred = []
        predicted = np.empty_like(y)
        if not (self._inherits_observe and len(y)):
            return predicted
        is_alone = owners[0] == owners[-1]  # as with nodes on their own clocks; batching would only cost time
        is_batched = np.ones(len(y), bool)
        for owner, own in runs_of(owners):
            node = self._nodes[owner]
            node.guard.admit(period, X[own], y[own])
            if not node.guard.is_quiet:
                self.stirred.append(owner)
            if is_alone or node.guard.admitted is not None:
                predicted[own] = node.learn_admitted(X[own], y[own])
                is_batched[own] = False
        if is_batched.all():
            return self._observe_together(owners, X, y, are_new)
        if is_batched.any():
            rows = np.flatnonzero(is_batched)
            predicted[rows] = self._observe_together(owners[rows], X[rows], y[rows], are_new)
        return predicted

    def _observe_together(
        self, owners: np.ndarray, X: np.ndarray, y: np.ndarray, are_new: bool
    ) -> np.ndarray:
        """Do `observe` in a few calls, for owners whose guards have admitted all their rows."""
        count = self._nodes[0].counts_own_rows
        if not (are_new and self._deployment.personal):
            return self._replicas.observe(owners, X, y, count=count)
        # A correction takes its node's rows in chunks. All first chunks go together, then all second ones.
        chunk_numbers = (np.arange(len(y)) - np.searchsorted(owners, owners)) // CHUNK_ROWS
        in_order = np.argsort(chunk_numbers, kind="stable")
        predicted = np.empty_like(y)
        for rows in np.split(in_order, np.bincount(chunk_numbers).cumsum()[:-1]):
            predicted[rows] = self._teach_corrections(owners[rows], X[rows], y[rows])
            self._replicas.observe(owners[rows], X[rows], y[rows], count=count)
        return predicted

    def begin_period(self, index: int, period: int, X: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
        """Begin one node's period. If its class has its own `observe`, that fills `out` with predictions."""
        node = self._nodes[index]
        if self._inherits_observe:
            node.begin_period(period, X, y)
        else:
            out[:] = _checked(node.observe(period, X.copy(), y.copy()), X, node, "observe")

    def quiet_periods(self, index: int) -> int:
        """Return how many upcoming `begin_period` calls a node can do without, if no event reaches it."""
        return self._nodes[index].quiet_periods() if self._may_sleep else 0

    def quiet_rows(self, index: int) -> int:
        """Return the number of new labelled rows that ends a node's quiet periods early."""
        return self._nodes[index].quiet_rows()

    def catch_up(self, index: int, period: int) -> None:
        """Tell a node whose quiet periods were skipped that `period` is the latest to have begun."""
        node = self._nodes[index]
        if node.hosts_period != period:
            node.begin_period(period, np.empty((0, node.setup.n_features)), self._task.no_labels(0))

    def _teach_corrections(self, owners: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        opinions = self._opinions(owners, X)
        predicted = np.empty_like(y)
        for owner, own in runs_of(owners):
            predicted[own] = self._nodes[owner]._correction.learn_chunk(X[own], y[own], opinions[own])
        return predicted

    def _opinions(self, owners: np.ndarray, X: np.ndarray) -> np.ndarray:
        """Return the shared models' numbers or class probabilities, as the corrections take them."""
        ask = self._replicas.predict_proba if self._task is Task.CLASSIFICATION else self._replicas.predict
        return np.ascontiguousarray(ask(owners, X), np.float64)


def _checked(predicted: Any, X: np.ndarray, node: Node, event: str) -> Any:
    if predicted is None or len(predicted) != len(X):
        raise InputError(f"{type(node).__name__}.{event} must return one prediction for each row")
    return predicted
