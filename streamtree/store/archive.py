"""A model file is a ZIP archive of `model.json` and one `.npy` member for each array."""

import json
import os
import zipfile
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from streamtree._errors import InputError
from streamtree._files import atomic_path
from streamtree.data.steps import LogSteps, remember_steps, steps_of
from streamtree.store.kinds import kind_of
from streamtree.store.values import decode, encode

FORMAT = "streamtree model"
VERSION = 3

_MANIFEST = "model.json"
_ZIP_MAGIC = b"PK\x03\x04"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model of this package to a file, which is replaced whole or not at all.

    >>> import tempfile
    >>> from streamtree.forest import RandomForestClassifier
    >>> forest = RandomForestClassifier(random_state=0).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(forest, f"{folder}/forest.model")
    ...     load(f"{folder}/forest.model").predict([[7]]).tolist()
    ['b']
    """
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: no such folder")
    with atomic_path(target) as scratch:
        write_model(model, scratch)


def write_model(model: Any, file: Path | IO[bytes], compression: int = zipfile.ZIP_DEFLATED) -> None:
    """`save`, straight to a file. Nothing is written of a model that is refused."""
    name = type(model).__qualname__
    if kind_of(model) is None:
        raise InputError(f"a model file holds streamtree's own models, not a {type(model).__module__}.{name}")
    arrays: list[np.ndarray] = []
    manifest = {"format": FORMAT, "version": VERSION, "content": encode(model, name, arrays)}
    if (steps := steps_of(model)) is not None:
        manifest["steps"] = encode(msgspec.to_builtins(steps), "the steps from its log", arrays)
    with zipfile.ZipFile(file, "w", compression, compresslevel=1) as archive:
        with archive.open(_MANIFEST, "w", force_zip64=True) as member:
            member.write(json.dumps(manifest, allow_nan=False, separators=(",", ":")).encode())
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                portable = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
                np.lib.format.write_array(member, portable, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. The file is only data: nothing in it is run.

    A file that is damaged, of a newer format, or no model file at all raises an `InputError` that says which.
    """
    with Path(path).open("rb") as file:
        try:
            return read_model(file)
        except InputError as error:
            raise InputError(f"cannot load {path}: {error}") from None
        except ImportError:
            raise
        except Exception as error:
            # Damage can surface anywhere in zipfile, zlib, NumPy or a model, as almost any exception.
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"cannot load {path}: the file is cut short or damaged ({cause})") from error


def read_model(file: IO[bytes]) -> Any:
    """`load`, from an open file, and without putting damage into words."""
    foreign = InputError("it is not a streamtree model file")
    if file.read(len(_ZIP_MAGIC)) != _ZIP_MAGIC:
        raise foreign
    with zipfile.ZipFile(file) as archive:
        unread = set(archive.namelist())
        manifest = json.loads(archive.read(_MANIFEST)) if _MANIFEST in unread else None
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise foreign
        if manifest["version"] > VERSION:
            raise InputError(
                f"its format, {manifest['version']}, is newer than {VERSION}; upgrade streamtree"
            )

        def read_array(number: int) -> np.ndarray:
            name = f"{number}.npy"
            # A member is read once at most, so a small file cannot ask for many copies of one.
            unread.remove(name)
            with archive.open(name) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                # Only reading to the end checks the member's CRC.
                if member.read(1):
                    raise ValueError(f"{name} is longer than its array")
            return np.asarray(array, array.dtype.newbyteorder("="), order="C")

        model = decode({"model": manifest["content"]["model"]}, read_array)
        if "steps" in manifest:
            steps = decode(manifest["steps"], read_array)
            if manifest["version"] < 3:  # which kept just these two reading options
                steps["read"] = {"time_unit": steps.pop("time_unit"), "missing": steps.pop("missing")}
            remember_steps(model, msgspec.convert(steps, LogSteps))
        return model
