"""The nodes' final trees in a result's folder: an ordinary model file for each that predicts differently."""

import hashlib
import io
import json
import logging
import pickle
from collections.abc import Callable, Hashable, Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from streamtree._errors import InputError
from streamtree.store.archive import read_model, write_model
from streamtree.tree.frozen import ROOT, freeze

INDEX = "trees.json"
_FOLDER = "trees"
TREE_FILES = (INDEX, _FOLDER, f"{_FOLDER}/[0-9][0-9][0-9][0-9][0-9][0-9].model")

Trees = Mapping[str, Mapping[Hashable, Any]]  # by protocol and node


def write_trees(folder: Path, trees: Trees) -> list[str]:
    """Write the models, and the index that gives each node's file. Returns the names of all these files."""
    (folder / _FOLDER).mkdir()
    files: dict[bytes, str] = {}  # by fingerprint

    def file_of(model: Any) -> str:
        fingerprint = _fingerprint(model)
        if fingerprint not in files:
            name = f"{_FOLDER}/{len(files):06}.model"
            write_model(model, folder / name)
            files[fingerprint] = name
        return files[fingerprint]

    try:
        index = {
            protocol: [{"node": _plain(node), "file": file_of(model)} for node, model in models.items()]
            for protocol, models in trees.items()
        }
    except InputError as error:
        logging.getLogger("streamtree").warning("The results are saved without their trees: %s", error)
        index = {}
    (folder / INDEX).write_text(json.dumps(index, indent=1))
    return [INDEX, *files.values()]


def read_trees(read: Callable[[str], bytes]) -> Trees:
    """The trees of a folder, whose files `read` gives by name."""
    index = json.loads(read(INDEX))
    contents = {name: read(name) for name in {entry["file"] for nodes in index.values() for entry in nodes}}
    return {
        protocol: _StoredTrees({entry["node"]: contents[entry["file"]] for entry in nodes})
        for protocol, nodes in index.items()
    }


class _StoredTrees(Mapping[Hashable, Any]):
    """One protocol's trees. A node's is built when it is first asked for, and is that node's alone."""

    def __init__(self, files: dict[Hashable, bytes]) -> None:
        self._files = files
        self._built: dict[Hashable, Any] = {}

    def __getitem__(self, node: Hashable) -> Any:
        if node not in self._built:
            self._built[node] = read_model(io.BytesIO(self._files[node]))
        return self._built[node]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def _fingerprint(model: Any) -> bytes:
    """Equal for two trees of one run only if they predict alike. The counts that they split by may differ."""
    tree = freeze(model).tree()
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
