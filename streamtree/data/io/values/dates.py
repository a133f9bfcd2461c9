"""Parse dates and times of day in the many ways that people and loggers spell them."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree.data.io.values.text import matches, mend_unicode
from streamtree.data.io.values.zones import ZONES, to_utc
from streamtree.data.options import parse_zone

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
# After an offset, a zone's name in brackets adds nothing.
_ZONE = (
    rf" ?(?:(?P<zone>{'|'.join(ZONES)})|(?:z|utc|gmt)? ?(?P<sign>[-+])(?P<zone_hour>0\d|1[0-4]|\d)"
    r"(?::?(?P<zone_minute>[0-5]\d))?(?: ?[(\[].*[)\]]| [a-z]{3,4})?)?"
)
_HALF = r" ?(?:(?P<half>[ap])\.? ?m\.?)?"
_SECOND = r"(?P<second>\d\d?(?:[.,]\d+)?)"
_CLOCK = rf"(?P<hour>\d\d?):(?P<minute>\d\d)(?::{_SECOND})?{_HALF}{_ZONE}"
# After a date, a clock cannot be mistaken for anything else, so it may be spelled more freely.
_CLOCK_AFTER_DATE = rf"(?P<hour>\d\d?)(?:[:.h](?P<minute>\d\d)(?:[:.]{_SECOND})?)?{_HALF}{_ZONE}"
DOTTED_CLOCK = r"^(?P<hour>[01]?\d|2[0-4])\.(?P<minute>[0-5]\d)\.(?P<second>[0-5]\d(?:[.,]\d+)?)$"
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
_SPELLINGS = [
    *(rf"^{_WEEKDAY}{day}(?:(?:[t, _:]+| at | - ){_CLOCK_AFTER_DATE})?$" for day in _DAYS),
    f"^{_CLOCK}$",
    rf"^{_WEEKDAY}{_MONTH} +(?P<day>\d\d?) {_CLOCK} (?P<year>\d{{4}})$",  # as C and `date` print it
]
# These could be plain numbers or codes, so they count only in a column that is known to hold times.
COMPACT = (
    r"^(?P<year>(?:19|20)\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>[0-3]\d)"
    rf"(?:[t _-]?(?P<hour>\d\d)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d(?:\.\d+)?))?){_ZONE})?$"
)
_YEAR_AND_MONTH = r"(?P<year>(?:18|19|20)\d\d)(?P<month>0[1-9]|1[0-2])"
COMPACT_MONTH = f"^{_YEAR_AND_MONTH}$"
COMPACT_HOUR = rf"^{_YEAR_AND_MONTH}(?P<day>[0-3]\d)(?P<hour>[01]\d|2[0-4])$"
_TERSE = [COMPACT, COMPACT_HOUR, COMPACT_MONTH, r"^(?P<year>\d{4})[-/](?P<month>\d\d?)$"]
# Of three numbers with dots between them, these are no day in any order. 00.00.00 may stand for no date.
_NO_DAY = r"^\d?[1-9]0?\.00\.|^\d+\.(?:3[2-9]|[45]\d)\."

Refusal = Callable[[int, str], InputError]
NO_ZONE = "has no time zone, but other times have one; name its zone with --time-zone, such as +09:00 or UTC"


def look_like_dates(cells: pa.Array) -> np.ndarray:
    """Return which cells hold a date, a time of day, or both."""
    found = pc.match_substring_regex(_with_plain_spaces(cells), "|".join(_SPELLINGS), ignore_case=True)
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def look_like_days(cells: pa.Array) -> np.ndarray:
    """Return which cells hold a date, rather than a time of day alone or no time at all."""
    return (look_like_dates(cells) & ~matches(cells, r"^\s*\d\d?:")) | matches(cells, COMPACT)


class DateParser:
    """Reads one column's dates. It remembers the date `order` once a day above 12 has shown it."""

    def __init__(self, order: str | None, time_zone: str | None = None) -> None:
        self.order = order
        self._told = order is not None
        self._time_zone = time_zone
        self._dots_are_clocks = False

    def seconds(self, cells: pa.Array, refuse: Refusal) -> np.ndarray:
        """Return seconds since 1970, or NaN for null. Times with no zone are in `time_zone`, or else UTC."""
        seconds, has_zone = self.read(cells, refuse)
        is_local = ~has_zone & ~np.isnan(seconds)
        if self._time_zone is not None:
            seconds[is_local], _ = to_utc(seconds[is_local], parse_zone(self._time_zone))
        elif has_zone.any() and is_local.any():
            raise refuse(int(is_local.argmax()), NO_ZONE)
        return seconds

    def read(self, cells: pa.Array, refuse: Refusal) -> tuple[np.ndarray, np.ndarray]:
        """Return seconds since 1970, and which cells name their zone. The others are read as if in UTC."""
        cells = _with_plain_spaces(pc.utf8_lower(cells))
        self._dots_are_clocks = self._dots_are_clocks or _are_dotted_clocks(cells.drop_null())
        result = np.full(len(cells), np.nan)
        has_zone = np.zeros(len(cells), bool)
        waiting = np.flatnonzero(cells.is_valid().to_numpy(zero_copy_only=False))
        for spelling in [DOTTED_CLOCK] if self._dots_are_clocks else _SPELLINGS + _TERSE:
            if not len(waiting):
                break
            found = pc.extract_regex(cells.take(waiting), spelling)
            matched = found.is_valid().to_numpy(zero_copy_only=False)
            if matched.any():
                rows = waiting[matched]
                waiting = waiting[~matched]
                found = found.drop_null()
                fields = _fields(found)
                if "zone" in fields:
                    named = pc.not_equal(found.field("zone"), "").to_numpy(zero_copy_only=False)
                    has_zone[rows] = named | (fields["sign"] != 0)
                if "a" in fields:
                    fields |= self._ordered(fields, int(rows[0]), refuse)
                result[rows] = calendar_seconds(fields)
        bad = np.isnan(result) & cells.is_valid().to_numpy(zero_copy_only=False)
        if bad.any():
            order = f" in the order {self.order}" if self.order else ""
            raise refuse(int(bad.argmax()), f"is not a date{order}; write it like 2024-01-31 14:30+01:00")
        return result, has_zone

    def _ordered(self, fields: dict[str, np.ndarray], row: int, refuse: Refusal) -> dict[str, np.ndarray]:
        """Name the fields a, b and c as day, month and year. Refuse if the values do not show the order."""
        a = fields["a"]
        b = fields["b"]
        c = fields["c"]
        if not self._told and (c < 100).any():
            raise refuse(row, "has a year of two digits; pass --date-order dmy, mdy or ymd")
        if self.order is None:
            if max(a.max(), b.max()) <= 12:
                raise refuse(row, "could have the day or the month first; pass --date-order dmy or mdy")
            self.order = "dmy" if (a > 12).sum() >= (b > 12).sum() else "mdy"
        meaning = {"d": "day", "m": "month", "y": "year"}
        return {meaning[letter]: field for letter, field in zip(self.order, (a, b, c), strict=True)}


