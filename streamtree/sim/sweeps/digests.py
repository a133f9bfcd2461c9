"""Digests of settings and code, by which a resumed sweep recognises the runs that it has finished."""

import hashlib
import inspect
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from streamtree.data.io.files import find_files
from streamtree.sim.scenario import flattened

_FILE_KEYS = ("source", "topology", "weights", "read.label_file")
_HEX_DIGITS = 24
_PACKAGE = Path(__file__).parents[2]


@cache
def code_digest() -> str:
    """Return a digest of this package's source. A stored run is reused only by the code that made it."""
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:_HEX_DIGITS]


class Digester:
    """Gives settings a short digest, which is equal wherever they describe the same simulation.

    A file counts by its contents, so it may move but not change. A user's class counts by its code. Each file
    and class is read once. Sweep folders hold these digests, so the method is part of their format.
    """

    def __init__(self) -> None:
        self._file_digests = cache(_file_digests)
        self._code_of = cache(_code_of)

    def __call__(self, settings: Any) -> str:
        plain = flattened(msgspec.to_builtins(settings, enc_hook=self._code_of))
        plain |= {key: self._contents(plain[key]) for key in _FILE_KEYS if key in plain}
        text = json.dumps(plain, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:_HEX_DIGITS]

    def _contents(self, value: Any) -> Any:
        """Return a setting with each path replaced by the digests of the files that it names.

        A scenario's paths are absolute by now, which tells them from names such as that of a generator.
        """
        if isinstance(value, list | tuple):
            return list(map(self._contents, value))
        if isinstance(value, str) and Path(value).is_absolute():
            return self._file_digests(value)
        return value


def _file_digests(pattern: str) -> list[str]:
    digests = []
    for path in filter(Path.is_file, find_files(pattern)):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests


def _code_of(kind: type) -> list[str]:
    """Return the text of a user's class: its methods and constants, and the helpers that those use.

    It goes method by method, as Python keeps no source for a class that was typed in a notebook.
    """
    modules = {base.__module__ for base in kind.__mro__[:-1] if not base.__module__.startswith("streamtree.")}
    texts = [kind.__name__]
    seen = set()
    waiting: list[Any] = [kind]
    while waiting:
        value = inspect.unwrap(waiting.pop())
        if isinstance(value, str | int | float):
            texts.append(repr(value))
        elif isinstance(value, tuple):
            waiting += value
        elif isinstance(value, property):
            waiting.append(value.fget)
        elif getattr(value, "__module__", None) in modules and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, type):
                texts += [base.__name__ for base in value.__bases__]
                waiting += value.__bases__
                waiting += [item for name, item in vars(value).items() if callable(item) or name[:2] != "__"]
            elif inspect.isfunction(value):
                with suppress(OSError):
                    texts.append(inspect.getsource(value))
                used = inspect.getclosurevars(value)
                waiting += [item for _, item in sorted((dict(used.globals) | dict(used.nonlocals)).items())]
    return texts
