"""Opening files: unpacking them, decoding their text, and turning damage into a clear error."""

import bz2
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import pyarrow as pa

from streamtree._errors import InputError
from streamtree.data.options import ReadOptions

MAX_SMALL_FILE_BYTES = 100_000_000
STANDARD_INPUT = Path("-")
_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
PACKED_SUFFIXES = (*_UNPACKERS, ".zip")
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid)


def describe(paths: Sequence[Path]) -> str:
    """Name the files for a message, such as "a.csv and 2 more"."""
    first = "standard input" if paths[0] == STANDARD_INPUT else str(paths[0])
    return first if len(paths) == 1 else f"{first} and {len(paths) - 1} more"


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file's unpacked bytes. Damage that shows while they are read is raised as an InputError."""
    try:
        with ExitStack() as stack:
            if path == STANDARD_INPUT:
                yield sys.stdin.buffer
            elif path.suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(path))
                yield stack.enter_context(archive.open(_only_member(archive)))  # type: ignore[misc]
            else:
                opener = _UNPACKERS.get(path.suffix.lower(), open)
                yield stack.enter_context(opener(path, "rb"))
    except _DAMAGE as error:
        if getattr(error, "errno", None):  # the system's own complaint, such as a lack of permission
            raise
        raise InputError(f"{describe([path])} is damaged, or not what its name says: {error}") from None


@contextmanager
def open_text(path: Path, options: ReadOptions) -> Iterator[TextIO]:
    """Open a file as text in the given encoding, with every line ending turned into a line feed.

    If bad lines are to be skipped, bytes that cannot be decoded become U+FFFD, which marks their line as one.
    """
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, options.encoding, "replace" if options.skip_bad_lines else "strict")
        try:
            yield text
        except UnicodeError:
            raise InputError(
                f"{describe([path])} is not {options.encoding} text; pass --encoding with its encoding, "
                "such as cp1252, latin-1, gbk or utf-16, or --skip-bad-lines if a power cut has damaged it"
            ) from None
        finally:
            text.detach()  # or it would close standard input


def whole_text(path: Path, options: ReadOptions) -> str:
    with open_text(path, options) as file:
        return without_bom(file.read())


def small_file(path: Path) -> bytes:
    """Return all the unpacked bytes of a file that is read at once, such as a graph, up to a limit."""
    try:
        with open_bytes(path) as file:
            content = file.read(MAX_SMALL_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    if len(content) > MAX_SMALL_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_SMALL_FILE_BYTES // 10**6} MB for such a file.")
    return content


def stripped_lines(file: TextIO) -> Iterator[tuple[int, str]]:
    """Yield each line's number and its text, without the blanks around it."""
    for number, line in enumerate(file, 1):
        yield number, without_bom(line).strip()  # files that were joined end to end each bring a mark


def without_bom(text: str) -> str:
    """Remove a byte-order mark, which codecs such as utf-8 and utf-16-le leave in."""
    return text.removeprefix("\ufeff")


def _only_member(archive: zipfile.ZipFile) -> str:
    """Return the name of the one file in an archive, ignoring what macOS adds."""
    names = [name for name in archive.namelist() if not (name.endswith("/") or name.startswith("__MACOSX"))]
    if len(names) != 1:
        raise InputError(f"{archive.filename} holds {len(names)} files; unpack it, and name those to read")
    return names[0]
