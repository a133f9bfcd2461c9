"""Moves rows from a node's input to its model and its output, so that a stop or a crash loses none.

Each read of the input goes through these steps:

1. Its rows are predicted and learned, and its lines are added to the journal in memory. Nothing is awaited in
   between, so a saved state always holds exactly the lines before its position in the input.
2. The predictions are written, and then the journal is. In this order a crash can at worst make the node
   predict some rows twice, and it still learns them only once.
3. A second task puts the journal on the disk, and only then acknowledges the input to its source.

Saving the state empties the journal. A restart loads the state, and takes the journal's lines again.
"""

import asyncio
import logging
from collections.abc import Callable

from streamtree.live.node.heap import release_freed_memory
from streamtree.live.node.journal import Entry, Journal
from streamtree.live.node.memory import NodeMemory
from streamtree.live.rows.outputs import Output, Prediction
from streamtree.live.rows.sources.lines import LineSource

# Lines that come during this pause share the next write to the disk.
_SYNC_PAUSE_S = 0.1
# Past this size the journal gives way to a saved state, so that a restart is quick.
_MOST_JOURNAL_BYTES = 16 * 2**20
# A stopping node waits this long for an output that takes no predictions.
_MOST_OUTPUT_STALL_S = 3

_log = logging.getLogger("streamtree")


class RowFlow:
    """Joins a loaded `memory` to a source and an output. Run `read_rows` and `keep_journal` as tasks."""

    def __init__(self, memory: NodeMemory, source: LineSource, output: Output) -> None:
        self._memory = memory
        self._source = source
        self._output = output
        self._has_room = asyncio.Event()
        self._has_unsynced_lines = asyncio.Event()
        self._n_unwritten = 0  # predictions that wait for the output
        self._is_stopping = False
        self._journal = Journal(memory.folder.journal_path)
        if not memory.folder.state_path.exists():
            self._journal.clear()  # its state was moved away, in order to start afresh
        source.seek(memory.positions)

    async def read_rows(self, on_rows: Callable[[], None]) -> None:
        """Work through the input until it ends. `on_rows` is called whenever rows have come."""
        while (lines := await self._source.read()) is not None:
            if predictions := self._take(lines):
                on_rows()
                self._n_unwritten = len(predictions)
                await self._output.write(predictions)
                self._n_unwritten = 0
            self._journal.flush()
            await asyncio.sleep(0)
            if self._memory.host.is_full and not self._is_stopping:
                self._has_room.clear()
                await self._has_room.wait()
        if not self._is_stopping:
            _log.info("%s has ended; the node goes on serving its neighbours", self._source.name)

    async def keep_journal(self) -> None:
        """Put new lines on the disk, and then acknowledge them, for ever."""
        while True:
            await self._has_unsynced_lines.wait()
            self._has_unsynced_lines.clear()
            if self._journal.n_bytes > _MOST_JOURNAL_BYTES:
                self.save()
            acknowledge = self._source.receipt()
            await self._journal.sync()
            acknowledge()
            await asyncio.sleep(_SYNC_PAUSE_S)

    def resume_reading(self) -> None:
        """Let `read_rows` go on, now that a period has taken the rows that the host held."""
        self._has_room.set()

    async def finish(self, reading: asyncio.Task[None]) -> None:
        """Stop the source, and work through the lines that it could not give again after a restart.

        `reading` is the task that runs `read_rows`. If the output is stuck, the rest is only learned.
        """
        counts = self._memory.counts
        self._is_stopping = True
        self._source.stop()
        self.resume_reading()
        n_lines = None
        while not reading.done() and (n_lines != counts["lines"] or not self._n_unwritten):
            n_lines = counts["lines"]
            await asyncio.wait([reading], timeout=_MOST_OUTPUT_STALL_S)
        if reading.done():
            reading.result()
            return
        reading.cancel()
        while (lines := await self._source.read()) is not None:
            self._n_unwritten += len(self._take(lines))
        counts["predictions_lost"] += self._n_unwritten
        _log.warning("nothing reads the output, so up to %d predictions are lost", self._n_unwritten)

    def save(self) -> None:
        """Save the state, which then holds all that the journal did."""
        release_freed_memory()  # first, as saving is when a node needs the most
        self._memory.save(self._source.position())
        self._journal.clear()

    def close(self) -> None:
        """Close the journal. Its last lines are written first, as they may have been predicted."""
        self._journal.flush()
        self._journal.close()

    def _take(self, lines: list[bytes]) -> list[Prediction]:
        lines_before = self._memory.counts["lines"]
        predictions = self._memory.take(lines)
        if any(len(row.missing) < len(self._memory.fleet.readings) for row in predictions):
            self._memory.arrivals.note_row()
        self._journal.append(Entry(lines_before, lines, self._source.progress()))
        self._has_unsynced_lines.set()
        return predictions
