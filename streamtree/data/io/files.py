"""From paths to blocks: finding files, unpacking them, and choosing their format."""

import bz2
import glob
import gzip
import io
import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree.data.io import formats
from streamtree.data.io.blocks import Block, batched
from streamtree.data.io.delimited import read_delimited
from streamtree.data.options import ReadOptions

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

STANDARD_INPUT = Path("-")
_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SUFFIXES = {
    "csv": ".csv .tsv .tab",
    "parquet": ".parquet .pq",
    "arrow": ".arrow .feather .ipc",
    "jsonl": ".jsonl .ndjson .json",
    "xlsx": ".xlsx .xlsm .xls .ods",
    "arff": ".arff",
    "svmlight": ".svm .svmlight .libsvm",
}
_FORMATS = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid)


def is_paths(source: Any) -> bool:
    several = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(path, str | os.PathLike) for path in several)


def find_files(paths: Paths) -> list[Path]:
    """Expand patterns, and folders of files. A folder of folders stays: it holds texts by class."""
    found: list[Path] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(given).expanduser()
        if path.is_dir():
            if not (inside := _visible(path)):
                raise InputError(f"the folder {given} is empty")
            found += [path] if any(entry.is_dir() for entry in inside) else inside
        elif path == STANDARD_INPUT or path.exists():
            found.append(path)
        elif matched := sorted(glob.glob(str(path))):  # noqa: PTH207 (Path.glob takes no absolute pattern)
            found += map(Path, matched)
        else:
            raise InputError(f"there is no file {given}")
    return found


def files_below(folder: Path) -> Iterator[Path]:
    for entry in _visible(folder):
        yield from files_below(entry) if entry.is_dir() else [entry]


def named_format(path: Path) -> str | None:
    packed = path.suffix.lower() in (*_UNPACKERS, ".zip")
    return _FORMATS.get((path.with_suffix("") if packed else path).suffix.lower())


def file_format(path: Path, options: ReadOptions) -> str:
    if known := options.format or named_format(path):
        return known
    if not path.is_file():  # a pipe can be read only once
        return "csv"
    with open_text(path, options) as file:  # svmlight files often have no suffix
        return "svmlight" if formats.looks_like_svmlight(file) else "csv"


def file_blocks(path: Path, options: ReadOptions, wanted: Sequence[str] = ()) -> Iterator[Block]:
    """A file's rows. `wanted` are columns that the user named, which help to find a header."""
    origin = describe([path])
    if path.is_dir():
        yield from _class_folders(path, options)
    elif (kind := file_format(path, options)) in ("csv", "jsonl", "arff"):
        with open_text(path, options) as text:
            if kind == "csv":
                yield from read_delimited(text, origin, options, wanted)
            else:
                yield from (formats.read_arff if kind == "arff" else formats.read_json)(text, origin)
    else:
        with open_bytes(path) as file:
            seekable = file if file.seekable() else io.BytesIO(file.read())
            if kind == "xlsx":
                yield from formats.read_xlsx(seekable, origin, options, wanted)
            else:
                readers = {"parquet": formats.read_parquet, "arrow": formats.read_arrow}
                yield from readers.get(kind, formats.read_svmlight)(seekable, origin)


def describe(paths: Sequence[Path]) -> str:
    first = "standard input" if paths[0] == STANDARD_INPUT else str(paths[0])
    return first if len(paths) == 1 else f"{first} and {len(paths) - 1} more"


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    try:
        with ExitStack() as stack:
            if path == STANDARD_INPUT:
                yield sys.stdin.buffer
            elif path.suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(path))
                names = [
                    n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")
                ]
                if len(names) != 1:
                    raise InputError(f"{path} holds {len(names)} files; unpack it, and name those to read")
                yield stack.enter_context(archive.open(names[0]))  # type: ignore[misc]
            else:
                yield stack.enter_context(_UNPACKERS.get(path.suffix.lower(), open)(path, "rb"))
    except _DAMAGE as error:
        if getattr(error, "errno", None):  # the system's own complaint, such as a lack of permission
            raise
        raise InputError(f"{describe([path])} is damaged, or not what its name says: {error}") from None


@contextmanager
def open_text(path: Path, options: ReadOptions) -> Iterator[TextIO]:
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, options.encoding)
        try:
            yield text
        except UnicodeError:
            raise InputError(
                f"{describe([path])} is not {options.encoding} text; pass --encoding with its encoding, "
                "such as cp1252, latin-1, gbk or utf-16"
            ) from None
        finally:
            text.detach()  # or it would close standard input


def whole_text(path: Path, options: ReadOptions) -> str:
    with open_text(path, options) as file:
        return file.read().removeprefix("\ufeff")


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "_SUCCESS")))


def _class_folders(root: Path, options: ReadOptions) -> Iterator[Block]:
    """Each file below a subfolder is a text, whose label is the name of the subfolder."""

    def read(path: Path) -> str:
        if named_format(path):
            raise InputError(f"{root} has subfolders, so its files must be texts by class; {path} is a table")
        return whole_text(path, options)

    labelled = ((path, top.name) for top in _visible(root) if top.is_dir() for path in files_below(top))
    for batch in batched(labelled, 1024):
        columns: dict[Hashable, Any] = {
            "text": pa.array([read(path) for path, _ in batch], pa.large_string()),
            "label": pa.array([label for _, label in batch]).dictionary_encode(),
        }
        yield Block(columns, str(root), np.array([str(path.relative_to(root)) for path, _ in batch]), "file")
