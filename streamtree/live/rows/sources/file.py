"""Lines from a log file that grows, and that may be rotated, emptied or replaced at any time.

A file is recognised by its content, since rsync gives the same log a new inode and `copytruncate` gives a new
log the old one. A `Bookmark` holds the first bytes that were read, and the last. When the open file has
nothing more to give, and the path no longer leads to it, the reader takes the first of these steps that fits:

1. If the file at the path holds the bookmark's last bytes, it is a newer copy. Go on after them.
2. Look for those bytes in the folder's other files. One that holds them is the rotated log, or a copy of it,
   and is finished first.
3. Take the oldest log that was rotated after that one, or else the file at the path, from its start. But if
   that file is so far only a beginning of what was read, it is empty or still being copied, so wait.
"""

import asyncio
import hashlib
import logging
import math
import os
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from streamtree._errors import InputError
from streamtree.data.io.opening import PACKED_SUFFIXES, open_bytes
from streamtree.live.rows.sources.lines import CHUNK_BYTES, LineCutter, LineSource, Position

_POLL_S = 0.02
_TAIL_BYTES = 1_024
_HEAD_BYTES = 4_096  # after the first line, which every log of one logger may share
_PACKED = f"(?:{'|'.join(map(re.escape, PACKED_SUFFIXES))})?"

_log = logging.getLogger("streamtree")


class _Log(NamedTuple):
    """An open file of plain bytes."""

    descriptor: int
    name: str

    @classmethod
    def open(cls, path: Path) -> Self | None:
        """Open a file, or return None if it is not there."""
        try:
            return cls(os.open(path, os.O_RDONLY), path.name)
        except FileNotFoundError:
            return None

    @classmethod
    def open_rotated(cls, path: Path) -> Self | None:
        """Open a file that may be compressed, or return None if it cannot be read."""
        with suppress(OSError, InputError):
            if path.suffix not in PACKED_SUFFIXES:
                return cls.open(path)
            with open_bytes(path) as packed, tempfile.TemporaryFile() as plain:
                shutil.copyfileobj(packed, plain)
                plain.flush()
                os.utime(plain.fileno(), ns=(0, path.stat().st_mtime_ns))
                return cls(os.dup(plain.fileno()), path.name)
        return None

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.descriptor, size, offset)

    def before(self, offset: int) -> bytes:
        size = min(offset, _TAIL_BYTES)
        return self.read(offset - size, size)

    def stat(self) -> os.stat_result:
        return os.fstat(self.descriptor)

    def stamp(self) -> tuple[int, ...]:
        """Return a value that changes whenever the file is written to."""
        stat = self.stat()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns

    def close(self) -> None:
        os.close(self.descriptor)


@dataclass
class Bookmark:
    """How far a log has been read, and enough of its content to recognise it under another name."""

    offset: int = 0
    head: bytes = b""
    tail: bytes = b""  # the bytes just before `offset`
    modified_ns: int = 0  # of the log, when it was last read
    tail_sha256: bytes = b""  # in place of head and tail, in a state of version 1

    def advance(self, lines: bytes, n_bytes: int) -> None:
        self.offset += n_bytes
        self.tail = (self.tail + lines)[-_TAIL_BYTES:]
        if len(self.head) < self.offset - n_bytes:
            return  # the head is complete
        head = self.head + lines
        self.head = head[: head.find(b"\n") + _HEAD_BYTES]

    def is_in(self, log: _Log) -> bool:
        """Return whether the log has the last bytes that were read, at the same offset."""
        found = log.before(self.offset)
        return hashlib.sha256(found).digest() == self.tail_sha256 if self.tail_sha256 else found == self.tail

    def find_in(self, log: _Log) -> int | None:
        """Return the offset just after the last bytes that were read, which an edit may have moved."""
        if self.is_in(log):
            return self.offset
        # A short tail could match by chance, and so could an unfinished copy of a log whose rows repeat.
        if len(self.tail) == _TAIL_BYTES and not self.may_be_growing_into(log):
            for start in range(0, log.stat().st_size, CHUNK_BYTES):
                if (at := log.read(start, CHUNK_BYTES + _TAIL_BYTES).find(self.tail)) >= 0:
                    return start + at + _TAIL_BYTES
        return None

    def may_be_growing_into(self, log: _Log) -> bool:
        """Return whether the log is too short to hold the bookmark, and so far agrees with what was read."""
        return self.begins_like(log) and log.stat().st_size < self.offset

    def begins_like(self, log: _Log) -> bool:
        return self.head.startswith(log.read(0, len(self.head) or 1))


