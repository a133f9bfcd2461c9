"""One form for every kind of encoder: a name, a folder, or an object with `encode`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree._threads import on_threads, spans
from streamtree.text.encoders.files import EncoderFiles
from streamtree.text.encoders.onnx import OnnxEncoder

_BATCH_TEXTS = 128
_MOST_DIMENSIONS = 8192  # the discriminant solves a square system of this size


@dataclass(eq=False)
class Encoder:
    """An encoder that is ready to run, and what is known of where it came from."""

    model: Any  # has `encode`
    name: str  # on the hub, or a folder's path, or the class of the user's object
    revision: str | None = None  # the hub's commit
    digest: str | None = None  # of its files; the user's object has none
    memory: dict[str, np.ndarray] | None = None  # if this is a dict, no text is encoded twice

    @classmethod
    def open(cls, source: Any, revision: str | None = None) -> "Encoder":
        """Return the encoder that a value of `encoder=` stands for. A name is fetched at `revision`."""
        if isinstance(source, Encoder):
            return source
        if isinstance(source, str | os.PathLike):
            files = EncoderFiles.find(source, revision)
            return cls(OnnxEncoder(files), files.name, files.revision, files.digest())
        if not callable(getattr(source, "encode", None)):
            raise InputError(
                f"encoder must be a name, a folder or an object with encode(texts), not {source!r:.60}"
            )
        return cls(source, type(source).__name__)

    def embed(
        self, texts: Sequence[Any], n_jobs: int | None = None, report: Callable[[int], None] | None = None
    ) -> np.ndarray:
        """Return an embedding of length 1 for each text, or zeros for a blank or missing one.

        A list of words is joined by spaces. `report` is called with the number of texts done so far.
        """
        strings = list(map(_as_string, texts))
        known = {} if self.memory is None else self.memory
        new = [text for text in dict.fromkeys(strings) if text.strip() and text not in known]
        batches = [new[span] for span in spans(len(new), _BATCH_TEXTS)]
        # The user's own object may not be safe to call from several threads.
        results = on_threads(self._encode, batches, n_jobs if self.digest else 1)
        done = len(strings) - len(new)
        for batch in batches:
            if report:
                report(done)
            known.update(zip(batch, next(results), strict=True))
            done += len(batch)
        blank = np.zeros_like(next(iter(known.values())) if known else self._encode(["a trial"])[0])
        if any(vector.shape != blank.shape for vector in map(known.__getitem__, new)):
            raise InputError(f"the encoder {self.name} returned vectors of different lengths")
        return np.array([known.get(text, blank) for text in strings])

    def _encode(self, texts: list[str]) -> np.ndarray:
        """Call the model's `encode`, check its result, and scale each vector to length 1."""
        result = self.model.encode(texts)
        expected = f"the encoder {self.name} must return one vector of finite numbers for each text"
        try:
            vectors = np.asarray(result, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"{expected}: {error}") from error
        if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size:
            raise InputError(f"{expected}, but for {len(texts)} texts its result has shape {vectors.shape}")
        if not np.isfinite(vectors).all():
            raise InputError(f"{expected}, but it returned NaN or infinity")
        if vectors.shape[1] > _MOST_DIMENSIONS:
            raise InputError(
                f"the vectors of {self.name} have {vectors.shape[1]:,} numbers, "
                f"and the limit is {_MOST_DIMENSIONS:,}"
            )
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / np.where(lengths > 0, lengths, 1)


def _as_string(text: Any) -> str:
    """Return a text that `read_corpus` has accepted as one string."""
    if isinstance(text, str):
        return str(text)
    return " ".join(text) if isinstance(text, list | tuple | np.ndarray) else ""
