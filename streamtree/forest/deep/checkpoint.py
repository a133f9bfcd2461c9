"""Finished jobs on disk, so that a fit which is run again skips them.

A file is named by a hash of all that its job depends on. So a resumed fit is the uninterrupted one, bit for
bit, and other data or settings can never pick up a stale layer.
"""

import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib.hashing import NumpyHasher
from scipy import sparse

from streamtree._errors import InputError
from streamtree._files import atomic_path
from streamtree.forest.engine.trees import Trees
from streamtree.tree.nodes import Nodes

# The hash covers the names of classes. These are part of the format, wherever the classes now live.
_HASHED_AS = {
    "CrossFitPlan": b"streamtree.forest.deep.crossfit\nPlan\n",
    "TreeSettings": b"streamtree.forest.training\nTreeSettings\n",
}


class CrossFitResult(NamedTuple):
    """Forests, and each row's votes from the trees that did not learn from it."""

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

    def first_seed(self, seed: int) -> int:
        """The seed of the first unseeded fit in this folder, without which none could be resumed."""
        path = self.folder / "seed.npz"
        if not path.exists():
            _write(path, {"seed": seed})
        return _read(path, lambda arrays: int(arrays["seed"]))

    def recall(self, inputs: list[Any], grow: Callable[[], CrossFitResult]) -> tuple[CrossFitResult, bool]:
        """The result of the job with these `inputs`, read or else grown and kept, and whether it was read."""
        plain = [(x.data, x.indices, x.indptr, x.shape) if sparse.issparse(x) else x for x in inputs]
        path = self.folder / f"{_InputHasher('sha1', coerce_mmap=True).hash(plain)}.npz"
        if path.exists():
            return _read(path, _unpack), True
        result = grow()
        _write(path, _pack(result))
        return result, False


class _InputHasher(NumpyHasher):
    """`joblib.hash`, which hashes a pickle, with our classes under their fixed names."""

    def save(self, value: Any) -> None:
        if isinstance(value, type) and value.__name__ in _HASHED_AS and id(value) not in self.memo:
            self.write(pickle.GLOBAL + _HASHED_AS[value.__name__])
            self.memoize(value)
        else:
            super().save(value)


def _write(path: Path, arrays: dict[str, Any]) -> None:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


def _read(path: Path, unpack: Callable[[Any], Any]) -> Any:
    try:
        with path.open("rb") as file:
            return unpack(np.load(file))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise InputError(f"the checkpoint file {path} is damaged; delete it, and it is made again") from None


def _pack(result: CrossFitResult) -> dict[str, Any]:
    """The result as flat arrays. Those of forest 2 are named "2.roots", "2.feature" and so on."""
    arrays = {"votes": result.votes, "shuffled_bytes": result.shuffled_bytes}
    for number, trees in enumerate(result.forests):
        state = trees._state()
        arrays |= {f"{number}.{name}": value for name, value in (state.pop("nodes") | state).items()}
    return arrays


def _unpack(arrays: Any) -> CrossFitResult:
    """The inverse of `_pack`, with the trees checked as a model file's are."""
    votes = arrays["votes"]
    forests = []
    for number in range(votes.shape[1]):
        stored = {key.partition(".")[2]: arrays[key] for key in arrays if key.startswith(f"{number}.")}
        state = {name: value if value.ndim else value.item() for name, value in stored.items()}
        nodes = {name: state.pop(name) for name in Nodes._fields}
        forests.append(Trees._from_state(state | {"nodes": nodes}))
    return CrossFitResult(forests, votes, int(arrays["shuffled_bytes"]))
