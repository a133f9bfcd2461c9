"""A node's own folder: its saved state, the lock that keeps it to one process, and its status socket."""

import contextlib
import fcntl
import json
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Literal, Self
from urllib.parse import quote

from streamtree._errors import InputError

Request = Literal["save", "health", "fleet"]

_SOCKET = "status.socket"
_ANSWER_TIMEOUT_S = 30
_LOCK_TRIES = 10


class NodeFolder:
    """The paths in one node's folder. Only its owner can enter it, and so ask the node for its status."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.state_path = self.path / "state"
        self.journal_path = self.path / "journal"

    @classmethod
    def of(cls, states: Path, name: str) -> Self:
        """Return a node's folder within `states`. The name is escaped, so any name is safe."""
        return cls(states / f"node-{quote(name, safe='')}")

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder for this process. The system unlocks it however the process ends."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.chmod(0o700)  # it may have been made by hand, or restored from a backup
        with (self.path / "lock").open("w") as lock:
            # `is_claimed` holds the lock for an instant.
            for _ in range(_LOCK_TRIES):
                if _takes_lock(lock, fcntl.LOCK_EX):
                    break
                time.sleep(0.02)
            else:
                raise InputError(f"this node is running already: another process holds {self.path}")
            for unfinished in self.path.glob(".state.*.part"):
                unfinished.unlink()
            try:
                yield
            finally:
                (self.path / _SOCKET).unlink(missing_ok=True)

    def is_claimed(self) -> bool:
        """Return whether a process has locked the folder, which it does before it can answer `ask`."""
        try:
            with (self.path / "lock").open() as lock:
                return not _takes_lock(lock, fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def listen(self) -> socket.socket:
        """Bind the status socket. Call this only while the folder is claimed."""
        (self.path / _SOCKET).unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        # A socket's path may have only about a hundred bytes.
        with contextlib.chdir(self.path):
            listener.bind(_SOCKET)
        return listener

    def ask(self, request: Request = "save") -> dict[str, Any] | None:
        """Return the node's answer, or None if it is not running.

        For "save" it saves its state and gives its status. For "health" it first calls its neighbours. For
        "fleet" it gives, by name, the status of every node that it can reach.
        """
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_ANSWER_TIMEOUT_S)
            try:
                with contextlib.chdir(self.path):
                    connection.connect(_SOCKET)
                connection.sendall(request.encode())
                connection.shutdown(socket.SHUT_WR)
                with connection.makefile("rb") as answer:
                    return json.loads(answer.read() or b"null")
            except (FileNotFoundError, ConnectionError):
                return None
            except TimeoutError:
                raise InputError(f"the node has not answered in {_ANSWER_TIMEOUT_S} seconds") from None


def _takes_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