class GrowingFile(LineSource):
    """Follows the log at `path`, which need not exist yet. A line counts once it has its end.

    For redirected standard input, `path` is None and `descriptor` is given. That is usually a finished file,
    so if it has not grown since the start, its last line needs no end.
    """

    def __init__(self, path: Path | None, counts: Counter[str], descriptor: int | None = None) -> None:
        self.name = "standard input" if path is None else str(path)
        self._path = path and path.absolute()
        self._counts = counts
        self._input = None if descriptor is None else _Log(descriptor, self.name)
        self._input_bytes = None if self._input is None else self._input.stat().st_size
        self._log: _Log | None = None
        self._bookmark = Bookmark(modified_ns=time.time_ns())
        self._cutter = LineCutter()
        self._read_bytes = 0
        self._last_read = b""
        self._is_own_bookmark = False  # whether it was made in a file at this path
        self._waiting_on: tuple[int, ...] | None = None
        self._reported: Position = {}
        self._is_stopped = False
        if path is not None and not path.exists():
            _log.warning("%s does not exist yet; waiting for it", path)

    async def read(self) -> list[bytes] | None:
        while not self._is_stopped:
            taken_bytes = self._cutter.taken_bytes
            if lines := self._cutter.take():
                self._bookmark.advance(b"".join(lines), self._cutter.taken_bytes - taken_bytes)
                return lines
            await asyncio.sleep(0 if self._read_more() else _POLL_S)
        return None

    def stop(self) -> None:
        self._is_stopped = True

    def position(self) -> Position:
        self._reported = {"file": str(self._path), **vars(self._bookmark)}
        return self._reported

    def progress(self) -> Position:
        before = self._reported
        return {key: value for key, value in self.position().items() if before.get(key) != value}

    def seek(self, positions: Sequence[Position]) -> None:
        position = {key: value for part in positions for key, value in part.items()}
        if "offset" not in position:
            return
        is_same_path = position.pop("file", str(self._path)) == str(self._path)
        self._is_own_bookmark = is_same_path and self._path is not None
        if not is_same_path:
            del position["modified_ns"]  # or the logs that were rotated before today would be read
        self._bookmark = replace(self._bookmark, **position)

    def close(self) -> None:
        if self._log is not None:
            self._log.close()
        self._log = None

    def _read_more(self) -> bool:
        """Read a chunk, or move to another file. Return whether it is worth trying again at once."""
        if (log := self._log) is not None:
            # One call reads the old bytes with the new, so that no rewriting can come between the two.
            content = log.read(self._read_bytes - len(self._last_read), len(self._last_read) + CHUNK_BYTES)
            if not content.startswith(self._last_read):
                self.close()
            elif chunk := content[len(self._last_read) :]:
                self._bookmark.modified_ns = log.stat().st_mtime_ns
                self._feed(chunk)
                return True
        current = self._open_current()
        try:
            if current and self._log and os.path.samestat(current.stat(), self._log.stat()):
                return False
            # Searching the folder is expensive, so it is repeated only when the file at the path has changed.
            seen = current.stamp() if current else ()
            if seen == self._waiting_on:
                return False
            self._waiting_on = None if self._move_on(current) else seen
            return self._waiting_on is None
        finally:
            if current is not None:
                current.close()

    def _move_on(self, current: _Log | None) -> bool:
        """Take one of the steps that the module's docstring lists. Return False to wait."""
        bookmark = self._bookmark
        before = self._surroundings(current)
        first_bytes = b"" if current is None else current.read(0, _TAIL_BYTES)
        if bookmark.offset and current and (offset := bookmark.find_in(current)) is not None:
            self._follow(current, offset)
            return True
        if self._is_own_bookmark and bookmark.offset and self._follow_rotated():
            return True
        # Leaving a log cannot be undone, so if the files have changed during the search it is repeated.
        if later := self._next_rotated():
            with closing(later):
                if self._surroundings(current) == before:
                    self._begin(later, later.read(0, _TAIL_BYTES))
            return True
        if current is None or not first_bytes or bookmark.may_be_growing_into(current):
            return False
        if self._surroundings(current) == before:
            self._begin(current, first_bytes)
        return True

    def _surroundings(self, current: _Log | None) -> object:
        """Return a value that changes when a log is rotated, or when a possible copy is written to."""
        is_copy = current is not None and self._bookmark.begins_like(current)
        stamp = current.stamp() if current and is_copy else None
        if self._path is None:
            return stamp
        stem = self._path.stem
        return stamp, {(file.path, file.inode) for file in _other_files(self._path) if stem in file.path.name}

    def _begin(self, log: _Log, first_bytes: bytes) -> None:
        """Go on to the start of another log, unless the open one has something left after all."""
        if self._log is not None:
            if self._log.stat().st_size > self._read_bytes:
                return
            if self._cutter.is_in_a_line:
                self._cutter.finish()
                return
            _log.info("%s is a new log, so it is read from its start", log.name)
        elif self._is_own_bookmark and self._bookmark.offset:
            self._counts["input_gaps"] += 1
            _log.warning(
                "%s has started anew, and the file that was read before is gone. "
                "Any rows that it gained after its first %s bytes are lost",
                self.name,
                f"{self._bookmark.offset:,}",
            )
        self._follow(log, 0)
        self._feed(first_bytes)

    def _feed(self, chunk: bytes) -> None:
        self._read_bytes += len(chunk)
        self._last_read = (self._last_read + chunk)[-_TAIL_BYTES:]
        self._cutter.feed(chunk)
        if self._read_bytes == self._input_bytes:
            self._cutter.finish()

    def _follow(self, log: _Log, offset: int) -> None:
        """Go on reading in a duplicate of `log`, from `offset`."""
        self.close()
        self._log = log._replace(descriptor=os.dup(log.descriptor))
        start = log.read(0, min(offset, CHUNK_BYTES))
        head = start[: start.find(b"\n") + _HEAD_BYTES]
        # The bookmark's own bytes are safer than new ones, as the file may be rewritten at this very moment.
        tail = self._bookmark.tail if offset and not self._bookmark.tail_sha256 else log.before(offset)
        self._bookmark = Bookmark(offset, head, tail, log.stat().st_mtime_ns)
        self._cutter = LineCutter()
        self._read_bytes = offset
        self._last_read = tail
        self._is_own_bookmark = self._path is not None

    def _open_current(self) -> _Log | None:
        if self._input is not None:
            return self._input._replace(descriptor=os.dup(self._input.descriptor))
        return None if self._path is None else _Log.open(self._path)

    def _follow_rotated(self) -> bool:
        """Follow another file that holds the bookmark, if no log is open or that file has more."""
        assert self._path is not None
        for other in reversed(_other_files(self._path)):
            if self._log is not None and other.modified_ns < self._bookmark.modified_ns:
                break
            is_packed = other.path.suffix in PACKED_SUFFIXES
            if is_packed and not other.path.name.startswith(self._path.stem):
                continue
            if log := _Log.open_rotated(other.path):
                with closing(log):
                    has_more = self._log is None or log.stat().st_size > self._read_bytes
                    if has_more and self._bookmark.is_in(log):
                        _log.info("%s was rotated, so %s is finished first", self.name, log.name)
                        self._follow(log, self._bookmark.offset)
                        return True
        return False

    def _next_rotated(self) -> _Log | None:
        """Open the oldest log that was rotated after the one that was being read, if there is one."""
        if self._path is None:
            return None
        name, stem = self._path.name, self._path.stem
        others = _other_files(self._path)
        # logrotate appends a number or a date. Any other scheme is known only from the log that was read.
        scheme = re.escape(name) + r"[-._]\d[-\d._:T]*"
        # If no line of the bookmark's own log has been taken, that log is still to be read too.
        after_ns = self._bookmark.modified_ns + (1 if self._bookmark.offset else 0)
        after_rank = -math.inf
        if self._log is not None:
            stat = self._log.stat()
            own = next((other.path.name for other in others if other.inode == stat.st_ino), self._log.name)
            if own != name and own.startswith(stem):
                ending = _ending(own, stem)
                scheme += "|" + re.escape(stem) + re.sub(r"\d+", r"\\d+", re.escape(ending))
                after_ns, after_rank = stat.st_mtime_ns, _rank(ending)
        for other in others:
            is_later = other.modified_ns >= after_ns and other.rank > after_rank
            if not (is_later and re.fullmatch(f"(?:{scheme}){_PACKED}", other.path.name)):
                continue
            if later := _Log.open_rotated(other.path):
                if later.stat().st_size and not (self._bookmark.offset and self._bookmark.is_in(later)):
                    return later
                later.close()
        return None


class _OtherFile(NamedTuple):
    """A file in the log's folder. These sort from the oldest to the newest."""

    modified_ns: int
    rank: int
    path: Path
    inode: int


def _other_files(log: Path) -> list[_OtherFile]:
    found = []
    for path in log.parent.glob("*"):
        with suppress(OSError):  # it may be gone by now
            if path != log and path.is_file():
                stat = path.stat()
                rank = _rank(_ending(path.name, log.stem))
                found.append(_OtherFile(stat.st_mtime_ns, rank, path, stat.st_ino))
    return sorted(found)


def _ending(name: str, stem: str) -> str:
    """Return what follows the log's stem in a name, without any suffix for compression."""
    return re.sub(f"{_PACKED}$", "", name.removeprefix(stem))


def _rank(ending: str) -> int:
    """Return a number that is higher for a newer rotated log: log.1 is newer than log.2, but dates rise."""
    number = int("".join(re.findall("[0-9]", ending)) or 0)
    return -number if number < 10_000 else number
