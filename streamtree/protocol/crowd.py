"""Drive many nodes of one kind in a few calls, with the same outcome as driving each by its own events.

A call from Python costs far more than predicting a row. A crowd therefore takes the rows of all its nodes
at once, and passes them straight to the nodes' models and corrections. That is sound only where the nodes'
class inherits the events that would have done so. If it overrides one, the crowd calls that event instead.

A row's *owner* is the index of its node. Each owner's rows lie together, in their order, and have already
been checked against the schema.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamtree._errors import InputError
from streamtree.models.correction import correct_in_turns
from streamtree.models.replicas import Answers, Replicas, learn_in_turns, runs_of
from streamtree.protocol.node import Node, has_protocol, predict_uncorrected, replica_of
from streamtree.protocol.sensors.guard import Guards
from streamtree.protocol.sharing import SharingNode

_TURN_METHODS = ("predict", "await_labels", "adapt", "learn")


class Predictions(NamedTuple):
    """What each row's owner predicted for it."""

    own: np.ndarray
    uncorrected: np.ndarray  # by its model alone, as that stood before any of these rows


class Crowd:
    """All the nodes of a simulated network."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        # Motes need their own events, whatever the sink inherits.
        kinds = [type(node) for node in nodes]
        kind = next((kind for kind in kinds if kind.observe is not SharingNode.observe), kinds[0])
        self._nodes: Sequence[Any] = nodes
        self._deployment = nodes[0].setup.deployment
        self._task = self._deployment.schema.task
        self.has_protocol = has_protocol(kind)
        self._inherits_turns = all(getattr(kind, name) is getattr(Node, name) for name in _TURN_METHODS)
        self._inherits_observe = self._inherits_turns and kind.observe is SharingNode.observe
        # Such nodes do nothing in `observe` but teach their corrections, which teach their models.
        self._are_lone = self._inherits_turns and not self.has_protocol and self._deployment.personal
        # Under a budget, a node must hear in every period what its radio has sent.
        self._may_sleep = self._inherits_observe and self._deployment.budget is None
        replicas = [replica_of(node) for node in nodes]
        if self._inherits_observe:
            self._guards = Guards([node.guard for node in self._nodes])
            self._replicas = self._deployment._factory.together(replicas)
        else:
            self._replicas = Replicas(replicas, self._task)
        self._no_rows = np.empty((0, nodes[0].setup.n_features)), self._task.no_labels(0)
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
    ) -> Predictions:
        """Have the owners predict the rows without a label, and adapt to those with one, in their order.

        This stands for the events `predict`, `inspect`, `await_labels` and `adapt`. A node without a protocol
        has no use for periods, so it gets `observe` in place of `adapt`. The predictions that are returned
        for labelled rows mean nothing.
        """
        runs = [(self._nodes[owner], own) for owner, own in runs_of(owners)]
        has_label = self._task.is_label(y)
        self._inspect(owners[~has_label], X.compress(~has_label, axis=0))
        if not self._deployment.personal:
            if not self._inherits_turns:
                predicted = self._call_turn_events(period, owners, X, y, labels_are_late)
            elif self.has_protocol:
                predicted = self._replicas.predict(owners, X)
            else:
                replicas = [(replica_of(node), own) for node, own in runs]
                predicted = learn_in_turns(replicas, X, y, self._task).predicted
            return Predictions(predicted, predicted)

        # `adapt` ignores labels until the protocol has taught its model.
        if self._inherits_turns and self.has_protocol and all(node._teaches_replica for node, _ in runs):
            for owner, _ in runs_of(owners[has_label]):
                self._nodes[owner]._labels_come_by_adapt = True
            # A protocol's model learns nothing until the turns are over, so it is asked about all at once.
            shared = self._replicas.ask(owners, X)
            return Predictions(self._correct(owners, X, y, shared, labels_are_late), shared.predicted)

        uncorrected = np.empty_like(y)
        if not has_label.all():
            uncorrected[~has_label] = self.predict_uncorrected(owners[~has_label], X[~has_label])
        if self._are_lone:
            return Predictions(self._correct(owners, X, y, None, labels_are_late), uncorrected)
        return Predictions(self._call_turn_events(period, owners, X, y, labels_are_late), uncorrected)

    def _inspect(self, owners: np.ndarray, X: np.ndarray) -> None:
        if self._inherits_observe:
            self._guards.inspect(owners, X)
        elif self.has_protocol and len(X):
            for owner, own in runs_of(owners):
                self._nodes[owner].inspect(X[own])

    def _correct(
        self, owners: np.ndarray, X: np.ndarray, y: np.ndarray, shared: Answers | None, are_late: bool = False
    ) -> np.ndarray:
        corrections = [(self._nodes[owner]._correction, own) for owner, own in runs_of(owners)]
        return correct_in_turns(corrections, X, y, shared, are_late)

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
    ) -> Predictions:
        """Teach the rows to their owners' models, and return the predictions that `begin_period` completes.

        Rows that `are_new` also teach the corrections. Other rows have done so in `take_turns`.
        """
        self.stirred = self._guards.admit(period, owners, X, y) if self._inherits_observe else []
        predicted = uncorrected = np.empty_like(y)
        if not len(y):
            return Predictions(predicted, uncorrected)
        corrects = are_new and self._deployment.personal
        if not self._inherits_observe:
            uncorrected = self.predict_uncorrected(owners, X) if corrects else predicted
            return Predictions(
                self._correct(owners, X, y, None) if self._are_lone else predicted, uncorrected
            )

        uncorrected = np.empty_like(y) if corrects else predicted
        is_batched = np.ones(len(y), bool)
        for owner in self.stirred:
            node = self._nodes[owner]
            if node.guard.admitted is not None:
                own = slice(*np.searchsorted(owners, [owner, owner + 1]))
                if corrects and own.start < own.stop:
                    uncorrected[own] = replica_of(node).predict(X[own])
                predicted[own] = node.learn_admitted(X[own], y[own])
                is_batched[own] = False
        if is_batched.any():
            rows = slice(None) if is_batched.all() else is_batched
            owners, X, y = owners[rows], X[rows], y[rows]
            count = self._nodes[0].counts_own_rows
            if corrects:
                shared = self._replicas.ask_then_observe(owners, X, y, count=count)
                predicted[rows], uncorrected[rows] = self._correct(owners, X, y, shared), shared.predicted
            else:
                predicted[rows] = self._replicas.observe(owners, X, y, count=count)
        return Predictions(predicted, uncorrected)

    def begin_period(self, index: int, period: int, X: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
        """Begin one node's period. If its class has its own `observe`, that fills `out` with predictions."""
        node = self._nodes[index]
        if self._inherits_observe:
            node.begin_period(period, X, y)
        elif not self._are_lone:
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
            node.begin_period(period, *self._no_rows)


def _checked(predicted: Any, X: np.ndarray, node: Node, event: str) -> Any:
    if predicted is None or len(predicted) != len(X):
        raise InputError(f"{type(node).__name__}.{event} must return one prediction for each row")
    return predicted
