"""Cutting a stream into periods, by a count of rows or by time."""

import re
from datetime import timedelta
from numbers import Integral

import numpy as np

from streamtree._errors import InputError

DEFAULT_PERIOD_ROWS = 500
# More periods than this are refused, unless the stream has as many rows.
MAX_PERIODS = 100_000
# Seconds since 1970 are exact only to a microsecond.
CLOCK_TOLERANCE_S = 1e-6

_UNITS_S = {
    spelling: seconds
    for spellings, seconds in [
        ("ms millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3_600),
        ("d day days", 86_400),
        ("w wk wks week weeks", 604_800),
    ]
    for spelling in spellings.split()
}
_ROW_COUNT = re.compile(r"(\d{1,18}|\d{1,3}(?:[,_]\d{3}){1,5})\s*(?:rows?)?", re.IGNORECASE)
_TERM = re.compile(r"(\d{1,18}(?:\.\d+)?|\.\d+)\s*([A-Za-z]+)\s*")

Period = int | str | timedelta | None


def cut_periods(period: Period, n_rows: int, time_s: np.ndarray | None) -> tuple[np.ndarray, float | None]:
    """Where each period starts, then `n_rows`; and the period in seconds, if it is a duration."""
    length = parse_length(DEFAULT_PERIOD_ROWS if period is None else period, "period")
    if length <= 0:
        raise InputError(f"period must be above zero, not '{period}'.")
    if isinstance(length, int):
        return np.append(np.arange(0, n_rows, min(length, n_rows), dtype=np.int64), n_rows), None
    if time_s is None:
        raise InputError(f"The period '{period}' is a duration, so it needs a time column (--time).")
    if not np.isfinite(time_s).all() or (np.diff(time_s) < 0).any():
        raise InputError(f"The period '{period}' is a duration, so every row needs a time, and in order.")
    # A row on a boundary opens the later period.
    period_of_row = np.floor((time_s - time_s[0] + CLOCK_TOLERANCE_S) / length)
    count = period_of_row[-1] + 1
    if count > max(MAX_PERIODS, n_rows):
        raise InputError(
            f"The period '{period}' cuts {n_rows:,} rows into {count:,.0f} periods, most of them empty. "
            "Choose a longer period, or check the time column for a stray date."
        )
    return np.searchsorted(period_of_row, np.arange(count + 1)).astype(np.int64), length


def parse_length(period: object, name: str) -> int | float:
    """A count of rows as an int, or seconds as a float. `name` is the setting's, for messages."""
    if isinstance(period, timedelta):
        return period.total_seconds()
    if isinstance(period, Integral) and not isinstance(period, bool):
        return int(period)
    text = str(period).strip()
    if rows := _ROW_COUNT.fullmatch(text):
        return int(re.sub(r"\D", "", rows[1]))
    terms = _TERM.findall(text)
    if [unit for _, unit in terms] == ["M"]:
        raise InputError(f"The {name} '{period}' could be minutes or months. Write min, or days such as 30d.")
    if not terms or _TERM.sub("", text) or any(unit.lower() not in _UNITS_S for _, unit in terms):
        raise InputError(
            f"The {name} '{period}' is neither a number of rows, such as 500, "
            "nor a duration in ms, s, min, h, d or w, such as 7d."
        )
    return float(sum(float(number) * _UNITS_S[unit.lower()] for number, unit in terms))
