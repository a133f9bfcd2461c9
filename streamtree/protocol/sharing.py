"""What the protocols have in common whose nodes keep one model between them."""

from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial
from typing import Any, ClassVar, get_args

import numpy as np

from streamtree.models.decider import Decision, Pace
from streamtree.models.messages import MalformedMessage
from streamtree.models.summary import Summary
from streamtree.protocol.budget import Budget
from streamtree.protocol.catch_up import CatchUp, CatchUpMessage
from streamtree.protocol.node import LinkReport, Node, Setup
from streamtree.protocol.routing.courier import Courier, Retry
from streamtree.protocol.routing.spanning import SpanningMessage, SpanningTimer, SpanningTree


@cache
def _kinds_in(union: Any) -> frozenset[type]:
    """Looking a message's type up in these is far quicker than `isinstance` with a union of records."""
    return frozenset(get_args(union) or [union])


_CATCH_UP_KINDS = _kinds_in(CatchUpMessage)
_SPANNING_KINDS = _kinds_in(SpanningMessage)


class SharingNode(Node):
    """A node whose replica changes only by decisions on the whole network's rows.

    It holds a courier, its catching up, its budget and, if its protocol has a root, its place in a spanning
    tree. It passes each event to whichever of those it concerns, and the rest to the protocol's hooks.
    A payload that makes no sense is counted in `payloads_dropped`, and changes nothing else.
    """

    # The union of the protocol's own messages.
    messages: ClassVar[Any]
    # Whether rows are counted where they are observed. If not, they travel to be counted.
    counts_own_rows: ClassVar[bool] = True
    # Whether the deployment must declare what each sensor can read.
    needs_ranges: ClassVar[bool] = False
    # About so many summaries of a young model are held by all nodes at once.
    summaries_held: ClassVar[int] = 0

    def __init__(self, setup: Setup, lazy: bool) -> None:
        super().__init__(setup)
        self._teaches_replica = True
        # Periods since this node's first, whatever number its host gave that one.
        self.period = -1
        self.hosts_period: int | None = None
        self._neighbours = frozenset(setup.neighbours)
        self._own_kinds = _kinds_in(self.messages)
        self.courier = Courier(self, self.messages | CatchUpMessage | SpanningMessage, self._lose)
        self.catch_up = CatchUp(self, self.courier, self._on_model_changed)
        self.budget = Budget(setup.deployment.budget)
        self.spanning_tree: SpanningTree | None = None
        # Laziness saves only messages, so a node without neighbours checks as a central learner does.
        self._pace = Pace(lazy and bool(setup.neighbours), setup.deployment._heartbeat_periods)

    # Events.

    def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        X, y = self._deployment._checked_rows(X, y)
        predicted = self._corrected(X, y, partial(self._replica.observe, count=self.counts_own_rows))
        self.begin_period(period, X, y)
        return predicted

    def begin_period(self, period: int, X: np.ndarray, y: np.ndarray) -> None:
        """The rest of `observe`, once the replica has had the rows."""
        self.period += 1 if self.hosts_period is None else max(period - self.hosts_period, 1)
        self.hosts_period = period
        self.courier.begin_period()
        self.catch_up.begin_period(self.period)
        if self.spanning_tree is not None:
            self.spanning_tree.begin_period(self.period)
        self._begin_period(X, y)

    def quiet_periods(self) -> int:
        """Just after `begin_period`: for how many more it will only note the period, if no event comes first.

        A host may leave those calls out, if it makes the latest of them before it reports any event.
        """
        if self.spanning_tree is None or not self._is_quiet() or not self.courier.is_quiet:
            return 0
        return self.spanning_tree.quiet_periods()

    def receive(self, sender: int, payload: bytes) -> None:
        try:
            if sender not in self._neighbours:
                raise MalformedMessage(f"{sender} is no neighbour")
            message = self.courier.receive(sender, payload)
            if type(message) in self._own_kinds:
                self._hear(sender, message)
            elif type(message) in _CATCH_UP_KINDS:
                self._hear_of_version(sender, message)
            elif type(message) in _SPANNING_KINDS and self.spanning_tree is not None:
                self.spanning_tree.receive(sender, message)
        except MalformedMessage:
            self.payloads_dropped += 1

    def wake(self, tag: Hashable) -> None:
        if isinstance(tag, Retry):
            self.courier.wake(tag)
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
        if self.spanning_tree is not None:
            self.spanning_tree.resume()
        self._on_resume()

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"age": self.catch_up.age}

    def _load_state(self, state: Mapping[str, Any]) -> None:
        super()._load_state(state)
        self.catch_up.hear_age(state["age"])

    def _lose(self, neighbour: int) -> None:
        if self.spanning_tree is not None:
            self.spanning_tree.neighbour_lost(neighbour)
        self._on_lost(neighbour)

    # What a protocol adds.

    def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
        """The replica has just observed these rows."""
        raise NotImplementedError

    def _is_quiet(self) -> bool:
        """Whether `_begin_period` does nothing at a node that is not the root, until some event comes."""
        return False

    def _hear(self, sender: int, message: Any) -> None:
        """One of the protocol's own `messages` has come."""
        raise NotImplementedError

    def _hear_of_version(self, sender: int, message: CatchUpMessage) -> None:
        self.catch_up.receive(sender, message)

    def _on_timer(self, tag: Hashable) -> None:
        """One of the protocol's own waits is over."""

    def _on_lost(self, neighbour: int) -> None:
        """What was on its way to a neighbour has been given up."""

    def _on_model_changed(self) -> None:
        """A neighbour's update or snapshot has come. Drop whatever spoke of the old parts."""

    def _on_resume(self) -> None:
        """The node is on again, and its waits are gone."""

    # What a protocol may call.

    def _join_spanning_tree(self, rank: int, on_new_root: Callable[[], None] = lambda: None) -> SpanningTree:
        """The node of the lowest rank becomes the root."""
        return SpanningTree(self, self.courier, self.catch_up, rank, on_new_root)

    def _has_news(self) -> bool:
        """Return whether the replica raises an alarm, which asks for a collection before the planned one."""
        alarm = self._replica.alarm
        return alarm is not None and alarm.take(self.setup.n_nodes)

    def _decide(self, totals: Summary, age: int) -> Decision:
        return self._replica.decider.decide(totals, age, self._pace)
