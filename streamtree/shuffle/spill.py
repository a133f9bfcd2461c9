"""Holding map output until it is reduced: in memory up to a budget, then in Arrow IPC files."""

import threading
import uuid
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from streamtree.shuffle.job import Pieces, size_of


@dataclass(frozen=True)
class SpilledPieces:
    """One batch's pieces in an Arrow IPC file. Like the dict that they were, they are read with `get`."""

    path: Path
    positions: dict[int, int]

    def get(self, partition: int) -> pa.RecordBatch | None:
        """Read a partition's piece, or return None if it has none."""
        if partition not in self.positions:
            return None
        # The file is not memory-mapped, because the result may outlive it.
        with pa.OSFile(str(self.path)) as file:
            return pa.ipc.open_file(file).get_batch(self.positions[partition])


class SpillStore:
    """A thread-safe store for the map output of one job. It makes its folder when it first spills."""

    def __init__(self, budget_bytes: int, parent: str | Path | None) -> None:
        self.held_bytes = self.spilled_bytes = 0
        self._budget_bytes = budget_bytes
        self._parent = parent
        self._folder: TemporaryDirectory[str] | None = None
        self._lock = threading.Lock()

    def keep(self, pieces: Pieces) -> Pieces | SpilledPieces:
        """Return the pieces if they fit what is left of the budget, or else write them to a file."""
        size = size_of(pieces)
        with self._lock:
            if self.held_bytes + size <= self._budget_bytes:
                self.held_bytes += size
                return pieces
            self.spilled_bytes += size
            self._folder = self._folder or TemporaryDirectory(prefix="streamtree-", dir=self._parent)
            path = Path(self._folder.name, f"{uuid.uuid4().hex}.arrow")
        batches = list(pieces.values())
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, batches[0].schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        return SpilledPieces(path, {partition: position for position, partition in enumerate(pieces)})

    def close(self) -> None:
        """Remove the spilled files."""
        if self._folder is not None:
            self._folder.cleanup()
