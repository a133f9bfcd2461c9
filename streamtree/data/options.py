"""The options for reading a file. This module imports nothing heavy, so that `--help` can use it."""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from typing import Literal, get_args
from zoneinfo import ZoneInfo

import msgspec

from streamtree._errors import InputError

Format = Literal["csv", "parquet", "arrow", "jsonl", "xlsx", "arff", "svmlight"]
DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
DriftKind = Literal["abrupt", "gradual", "mixed", "recurring"]
TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d"]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_OFFSET = re.compile(r"(?:utc|gmt)? ?([-+])(0?\d|1[0-4])(?::?([0-5]\d))?", re.IGNORECASE)


def parse_zone(name: str) -> tzinfo:
    """Return the time zone with this IANA name, such as "Europe/Berlin", or this offset, such as "+09:00"."""
    if name.upper() in ("UTC", "GMT", "Z"):
        return UTC
    if offset := _OFFSET.fullmatch(name):
        sign, hours, minutes = offset.groups("0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"{name!r} is not a time zone; write it like Europe/Berlin, +09:00 or UTC") from None


class ReadOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """How to read a file.

    An option that is None is worked out from the file, which is refused if it is ambiguous.

    Args:
        format: "csv", "parquet", "arrow", "jsonl", "xlsx", "arff" or "svmlight", whatever the file's name.
        encoding: The text's encoding, such as "cp1252" or "utf-16". It is never guessed.
        separator: One ASCII character, "tab", or "space" for any run of spaces and tabs.
        decimal: The decimal mark, "." or ",".
        header: Whether the table's first row names its columns. If not, they are "1", "2" and so on.
        skip_lines: How many lines to pass over at the top of delimited text or a sheet.
        skip_bad_lines: Whether to count and skip the lines that a power cut or a restart has damaged.
        sheet: Which sheet of a workbook to read, where several have cells.
        missing: What stands for a missing value, besides the usual "", "?", "NA" and the like. An empty
            string here says that no number in the label is a fill value.
        nominal: Columns that hold categories, kept as written even if they look like numbers or "NA".
        date_order: "dmy", "mdy" or "ymd", for dates such as 03/04/2024.
        time_unit: What a time column of plain numbers counts: "ns", "us", "ms", "s", "min", "h" or "d".
        time_zone: The zone of times that name none, such as "Europe/Berlin" or "+09:00". By default, UTC.
        label_file: A file of one column, which holds each row's label.

    Examples:
        >>> ReadOptions(separator=";", decimal=",", missing=("-999",)).encoding
        'utf-8'
    """

    format: Format | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: DecimalMark | None = None
    header: bool | None = None
    skip_lines: int = 0
    skip_bad_lines: bool = False
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    nominal: tuple[str, ...] = ()
    date_order: DateOrder | None = None
    time_unit: TimeUnit | None = None
    time_zone: str | None = None
    label_file: str | None = None

    def __post_init__(self) -> None:
        choices = {"format": Format, "decimal": DecimalMark, "date_order": DateOrder, "time_unit": TimeUnit}
        for name, kind in choices.items():
            if (value := getattr(self, name)) not in (None, *get_args(kind)):
                raise InputError(f"{name} must be one of {get_args(kind)}, not {value!r}")
        for name in ("missing", "nominal"):
            if isinstance(value := getattr(self, name), str):
                raise InputError(f"{name} takes several values: write ({value!r},)")
        if (mark := self._delimiter) is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
            raise InputError(f"the separator is one ASCII character, 'tab' or 'space', not {mark!r}")
        if self.time_zone is not None:
            parse_zone(str(self.time_zone))
        if self.skip_lines < 0:
            raise InputError(f"cannot skip {self.skip_lines} lines")
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise InputError(f"{self.encoding!r} is not an encoding; try utf-16, cp1252 or gbk") from None

    @property
    def _delimiter(self) -> str | None:
        return None if self.separator is None else _SEPARATOR_NAMES.get(self.separator, self.separator)
