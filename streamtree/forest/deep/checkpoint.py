"""Keeping finished jobs on disk, so that a fit which is run again skips them.

A file is named by a hash of everything that its job depends on. So a resumed fit equals an uninterrupted one,
bit for bit, and a fit with other data or settings can never read a stale layer.
"""

import hashlib
import json
import zipfile
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamtree._errors import InputError
from streamtree._files import atomic_path
from streamtree.forest.deep import checkpoint_v1
from streamtree.forest.engine.trees import Trees
from streamtree.tree.nodes import Nodes


class StoredJob(NamedTuple):
    """A finished job as a checkpoint stores it: the fitted forests, and each row's held-out votes."""

    forests: list[Trees]
    votes: np.ndarray  # float32, rows x forests x values
    shuffled_bytes: int


class Checkpoint:
    """A folder of finished jobs. Each file is written whole or not at all, and holds only arrays."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()  # a worker may have been started elsewhere
        if self.folder.is_file():
            raise InputError(f"the checkpoint {str(folder)!r} is a file, and must be a folder")
        self.folder.mkdir(parents=True, exist_ok=True)
        self._has_v1_files = any(self.folder.glob(checkpoint_v1.FILE_PATTERN))

    def first_seed(self, seed: int) -> int:
        """Return the seed of the first unseeded fit in this folder, so that such a fit can be resumed too."""
        path = self.folder / "seed.npz"
        if not path.exists():
            _write(path, {"seed": seed})
        return _read(path, lambda arrays: int(arrays["seed"]))

    def recall(self, inputs: list[Any], grow: Callable[[], StoredJob]) -> tuple[StoredJob, bool]:
        """Return the result of the job with these `inputs`, and whether it was read from the folder.

        If it is not there, it is computed by `grow` and stored.
        """
        path = self.folder / f"{_digest(inputs)}.npz"
        if self._has_v1_files and (old_path := self.folder / checkpoint_v1.file_name(inputs)).exists():
            path = old_path
        if path.exists():
            return _read(path, _unpack), True
        result = grow()
        _write(path, _pack(result))
        return result, False


def _digest(inputs: list[Any]) -> str:
    """Hash the values in `inputs`. The names of classes and modules, and memory layout, play no part."""
    return hashlib.sha256(json.dumps(inputs, default=_as_json, sort_keys=True).encode()).hexdigest()


def _as_json(value: Any) -> Any:
    """Return a stand-in for a value that JSON cannot hold."""
    if sparse.issparse(value):
        return [value.data, value.indices, value.indptr, value.shape]
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, hashlib.sha256(value.ravel().data).hexdigest()]
    if isinstance(value, range):
        return [value.start, value.stop]
    if is_dataclass(value):
        # Fields at their defaults are left out, so that adding a field renames no file.
        given = vars(value)
        return {
            field.name: given[field.name] for field in fields(value) if given[field.name] != field.default
        }
    return value.item()


def _write(path: Path, arrays: dict[str, Any]) -> None:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


def _read(path: Path, unpack: Callable[[Any], Any]) -> Any:
    try:
        with path.open("rb") as file:
            return unpack(np.load(file))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise InputError(f"the checkpoint file {path} is damaged; delete it, and it is made again") from None


def _pack(result: StoredJob) -> dict[str, Any]:
    """Convert a result to named arrays. Those of forest 2 are "2.roots", "2.feature" and so on."""
    arrays = {"votes": result.votes, "shuffled_bytes": result.shuffled_bytes}
    for number, trees in enumerate(result.forests):
        state = trees._state()
        arrays |= {f"{number}.{name}": value for name, value in (state.pop("nodes") | state).items()}
    return arrays


def _unpack(arrays: Any) -> StoredJob:
    """Convert the arrays back to a result, and check its trees as a model file's are checked."""
    votes = arrays["votes"]
    forests = []
    for number in range(votes.shape[1]):
        stored = {key.partition(".")[2]: arrays[key] for key in arrays if key.startswith(f"{number}.")}
        state = {name: value if value.ndim else value.item() for name, value in stored.items()}
        nodes = {name: state.pop(name) for name in Nodes._fields}
        forests.append(Trees._from_state(state | {"nodes": nodes}))
    return StoredJob(forests, votes, int(arrays["shuffled_bytes"]))
