"""Where lines come from: a pipe, a file that grows, or a topic.

A source's `position` stands just after the last line that it handed out. It is saved with the counts that
those lines made, so after a restart the two agree, and no line is counted twice.
"""

import asyncio
import hashlib
import logging
import os
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamtree._errors import InputError
from streamtree.live.limits import Complaints
from streamtree.live.rows.descriptors import until_readable
from streamtree.live.rows.signatures import TopicSigner

MOST_LINE_BYTES = 2**18
# A batch is predicted before any of it is learned, and messages wait for it, so it is small.
BATCH_LINES = 32

_READ_BYTES = 2**16
_POLL_S = 0.02
_MOST_WAITING_BYTES = 16 * 2**20
# So many bytes before the position tell whether a file is still the one that was read.
_MARK_BYTES = 1_024

_log = logging.getLogger("streamtree")


class LineSource(ABC):
    """Lines of bytes. Of one that is longer than `MOST_LINE_BYTES`, only a little more than that is kept."""

    name: str

    @abstractmethod
    async def read(self) -> list[bytes]:
        """Wait for some lines, and return at most `BATCH_LINES`. An empty list is the end."""

    def position(self) -> dict[str, Any]:
        return {}

    def seek(self, position: Mapping[str, Any]) -> None:  # noqa: B027 (a pipe cannot go back)
        """Go on from a saved position, which may be that of another source."""

    def close(self) -> None:  # noqa: B027
        pass


class _Cutter:
    """Cuts bytes into lines, and counts the bytes of those that have been taken."""

    def __init__(self, taken_bytes: int = 0) -> None:
        self.taken_bytes = taken_bytes
        self._lines: deque[tuple[bytes, int]] = deque()  # each with its length in the source
        self._partial = b""
        self._partial_bytes = 0

    def feed(self, chunk: bytes) -> None:
        for piece in chunk.splitlines(keepends=True):
            self._partial = (self._partial + piece)[: MOST_LINE_BYTES + 1]
            self._partial_bytes += len(piece)
            if piece.endswith((b"\n", b"\r")):
                self.end_line()

    def end_line(self) -> None:
        if self._partial_bytes:
            self._lines.append((self._partial, self._partial_bytes))
        self._partial = b""
        self._partial_bytes = 0

    def take(self) -> list[bytes]:
        batch = [self._lines.popleft() for _ in range(min(len(self._lines), BATCH_LINES))]
        self.taken_bytes += sum(length for _, length in batch)
        return [line for line, _ in batch]


class Pipe(LineSource):
    """Standard input, or a named pipe. What was read from it cannot be read again."""

    def __init__(self, descriptor: int, name: str) -> None:
        self.name = name
        self._descriptor = descriptor
        self._cutter = _Cutter()

    async def read(self) -> list[bytes]:
        while not (lines := self._cutter.take()):
            await until_readable(self._descriptor)
            if not (chunk := os.read(self._descriptor, _READ_BYTES)):
                self._cutter.end_line()
                return self._cutter.take()
            self._cutter.feed(chunk)
        return lines


class GrowingFile(LineSource):
    """A file that is appended to, followed as `tail -F` does. A line counts once it has its end.

    The file may not exist yet, and may be rotated or emptied. `path` is None for redirected standard input.
    """

    def __init__(self, path: Path | None, descriptor: int | None = None) -> None:
        self.name = "standard input" if path is None else str(path)
        self._path = path
        self._descriptor = descriptor
        self._restart()
        if path is not None and not self._open(path):
            _log.warning("%s does not exist yet; waiting for it", path)

    async def read(self) -> list[bytes]:
        while not (lines := self._cutter.take()):
            if not self._read_more():
                await asyncio.sleep(_POLL_S)
        return lines

    def position(self) -> dict[str, Any]:
        offset = self._cutter.taken_bytes
        return {"offset": offset, "mark": _digest(self._bytes_before(offset))}

    def seek(self, position: Mapping[str, Any]) -> None:
        if not position.get("offset"):
            return
        if _digest(self._bytes_before(position["offset"])) != position["mark"]:
            _log.info("%s is not the file that was read before, so it is read from its start", self.name)
            return
        self._restart(position["offset"])

    def close(self) -> None:
        if self._path is not None and self._descriptor is not None:
            os.close(self._descriptor)

    def _restart(self, offset: int = 0) -> None:
        self._cutter = _Cutter(offset)
        self._read_bytes = offset
        self._last_read = self._bytes_before(offset)

    def _open(self, path: Path) -> bool:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        self.close()
        self._descriptor = descriptor
        self._restart()
        return True

    def _read_more(self) -> bool:
        """Returns whether it is worth trying again at once."""
        if self._descriptor is not None:
            if self._bytes_before(self._read_bytes) != self._last_read:
                _log.info("%s was emptied or rewritten, so it is read from its start", self.name)
                self._restart()
            if chunk := os.pread(self._descriptor, _READ_BYTES, self._read_bytes):
                self._read_bytes += len(chunk)
                self._last_read = (self._last_read + chunk)[-_MARK_BYTES:]
                self._cutter.feed(chunk)
                return True
        return self._path is not None and self._is_replaced(self._path) and self._open(self._path)

    def _is_replaced(self, path: Path) -> bool:
        try:
            return self._descriptor is None or not os.path.samestat(path.stat(), os.fstat(self._descriptor))
        except FileNotFoundError:
            return False

    def _bytes_before(self, offset: int) -> bytes:
        length = min(offset, _MARK_BYTES)
        return b"" if self._descriptor is None else os.pread(self._descriptor, length, offset - length)


class Topic(LineSource):
    """The messages of an MQTT topic, each of one line or more. `signer` is None if they are not signed."""

    def __init__(self, topic: str, signer: TopicSigner | None, counts: Counter[str]) -> None:
        self.name = f"topic {topic}"
        self._topic = topic
        self._signer = signer
        self._counts = counts
        self._complaints = Complaints()
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._waiting_bytes = 0
        self._arrived = asyncio.Event()
        self._cutter = _Cutter()
        self._last_heard = -1  # serials
        self._last_begun = -1

    def hear(self, payload: bytes) -> None:
        serial = -1
        try:
            if self._signer is not None:
                serial, payload = self._signer.verified(payload)
                if serial <= self._last_heard:
                    raise InputError(f"its serial, {serial}, is not above the last, {self._last_heard}")
            if self._waiting_bytes + _cost_bytes(payload) > _MOST_WAITING_BYTES:
                raise InputError("too many are waiting")
        except InputError as error:
            self._counts["row_messages_refused"] += 1
            self._complaints.warn(f"{self.name}: a message is skipped: {error}")
            return
        self._last_heard = max(serial, self._last_heard)
        self._waiting.append((serial, payload))
        self._waiting_bytes += _cost_bytes(payload)
        self._arrived.set()

    async def read(self) -> list[bytes]:
        while not (lines := self._cutter.take()):
            if not self._waiting:
                self._arrived.clear()
                await self._arrived.wait()
            serial, payload = self._waiting.popleft()
            self._waiting_bytes -= _cost_bytes(payload)
            self._last_begun = max(serial, self._last_begun)
            self._cutter.feed(payload)
            self._cutter.end_line()
        return lines

    def position(self) -> dict[str, Any]:
        return {"topic": self._topic, "serial": self._last_begun}

    def seek(self, position: Mapping[str, Any]) -> None:
        if position.get("topic") == self._topic:
            self._last_heard = self._last_begun = position["serial"]


def _cost_bytes(payload: bytes) -> int:
    """With what Python keeps beside it, so that empty messages fill the queue too."""
    return len(payload) + 150


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
