"""`exact`: counts are summed up the spanning tree, and only when a part of the model is due.

How a poll travels:

1. When its last decision planned it, the root sends a `Poll` down. It names the due parts.
2. A node that hears it for the first time summarises its own counts, and passes it to its children.
3. The node adds each child's `Answer` to its summary. When all are in, it answers the one that asked it.
4. The root decides on the totals. Any update goes down, and the decision plans the next poll.

The courier repeats what the radio loses. A child that stays silent is asked again, alone, and one that is
lost is left out: the poll goes on with the subtrees that answered.

A node whose replica has news, such as a new class or rising errors, sends an `Alarm` up. The root then polls
at once for the tallies. If they bear the news out, a second poll collects the parts that it concerns.

A node gives its totals to one asker only, and keeps nothing afterwards but its own counts. So a fault can
leave rows out of one sum but never put them in twice, and a new root needs nothing from the old one.

A mote has a fixed memory, and its answers say how much *room* that gives. The root keeps the model and its
polls within the least that it has heard of, so it needs no setting of its own. It forgets the room as it
restarts, since the motes may have been given more.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from streamtree.models.decider import Plan, Room
from streamtree.models.messages import MalformedMessage, Natural, Record
from streamtree.models.summary import Summary
from streamtree.protocol.budget import wait_for_parts
from streamtree.protocol.node import Setup
from streamtree.protocol.routing.link_quality import PERFECT_COST
from streamtree.protocol.routing.neighbours import Stamp
from streamtree.protocol.routing.spanning import SpanningTree, shuffled_rank
from streamtree.protocol.sharing import SharingNode

# The root waits this far into a period, so that routes that changed as it began have settled.
_POLL_AT = 0.25
# The tag of the wait for a second poll in one period, which a model asks for when the tallies show news.
_FOLLOW_UP = "follow-up"
# Silent children are asked again after this long, then after twice as long, and at last left out.
_FIRST_PATIENCE_PERIODS = 2
_MOST_UNANSWERED_ASKS = 2
# A poll puts about this many times a node's answer on the air: headers, acknowledgements, and the update.
_POLL_COST_IN_ANSWERS = 1.5
# No mote has less. The root prunes its tree to a room, so it must not believe a smaller one.
_LEAST_ROOM = Room(leaves=4, tree_bytes=128, counting_leaves=1, poll_leaves=1, message_bytes=256)


class Poll(Record, frozen=True, tag=10):
    """Asks a child for its subtree's tallies, and for the statistics of some parts."""

    stamp: Stamp
    digest: Natural  # of the version whose parts it names
    wanted: tuple[Natural, ...] = ()  # by their places in the model's keys, which are shorter than keys


class Alarm(Record, frozen=True, tag=12):
    """Tells the parent that a node below has news. A node passes on only one alarm between two polls."""


class Outcome(IntEnum):
    """What an answer says of its subtree."""

    DONE = 0
    UNSETTLED = 1  # an election or an update was under way, so the root should not decide on these totals
    BUSY = 2  # it is still collecting, and another answer will follow


class Answer(Record, frozen=True, tag=11):
    """A subtree's totals. An answer without totals only tells the asker whether to go on waiting."""

    stamp: Stamp  # of the poll
    outcome: Outcome = Outcome.DONE
    totals: bytes = b""
    wait_periods: Natural = 0  # until every node in the subtree can afford another such poll
    room: Room | None = None  # the least among the motes that the sender has heard of


@dataclass
class _Collection:
    """The last poll that this node took part in."""

    poll: Poll
    asker: int | None  # None at the root
    totals: Summary | None  # None once it is answered or abandoned
    awaited: dict[int, int]  # each silent child, and how often it has been asked again
    ask_again_at: int
    patience_periods: int = _FIRST_PATIENCE_PERIODS
    unsettled: bool = False
    wait_periods: int = 0
    answer: Answer | None = None
    answer_was_lost: bool = False


