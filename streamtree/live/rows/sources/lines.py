"""What every source of lines offers, and the cutting of bytes into lines.

A source's *position* stands just after the last line that it handed out. The position is stored together with
those lines, so after a restart the two agree, and no line is counted twice.
"""

import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

MOST_LINE_BYTES = 2**18
# Messages from neighbours wait while lines are worked through, so one read returns only so many.
MOST_LINES_A_READ = 512
CHUNK_BYTES = 2**18

Position = dict[str, Any]

_OPENS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\{|\[\s*(?:\{|$))")
_CONTINUES_JSON = re.compile(rb'[\s"}\]]')
_JSON_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"?')


class LineSource(ABC):
    """Hands out lines of bytes. The defaults suit a source that can neither go back nor be acknowledged."""

    name: str

    @abstractmethod
    async def read(self) -> list[bytes] | None:
        """Wait for input and return its next lines, which may be none. Return None once it has ended."""

    @abstractmethod
    def stop(self) -> None:
        """End the source. `read` first hands out whatever could not be read again after a restart."""

    def position(self) -> Position:
        """Return the whole position, for the saved state."""
        return {}

    def progress(self) -> Position:
        """Return the part of the position that has changed since the last call, for the journal."""
        return {}

    def seek(self, positions: Sequence[Position]) -> None:  # noqa: B027
        """Go on from a saved position and the progress after it. They may be those of another source."""

    def receipt(self) -> Callable[[], None]:
        """Return a function that acknowledges all input handed out so far. Call it once that is on disk."""
        return lambda: None

    def close(self) -> None:  # noqa: B027
        """Release what the source has opened."""


class LineCutter:
    """Cuts bytes into lines. An indented JSON text counts as one line, however many it is spread over.

    Of a line that is longer than `MOST_LINE_BYTES`, only one byte more than that is kept, from its end.

    >>> cutter = LineCutter()
    >>> cutter.feed(b'1,2\\n{\\n  "a": 3\\n}\\n4,')
    >>> cutter.take()
    [b'1,2\\n', b'{\\n  "a": 3\\n}\\n']
    """

    def __init__(self) -> None:
        self.taken_bytes = 0  # the length that the taken lines had in the source
        self._lines: deque[tuple[bytes, int]] = deque()  # each with its length in the source
        self._partial = b""
        self._partial_bytes = 0
        self._json = bytearray()  # the lines so far of a JSON text whose brackets are still open
        self._depth = 0

    @property
    def is_in_a_line(self) -> bool:
        return bool(self._partial or self._json)

    def feed(self, chunk: bytes) -> None:
        for piece in chunk.splitlines(keepends=True):
            is_ended = piece.endswith((b"\n", b"\r"))
            is_whole = is_ended and not self._partial and len(piece) <= MOST_LINE_BYTES
            if is_whole and not self._json and not _is_open_json(piece):  # as nearly every line is
                self._lines.append((piece, len(piece)))
                continue
            self._partial = (self._partial + piece)[-MOST_LINE_BYTES - 1 :]
            self._partial_bytes += len(piece)
            if is_ended:
                self._end_line()

    def finish(self) -> None:
        """Take what is left as a line, although it has no end."""
        if self._partial:
            self._end_line()
        self._end_json()

    def take(self) -> list[bytes]:
        """Remove and return the next lines."""
        lines = [self._lines.popleft() for _ in range(min(len(self._lines), MOST_LINES_A_READ))]
        self.taken_bytes += sum(length for _, length in lines)
        return [line for line, _ in lines]

    def _end_line(self) -> None:
        line, length = self._partial, self._partial_bytes
        self._partial, self._partial_bytes = b"", 0
        if self._json and (not _CONTINUES_JSON.match(line) or len(self._json) + length > MOST_LINE_BYTES):
            self._end_json()  # it was cut short, and must not swallow the lines after it
        if self._json or (length <= MOST_LINE_BYTES and _is_open_json(line)):
            self._json += line
            brackets = _JSON_STRING.sub(b"", line)
            self._depth += sum(map(brackets.count, b"{[")) - sum(map(brackets.count, b"}]"))
            if self._depth <= 0:
                self._end_json()
        else:
            self._lines.append((line, length))

    def _end_json(self) -> None:
        if self._json:
            self._lines.append((bytes(self._json), len(self._json)))
        self._json.clear()
        self._depth = 0


def _is_open_json(line: bytes) -> bool:
    return not line.rstrip().endswith(b"}") and _OPENS_JSON.match(line) is not None
