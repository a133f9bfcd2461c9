"""`exact`: counts are summed up the spanning tree, and only when a part of the model is due.

How a poll travels:

1. In the period that its last decision planned, the root sends a `Poll` down. It names the due parts.
2. A node that hears it from its parent summarises its own counts, and passes it to its children.
3. The node adds each child's `Answer` to its summary. When all are in, it answers its parent, once.
4. The root decides on the totals. Any update goes down, and the decision plans the next poll.

Nothing but its own counts stays with a node afterwards. So a fault can leave rows out of one sum but
never put them in twice, and a new root needs nothing from the old one.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamtree.protocol.model import Plan, Summary
from streamtree.protocol.node import Setup
from streamtree.protocol.sharing import SharingNode
from streamtree.protocol.spanning import SpanningMessage, SpanningTree, shuffled_rank
from streamtree.protocol.wire.messages import Record, decoder_for, encode

# The root waits this far into a period, so that an election that began with it is over.
_POLL_AT = 0.25


class Poll(Record, frozen=True, tag=10):
    """Send me your subtree's tallies, and the statistics of some parts."""

    period: int
    digest: int  # of the version whose parts it names
    wanted: tuple[int, ...] = ()  # by their places in the model's keys, which are shorter than keys


class Answer(Record, frozen=True, tag=11):
    """A subtree's totals. Without any, it only says that the parent need not wait."""

    period: int  # of the poll
    totals: bytes = b""
    unsettled: bool = False  # an election was still going on below, so rows may be missing


_decode = decoder_for(Poll | Answer | SpanningMessage)


class _HeardPoll(NamedTuple):
    period: int
    asker: int | None  # None at the root


@dataclass
class _Collection:
    """A poll that this node has passed on, and not yet answered."""

    period: int
    asker: int | None
    totals: Summary
    awaited: set[int]
    unsettled: bool


class ExactNode(SharingNode):
    """Counts its own rows, and adds them to a poll's totals once. No row leaves it."""

    name = "exact"
    spanning_tree: SpanningTree

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, lazy=True)
        self.spanning_tree = SpanningTree(self, self.catch_up, shuffled_rank(setup.index), self._on_new_root)
        self._plan = Plan(0, tuple(self._replica.keys))
        self._collection: _Collection | None = None
        self._last_poll = _HeardPoll(-1, None)

    def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
        self.spanning_tree.begin_period(self.period)
        if self.spanning_tree.is_root and self.period >= self._plan.period:
            self.wake_after(_POLL_AT)

    def wake(self, tag: Hashable) -> None:
        is_idle = self._collection is None and self.period > self._last_poll.period
        if self.spanning_tree.is_root and self.spanning_tree.settled and is_idle:
            self._start_poll()

    def receive(self, sender: int, payload: bytes) -> None:
        message = _decode(payload)
        if isinstance(message, Poll):
            self._hear_poll(sender, message, payload)
        elif isinstance(message, Answer):
            self._hear_answer(sender, message)
        else:
            self.spanning_tree.receive(sender, message, payload)

    def undelivered(self, neighbour: int) -> None:
        self.spanning_tree.undelivered(neighbour)
        if self._collection is not None:
            # A child that is gone must not hold up the others.
            self._hear_answer(neighbour, Answer(self._collection.period))

    def resume(self) -> None:
        self.spanning_tree.resume()

    # The way down.

    def _start_poll(self) -> None:
        wanted = set(self._plan.keys if self._pace.lazy else self._replica.due_keys())
        places = tuple(place for place, key in enumerate(self._replica.keys) if key in wanted)
        poll = Poll(self.period, self._replica.version.digest, places)
        self._collect(None, poll, encode(poll))

    def _hear_poll(self, sender: int, poll: Poll, payload: bytes) -> None:
        if (poll.period, sender) == self._last_poll:
            return  # a duplicate
        if sender != self.spanning_tree.parent:
            self.spanning_tree.announce([sender])
        elif poll.digest != self._replica.version.digest:
            self.catch_up.send_beacon([sender])
        elif poll.period > self._last_poll.period:
            self._abandon_collection()
            self._collect(sender, poll, payload)
            return
        # This node cannot take part, and the sender must not wait for it.
        self._tell(Answer(poll.period, unsettled=not self.spanning_tree.settled), [sender])

    def _collect(self, asker: int | None, poll: Poll, payload: bytes) -> None:
        self._last_poll = _HeardPoll(poll.period, asker)
        keys = self._replica.keys
        self._collection = _Collection(
            poll.period,
            asker,
            totals=self._replica.summarise([keys[place] for place in poll.wanted]),
            awaited=set(self.spanning_tree.children),
            unsettled=not self.spanning_tree.settled,
        )
        self.spanning_tree.pass_down(payload)
        self._finish_if_complete(self._collection)

    # The way up.

    def _hear_answer(self, sender: int, answer: Answer) -> None:
        collection = self._collection
        if collection is None or collection.period != answer.period or sender not in collection.awaited:
            return
        collection.awaited.remove(sender)
        collection.unsettled |= answer.unsettled
        if answer.totals:
            ours = collection.totals
            theirs = self._replica.decode_counts(answer.totals, ours.keys, len(ours.tallies))
            self._replica.merge(ours, theirs)
        self._finish_if_complete(collection)

    def _finish_if_complete(self, collection: _Collection) -> None:
        if collection.awaited:
            return
        self._collection = None
        if collection.asker is not None:
            totals = self._replica.encode_counts(collection.totals)
            self._tell(Answer(collection.period, totals, collection.unsettled), [collection.asker])
        elif not collection.unsettled:
            decision = self._decide(collection.totals, collection.period)
            self.spanning_tree.publish(decision)
            self._plan = decision.plan

    # What cuts a poll short.

    def _on_model_changed(self) -> None:
        self._abandon_collection()

    def _on_new_root(self) -> None:
        self._collection = None
        self._plan = Plan(self.period, self._plan.keys)

    def _abandon_collection(self) -> None:
        collection = self._collection
        if collection is not None and collection.asker is not None:
            self._tell(Answer(collection.period, unsettled=True), [collection.asker])
        self._collection = None
