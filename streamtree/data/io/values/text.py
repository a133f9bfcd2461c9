"""Operations on a whole Arrow array of text cells. A null cell stays null, and matches nothing."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells that hold a match of the regular expression."""
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def without(cells: pa.Array, words: Iterable[str], *, any_case: bool = False) -> pa.Array:
    """Return `cells` with null in place of these words."""
    found = pc.is_in(pc.utf8_lower(cells) if any_case else cells, pa.array(list(words), cells.type))
    return pc.if_else(found, pa.scalar(None, cells.type), cells) if found.true_count else cells


def respelled(cells: Any, spellings: Mapping[str, str]) -> Any:
    """Replace each lower-case key of `spellings`, in whichever case it comes, by its value."""
    found = pc.index_in(pc.utf8_lower(cells), pa.array(list(spellings), cells.type))
    return pc.coalesce(pa.array(list(spellings.values()), cells.type).take(found), cells)


def tidied(values: pa.Array) -> pa.Array:
    """Trim the cells and compose their Unicode, so that cells that look the same are equal."""
    trimmed = pc.utf8_trim_whitespace(pc.utf8_rtrim(values, "\0"))
    return mend_unicode(trimmed, lambda value: unicodedata.normalize("NFC", value))


def mend_unicode(values: pa.Array, mend: Callable[[str], str]) -> pa.Array:
    """Apply `mend` to each cell. It must leave ASCII alone, since an all-ASCII array is skipped."""
    if not pc.string_is_ascii(values).false_count:
        return values
    return pa.array([value and mend(value) for value in values.to_pylist()], values.type)
