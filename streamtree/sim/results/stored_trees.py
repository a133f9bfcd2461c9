"""Store the nodes' final models in a result's folder: a model file for each that predicts differently.

Nodes that share a tree still differ by their latest rows, so their files are similar but not equal. The files
therefore lie uncompressed in one archive, which is compressed as a whole and holds little more than the
differences.
"""

import hashlib
import io
import json
import logging
import lzma
import pickle
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

from streamtree._errors import InputError
from streamtree.sim.results.final_trees import FinalTrees
from streamtree.store import can_save
from streamtree.store.archive import read_model, write_model
from streamtree.tree.frozen import ROOT, Freezable, FrozenTree, freeze

_INDEX = "trees.json"
_ARCHIVE = "trees.tar.xz"
# The quickest preset, with a dictionary large enough to hold the previous model file.
_FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 2**26}]

Trees = Mapping[str, Mapping[Hashable, Any]]  # by protocol and node


def write_trees(folder: Path, trees: Trees) -> list[str]:
    """Write the archive, and an index of each node's file in it. Return the names of those two files."""
    with (
        lzma.open(folder / _ARCHIVE, "wb", filters=_FILTERS) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        try:
            index = _add_distinct(archive, trees)
        except InputError as error:
            logging.getLogger("streamtree").warning("The results are saved without their trees: %s", error)
            index = {}
    (folder / _INDEX).write_text(json.dumps(index, indent=1))
    return [_INDEX, _ARCHIVE]


def read_trees(read: Callable[[str], bytes]) -> Trees:
    """Return the stored models, by protocol and node. `read` returns a file's contents, given its name."""
    archive = _Archive(read(_ARCHIVE))
    return {
        protocol: FinalTrees({entry["node"]: entry["file"] for entry in nodes}, archive.model)
        for protocol, nodes in json.loads(read(_INDEX)).items()
    }


def _add_distinct(archive: tarfile.TarFile, trees: Trees) -> dict[str, list[dict[str, Any]]]:
    """Add each model that differs from all before it to the archive, and return the index."""
    files: dict[bytes, str] = {}  # by fingerprint

    def file_of(model: Any) -> str:
        fingerprint = _fingerprint(model)
        if fingerprint not in files:
            content = io.BytesIO()
            write_model(model, content, zipfile.ZIP_STORED)
            member = tarfile.TarInfo(f"trees/{len(files)}.model")
            member.size = content.tell()
            content.seek(0)
            archive.addfile(member, content)
            files[fingerprint] = member.name
        return files[fingerprint]

    return {
        protocol: [{"node": _plain(node), "file": file_of(model)} for node, model in models.items()]
        for protocol, models in trees.items()
        if all(map(can_save, models.values()))  # a user's own model has no file format
    }


class _Archive:
    """The archive of model files. It is unpacked once, when the first model is asked for."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed

    def model(self, name: str) -> Any:
        return read_model(io.BytesIO(zlib.decompress(self._deflated[name])))

    @cached_property
    def _deflated(self) -> dict[str, bytes]:
        """Each file, compressed by itself. Files are mostly zeros, and would fill the memory otherwise."""
        with tarfile.open(fileobj=io.BytesIO(self._packed)) as archive:
            files = ((member.name, archive.extractfile(member)) for member in archive)
            return {name: zlib.compress(file.read(), level=1) for name, file in files if file}


def _fingerprint(model: Any) -> bytes:
    """Return bytes that are equal for two models of a run only if they predict alike, whatever they count."""
    if not isinstance(model, Freezable):  # an anomaly detector, all of whose state bears on its scores
        return hashlib.sha256(pickle.dumps(model._state())).digest()
    frozen = freeze(model)
    trees = map(frozen.tree, range(frozen.n_trees))
    return frozen.vote_weights.tobytes() + b"".join(map(_tree_fingerprint, trees))


def _tree_fingerprint(tree: FrozenTree) -> bytes:
    digest = hashlib.sha256()
    waiting = [ROOT]
    while waiting:
        node = waiting.pop()
        alternative = tree.alternatives.get(node)
        content = tree.leaf(node) if tree.is_leaf(node) else tree.split(node)
        digest.update(pickle.dumps((content, alternative and alternative.streak)))
        if alternative:
            waiting.append(alternative.root)
        if not tree.is_leaf(node):
            waiting += tree.children(node)
    return digest.digest()


def _plain(node: Hashable) -> int | str:
    return int(node) if isinstance(node, Integral) else str(node)