class ExactNode(SharingNode):
    """Counts its own rows, and adds them to a poll's totals once. No row leaves it."""

    name = "exact"
    messages = Poll | Answer | Alarm
    spanning_tree: SpanningTree

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, lazy=True)
        self.spanning_tree = self._join_spanning_tree(shuffled_rank(setup.index), self._on_new_root)
        self._plan = Plan(0, tuple(self._replica.keys))
        self._collection: _Collection | None = None
        self._is_alarmed = False
        self._alarmed_parent: int | None = None
        self._affordable_at = 0
        self._room: Room | None = None

    @property
    def _is_collecting(self) -> bool:
        return self._collection is not None and self._collection.totals is not None

    def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
        collection = self._collection
        if collection is not None and collection.awaited and self.period >= collection.ask_again_at:
            self._ask_again(collection)
        if self._is_alarmed or self._has_news():
            self._raise_alarm()
        due_at = self._affordable_at if self._is_alarmed else self._plan.period
        if self.spanning_tree.is_root and self.catch_up.age >= due_at:
            self.wake_after(_POLL_AT)

    def _learn_released(self, X: np.ndarray, y: np.ndarray) -> None:
        super()._learn_released(X, y)
        if self._has_news():  # there is still time for this period's poll
            self._raise_alarm()

    def _is_quiet(self) -> bool:
        owes_alarm = self._is_alarmed and self._alarmed_parent != self.spanning_tree.parent
        return not (self._is_collecting or owes_alarm)

    def _on_timer(self, tag: Hashable) -> None:
        is_ready = not self._is_collecting and (tag == _FOLLOW_UP or self.catch_up.age >= self._affordable_at)
        if self.spanning_tree.is_root and self.spanning_tree.settled and is_ready:
            self._start_poll()

    def _hear(self, sender: int, message: Poll | Answer | Alarm) -> None:
        if isinstance(message, Poll):
            self._hear_poll(sender, message)
        elif isinstance(message, Answer):
            self._hear_answer(sender, message)
        else:
            self._raise_alarm()

    def _raise_alarm(self) -> None:
        """Tell the parent of news, unless it knows already. The root plans a poll instead."""
        parent = self.spanning_tree.parent
        if parent is not None and not (self._is_alarmed and parent == self._alarmed_parent):
            self.courier.send(Alarm(), [parent])
        elif self.spanning_tree.is_root and not self._is_alarmed and self.catch_up.age >= self._affordable_at:
            self.wake_after(_POLL_AT)
        self._is_alarmed = True
        self._alarmed_parent = parent

    # The way down.

    def _start_poll(self) -> None:
        wanted = set(self._plan.keys if self._pace.lazy else self._replica.decider.due_keys())
        if self.catch_up.age < self._plan.period:
            wanted = set()  # an alarm has brought this poll forward, and no part is due yet
        places = tuple(place for place, key in enumerate(self._replica.keys) if key in wanted)
        if self._room is not None:
            places = places[: self._room.poll_leaves]
        poll = Poll(self.spanning_tree.next_stamp(), self._replica.version.digest, places)
        self._pace = self._pace._replace(alarmed=self._is_alarmed)
        self._collect(None, poll)

    def _hear_poll(self, sender: int, poll: Poll) -> None:
        last = self._collection
        if last is not None and (last.poll, last.asker) == (poll, sender):
            self._hear_poll_again(sender, last)
            return
        has_our_version = poll.digest == self._replica.version.digest
        if has_our_version and max(poll.wanted, default=-1) >= len(self._replica.keys):
            raise MalformedMessage("the poll names a part that the model lacks")

        self.spanning_tree.hear_from_root(sender, poll.stamp)
        is_current = poll.stamp == self.spanning_tree.stamp and not self.spanning_tree.is_root
        is_new = last is None or poll.stamp > last.poll.stamp
        if not has_our_version:
            self.catch_up.send_beacon([sender])
        elif is_current and is_new:
            self._abandon_collection()
            self._collect(sender, poll)
            return
        # This node cannot take part, or has for another asker, and the sender must not wait for it.
        outcome = Outcome.DONE if self.spanning_tree.settled else Outcome.UNSETTLED
        self.courier.send(Answer(poll.stamp, outcome), [sender])

    def _hear_poll_again(self, asker: int, collection: _Collection) -> None:
        """Reply to a repeated poll: say that the answer is still to come, or resend one that was lost."""
        if collection.answer is None:
            self.courier.send(Answer(collection.poll.stamp, Outcome.BUSY), [asker])
        elif collection.answer_was_lost:
            collection.answer_was_lost = False
            self.courier.send(collection.answer, [asker])

    def _collect(self, asker: int | None, poll: Poll) -> None:
        """Start this node's part in a poll: summarise its own counts, and ask its children."""
        keys = self._replica.keys
        totals = self._replica.summarise([keys[place] for place in poll.wanted])
        self._is_alarmed = False
        children = [child for child in self.spanning_tree.children if child != asker]
        self._collection = _Collection(
            poll,
            asker,
            totals,
            awaited=dict.fromkeys(children, 0),
            ask_again_at=self.period + _FIRST_PATIENCE_PERIODS,
            unsettled=not self.spanning_tree.settled,
        )
        self.courier.send(poll, children)
        self._finish_if_complete(self._collection)

    def _ask_again(self, collection: _Collection) -> None:
        """Repeat the poll to the silent children, and leave out those that have been asked too often."""
        collection.awaited = {
            child: asks + 1 for child, asks in collection.awaited.items() if asks < _MOST_UNANSWERED_ASKS
        }
        collection.patience_periods = min(2 * collection.patience_periods, self._pace.longest_wait_periods)
        collection.ask_again_at = self.period + collection.patience_periods
        self.courier.send(collection.poll, collection.awaited)
        self._finish_if_complete(collection)

    # The way up.

    def _hear_answer(self, sender: int, answer: Answer) -> None:
        if answer.room is not None:
            if not all(least <= limit < 2**32 for least, limit in zip(_LEAST_ROOM, answer.room, strict=True)):
                raise MalformedMessage("the answer gives an impossible room")
            self._room = Room(*map(min, answer.room, self._room or answer.room))
        collection = self._collection
        if collection is None or collection.poll.stamp != answer.stamp or sender not in collection.awaited:
            return
        if answer.outcome == Outcome.BUSY:
            collection.awaited[sender] = 0
            return
        ours = collection.totals
        if answer.totals and ours is not None:
            codec = self._replica.codec
            codec.merge(ours, codec.decode(answer.totals, ours.keys, len(ours.tallies)))
        del collection.awaited[sender]
        collection.unsettled |= answer.outcome == Outcome.UNSETTLED
        collection.wait_periods = max(collection.wait_periods, answer.wait_periods)
        self._finish_if_complete(collection)

    def _finish_if_complete(self, collection: _Collection) -> None:
        """Once no child is awaited, answer the asker or, at the root, decide."""
        totals = collection.totals
        if collection.awaited or totals is None:
            return
        collection.totals = None
        if collection.asker is not None:
            self._answer(collection, collection.asker, self._replica.codec.encode(totals))
        elif not collection.unsettled:
            self._conclude(collection, totals)

    def _answer(self, collection: _Collection, asker: int, totals: bytes) -> None:
        repeats = self.courier.links.cost(asker) / PERFECT_COST
        poll_cost = _POLL_COST_IN_ANSWERS * repeats * len(totals)
        wait_periods = max(collection.wait_periods, self.budget.periods_until_next(poll_cost))
        outcome = Outcome.UNSETTLED if collection.unsettled else Outcome.DONE
        collection.answer = Answer(collection.poll.stamp, outcome, totals, wait_periods, self._room)
        self.courier.send(collection.answer, [asker])

    def _conclude(self, collection: _Collection, totals: Summary) -> None:
        """At the root, decide on a poll's totals, publish the update, and plan the next poll."""
        wait_periods = max(collection.wait_periods, self.budget.periods_until_next(0))
        self._affordable_at = self.catch_up.age + max(wait_periods, 1)
        self._pace = self._pace._replace(least_wait_periods=wait_periods)
        if self._room and (smaller := self._replica.decider.fit(self._room, self.catch_up.age)):
            self.catch_up.adopt(smaller)
            self._plan = Plan(0, ())
            return
        decision = self._decide(totals, self.catch_up.age)
        self.spanning_tree.publish(decision)
        period, keys = decision.plan
        saved_at = self.catch_up.age + wait_for_parts(wait_periods, len(totals.keys), len(keys))
        self._plan = Plan(max(period, saved_at), keys)
        # Polls that alarms bring forward must not spend what the nodes are saving for these parts.
        self._affordable_at = max(self._affordable_at, saved_at)
        if self._plan.period <= self.catch_up.age:
            self.wake_after(_POLL_AT, _FOLLOW_UP)

    # What cuts a poll short.

    def _on_lost(self, neighbour: int) -> None:
        collection = self._collection
        if collection is None:
            return
        if neighbour == collection.asker:
            collection.answer_was_lost = True
        elif collection.awaited.pop(neighbour, None) is not None:
            self._finish_if_complete(collection)

    def _on_resume(self) -> None:
        self._abandon_collection()
        if self._collection is not None:
            self._collection.answer_was_lost = True

    def _on_model_changed(self) -> None:
        self._abandon_collection()

    def _on_new_root(self) -> None:
        self._abandon_collection()
        self._collection = None
        self._is_alarmed = False
        self._plan = Plan(0, self._plan.keys)

    def _abandon_collection(self) -> None:
        """Give up the current poll, and tell the asker that its totals will be incomplete."""
        collection = self._collection
        if collection is None or collection.totals is None:
            return
        collection.totals = None
        collection.awaited = {}
        collection.unsettled = True
        if collection.asker is not None:
            self._answer(collection, collection.asker, b"")
