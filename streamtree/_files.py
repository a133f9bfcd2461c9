"""Writing files so that a reader sees all of one or none of it."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamtree._errors import InputError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write to, which replaces `path` only if the block succeeds."""
    scratch = _hidden_beside(path, "part")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def check_folder_is_free(folder: Path, overwrite: bool) -> None:
    """Refuse a place for results that is taken. Call it before a long run, as well as after."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"cannot write results to {folder}: a file is in the way")
    if not overwrite and folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; choose another folder, or allow it with --overwrite")


@contextmanager
def atomic_folder(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder to fill, which becomes `folder` only if the block succeeds.

    Overwriting replaces results, and so refuses a folder that holds anything else.
    """
    check_folder_is_free(folder, overwrite)
    target = folder.resolve()
    scratch = _hidden_beside(target, "part")
    old = _hidden_beside(target, "old")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        check_folder_is_free(folder, overwrite)
        if target.exists():
            if others := [path for path in target.iterdir() if not (scratch / path.name).exists()]:
                raise InputError(f"{folder} also holds {others[0].name}, which overwriting would lose")
            target.rename(old)
        scratch.rename(target)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _hidden_beside(path: Path, suffix: str) -> Path:
    """An unused name in the same folder, from which a rename is atomic."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.{suffix}")
