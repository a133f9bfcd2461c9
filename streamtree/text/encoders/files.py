"""Finding an encoder's files, in a folder or on the Hugging Face hub.

Only JSON and an ONNX graph are ever fetched or read, so a model cannot bring code with it.
"""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from streamtree._errors import InputError
from streamtree.text._extra import import_extra

# The first graph that a model has is used. One with 8-bit weights runs two to three times as fast on a CPU.
_GRAPHS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_SETTINGS = (
    "tokenizer.json",
    "tokenizer_config.json",
    "config.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
)
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class EncoderFiles:
    """The files of one encoder, on this machine."""

    name: str  # on the hub, or else the folder's absolute path
    revision: str | None  # the hub's commit
    folder: Path
    graph: Path

    @classmethod
    def find(cls, source: str | os.PathLike[str], revision: str | None = None) -> "EncoderFiles":
        """Return the files in the folder `source`. If there is no such folder, download the named model."""
        folder = Path(source).expanduser()
        if folder.is_dir():
            folder = folder.absolute()
            name, revision = str(folder), None
        elif isinstance(source, str) and _HUB_NAME.fullmatch(source):
            folder = _download(source, revision)
            name, revision = source, folder.name
        else:
            raise InputError(f"the encoder {str(source)!r} is neither a folder nor a model's name on the hub")
        graph = _first_graph(folder)
        if graph is None or not (folder / "tokenizer.json").is_file():
            raise InputError(
                f"the encoder {name} needs tokenizer.json, and model.onnx or onnx/model.onnx. Choose an ONNX "
                "export, such as Xenova/all-MiniLM-L6-v2, or in Python pass a SentenceTransformer"
            )
        return cls(name, revision, folder, graph)

    def settings(self, name: str) -> dict[str, Any]:
        """Return the contents of a JSON file, or an empty dict if the model lacks that file."""
        path = self.folder / name
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def digest(self) -> str:
        """Return one SHA-256 of all the files that decide the embeddings."""
        # A large graph keeps its weights beside it, in a file such as model.onnx_data.
        graph = sorted(self.graph.parent.glob(f"{self.graph.name}*"))
        whole = hashlib.sha256()
        for path in filter(Path.is_file, [*graph, *(self.folder / name for name in _SETTINGS)]):
            with path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()


def _first_graph(folder: Path) -> Path | None:
    return next((folder / graph for graph in _GRAPHS if (folder / graph).is_file()), None)


def _download(name: str, revision: str | None) -> Path:
    """Return the model's folder in the hub's cache. A `revision` that is already there needs no network."""
    hub = import_extra("huggingface_hub", "an encoder's name", "encoder")
    from huggingface_hub.utils import tqdm

    # The hub would draw a bar even for files that it already has, and even into a log.
    bar = partial(tqdm, delay=1, disable=None)
    try:
        for graph in _GRAPHS:
            wanted = [*_SETTINGS, f"{graph}*"]
            folder = Path(
                hub.snapshot_download(name, revision=revision, allow_patterns=wanted, tqdm_class=bar)
            )
            revision = folder.name
            if (folder / graph).is_file():
                break
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the encoder {name} is not a folder, and could not be fetched from the Hugging Face hub: {cause}"
        ) from error
    return folder
