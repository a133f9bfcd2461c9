"""Drive many nodes in a few calls, with the same outcome as driving each by its own events.

A call from Python costs far more than predicting a row. A crowd therefore takes the rows of all its nodes
at once, and passes them straight to the nodes' models and corrections. That is sound only where the nodes'
class inherits the events that would have done so. If it overrides one, the crowd calls that event instead.

A row's *owner* is the index of its node. Each owner's rows lie together, in their order, and have already
been checked against the schema.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.models.correction import correct_in_turns
from streamtree.models.correction.backlog import Backlog
from streamtree.models.replicas import Batch, Replicas, ask, learn_in_turns, runs_of
from streamtree.protocol.node import Node, has_protocol, predict_uncorrected, replica_of
from streamtree.protocol.sensors.together import Guards
from streamtree.protocol.sharing import SharingNode


class Crowd:
    """All the nodes of a simulated network.

    What they predict for a batch's rows goes to the rows' places in `predicted`, at the latest by `finish`.
    If they have corrections, `uncorrected` gets what their models said without those, before the batch.
    """

    def __init__(
        self, nodes: Sequence[Node], predicted: np.ndarray, uncorrected: np.ndarray, labels_are_late: bool
    ) -> None:
        self._nodes: Sequence[Any] = nodes
        self._deployment = nodes[0].setup.deployment
        self._task = self._deployment.schema.task
        self._predicted = predicted
        self._uncorrected = uncorrected
        self._labels_are_late = labels_are_late
        kinds = set(map(type, nodes))
        self.has_protocol = any(map(has_protocol, kinds))
        self._inherits_turns = _all_inherit(kinds, Node, "predict", "await_labels", "adapt", "learn")
        self._inherits_observe = self._inherits_turns and _all_inherit(kinds, SharingNode, "observe")
        # Such nodes do nothing in `observe` but teach their corrections, which teach their models.
        self._are_lone = self._inherits_turns and not self.has_protocol and self._deployment.personal
        # Under a budget, a node must hear in every period what its radio has sent.
        self._may_sleep = self._inherits_observe and self._deployment.budget is None
        self._backlog = None
        corrections: list[Any] = [node._correction for node in self._nodes]
        if self._inherits_turns and self.has_protocol and None not in corrections:  # motes have none
            self._backlog = Backlog(corrections, predicted, labels_are_late)
        replicas = [replica_of(node) for node in nodes]
        if self._inherits_observe:
            guarded: list[Any] = list(nodes)
            self._guards = Guards([node.guard for node in guarded])
            self._replicas = self._deployment._factory.together(replicas)
            for node in nodes:
                node._labels_come_by_adapt = True  # the crowd teaches the correction, so the node must not
        else:
            self._replicas = Replicas(replicas, self._task)
        self._no_rows = np.empty((0, nodes[0].setup.n_features)), self._task.no_labels(0)
        self.stirred: list[int] = []  # the nodes whose guards need `begin_period` after the last `observe`

    def finish(self) -> None:
        """Fill in the predictions that have been put off."""
        if self._backlog is not None:
            self._backlog.clear()

    def predict_uncorrected(self, owners: np.ndarray, X: np.ndarray) -> np.ndarray:
        """Return what each row's owner predicts for it without its own correction."""
        if self._inherits_turns:
            return self._replicas.predict(owners, X)
        return np.concatenate(
            [predict_uncorrected(self._nodes[owner], X[own].copy()) for owner, own in runs_of(owners)]
        )

    def stand_ins(self, owners: np.ndarray) -> np.ndarray:
        """Return for each owner one whose `predict_uncorrected` is sure to be the same as its own."""
        return self._replicas.stand_ins(owners)

    # Rows whose labels are late, scarce or absent.

    def take_turns(self, period: int, turns: Batch) -> None:
        """Have the owners predict the rows without a label, and adapt to those with one, in their order.

        This stands for the events `predict`, `inspect`, `await_labels` and `adapt`. A node without a protocol
        has no use for periods, so it gets `observe` in place of `adapt`. What is predicted for labelled rows
        means nothing.
        """
        owners, places, X, y = turns
        is_new = ~self._task.is_label(y)
        new = Batch(*(column.compress(is_new, axis=0) for column in turns))
        self._inspect(new.owners, new.X)
        if self._backlog is not None and self._begin_adapting(owners, is_new):
            # A protocol's model learns nothing until the turns are over, so it is asked about all at once.
            shared = self._replicas.ask(owners, X)
            self._uncorrected[places] = shared.predicted
            self._backlog.add(turns, shared)
            return
        self._note_uncorrected(new)
        if self._are_lone:
            self._teach_lone_nodes(turns)
        elif self._deployment.personal or not self._inherits_turns:
            self._call_turn_events(period, turns)
        elif self.has_protocol:
            self._predicted[places] = self._replicas.predict(owners, X)
        else:
            replicas = [(replica_of(self._nodes[owner]), own) for owner, own in runs_of(owners)]
            self._predicted[places] = learn_in_turns(replicas, X, y, self._task).predicted

    def _begin_adapting(self, owners: np.ndarray, is_new: np.ndarray) -> bool:
        """Do the bookkeeping of `adapt`. Return False if it would ignore a label, as a model is untaught."""
        if self._inherits_observe:
            return True
        labelled = [self._nodes[owner] for owner, _ in runs_of(owners[~is_new])]
        if not all(node._teaches_replica for node in labelled):
            return False
        for node in labelled:
            node._labels_come_by_adapt = True
        return True

    def _note_uncorrected(self, new: Batch) -> None:
        if self._deployment.personal and len(new.y):
            self._uncorrected[new.places] = self.predict_uncorrected(new.owners, new.X)

    def _inspect(self, owners: np.ndarray, X: np.ndarray) -> None:
        if self._inherits_observe:
            self._guards.inspect(owners, X)
        elif self.has_protocol and len(X):
            for owner, own in runs_of(owners):
                self._nodes[owner].inspect(X[own])

    def _teach_lone_nodes(self, turns: Batch) -> None:
        runs = [(self._nodes[owner]._correction, own) for owner, own in runs_of(turns.owners)]
        self._predicted[turns.places] = correct_in_turns(runs, turns.X, turns.y, None, self._labels_are_late)

    def _call_turn_events(self, period: int, turns: Batch) -> None:
        """Do `take_turns` by the nodes' own events. They get copies, so none can see another's rows."""
        owners, places, X, y = turns
        has_label = self._task.is_label(y)
        for _, run in runs_of(2 * owners + has_label):
            node = self._nodes[owners[run.start]]
            if not has_label[run.start]:
                self._predicted[places[run]] = _checked(node.predict(X[run].copy()), X[run], node, "predict")
                if self._labels_are_late:
                    node.await_labels(X[run].copy())
            elif self.has_protocol:
                node.adapt(X[run].copy(), y[run].copy())
            else:
                node.observe(period, X[run].copy(), y[run].copy())

    # A period's labelled rows. `observe` and then `begin_period` together stand for the event `observe`.

    def observe(self, period: int, batch: Batch, are_new: bool) -> None:
        """Teach the rows to their owners' models, unless that is left to their own `observe`.

        Rows that `are_new` also teach the corrections. Other rows have done so in `take_turns`.
        """
        if not self._inherits_observe:
            if are_new:
                self._note_uncorrected(batch)
            if self._are_lone and len(batch.y):
                self._teach_lone_nodes(batch)
            return

        self.stirred = self._guards.admit(period, batch.owners, batch.X, batch.y)
        backlog = self._backlog if are_new else None
        if held := [owner for owner in self.stirred if self._nodes[owner].guard.admitted is not None]:
            for owner in held:
                own = batch.at(slice(*np.searchsorted(batch.owners, [owner, owner + 1])))
                self._observe_held(self._nodes[owner], own, backlog)
            batch = batch.at(~np.isin(batch.owners, held))
        owners, places, X, y = batch
        count = self._nodes[0].counts_own_rows
        if len(y) and backlog is None:
            self._predicted[places] = self._replicas.observe(owners, X, y, count=count)
        elif len(y) and backlog is not None:
            shared = self._replicas.ask_then_observe(owners, X, y, count=count)
            self._uncorrected[places] = shared.predicted
            backlog.add(batch, shared)

    def _observe_held(self, node: SharingNode, own: Batch, backlog: Backlog | None) -> None:
        """Do `observe` for a node whose guard holds some rows back."""
        if not len(own.y):
            return
        shared = None if backlog is None else ask(replica_of(node), own.X, self._task)
        self._predicted[own.places] = node.learn_admitted(own.X, own.y)
        if backlog is not None and shared is not None:
            self._uncorrected[own.places] = shared.predicted
            backlog.add(own, shared)

    def begin_period(self, index: int, period: int, batch: Batch, own: slice) -> None:
        """Begin one node's period, given its `own` rows of the batch that has just been observed."""
        node = self._nodes[index]
        X, y = batch.X[own], batch.y[own]
        if self._inherits_observe:
            node.begin_period(period, X, y)
        elif not self._are_lone:
            predicted = node.observe(period, X.copy(), y.copy())
            self._predicted[batch.places[own]] = _checked(predicted, X, node, "observe")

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


def _all_inherit(kinds: Iterable[type[Node]], base: type[Node], *events: str) -> bool:
    return all(getattr(kind, event) is getattr(base, event) for kind in kinds for event in events)


def _checked(predicted: Any, X: np.ndarray, node: Node, event: str) -> Any:
    if predicted is None or len(predicted) != len(X):
        raise InputError(f"{type(node).__name__}.{event} must return one prediction for each row")
    return predicted
