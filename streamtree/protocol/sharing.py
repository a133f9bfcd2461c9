"""The base class of the protocols whose nodes keep one model between them."""

import sys
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any, ClassVar, get_args

import numpy as np

from streamtree.models.decider import Decision, Pace, Plan
from streamtree.models.messages import MalformedMessage, Update
from streamtree.models.summary import Summary
from streamtree.protocol.budget import Budget
from streamtree.protocol.catch_up import Beacon, CatchUp, CatchUpMessage
from streamtree.protocol.node import LinkReport, Setup
from streamtree.protocol.routing.courier import Courier, Retry
from streamtree.protocol.routing.spanning import SpanningMessage, SpanningTimer, SpanningTree
from streamtree.protocol.sensors.guard import FIRST_VERDICT_PERIODS, GuardTimer, Profiles
from streamtree.protocol.sensors.guarded import GuardedNode


@cache
def _kinds_in(union: Any) -> frozenset[type]:
    """Return the types in a union. A set lookup is far quicker than `isinstance` with a union of records."""
    return frozenset(get_args(union) or [union])


_CATCH_UP_KINDS = _kinds_in(CatchUpMessage)
_SPANNING_KINDS = _kinds_in(SpanningMessage)
# The tag of the wait with which a protocol without a root begins its first period.
_FIRST_PERIOD = "first period"


