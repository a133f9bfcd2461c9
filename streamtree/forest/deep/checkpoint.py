"""Finished jobs on disk, so that a fit which is run again skips them.

A file is named by a hash of all that its job depends on. So a resumed fit is the uninterrupted one, bit for
bit, and other data or settings can never pick up a stale layer.
"""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
from scipy import sparse

from streamtree._errors import InputError
from streamtree._files import atomic_path
from streamtree.forest.engine.trees import Trees
from streamtree.tree.nodes import Nodes


class Grown(NamedTuple):
    """Forests, and each row's votes from the trees that did not learn from it."""

    forests: list[Trees]
    votes: np.ndarray  # float32, rows x forests x values
    shuffled_bytes: int


class Checkpoint:
    def __init__(self, folder: str | Path) -> None:
        self._folder = Path(folder)
        if self._folder.is_file():
            raise InputError(f"the checkpoint {str(folder)!r} is a file, and must be a folder")
        self._folder.mkdir(parents=True, exist_ok=True)

    def first_seed(self, seed: int) -> int:
        """The seed of the first unseeded fit in this folder, without which none could be resumed."""
        path = self._folder / "seed.npz"
        if not path.exists():
            _write(path, {"seed": seed})
        return _read(path, lambda arrays: int(arrays["seed"]))

    def recall(self, inputs: list[Any], grow: Callable[[], Grown]) -> tuple[Grown, bool]:
        """The job's result, and whether it was found on disk."""
        plain = [(x.data, x.indices, x.indptr, x.shape) if sparse.issparse(x) else x for x in inputs]
        path = self._folder / f"{joblib.hash(plain, 'sha1', coerce_mmap=True)}.npz"
        if path.exists():
            return _read(path, _unpack), True
        grown = grow()
        _write(path, _pack(grown))
        return grown, False


def _write(path: Path, arrays: dict[str, Any]) -> None:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


def _read(path: Path, unpack: Callable[[Any], Any]) -> Any:
    try:
        with path.open("rb") as file:
            return unpack(np.load(file))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise InputError(f"the checkpoint file {path} is damaged; delete it, and it is made again") from None


def _pack(grown: Grown) -> dict[str, Any]:
    arrays = {"votes": grown.votes, "shuffled_bytes": grown.shuffled_bytes}
    for number, trees in enumerate(grown.forests):
        state = trees._state()
        arrays |= {f"{number}.{name}": value for name, value in (state.pop("nodes") | state).items()}
    return arrays


def _unpack(arrays: Any) -> Grown:
    votes, forests = arrays["votes"], []
    for number in range(votes.shape[1]):
        stored = {key.partition(".")[2]: arrays[key] for key in arrays if key.startswith(f"{number}.")}
        state = {name: value if value.ndim else value.item() for name, value in stored.items()}
        nodes = {name: state.pop(name) for name in Nodes._fields}
        forests.append(Trees._from_state(state | {"nodes": nodes}))
    return Grown(forests, votes, int(arrays["shuffled_bytes"]))
