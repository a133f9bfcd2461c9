"""Compile C sources into a shared library, and keep it for later runs."""

import ctypes
import hashlib
import logging
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import platformdirs

from streamtree._errors import InputError
from streamtree._files import atomic_path

# Without fused multiplications, one seed gives one result on every processor.
_FLAGS = ("-std=c99", "-O1", "-ffp-contract=off", "-shared", "-fPIC")


def find_compiler() -> list[str] | None:
    """Return the command of the C compiler: that in the variable CC, or else `cc`. None if there is none."""
    name, *arguments = shlex.split(os.environ.get("CC", "")) or ["cc"]
    path = shutil.which(name)
    return None if path is None else [path, *arguments]


def compile_sources(sources: Mapping[str, str], flags: Sequence[str], output: Path) -> None:
    """Compile and link some files, given by name, with the machine's compiler."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sources.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        units = [name for name in sources if name.endswith(".c")]
        command = [*required_compiler(), *flags, *units, "-lm", "-o", "output"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise InputError(f"{command[0]} cannot compile the mote:\n{done.stderr.strip()}")
        shutil.copy(Path(folder, "output"), output)


def load_library(sources: Mapping[str, str]) -> ctypes.CDLL:
    """Return the library of these sources. It is compiled only if the cache has none of the same content."""
    compiler = required_compiler()
    installed_at = Path(compiler[0]).stat().st_mtime_ns
    recipe = sorted(sources.items()), compiler, installed_at, _FLAGS, platform.machine()
    name = f"{hashlib.sha256(repr(recipe).encode()).hexdigest()}.so"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as fallback:
        path = (_private_cache() or Path(fallback)) / name
        if not path.exists():
            logging.getLogger("streamtree").info("Compiling the mote.")
            with atomic_path(path) as scratch:
                compile_sources(sources, _FLAGS, scratch)
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            path.unlink()
            raise InputError(f"what {compiler[0]} compiled cannot be loaded here: {error}") from None


def required_compiler() -> list[str]:
    """Return the command of the C compiler, or say that there is none."""
    if (compiler := find_compiler()) is None:
        raise InputError("--motes needs a C compiler: install gcc or clang as `cc`, or name one in CC")
    return compiler


def _private_cache() -> Path | None:
    """Return the cache's folder, or None unless only this user can write there: its files are run as code."""
    if os.name != "posix":
        return None
    folder = platformdirs.user_cache_path("streamtree") / "motes"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        own, above = folder.lstat(), folder.parent.stat()
    except OSError:
        return None
    are_ours = own.st_uid == above.st_uid == os.getuid() and os.access(folder, os.W_OK)
    return folder if are_ours and not own.st_mode & 0o077 and not above.st_mode & 0o002 else None
