"""`exact`: integer counts are summed up the spanning tree, and only when a leaf is due.

A poll goes down and each node answers once, with its subtree's totals. Nothing but its own counts
stays with a node afterwards, so a fault can leave rows out of one sum but never put them in twice,
and a new root needs nothing from the old one.
"""

from dataclasses import dataclass

import numpy as np

from streamtree.protocol.grower import FIRST_PLAN, Plan
from streamtree.protocol.messages import Answer, Beacon, Message, Poll, encode
from streamtree.protocol.node import Setup
from streamtree.protocol.spanning import SpanningNode, shuffled_rank
from streamtree.protocol.sums import Sums, add_sums

# The root waits this far into a period, so that an election that began with it is over.
_POLL_AT = 0.25


@dataclass
class _Collection:
    period: int
    asker: int | None
    keys: list[int]
    sums: Sums
    waiting: set[int]
    unsettled: bool


class ExactNode(SpanningNode):
    name = "exact"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, lazy=True, rank=shuffled_rank(setup.index))
        self._plan = FIRST_PLAN
        self._collection: _Collection | None = None
        self._last_poll: tuple[int, int | None] = (-1, None)  # its period, and who passed it on

    def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
        super()._begin_period(X, y)
        if self.is_root and self.period >= self._plan.period:
            self.wake_after(_POLL_AT, ("_poll",))

    def _poll(self) -> None:
        if self.is_root and self.settled and self._collection is None and self.period > self._last_poll[0]:
            wanted = set(self._plan.keys if self.lazy else self._ripe_here())
            places = tuple(at for at, key in enumerate(self.replica.leaf_keys) if key in wanted)
            poll = Poll(self.period, self.replica.version.digest, places)
            self._collect(None, poll, encode(poll))

    def _handle(self, sender: int, message: Message, payload: bytes) -> None:
        if type(message) is Poll:
            self._hear_poll(sender, message, payload)
        elif type(message) is Answer:
            self._hear_answer(sender, message)
        else:
            super()._handle(sender, message, payload)

    def _hear_poll(self, sender: int, poll: Poll, payload: bytes) -> None:
        if (poll.period, sender) == self._last_poll:
            return
        if sender != self.parent:
            self._tell(self._announcement(), [sender])
        elif poll.digest != self.replica.version.digest:
            self._tell(Beacon(self.replica.version), [sender])
        elif poll.period > self._last_poll[0]:
            self._abandon()
            self._collect(sender, poll, payload)
            return
        self._tell(Answer(poll.period, unsettled=not self.settled), [sender])

    def _collect(self, asker: int | None, poll: Poll, payload: bytes) -> None:
        self._last_poll = poll.period, asker
        keys = list(map(self.replica.leaf_keys.__getitem__, poll.wanted))
        sums = self.replica.take_sums(keys)
        self._collection = _Collection(poll.period, asker, keys, sums, set(self.children), not self.settled)
        self._pass_down(payload)
        self._finish_if_complete(self._collection)

    def _hear_answer(self, sender: int, answer: Answer) -> None:
        collection = self._collection
        if collection is None or collection.period != answer.period or sender not in collection.waiting:
            return
        collection.waiting.remove(sender)
        collection.unsettled |= answer.unsettled
        if answer.sums:
            shape = len(collection.sums.tallies), len(collection.keys)
            theirs = self._deployment.counts.decode_counts(answer.sums, *shape)
            add_sums(self._deployment.layout, *collection.sums, *theirs, 1.0)
        self._finish_if_complete(collection)

    def _finish_if_complete(self, collection: _Collection) -> None:
        if collection.waiting:
            return
        self._collection = None
        if collection.asker is not None:
            sums = self._deployment.counts.encode_counts(collection.sums)
            self._tell(Answer(collection.period, sums, collection.unsettled), [collection.asker])
        elif not collection.unsettled:
            decision = self._decide(collection.keys, collection.sums, collection.period)
            self._publish(decision)
            self._plan = decision.plan

    def undelivered(self, neighbour: int) -> None:
        super().undelivered(neighbour)
        if self._collection is not None:
            self._hear_answer(neighbour, Answer(self._collection.period))

    def _abandon(self) -> None:
        if self._collection is not None and self._collection.asker is not None:
            self._tell(Answer(self._collection.period, unsettled=True), [self._collection.asker])
        self._collection = None

    def _tree_replaced(self) -> None:
        self._abandon()

    def _routes_changed(self) -> None:
        self._collection, self._plan = None, Plan(self.period, self._plan.keys)
