"""Messages about the fleet itself: asking for the nodes' status, and pausing growth during a change.

Nothing is sent unless someone asks, or the fleet is being changed.

**Status.** A `Question` is flooded: each node passes it to its other neighbours the first time that it hears
it. Each node's `Answer` goes back along the way that the question came. So a survey costs at most two short
messages for each link, and one answer for each hop of each node. The operator at a broker asks every node
directly, and then nothing is passed on.

**Pauses.** While a new category or class is rolled out, nodes on the old and the new file cannot share. If
both groups went on splitting, one group's splits would be thrown away when they met again. So a node that
borders the other group floods a `Pause`, during which rows are predicted and counted, but nothing is decided.
"""

import asyncio
import secrets
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec

from streamtree.live.fleet.fleet import OPERATOR, Fleet
from streamtree.live.links.stack import LinkStack
from streamtree.protocol import Send

Status = dict[str, Any]

# A node that has not answered in this time, and so many round trips, counts as silent.
_LEAST_PATIENCE_S = 2.0
_PATIENCE_ROUND_TRIPS = 20
_MOST_PATIENCE_S = 20.0
_MOST_REMEMBERED_QUESTIONS = 256
_PAUSE_PERIODS = 10
# A change that is never finished must not stop the learning for ever. The longer of these ends the pause.
_MOST_PAUSE_S = 600
_MOST_PAUSE_PERIODS = 60
_WIDENED_TERMS = {"categories", "classes", "ranges"}


class Question(msgspec.Struct, array_like=True, tag=0):
    """Asks for the status. If `is_for_all`, the recipient passes it on."""

    serial: int
    is_for_all: bool


class Answer(msgspec.Struct, array_like=True, tag=1):
    """One node's status, on its way to whoever asked."""

    serial: int
    node: str
    status: Status


class Ping(msgspec.Struct, array_like=True, tag=2):
    """Asks for nothing but the acknowledgement that every message gets."""


class Pause(msgspec.Struct, array_like=True, tag=3):
    """Asks that nothing be decided for this long."""

    seconds: float


class Control:
    """One node's end of these messages. `own_status` returns what the node answers."""

    def __init__(self, fleet: Fleet, links: LinkStack, own_status: Callable[[], Status]) -> None:
        self._fleet = fleet
        self._links = links
        self._own_status = own_status
        self._now = asyncio.get_running_loop().time
        self._asker_of: OrderedDict[int, int | None] = OrderedDict()  # by serial; None is this node
        self._answers: dict[int, dict[str, Status]] = {}  # to this node's own open questions
        self._paused_until_s = 0.0
        self._borders_since_s: float | None = None
        links.control.on_message = self._hear

    async def survey(self, is_for_all: bool = True) -> dict[str, Status]:
        """Return, by name, the status of the other nodes that answer in time."""
        question = Question(secrets.randbits(32), is_for_all)
        self._remember(question.serial, None)
        answers = self._answers[question.serial] = {}
        # The operator is no node, so it waits for one answer more.
        names = {name for number, name in self._fleet.name_of.items() if number not in self._fleet.motes}
        try:
            self._send(question, self._links.sealed)
            await self._wait_until(lambda: len(names - answers.keys()) <= is_for_all)
        finally:
            del self._answers[question.serial]
        return answers

    async def silent_neighbours(self) -> list[int]:
        """Return the neighbours that do not answer now. A protocol may leave a sound link idle for long."""
        began_s = self._now()

        def unheard() -> list[int]:
            most_s = self._now() - began_s
            silences_s = {number: self._links.silence_s(number) for number in self._links.neighbours}
            return [number for number, found_s in silences_s.items() if found_s is None or found_s > most_s]

        self._send(Ping(), self._links.sealed)
        self._links.serial.ping()
        await self._wait_until(lambda: not unheard())
        return unheard()

    @property
    def is_paused(self) -> bool:
        return self._now() < self._paused_until_s

    def begin_period(self) -> None:
        """Start or prolong a pause, if a neighbour has other categories or classes and is otherwise alike."""
        period_s = self._fleet.file.period_s
        differences = map(set, self._links.other_terms.values())
        if not any(terms - {"ranges"} and terms <= _WIDENED_TERMS for terms in differences):
            self._borders_since_s = None
            return
        self._borders_since_s = self._borders_since_s or self._now()
        if self._now() - self._borders_since_s < max(_MOST_PAUSE_S, _MOST_PAUSE_PERIODS * period_s):
            self._pause(_PAUSE_PERIODS * period_s, sender=None)

    def _pause(self, seconds: float, sender: int | None) -> None:
        period_s = self._fleet.file.period_s
        seconds = min(seconds, _PAUSE_PERIODS * period_s)
        # An echo of a pause adds less than this, so it goes no further.
        if self._now() + seconds > self._paused_until_s + 2 * period_s:
            self._paused_until_s = self._now() + seconds
            self._send(Pause(seconds), self._others(sender))

    def _hear(self, sender: int, payload: bytes) -> None:
        message = None
        # A later release may have more kinds of message.
        with suppress(msgspec.DecodeError, RecursionError):
            message = msgspec.msgpack.decode(payload, type=Question | Answer | Ping | Pause)
        if isinstance(message, Pause):
            self._pause(message.seconds, sender)
        elif isinstance(message, Question) and message.serial not in self._asker_of:
            self._remember(message.serial, sender)
            status = self._own_status()
            self._send(Answer(message.serial, status["node"], status), [sender])
            if message.is_for_all and sender != OPERATOR:
                self._send(message, self._others(sender))
        elif isinstance(message, Answer):
            if message.serial in self._answers:
                self._answers[message.serial][message.node] = message.status
            elif (asker := self._asker_of.get(message.serial)) not in (None, sender):
                self._send(message, [asker])

    def _remember(self, serial: int, asker: int | None) -> None:
        self._asker_of[serial] = asker
        if len(self._asker_of) > _MOST_REMEMBERED_QUESTIONS:
            self._asker_of.popitem(last=False)

    def _others(self, sender: int | None) -> list[int]:
        return [number for number in self._links.sealed if number != sender]

    def _send(self, message: msgspec.Struct, to: Iterable[Any]) -> None:
        self._links.control.send(Send(msgspec.msgpack.encode(message), tuple(to)))

    async def _wait_until(self, is_done: Callable[[], bool]) -> None:
        began_s = self._now()
        while not is_done() and self._now() - began_s < self._patience_s():
            await asyncio.sleep(0.01)

    def _patience_s(self) -> float:
        round_trip_s = max(link.longest_round_trip_s() for link in (self._links, self._links.control))
        return min(_LEAST_PATIENCE_S + _PATIENCE_ROUND_TRIPS * round_trip_s, _MOST_PATIENCE_S)
