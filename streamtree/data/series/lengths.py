"""Parse and print the length of a stretch of a stream, which is a count of rows or a duration."""

import re
from datetime import timedelta
from numbers import Integral

from streamtree._errors import InputError
from streamtree._words import counted

# Seconds since 1970 are exact only to a microsecond.
CLOCK_TOLERANCE_S = 1e-6
DAY_S = 86_400
MONTH_S = 365.2425 * DAY_S / 12  # the mean length of a calendar month

_UNITS_S = {
    spelling: seconds
    for spellings, seconds in [
        ("ms millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3_600),
        ("d day days", DAY_S),
        ("w wk wks week weeks", 604_800),
    ]
    for spelling in spellings.split()
}
_ROW_COUNT = re.compile(r"(\d{1,18}|\d{1,3}(?:[,_]\d{3}){1,5})\s*(?:rows?)?", re.IGNORECASE)
_TERM = re.compile(r"(\d{1,18}(?:\.\d+)?|\.\d+)\s*([A-Za-z]+)\s*")

Length = int | str | timedelta | None


def parse_length(length: object, name: str) -> int | float:
    """Return a count of rows as an int, or seconds as a float. `name` names the setting in messages."""
    if isinstance(length, timedelta):
        return length.total_seconds()
    if isinstance(length, Integral) and not isinstance(length, bool):
        return int(length)
    text = str(length).strip()
    if rows := _ROW_COUNT.fullmatch(text):
        return int(re.sub(r"\D", "", rows[1]))
    terms = _TERM.findall(text)
    if [unit for _, unit in terms] == ["M"]:
        raise InputError(f"The {name} '{length}' could be minutes or months. Write min, or days such as 30d.")
    if not terms or _TERM.sub("", text) or any(unit.lower() not in _UNITS_S for _, unit in terms):
        raise InputError(
            f"The {name} '{length}' is neither a number of rows, such as 500, "
            "nor a duration in ms, s, min, h, d or w, such as 7d."
        )
    return float(sum(float(number) * _UNITS_S[unit.lower()] for number, unit in terms))


def spelled_duration(seconds: float) -> str:
    """Write a duration in the largest unit that it fills.

    >>> spelled_duration(5400)
    '1.5h'
    """
    if seconds >= MONTH_S and (months := round(seconds / MONTH_S, 6)).is_integer():
        return counted(months, "month")
    unit = next((unit for unit in ("d", "h", "min") if seconds >= _UNITS_S[unit]), "s")
    return f"{seconds / _UNITS_S[unit]:.4g}{unit}"
