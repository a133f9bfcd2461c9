"""Reading plain files that hold one text each, and telling them from tables."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from streamtree._errors import InputError
from streamtree._words import counted
from streamtree.data.io.column_names import find_column, name_key
from streamtree.data.io.files import files_below, named_format
from streamtree.data.io.formats.dialect import SEPARATORS
from streamtree.data.io.opening import describe, open_text, whole_text, without_bom
from streamtree.data.options import ReadOptions

log = logging.getLogger("streamtree")

_HEADER_CHARS = 1 << 16


def are_plain_texts(paths: Sequence[Path], column: str, options: ReadOptions) -> bool:
    """Say whether these files hold one text each, and are not tables with the texts in `column`."""
    if any(path.is_dir() for path in paths):
        return True
    if options.format or options.separator or options.header is not None or options.skip_lines:
        return False
    unnamed = [path for path in paths if path.is_file() and not named_format(path)]
    return not all(_starts_as_table(path, column, options) for path in unnamed)


def read_plain_texts(
    paths: Sequence[Path], keep: Sequence[str], options: ReadOptions
) -> tuple[list[str], dict[str, list[str]]]:
    """Return the texts, and the columns that say where each came from: `file`, and those in `keep`."""
    found = [(root, path) for root in paths for path in (files_below(root) if root.is_dir() else [root])]
    if not found:
        raise InputError(f"there are no files in {describe(paths)}")
    if table := next((path for _, path in found if named_format(path)), None):
        raise InputError(f"{table} is a table, among files of one text each; give the two kinds separately")
    texts = [whole_text(path, options) for _, path in found]
    columns = {
        "file": [_printable(path) for _, path in found],
        "text": texts,
        "label": [_printable(_top_folder(path.relative_to(root))) for root, path in found],
    }
    kept = {name: columns[str(find_column(list(columns), name, "a plain text"))] for name in ("file", *keep)}
    hint = "" if any(path.is_dir() for path in paths) else " (for tables, pass --format csv)"
    log.info("read %s: %s, one a file%s", describe(paths), counted(len(texts), "text"), hint)
    return texts, kept


def _starts_as_table(path: Path, column: str, options: ReadOptions) -> bool:
    """Say whether a file's first line is the header, or the first row, of a table with this column."""
    with open_text(path, options) as file:
        line = without_bom(file.read(_HEADER_CHARS)).lstrip("\n").partition("\n")[0]
    if column.removeprefix("-").isdecimal():  # there may be no header, and prose has commas too
        return "\t" in line.strip()
    return name_key(column) in (name_key(cell.strip('" ')) for cell in re.split(f"[{SEPARATORS}]", line))


def _top_folder(relative: Path) -> str:
    """Return the first folder of a relative path, which names the text's class, or "" if there is none."""
    folders = relative.parent.parts
    return folders[0] if folders else ""


def _printable(name: Path | str) -> str:
    """Return a file's name with escapes for any bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")
