"""Finding the files of a source, and passing each to the reader of its format."""

import glob
import io
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.io.blocks import Block, batched
from streamtree.data.io.formats.arff import read_arff
from streamtree.data.io.formats.arrow import read_arrow, read_parquet
from streamtree.data.io.formats.delimited import read_delimited
from streamtree.data.io.formats.jsonl import read_json
from streamtree.data.io.formats.svmlight import looks_like_svmlight, read_svmlight
from streamtree.data.io.formats.workbook import read_workbook
from streamtree.data.io.opening import (
    PACKED_SUFFIXES,
    STANDARD_INPUT,
    describe,
    open_bytes,
    open_text,
    whole_text,
)
from streamtree.data.options import ReadOptions

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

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
_TEXT_FORMATS = ("csv", "jsonl", "arff")
_TEXTS_IN_BLOCK = 1024
_PERIOD = re.compile(
    r"(?<!\d)(19|20)\d\d|^(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|day|week|month|part)",
    re.IGNORECASE,
)


def is_paths(source: Any) -> bool:
    """Say whether `source` is a path, or a list of paths."""
    several = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(path, str | os.PathLike) for path in several)


def find_files(paths: Paths) -> list[Path]:
    """Expand patterns and folders into files. A folder of folders is kept whole: it holds texts by class."""
    found: list[Path] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not str(given).strip():
            raise InputError("the source is an empty name; give a file, or . for this folder")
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
    """Yield the files at any depth that are not hidden, in sorted order."""
    for entry in _visible(folder):
        yield from files_below(entry) if entry.is_dir() else [entry]


def node_names(paths: Sequence[Path]) -> list[str]:
    """Name each file's node: by the file's name without its suffix, or by its folder if that tells more."""
    if STANDARD_INPUT in paths:
        raise InputError("--node-from-file needs files, and standard input has no name")
    stems = [_unpacked(path).stem for path in paths]
    folders = [path.absolute().parent.name for path in paths]
    if len(set(stems)) == 1 < len(set(folders)):
        return folders
    if len(set(zip(folders, stems, strict=True))) == len(set(stems)):
        return stems
    # One name is in several folders. Either the folders or the files are periods, and the others are nodes.
    folders_are_periods, stems_are_periods = (all(map(_PERIOD.search, names)) for names in (folders, stems))
    if folders_are_periods == stems_are_periods:
        raise InputError(
            "--node-from-file cannot tell whether the nodes are the folders "
            f"({listed(dict.fromkeys(folders), 3)}) or the files ({listed(dict.fromkeys(stems), 3)}); "
            "put a date, such as 2024-01, in the names of those that are not"
        )
    return stems if folders_are_periods else folders


def named_format(path: Path) -> str | None:
    """Return the format that a file's suffix shows, packed or not, or None."""
    return _FORMATS.get(_unpacked(path).suffix.lower())


def file_format(path: Path, options: ReadOptions) -> str:
    """Return the format that the user gave, or else that the name shows, or else the first lines."""
    if known := options.format or named_format(path):
        return known
    if not path.is_file():  # a pipe can be read only once
        return "csv"
    with open_text(path, options) as file:  # svmlight files often have no suffix
        return "svmlight" if looks_like_svmlight(file) else "csv"


def file_blocks(path: Path, options: ReadOptions, wanted: Sequence[str] = ()) -> Iterator[Block]:
    """Yield a file's rows. `wanted` are the columns that the user named, which help to find the header."""
    origin = describe([path])
    if path.is_dir():
        yield from _class_folders(path, options)
        return
    kind = file_format(path, options)
    with open_text(path, options) if kind in _TEXT_FORMATS else _open_seekable(path) as opened:
        file: Any = opened
        match kind:
            case "csv":
                yield from read_delimited(file, origin, options, wanted)
            case "jsonl":
                yield from read_json(file, origin, skip_bad_lines=options.skip_bad_lines)
            case "arff":
                yield from read_arff(file, origin)
            case "xlsx":
                yield from read_workbook(file, origin, options, wanted)
            case "parquet":
                yield from read_parquet(file, origin)
            case "arrow":
                yield from read_arrow(file, origin)
            case "svmlight":
                yield from read_svmlight(file, origin)


@contextmanager
def _open_seekable(path: Path) -> Iterator[BinaryIO]:
    with open_bytes(path) as file:
        yield file if file.seekable() else io.BytesIO(file.read())


def _unpacked(path: Path) -> Path:
    """Return the path without a suffix such as .gz."""
    return path.with_suffix("") if path.suffix.lower() in PACKED_SUFFIXES else path


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "_SUCCESS")))


def _class_folders(root: Path, options: ReadOptions) -> Iterator[Block]:
    """Yield each file below a subfolder as a text, whose label is the name of that subfolder."""

    def read(path: Path) -> str:
        if named_format(path):
            raise InputError(f"{root} has subfolders, so its files must be texts by class; {path} is a table")
        return whole_text(path, options)

    labelled = ((path, top.name) for top in _visible(root) if top.is_dir() for path in files_below(top))
    for batch in batched(labelled, _TEXTS_IN_BLOCK):
        columns: dict[Hashable, Any] = {
            "text": pa.array([read(path) for path, _ in batch], pa.large_string()),
            "label": pa.array([label for _, label in batch]).dictionary_encode(),
        }
        yield Block(columns, str(root), np.array([str(path.relative_to(root)) for path, _ in batch]), "file")
