"""The file from which a node goes on after a restart.

It is one line, `streamtree node state 2`, and then MessagePack compressed by zlib, whose checksum shows
damage. An array is an extension of type 1 that holds a `.npy` file. It is only data: nothing in it is run.
Trees are stored in it as they are in a model file.
"""

import fcntl
import io
import os
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamtree._errors import InputError
from streamtree._files import atomic_path

VERSION = 2

_TITLE = b"streamtree node state "
_ARRAY = 1


def write_state(path: Path, state: dict[str, Any]) -> None:
    """Replace the file atomically: after a crash or a power cut it is the old one or the new, and whole."""
    packed = zlib.compress(msgspec.msgpack.encode(state, enc_hook=_packed), level=1)
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        file.write(b"%b%d\n%b" % (_TITLE, VERSION, packed))
        file.flush()
        flush_to_disk(file.fileno())
    # The rename lasts only once the folder is on the disk too.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        flush_to_disk(folder)
    finally:
        os.close(folder)


def flush_to_disk(descriptor: int) -> None:
    """Wait until a file would outlast a power cut. On macOS, `fsync` leaves it in the drive's cache."""
    if sys.platform == "darwin":
        with suppress(OSError):  # some file systems have only `fsync`
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def read_state(path: Path) -> dict[str, Any]:
    """Return a state of any version in today's form."""
    title, _, packed = path.read_bytes().partition(b"\n")
    if not title.startswith(_TITLE):
        raise InputError("it is not a node's state")
    version = title.removeprefix(_TITLE).decode(errors="replace")
    if version not in ("1", str(VERSION)):
        raise InputError(f"it has version {version}, and this release reads up to {VERSION}")
    try:
        state = msgspec.msgpack.decode(zlib.decompress(packed), ext_hook=_unpacked)
    except (zlib.error, msgspec.DecodeError, ValueError) as error:
        raise InputError(f"it is cut short or damaged ({error})") from None
    return _from_version_1(state) if version == "1" else state


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """Add what version 2 keeps to recognise input that comes again. Version 1 had no journal beside it."""
    position = state["position"]
    if "mark" in position:
        position["tail_sha256"] = position.pop("mark")
    if "topic" in position:
        position["taken"] = []
    state["intake"] |= {"former_columns": None, "fingerprints": np.empty(0, np.uint64)}
    state["intake"]["late"] = {name: values[:0] for name, values in state["intake"]["history"].items()}
    return state


def _packed(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(f"a node's state cannot hold a {type(value).__name__}")
    file = io.BytesIO()
    np.save(file, value, allow_pickle=False)
    return msgspec.msgpack.Ext(_ARRAY, file.getvalue())


def _unpacked(code: int, content: memoryview) -> np.ndarray:
    array = np.load(io.BytesIO(content), allow_pickle=False)
    return np.require(array, array.dtype.newbyteorder("="), ["C", "W"])