class SharingNode(GuardedNode):
    """A node whose replica changes only by decisions on the whole network's rows.

    Besides its `Guard`, it has four helpers:
    a `Courier` that delivers messages, a `CatchUp` that fetches newer versions, a
    `Budget`, and, if the protocol has a root, a `SpanningTree`. It passes each event to the helper that it
    concerns, and the others to the hooks that a protocol overrides. A malformed payload is counted in
    `payloads_dropped`, and changes nothing else.
    """

    # The union of the protocol's own messages.
    messages: ClassVar[Any]
    # Whether rows are counted where they are observed. If not, they are sent to the node that counts them.
    counts_own_rows: ClassVar[bool] = True
    # Whether the deployment must declare what each sensor can read.
    needs_ranges: ClassVar[bool] = False
    # About how many summaries each node holds at once, for the estimate of a simulation's memory.
    summaries_held: ClassVar[int] = 0

    def __init__(self, setup: Setup, lazy: bool) -> None:
        super().__init__(setup)
        self._teaches_replica = True
        # Periods since this node's first, whatever number its host gave that one.
        self.period = -1
        self.hosts_period: int | None = None
        # Whether it has heard more than a beacon, which a node sends before it has begun any period.
        self.has_working_neighbour = False
        # A host sets this while nodes cannot all reach each other, so that no two groups split differently.
        self.is_paused = False
        self._neighbours = frozenset(setup.neighbours)
        self._own_kinds = _kinds_in(self.messages)
        self.courier = Courier(self, self.messages | CatchUpMessage | SpanningMessage | Profiles, self._lose)
        self.catch_up = CatchUp(self, self.courier, self._on_model_changed)
        self.budget = Budget(setup.deployment.budget)
        self.spanning_tree: SpanningTree | None = None
        # Being lazy only saves messages, so a node without neighbours checks as often as a single tree does.
        self._pace = Pace(lazy and bool(setup.neighbours), setup.deployment._heartbeat_periods)

    # Events.

    def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        X, y = self._deployment._checked_rows(X, y)
        self.guard.admit(period, X, y)
        predicted = self.learn_admitted(X, y)
        self.begin_period(period, X, y)
        return predicted

    def begin_period(self, period: int, X: np.ndarray, y: np.ndarray) -> None:
        """Do the part of `observe` that follows the learning: advance the period, and run the protocol."""
        self.period += 1 if self.hosts_period is None else max(period - self.hosts_period, 1)
        self.hosts_period = period
        self.courier.begin_period()
        self.catch_up.begin_period(self.period)
        if self.spanning_tree is not None:
            self.spanning_tree.begin_period(self.period)
        X, y = self.guard.admitted_of(X, y)
        self.guard.begin_period()
        if self.period == 0 and self.guard.is_on and self.spanning_tree is None:
            # With no election to wait for, the protocol would collect before any guard has admitted a row.
            self._first_rows = X.copy(), y.copy()
            self.wake_after(FIRST_VERDICT_PERIODS, _FIRST_PERIOD)
        else:
            self._begin_period(X, y)

    def quiet_periods(self) -> int:
        """Return how many upcoming `begin_period` calls the host may skip, if no event comes.

        If one does, the host must make the latest skipped call before it reports the event.
        """
        if self.spanning_tree is None or not (
            self._is_quiet() and self.courier.is_quiet and self.guard.is_quiet
        ):
            return 0
        return self.spanning_tree.quiet_periods()

    def quiet_rows(self) -> int:
        """Return the number of new labelled rows that ends the `quiet_periods`, as they could hold news."""
        alarm = self._replica.alarm
        return sys.maxsize if alarm is None else getattr(alarm, "calm_rows", 0)

    def receive(self, sender: int, payload: bytes) -> None:
        try:
            if sender not in self._neighbours:
                raise MalformedMessage(f"{sender} is no neighbour")
            message = self.courier.receive(sender, payload)
            self.has_working_neighbour |= type(message) is not Beacon
            if type(message) in self._own_kinds:
                self._hear(sender, message)
            elif type(message) in _CATCH_UP_KINDS:
                self._hear_of_version(sender, message)
            elif type(message) in _SPANNING_KINDS and self.spanning_tree is not None:
                self.spanning_tree.receive(sender, message)
            elif type(message) is Profiles:
                self.guard.receive(message)
        except MalformedMessage:
            self.payloads_dropped += 1

    def wake(self, tag: Hashable) -> None:
        if isinstance(tag, Retry):
            self.courier.wake(tag)
        elif isinstance(tag, GuardTimer):
            self.guard.wake(tag)
        elif tag == _FIRST_PERIOD:
            self._begin_period(*self._first_rows)
        elif isinstance(tag, SpanningTimer) and self.spanning_tree is not None:
            self.spanning_tree.wake(tag)
        else:
            self._on_timer(tag)

    def link_report(self, report: LinkReport) -> None:
        self.courier.link_report(report)
        if self.spanning_tree is not None:
            self.spanning_tree.link_changed()

    def undelivered(self, neighbour: int) -> None:
        self.courier.undelivered(neighbour)

    def bytes_report(self, sent_bytes: int) -> None:
        self.budget.settle(sent_bytes)

    def resume(self) -> None:
        self.courier.resume()
        self.guard.resume()
        if self.spanning_tree is not None:
            self.spanning_tree.resume()
        self._on_resume()

    def ask_for_model(self) -> bool:
        """Ask the neighbours for the model, if this node has none. Return whether it asked.

        A host calls this as it switches the node on, and then holds its first rows back for a short while.
        """
        if self._replica.version.revision or not self._neighbours:
            return False
        self.courier.probe(Beacon(self._replica.version), self.setup.neighbours)
        return True

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"age": self.catch_up.age}

    def _load_state(self, state: Mapping[str, Any]) -> None:
        super()._load_state(state)
        self.catch_up.hear_age(state["age"])

    def _teach(self, X: np.ndarray, y: np.ndarray, has_adapted: bool = False) -> np.ndarray:
        return self._replica.observe(X, y, count=self.counts_own_rows, adapt=not has_adapted)

    def _broadcast_profiles(self, message: Profiles) -> None:
        self.courier.broadcast(message)

    def _lose(self, neighbour: int) -> None:
        """Tell the spanning tree and the protocol that the courier has given up on a neighbour."""
        if self.spanning_tree is not None:
            self.spanning_tree.neighbour_lost(neighbour)
        self._on_lost(neighbour)

    # What a protocol adds.

    def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
        """Do the protocol's work for a new period. The replica has just observed these rows."""
        raise NotImplementedError

    def _is_quiet(self) -> bool:
        """Return whether `_begin_period` would do nothing at a non-root node until some event comes."""
        return False

    def _hear(self, sender: int, message: Any) -> None:
        """Handle one of the protocol's own `messages`."""
        raise NotImplementedError

    def _hear_of_version(self, sender: int, message: CatchUpMessage) -> None:
        """Handle a message about versions of the model."""
        self.catch_up.receive(sender, message)

    def _on_timer(self, tag: Hashable) -> None:
        """Handle the end of one of the protocol's own waits."""

    def _on_lost(self, neighbour: int) -> None:
        """Handle the loss of a neighbour. The messages that were queued for it have been dropped."""

    def _on_model_changed(self) -> None:
        """Drop anything that refers to the old parts, as a neighbour's update or snapshot was applied."""

    def _on_resume(self) -> None:
        """Handle being switched on again. All waits are gone."""

    # What a protocol may call.

    def _join_spanning_tree(self, rank: int, on_new_root: Callable[[], None] = lambda: None) -> SpanningTree:
        """Return this node's view of a spanning tree, whose root will be the node with the lowest rank."""
        return SpanningTree(self, self.courier, self.catch_up, rank, on_new_root)

    def _has_news(self) -> bool:
        """Return whether the replica raises an alarm, which asks for a collection before the planned one."""
        alarm = self._replica.alarm
        return alarm is not None and alarm.take(self.setup.n_nodes)

    def _decide(self, totals: Summary, age: int) -> Decision:
        """Return the model's decision on the network's totals, at the pace that this protocol can afford."""
        if self.is_paused:
            return Decision(Update.of(self._replica.version, age, 0, ()), {}, Plan(age + 2, ()))
        return self._replica.decider.decide(totals, age, self._pace)
