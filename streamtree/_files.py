"""Write files atomically, so that a reader never sees one that is half written.

A write goes to a hidden scratch path, which its writer keeps locked. So a later write can tell what a
killed process has left from what a live one is still filling, and clear it.
"""

import glob
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from streamtree._errors import InputError

if sys.platform != "win32":
    import fcntl

_SCRATCH_ENDING = f".{'[0-9a-f]' * 32}.part"


@contextmanager
def atomic_path(path: Path, *, clear: bool = True) -> Iterator[Path]:
    """Yield a scratch path to write to, which replaces `path` only if the block succeeds.

    To write very many files into one folder, pass `clear=False`, and call `clear_abandoned` once.
    """
    scratch = _scratch_in(path.parent, path.name)
    with _naming(path):
        if clear:
            clear_abandoned(path.parent, path.name)
        scratch.touch()
        try:
            with _locked(scratch):
                yield scratch
                _flush(scratch)
                if path.exists():
                    shutil.copymode(path, scratch)
                scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def check_folder_is_free(folder: Path, overwrite: bool, replaceable: Sequence[str] | None = None) -> None:
    """Refuse a place for results that is taken, or cannot be written to. Call it before a long run.

    If `replaceable` is given, the folder may hold only files that match those patterns.
    """
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"cannot write results to {folder}: a file is in the way")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"cannot write results to {folder}: {error.strerror}, in {nearest}") from None
    if not overwrite and _contents(folder):
        raise InputError(f"{folder} is not empty; choose another folder, or allow it with --overwrite")
    if replaceable is not None:
        for path in _contents(folder):
            if path.is_dir() or not any(map(path.match, replaceable)):
                raise InputError(f"{folder} also holds {path.name}, which overwriting would lose")


@contextmanager
def atomic_folder(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder to fill, whose files become those of `folder` only if the block succeeds.

    A folder that exists stays itself, with its owner and mode. Overwriting refuses one that holds anything
    but files that are written again.
    """
    check_folder_is_free(folder, overwrite)
    target = folder.resolve()
    home = target if target.exists() else target.parent
    scratch = _scratch_in(home, target.name)
    with _naming(folder):
        clear_abandoned(target)
        clear_abandoned(target.parent, target.name)
        scratch.mkdir(parents=True)
        try:
            with _locked(scratch):
                yield scratch
                for path in filter(Path.is_file, scratch.rglob("*")):
                    _flush(path)
                check_folder_is_free(
                    folder, overwrite, [glob.escape(path.name) for path in scratch.iterdir()]
                )
                _move_in(scratch, target)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def clear_abandoned(folder: Path, name: str | None = None) -> None:
    """Remove the scratch paths that killed writers have left in a folder: all, or those for one name."""
    pattern = f".{'*' if name is None else glob.escape(name)}{_SCRATCH_ENDING}"
    for scratch in folder.glob(pattern):
        with suppress(OSError), _locked(scratch) as is_abandoned:
            if is_abandoned:
                _remove(scratch)


def _move_in(scratch: Path, target: Path) -> None:
    if not target.exists():
        scratch.rename(target)
        return
    # All the old files go first, so that a kill in between cannot leave a mixture of two results.
    for old in _contents(target):
        old.unlink()
    for new in list(scratch.iterdir()):
        new.rename(target / new.name)


def _contents(folder: Path) -> list[Path]:
    """Return what a folder holds, except scratch paths. A folder that does not exist holds nothing."""
    return sorted(path for path in folder.glob("*") if not path.match(f".*{_SCRATCH_ENDING}"))


def _scratch_in(folder: Path, name: str) -> Path:
    """Return an unused hidden path in `folder`, since a rename within one folder is atomic."""
    return folder / f".{name}.{uuid.uuid4().hex}.part"


@contextmanager
def _locked(path: Path) -> Iterator[bool]:
    """Try to lock a path, and yield whether that succeeded. On Windows it always yields False."""
    if sys.platform == "win32":
        yield False
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        is_ours = False
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        yield is_ours
    finally:
        os.close(descriptor)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Re-raise an OSError with `path` in its message, since an error such as a full disk names no file."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise OSError(f"cannot write {path}: {error}") from error
        raise OSError(error.errno, f"cannot write {path}: {os.strerror(error.errno)}") from error


def _flush(path: Path) -> None:
    with path.open("rb+") as written:
        os.fsync(written.fileno())


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