def _with_plain_spaces(cells: pa.Array) -> pa.Array:
    """Replace Unicode spaces, such as the no-break space that some systems put before AM and PM."""
    return mend_unicode(cells, lambda cell: " ".join(cell.split()))


def _are_dotted_clocks(cells: pa.Array) -> bool:
    """Return whether all cells could be times such as 18.30.00, and some could not be dates."""
    if not matches(cells[:1], DOTTED_CLOCK).any():
        return False
    return bool(matches(cells, DOTTED_CLOCK).all() and matches(cells, _NO_DAY).any())


def _fields(found: pa.StructArray) -> dict[str, np.ndarray]:
    """Return each captured group as numbers, with 0 where it is absent."""
    words = {"": 0, "a": 1, "p": 2, "+": 1, "-": -1} | ZONES
    words |= {name: at + 1 for at, name in enumerate(_MONTHS)}
    fields = {}
    for field, column in zip(found.type, found.flatten(), strict=True):
        coded = column.dictionary_encode()
        texts = coded.dictionary.to_pylist()
        values = [words[text] if text in words else float(text.replace(",", ".")) for text in texts]
        fields[field.name] = np.array(values, np.float64)[coded.indices.to_numpy()]
    return fields


def calendar_seconds(fields: dict[str, np.ndarray]) -> np.ndarray:
    """Return seconds since 1970 from a year, a month and so on, or NaN if there is no such moment."""
    year, month, day = (
        np.asarray(fields.get(name, default), np.int64)
        for name, default in [("year", 1970), ("month", 1), ("day", 1)]
    )
    hour, minute, second, half, zone, sign, zone_hour, zone_minute = (
        fields.get(name, np.zeros(1))
        for name in ["hour", "minute", "second", "half", "zone", "sign", "zone_hour", "zone_minute"]
    )
    year = np.where(year < 100, 1969 + (year - 69) % 100, year)  # as POSIX reads two digits
    first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    date = first.astype("datetime64[D]") + (day - 1)
    real = (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == first)
    real = real & (hour <= np.where(half, 12, 24)) & (minute < 60) & (second < 61)
    hour = np.where(half, hour % 12 + 12 * (half - 1), hour)
    minutes = 60 * (hour - zone) + minute - sign * (60 * zone_hour + zone_minute)
    return np.where(real, date.astype(np.int64) * 86_400 + 60 * minutes + second, np.nan)
