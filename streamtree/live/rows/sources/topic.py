"""Lines from the messages of an MQTT topic.

A message is acknowledged only when its lines are on disk, so the broker delivers again whatever a crash has
lost. It also delivers again a message whose lines were stored, if the acknowledgement never reached it. Such
a message has the duplicate flag and its old packet identifier. So the position lists the identifiers of the
latest messages, each with a checksum and the number of its lines that were taken, and those are skipped.
"""

import asyncio
import zlib
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Sequence

from streamtree._errors import InputError
from streamtree._words import counted
from streamtree.live.limits import Complaints
from streamtree.live.links.mqtt import (
    AT_LEAST_ONCE,
    MOST_MESSAGE_BYTES,
    MOST_UNACKNOWLEDGED,
    BrokerConnection,
    Message,
)
from streamtree.live.rows.signatures import TopicSigner
from streamtree.live.rows.sources.lines import MOST_LINES_A_READ, LineCutter, LineSource, Position

_MOST_WAITING_BYTES = 2 * MOST_MESSAGE_BYTES
# Serials are taken to count messages once they have risen by one so many times in a row. A large serial may
# be a time, which does that by chance, so it needs a longer run.
_LEAST_TIME_SERIAL = 10**9
_COUNTING_STEPS = {False: 2, True: 200}
_UPKEEP_BYTES = 250  # what Python keeps beside a payload, so that empty messages fill the queue too


class Topic(LineSource):
    """Subscribes to a topic whose messages hold one line or more. `signer` is None if they are not signed."""

    def __init__(
        self, broker: BrokerConnection, topic: str, signer: TopicSigner | None, counts: Counter[str]
    ) -> None:
        self.name = f"topic {topic}"
        self._broker = broker
        self._topic = topic
        self._signer = signer
        self._counts = counts
        self._complaints = Complaints()
        self._arrived = asyncio.Event()
        self._is_stopped = False
        self._waiting: deque[Message] = deque()
        self._waiting_bytes = 0
        self._overflowed_in: int | None = None  # the connection whose further messages are left to the broker
        self._open: Message | None = None  # the message whose lines are being handed out
        self._lines: deque[bytes] = deque()
        self._finished: list[Message] = []
        self._serial = -1
        self._unit_steps = 0  # how often in a row the serial has risen by one
        self._taken: OrderedDict[int, tuple[int, int]] = OrderedDict()  # by identifier: checksum and lines
        self._newly_taken: dict[int, tuple[int, int]] = {}
        broker.subscribe(topic, AT_LEAST_ONCE, self._hear)

    async def read(self) -> list[bytes] | None:
        while self._open is None and not self._waiting:
            if self._is_stopped:
                return None
            self._arrived.clear()
            await self._arrived.wait()
        lines: list[bytes] = []
        for _ in range(MOST_LINES_A_READ):
            if len(lines) == MOST_LINES_A_READ or (self._open is None and not self._waiting):
                break
            lines += self._take_lines(self._open or self._open_next(), MOST_LINES_A_READ - len(lines))
        return lines

    def stop(self) -> None:
        self._is_stopped = True
        self._arrived.set()

    def position(self) -> Position:
        return {"topic": self._topic, "serial": self._serial, "taken": list(self._taken.items())}

    def progress(self) -> Position:
        taken, self._newly_taken = self._newly_taken, {}
        return {"topic": self._topic, "serial": self._serial, "taken": list(taken.items())}

    def seek(self, positions: Sequence[Position]) -> None:
        for position in positions:
            if position.get("topic") == self._topic:
                self._broker.expects_session = True
                self._serial = position["serial"]
                for identifier, (checksum, n_lines) in position["taken"]:
                    self._note_taken(identifier, checksum, n_lines)
            elif "topic" in position:
                self._broker.forget(position["topic"])

    def receipt(self) -> Callable[[], None]:
        finished, self._finished = self._finished, []
        overflowed_in = self._overflowed_in if self._open is None and not self._waiting else None

        def acknowledge() -> None:
            self._broker.acknowledge(finished)
            if overflowed_in is not None and not self._is_stopped:
                self._broker.ask_for_redelivery(overflowed_in)

        return acknowledge

    def _hear(self, message: Message) -> None:
        if self._is_stopped:
            return
        size = len(message.payload) + _UPKEEP_BYTES
        is_full = self._waiting_bytes + size > _MOST_WAITING_BYTES
        if message.qos and (is_full or message.connection == self._overflowed_in):
            self._overflowed_in = message.connection
        elif is_full:
            self._refuse("too many are waiting, and the broker keeps none that was sent at QoS 0")
        else:
            self._waiting.append(message)
            self._waiting_bytes += size
            self._arrived.set()

    def _open_next(self) -> Message:
        """Cut the next message into lines, less those that were taken when it was delivered before."""
        message = self._open = self._waiting.popleft()
        self._waiting_bytes -= len(message.payload) + _UPKEEP_BYTES
        checksum = zlib.crc32(message.payload)
        known_checksum, n_taken = self._taken.get(message.identifier, (None, 0))
        if not (message.is_duplicate and known_checksum == checksum):
            n_taken = 0
        if message.qos:
            self._note_taken(message.identifier, checksum, n_taken)
        cutter = LineCutter()
        try:
            cutter.feed(self._text_of(message, was_begun=n_taken > 0))
        except InputError as error:
            self._refuse(str(error))
        cutter.finish()
        lines = [line for some in iter(cutter.take, []) for line in some]
        self._lines = deque(lines[n_taken:])
        return message

    def _text_of(self, message: Message, was_begun: bool) -> bytes:
        if message.size > MOST_MESSAGE_BYTES:
            raise InputError(f"it has {message.size:,} bytes, and the limit is {MOST_MESSAGE_BYTES:,}")
        if self._signer is None:
            return message.payload
        serial, text = self._signer.verified(message.payload)
        if serial <= self._serial and not was_begun:
            raise InputError(f"its serial, {serial}, is not above the last, {self._serial}")
        if serial > self._serial:
            self._note_step(serial - self._serial, is_large=serial >= _LEAST_TIME_SERIAL)
            self._serial = serial
        return text

    def _note_step(self, step: int, is_large: bool) -> None:
        """Report the messages that a jump in the serials shows to be lost."""
        if step > 1 and self._unit_steps >= _COUNTING_STEPS[is_large]:
            self._counts["row_messages_missed"] += step - 1
            self._complaints.warn(
                f"{self.name}: {counted(step - 1, 'message')} after serial {self._serial} never came. If the "
                "node was away, lengthen the broker's queue (Mosquitto's max_queued_messages)"
            )
        self._unit_steps = self._unit_steps + 1 if step == 1 else 0

    def _take_lines(self, message: Message, most: int) -> list[bytes]:
        lines = [self._lines.popleft() for _ in range(min(len(self._lines), most))]
        if message.qos:
            checksum, n_taken = self._taken[message.identifier]
            self._note_taken(message.identifier, checksum, n_taken + len(lines))
        if not self._lines:
            self._finished.append(message._replace(payload=b""))
            self._open = None
        return lines

    def _note_taken(self, identifier: int, checksum: int, n_lines: int) -> None:
        self._taken[identifier] = self._newly_taken[identifier] = (checksum, n_lines)
        self._taken.move_to_end(identifier)
        if len(self._taken) > MOST_UNACKNOWLEDGED:
            self._taken.popitem(last=False)

    def _refuse(self, cause: str) -> None:
        self._counts["row_messages_refused"] += 1
        self._complaints.warn(f"{self.name}: a message is skipped: {cause}")
