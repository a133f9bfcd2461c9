"""The checksums of a result's folder, in the form that `sha256sum --check` reads."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

CHECKSUMS = "checksums.sha256"


def write_checksums(folder: Path, names: Iterable[str]) -> None:
    """Write a file that lists the checksums of the named files in `folder`."""
    lines = (f"{_digest((folder / name).read_bytes())}  {name}\n" for name in names)
    (folder / CHECKSUMS).write_bytes("".join(lines).encode())


class CheckedFolder:
    """Reads a folder's files, and raises a `ValueError` for one that does not match its checksum."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        lines = (folder / CHECKSUMS).read_text(encoding="utf-8").splitlines()
        self._digests = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}

    def read(self, name: str) -> bytes:
        content = (self._folder / name).read_bytes()
        if _digest(content) != self._digests.get(name):
            raise ValueError(f"{name} does not match its checksum: it was damaged or edited")
        return content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
