"""Dates and times as people spell them."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
)
# The fields a, b and c are numbers whose meaning depends on the date order.
_DAYS = [
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<a>\d\d?)[-/](?P<b>\d\d?)[-/](?P<c>\d{4}|\d\d)",
    r"(?P<a>\d\d)\.(?P<b>\d\d)\.(?P<c>\d\d)",
    rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH}[-/, ]*(?P<year>\d{{4}}|\d\d)",
    rf"{_MONTH}[- ](?P<day>\d\d?)(?:st|nd|rd|th)?[-, ]+(?P<year>\d{{4}})",
]
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_SPELLINGS = [rf"^{_WEEKDAY}{day}(?:[t, _]+{_CLOCK})?$" for day in _DAYS] + [f"^{_CLOCK}$"]
# These could be plain numbers or codes, so they count only in a column that is known to hold times.
COMPACT = (
    r"^(?P<year>(?:19|20)\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>[0-3]\d)"
    r"(?:t?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?z?)?$"
)
_TERSE = [COMPACT, r"^(?P<year>\d{4})[-/](?P<month>\d\d?)$"]

Refusal = Callable[[int, str], InputError]


def look_like_dates(cells: pa.Array) -> np.ndarray:
    found = pc.match_substring_regex(cells, "|".join(_SPELLINGS), ignore_case=True)
    return found.fill_null(False).to_numpy(zero_copy_only=False)


class DateParser:
    """Reads one column, and remembers the date order once a day above 12 has shown it."""

    def __init__(self, order: str | None) -> None:
        self._order = order
        self._told = order is not None

    def seconds(self, cells: pa.Array, refuse: Refusal) -> np.ndarray:
        """Seconds since 1970, or NaN for null. Times with no zone are taken as UTC."""
        cells = pc.utf8_lower(cells)
        result = np.full(len(cells), np.nan)
        waiting = np.flatnonzero(cells.is_valid().to_numpy(zero_copy_only=False))
        for spelling in _SPELLINGS + _TERSE:
            if not len(waiting):
                break
            found = pc.extract_regex(cells.take(waiting), spelling)
            matched = found.is_valid().to_numpy(zero_copy_only=False)
            if matched.any():
                rows = waiting[matched]
                waiting = waiting[~matched]
                fields = _fields(found.drop_null())
                if "a" in fields:
                    fields |= self._ordered(fields, int(rows[0]), refuse)
                result[rows] = _seconds(fields)
        bad = np.isnan(result) & cells.is_valid().to_numpy(zero_copy_only=False)
        if bad.any():
            order = f" in the order {self._order}" if self._order else ""
            raise refuse(int(bad.argmax()), f"is not a date{order}; write it like 2024-01-31 14:30")
        return result

    def _ordered(self, fields: dict[str, np.ndarray], row: int, refuse: Refusal) -> dict[str, np.ndarray]:
        """The fields a, b and c as day, month and year. An order that the values do not show is refused."""
        a = fields["a"]
        b = fields["b"]
        c = fields["c"]
        if not self._told and (c < 100).any():
            raise refuse(row, "has a year of two digits; pass --date-order dmy, mdy or ymd")
        if self._order is None:
            if max(a.max(), b.max()) <= 12:
                raise refuse(row, "could have the day or the month first; pass --date-order dmy or mdy")
            self._order = "dmy" if (a > 12).sum() >= (b > 12).sum() else "mdy"
        meaning = {"d": "day", "m": "month", "y": "year"}
        return {meaning[letter]: field for letter, field in zip(self._order, (a, b, c), strict=True)}


def _fields(found: pa.StructArray) -> dict[str, np.ndarray]:
    """Each captured group as numbers, with 0 where it is absent."""
    words = {"": 0, "am": 1, "pm": 2, "+": 1, "-": -1} | {name: at + 1 for at, name in enumerate(_MONTHS)}
    fields = {}
    for field, column in zip(found.type, found.flatten(), strict=True):
        coded = column.dictionary_encode()
        values = [words[value] if value in words else float(value) for value in coded.dictionary.to_pylist()]
        fields[field.name] = np.array(values, np.float64)[coded.indices.to_numpy()]
    return fields


def _seconds(fields: dict[str, np.ndarray]) -> np.ndarray:
    """NaN where the fields name no real moment."""
    year, month, day = (
        np.asarray(fields.get(name, default), np.int64)
        for name, default in [("year", 1970), ("month", 1), ("day", 1)]
    )
    hour, minute, second, half, sign, zone_hour, zone_minute = (
        fields.get(name, np.zeros(1))
        for name in ["hour", "minute", "second", "half", "sign", "zone_hour", "zone_minute"]
    )
    year = np.where(year < 100, 1969 + (year - 69) % 100, year)  # as POSIX reads two digits
    first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    date = first.astype("datetime64[D]") + (day - 1)
    real = (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == first)
    real = real & (hour <= np.where(half, 12, 24)) & (minute < 60) & (second < 61)
    hour = np.where(half, hour % 12 + 12 * (half - 1), hour)
    minutes = 60 * hour + minute - sign * (60 * zone_hour + zone_minute)
    return np.where(real, date.astype(np.int64) * 86_400 + 60 * minutes + second, np.nan)
