"""Lines from a pipe or a terminal."""

import asyncio
import logging
import os
import select
import time

from streamtree.live.rows.descriptors import until_readable
from streamtree.live.rows.sources.lines import CHUNK_BYTES, LineCutter, LineSource

# A stopping node empties the pipe, but a writer that never pauses must not keep it from stopping.
_MOST_DRAINED_BYTES = 2**20
_MOST_WAIT_FOR_LINE_END_S = 0.5

_log = logging.getLogger("streamtree")


class Pipe(LineSource):
    """Standard input. What was read from it cannot be read again, and what is left in it may be lost."""

    def __init__(self, descriptor: int, name: str) -> None:
        self.name = name
        self._descriptor = descriptor
        self._cutter = LineCutter()
        self._has_ended = False
        self._wake = asyncio.Event()

    async def read(self) -> list[bytes] | None:
        while not (lines := self._cutter.take()):
            if self._has_ended:
                return None
            await until_readable(self._descriptor, self._wake)
            if not self._has_ended:
                self._read(CHUNK_BYTES)
        return lines

    def stop(self) -> None:
        """End the input, but first buffer what is waiting in the pipe, so that `read` still returns it."""
        drained_bytes = 0
        while drained_bytes < _MOST_DRAINED_BYTES and self._is_readable(within_s=0):
            drained_bytes += self._read(CHUNK_BYTES)
        # Stop at the end of a line, so that the next reader of a named pipe starts with a whole one.
        deadline_s = time.monotonic() + _MOST_WAIT_FOR_LINE_END_S
        while self._cutter.is_in_a_line:
            left_s = deadline_s - time.monotonic()
            if left_s <= 0 or not self._is_readable(within_s=left_s):
                _log.warning("%s stands in the middle of a line, which is left out", self.name)
                break
            self._read(1)
        self._has_ended = True
        self._wake.set()

    def _is_readable(self, within_s: float) -> bool:
        return not self._has_ended and bool(select.select([self._descriptor], [], [], within_s)[0])

    def _read(self, size: int) -> int:
        if chunk := os.read(self._descriptor, size):
            self._cutter.feed(chunk)
        else:
            self._cutter.finish()
            self._has_ended = True
        return len(chunk)
