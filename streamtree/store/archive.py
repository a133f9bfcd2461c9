"""Read and write model files: ZIP archives of `model.json` and one `.npy` member for each array.

The manifest, `model.json`, has the model's state under "content", and how its training file was read under
"steps". Each model migrates its own older states as it loads; older steps are migrated here.
"""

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
from streamtree.store.kinds import can_save
from streamtree.store.values import decode, encode

FORMAT = "streamtree model"
VERSION = 3

_MANIFEST = "model.json"
_ZIP_MAGIC = b"PK\x03\x04"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to a file. If writing fails, an existing file is left as it was.

    Args:
        model: Any of this package's trees, forests or transformers.
        path: The file to write.

    Raises:
        ValueError: The model is not this package's, or holds something that is not plain data.

    Examples:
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
    """Write a model straight to a path or an open file. Nothing is written if the model is refused."""
    name = type(model).__qualname__
    if not can_save(model):
        raise InputError(f"a model file holds streamtree's own models, not a {type(model).__module__}.{name}")
    arrays: list[np.ndarray] = []
    manifest = {"format": FORMAT, "version": VERSION, "content": encode(model, name, arrays)}
    if (steps := steps_of(model)) is not None:
        manifest["steps"] = encode(msgspec.to_builtins(steps), "the way its training file was read", arrays)
    with zipfile.ZipFile(file, "w", compression, compresslevel=1) as archive:
        with archive.open(_MANIFEST, "w", force_zip64=True) as member:
            member.write(json.dumps(manifest, allow_nan=False, separators=(",", ":")).encode())
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                portable = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
                np.lib.format.write_array(member, portable, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. The file is only data: nothing in it is run.

    Args:
        path: The model file, written by this release or an earlier one.

    Returns:
        The model. A Hoeffding tree or forest can go on learning as if it had never stopped.

    Raises:
        ValueError: The file is damaged, of a newer format, or not a model file. The message says which.

    Examples:
        >>> import tempfile
        >>> from streamtree import HoeffdingTreeClassifier
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(HoeffdingTreeClassifier(grace_period=50), f"{folder}/tree.model")
        ...     load(f"{folder}/tree.model").grace_period
        50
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
    """Read a model from an open file. Unlike `load`, this lets damage surface as any exception."""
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
            if manifest["version"] < 3:  # those formats kept only these two reading options
                steps["read"] = {"time_unit": steps.pop("time_unit"), "missing": steps.pop("missing")}
            remember_steps(model, msgspec.convert(steps, LogSteps))
        return model
