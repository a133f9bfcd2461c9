"""What a fitted model remembers of its encoder, so that it never predicts with another.

A name or a folder is recognised by the digest of its files. An object has no files, so it is recognised by
its embeddings of a few *probes*. Those are kept as numbers and not as a digest, since their last digits
differ between machines.
"""

from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from streamtree._errors import InputError
from streamtree.text.encoders.encoder import Encoder

_SENTENCE = "An encoder is known by the vector that it gives to this sentence."
_PROBE_WORDS = 40
_TOLERANCE = 0.02  # for the distance between two embeddings of length 1; it allows for half precision


@dataclass(frozen=True)
class EncoderRecord:
    """The identity of the encoder that a model was fitted with. The first fields are those of `Encoder`."""

    name: str
    revision: str | None
    digest: str | None
    probes: list[str]
    embeddings: np.ndarray  # of the probes

    @classmethod
    def of(cls, encoder: Encoder, words: list[str]) -> "EncoderRecord":
        """Record an encoder. One probe samples the training `words`, in case it knows no others."""
        probes = [_SENTENCE, " ".join(words[:: len(words) // _PROBE_WORDS + 1])]
        return cls(encoder.name, encoder.revision, encoder.digest, probes, encoder.embed(probes))

    @property
    def source(self) -> "str | AbsentEncoder":
        """The value of `encoder=` in a model that has just been loaded."""
        return self.name if self.digest else AbsentEncoder(self.name)

    def reopen(self, source: Any) -> Encoder:
        """Open the value of `encoder=`, and refuse it unless it is the recorded encoder."""
        if source is None or isinstance(source, AbsentEncoder):
            raise self._refusal("which is absent")
        try:
            encoder = Encoder.open(source, self.revision if source == self.name else None)
        except InputError as error:
            raise self._refusal(f"but {error}") from error
        if self.digest and encoder.digest:
            if encoder.digest != self.digest:
                raise self._refusal(f"but the files of {encoder.name} are different ({encoder.digest[:12]})")
        elif not self._matches(encoder.embed(self.probes)):
            raise self._refusal(f"but this {encoder.name} gives different vectors")
        return encoder

    def moved_to(self, encoder: Encoder) -> "EncoderRecord":
        """Return the record of the same encoder, in the place where `reopen` has found it."""
        return replace(self, name=encoder.name, revision=encoder.revision, digest=encoder.digest)

    def _matches(self, embeddings: np.ndarray) -> bool:
        if embeddings.shape != self.embeddings.shape:
            return False
        return bool(np.linalg.norm(embeddings - self.embeddings, axis=1).max() <= _TOLERANCE)

    def _refusal(self, problem: str) -> InputError:
        if self.digest:
            used = f"{self.name} (digest {self.digest[:12]})"
            remedy = "Give a copy of it with --encoder FOLDER or model.set_params(encoder=FOLDER)"
        else:
            used = f"{self.name}, a Python object"
            remedy = "Give that object with model.set_params(encoder=...)"
        return InputError(
            f"the model was fitted with the encoder {used}, {problem.rstrip('.')}. {remedy}, or fit it again"
        )


@dataclass(frozen=True)
class AbsentEncoder:
    """A loaded model's stand-in for an object that its file could not hold.

    With None in its place, fitting that model again would silently use no encoder.
    """

    name: str

    def encode(self, texts: list[str]) -> NoReturn:
        raise InputError(
            f"a model file cannot hold the encoder {self.name}: give it with model.set_params(encoder=...)"
        )
