"""Finding the column that a user means, however its name is spelled."""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from difflib import get_close_matches

from streamtree._errors import InputError
from streamtree._words import listed

_CLOSING_OFFSET = re.compile(r"(?<=\w)[ ,(\[]{1,4}(?:utc|gmt) ?(?:[-+][\d:]{1,5})?[)\]]?$")


def name_key(name: Hashable) -> str:
    """Return a column's name without its case, its spacing, or the "# " that NumPy writes before a header.

    A closing offset, as in "Date Time, GMT+02:00", goes too: loggers in two zones write the same column.
    """
    folded = _CLOSING_OFFSET.sub("", unicodedata.normalize("NFKC", str(name)).casefold())
    return re.sub(r"^#\s|[\s_]+", "", folded)


def match_name(names: Sequence[Hashable], wanted: Hashable) -> Hashable | None:
    """Return the name that `wanted` spells, exactly or else in another case or spacing, or None."""
    if wanted in names:
        return wanted
    alike = [name for name in names if name_key(name) == name_key(wanted)]
    if len(alike) > 1:
        raise InputError(f"{wanted!r} could be any of the columns {listed(alike)}")
    return alike[0] if alike else None


def find_column(names: Sequence[Hashable], wanted: Hashable, origin: str) -> Hashable:
    """Return the column that a user means: by name, or by number from 1 (from the end, if negative)."""
    if (name := match_name(names, wanted)) is not None:
        return name
    if re.fullmatch(r"-?[1-9]\d{0,8}", str(wanted)) and abs(number := int(str(wanted))) <= len(names):
        return names[number - 1 if number > 0 else number]
    if is_numbered(names):
        raise InputError(
            f"{origin} has no column {wanted!r}. It seems to have no header, so its columns are numbered "
            f"1 to {len(names)}; if it has one, pass --header"
        )
    close = get_close_matches(str(wanted), [str(name) for name in names], n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise InputError(f"{origin} has no column {wanted!r}{hint}; it has {listed(names, 30)}")


def numbered(width: int) -> list[str]:
    """Return the names of columns that have no header: "1", "2" and so on."""
    return [str(number) for number in range(1, width + 1)]


def is_numbered(names: Sequence[Hashable]) -> bool:
    return list(names) == numbered(len(names))
