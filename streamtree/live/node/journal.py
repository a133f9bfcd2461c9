"""A write-ahead log of the lines that a node has taken since it last saved its state.

Saving the whole model for every row would be too slow, and would wear out a memory card. So each read of the
input is appended here, and a restart takes these lines again. An entry is its length and its CRC-32, as two
big-endian 32-bit numbers, and then MessagePack. A crash can leave only the last entry incomplete.
"""

import asyncio
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamtree.live.node.state_file import flush_to_disk
from streamtree.live.rows.sources.lines import Position

_HEADER = struct.Struct("!II")


class Entry(NamedTuple):
    """One read of the input."""

    lines_before: int  # how many lines the node had taken, which tells whether a saved state has these
    lines: list[bytes]
    progress: Position


class Journal:
    """Appends entries to a file."""

    def __init__(self, path: Path) -> None:
        self.n_bytes = 0
        self._file = path.open("ab")
        self._unwritten = bytearray()

    def append(self, entry: Entry) -> None:
        """Add an entry, in memory until the next `flush` or `sync`."""
        packed = msgspec.msgpack.encode(entry)
        self._unwritten += _HEADER.pack(len(packed), zlib.crc32(packed)) + packed
        self.n_bytes += _HEADER.size + len(packed)

    def flush(self) -> None:
        """Hand the entries to the operating system, so that they outlast this process."""
        self._file.write(self._unwritten)
        self._file.flush()
        self._unwritten.clear()

    async def sync(self) -> None:
        """Wait until the entries are on disk, so that they outlast a power cut."""
        self.flush()
        await asyncio.to_thread(flush_to_disk, self._file.fileno())

    def clear(self) -> None:
        """Drop all entries, once a saved state holds their lines."""
        self._unwritten.clear()
        self._file.truncate(0)
        self.n_bytes = 0

    def close(self) -> None:
        self._file.close()


def read_journal(path: Path) -> Iterator[Entry]:
    """Yield the entries, up to the first that is incomplete."""
    content = path.read_bytes() if path.exists() else b""
    end = 0
    while (start := end + _HEADER.size) <= len(content):
        length, checksum = _HEADER.unpack_from(content, end)
        end = start + length
        if not length or zlib.crc32(content[start:end]) != checksum:
            return
        yield msgspec.msgpack.decode(content[start:end], type=Entry)
