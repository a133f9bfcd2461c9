"""Read each row's time as seconds, from one column or from several that are joined.

This module knows how times are written: dates, zones, units and parts. What needs the order of the rows, or
their nodes, is left to `streamtree.data.series.timeline`.
"""

import logging
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree._words import counted, listed
from streamtree.data.columns import seconds
from streamtree.data.io.blocks import Block, is_text
from streamtree.data.io.column_names import name_key
from streamtree.data.io.values.cells import ColumnParser
from streamtree.data.io.values.dates import (
    COMPACT,
    COMPACT_HOUR,
    COMPACT_MONTH,
    DOTTED_CLOCK,
    NO_ZONE,
    DateParser,
    calendar_seconds,
)
from streamtree.data.io.values.text import matches, tidied
from streamtree.data.io.values.zones import to_utc, zone_of_column
from streamtree.data.options import ReadOptions, TimeUnit
from streamtree.data.series.lengths import DAY_S

log = logging.getLogger("streamtree")

# A time of day that steps back by more than this has passed midnight. Summer time moves it by less.
NEW_DAY_STEP_S = 3_600

# The days of the years 1950 to 2099, as a spreadsheet counts them.
_FIRST_SERIAL_DAY = 18_264
_END_SERIAL_DAY = 73_051
_YEAR_5000_S = 10**11
_SAMPLE_CELLS = 1000
SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": DAY_S}
NUMBER = r"^[-+]?\d*[.,]?\d+(e[-+]?\d+)?$"
_SECONDS_NAME = re.compile(r"(?i:sec|[\W_]s\W?$)")
# The years 2001 to 2100, in seconds since 1970.
_FIRST_UNIX_S = 10**9
_END_UNIX_S = 4.1e9

# The parts of a time that may each have a column, from the largest, and the names that say which is which.
_PART_NAMES = {
    "year": "year yr yy yyyy #yy",
    "month": "month mon mo mnth",
    "day": "day dd dy",
    "hour": "hour hr hh",
    "minute": "minute min mn",
    "second": "second sec ss",
}
_PART_OF = {name: part for part, names in _PART_NAMES.items() for name in names.split()}
_JOINING = (
    "--time joins a date and a time of day, or columns for the year, month, day, hour, minute and second"
)

# A clock is stray if it is further from the other rows than this many times the span of their middle 80%.
_STRAY_SPANS = 3
_LEAST_ROWS_TO_JUDGE = 10


@dataclass(frozen=True)
class Times:
    """Each row's time as it was written, in the order of the files."""

    seconds: np.ndarray  # dates count from 1970 in UTC; a local time that comes twice is its first pass
    twice_s: np.ndarray  # how much later the same local time comes again, which is 0 for nearly all rows
    files: list[Block]
    options: ReadOptions  # with the date order and the unit that the cells showed
    are_dates: bool
    are_clocks: bool  # whether they are times of day with no date
    are_local: bool  # whether they are dates or times of day in no known zone

    @property
    def name(self) -> str:
        """The name of the column, or the names of several."""
        return listed(self.files[0].columns)

    def describe(self, row: int) -> str:
        """Return a row's place and time for a message, such as "a.csv, line 7: the time 2024-01-31"."""
        for file in self.files:
            if row < len(file):
                break
            row -= len(file)
        return f"{file.where(row)}: the time {' '.join(str(column[row]) for column in file.columns.values())}"


class FileTimes(NamedTuple):
    """One file's time column, or the sum of its several."""

    values: np.ndarray  # seconds, or plain numbers
    kind: str  # "date", "clock", "duration" or "number"
    has_zone: np.ndarray
    date_order: Any = None
    unit: TimeUnit | None = None  # the last part of dates that are written as plain digits


def read_times(blocks: list[Block], options: ReadOptions, *, guess_unit: bool = True) -> Times:
    """Read the time columns, which are all that `blocks` hold. A file is read whole, for its date order.

    `guess_unit` lets the numbers show what they count, unless `options` say so. Without it they count
    seconds: a model or a fleet remembers any other unit, and a few rows could suggest a wrong one.
    """
    files = whole_files(blocks)
    columns = [file_times(file, options, guess_unit) for file in files]
    name = next(iter(files[0].columns))
    kind = columns[0].kind
    if any(column.kind != kind for column in columns):
        raise InputError(f"column {name!r} holds dates in some files and numbers or times of day in others")
    values = np.concatenate([column.values for column in columns])
    unit = options.time_unit or columns[0].unit
    if kind == "number":
        unit = unit or (_guess_unit(name, values) if guess_unit else "s")
        values *= SECONDS_IN[unit]
    orders = {column.date_order for column in columns} - {None}
    order = orders.pop() if len(orders) == 1 else options.date_order
    options = msgspec.structs.replace(options, time_unit=unit, date_order=order)
    times = Times(values, np.zeros(len(values)), files, options, kind == "date", kind == "clock", False)
    return _in_utc(times, [column.has_zone for column in columns]) if times.are_dates else times


def time_seconds(
    blocks: list[Block], options: ReadOptions, *, last_s: float = -np.inf, interval_s: float | None = None
) -> np.ndarray:
    """Return the times of one node's rows as they arrive, when its previous row had the time `last_s`.

    The later rows are not there to be seen, as they are in a file. So a local time that comes twice, and does
    not move forward, is taken as whichever of the two is nearer to `interval_s` after the previous row.
    """
    times = read_times(blocks, options, guess_unit=False)
    time_s = times.seconds
    for row in range(len(time_s)) if times.are_clocks else np.flatnonzero(times.twice_s):
        previous_s = time_s[row - 1] if row else last_s
        if times.are_clocks and np.isfinite(previous_s):
            time_s[row] += np.ceil((previous_s - NEW_DAY_STEP_S - time_s[row]) / DAY_S) * DAY_S
        elif time_s[row] <= previous_s and time_s[row] + times.twice_s[row] / 2 < previous_s + (
            interval_s or 0
        ):
            time_s[row] += times.twice_s[row]
    return time_s


def is_time_of_day(block: Block, name: Hashable) -> bool:
    """Return whether a column begins with a clock that has no date."""
    first = as_arrow(block.columns[name][:1])
    if is_text(first):
        return bool(matches(first, r"^\s*\d\d?:\d\d|^\d\d?\.00\.\d\d$").any())
    return pa.types.is_time(first.type)


def warn_of_stray_clock(times: Times) -> None:
    """Name a row whose time is far from nearly all others, as when a clock has lost its battery."""
    time_s = times.seconds
    if len(time_s) < _LEAST_ROWS_TO_JUDGE or times.are_clocks:
        return
    low, high = np.quantile(time_s, [0.1, 0.9], method="nearest")
    ordered = np.sort(time_s)
    jumps = np.flatnonzero(np.diff(ordered) > _STRAY_SPANS * (high - low))
    if low == high or not len(jumps):
        return
    before = ordered[jumps][ordered[jumps] < low].max(initial=-np.inf)
    after = ordered[jumps + 1][ordered[jumps + 1] > high].min(initial=np.inf)
    stray = (time_s <= before) | (time_s >= after)
    row = int(stray.argmax())
    away_s = max(low - time_s[row], time_s[row] - high)
    log.warning(
        "%s is %s from most others (%s so far off). If a clock was wrong, mend or remove them",
        times.describe(row),
        counted(round(away_s / DAY_S), "day") if away_s >= DAY_S else counted(away_s, "second"),
        counted(int(stray.sum()), "row"),
    )


def whole_files(blocks: list[Block]) -> list[Block]:
    """Join the blocks of each file into one."""
    return [_whole(list(group)) for _, group in groupby(blocks, lambda block: block.origin)]


def _whole(blocks: list[Block]) -> Block:
    columns = {}
    for at, name in enumerate(blocks[0].columns):
        try:
            parts = [as_arrow(list(block.columns.values())[at]) for block in blocks]
            tables = [pa.table({"time": part}) for part in parts]
            columns[name] = pa.concat_tables(tables, promote_options="permissive")["time"].combine_chunks()
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise InputError(f"column {name!r} must hold only dates or only numbers ({error})") from None
    return Block(
        columns, blocks[0].origin, np.concatenate([block.numbers for block in blocks]), blocks[0].unit
    )


def file_times(file: Block, options: ReadOptions, guess_unit: bool) -> FileTimes:
    """Read one file's time column, or join its several."""
    if len(file.columns) > 1:
        return _joined(file, options)
    ((name, cells),) = file.columns.items()
    return _read(file, name, cells, options, guess_unit)


def _in_utc(times: Times, has_zone: list[np.ndarray]) -> Times:
    """Convert the dates that do not name their zone, by the zone in their file's header or in the options."""
    start = 0
    lacks_zone = np.zeros(len(times.seconds), bool)
    for file, named in zip(times.files, has_zone, strict=True):
        rows = start + np.flatnonzero(~named)
        start += len(file)
        zone = zone_of_column(" ".join(map(str, file.columns)), times.options.time_zone)
        if zone is None:
            lacks_zone[rows] = True
            continue
        local_s = times.seconds[rows]
        first_s, second_s = to_utc(local_s, zone)
        # A date alone stands for midnight, which some zones skip.
        is_timed = (local_s % DAY_S).any()
        if is_timed and (skipped := second_s < first_s).any():
            raise InputError(
                f"{times.describe(rows[skipped.argmax()])} does not exist in {zone}, as summer time began. "
                "If the clock ignores summer time, pass its offset as --time-zone, such as +01:00"
            )
        times.seconds[rows] = first_s
        times.twice_s[rows] = (second_s - first_s) * is_timed
    if lacks_zone.any() and not lacks_zone.all():
        raise InputError(f"{times.describe(int(lacks_zone.argmax()))} {NO_ZONE}")
    return replace(times, are_local=bool(lacks_zone.any()))


def _guess_unit(name: Hashable, numbers: np.ndarray) -> TimeUnit:
    """Return the unit of a column of plain numbers, or refuse if it is unlikely to be seconds."""
    holds = f"column {name!r} holds numbers such as {numbers[0]:.15g}"
    least, most = numbers.min(), numbers.max()
    if _FIRST_SERIAL_DAY <= least <= most < _END_SERIAL_DAY and not _SECONDS_NAME.search(str(name)):
        raise InputError(
            f"{holds}, as a spreadsheet counts days; pass --time-unit d, or s if they are seconds"
        )
    middle = float(np.median(numbers))
    if middle < _YEAR_5000_S:
        log.info("column %r holds plain numbers, taken as seconds; --time-unit sets another unit", name)
        return "s"
    if (unit := unix_unit(middle)) is None:
        raise InputError(f"{holds}, which are too large for seconds; pass --time-unit ms, us, ns or s")
    log.info("column %r is taken as %s since 1970; --time-unit sets another unit", name, unit)
    return unit


def unix_unit(number: float) -> TimeUnit | None:
    """Return the unit in which a number is a Unix time of this century, if there is one."""
    units: tuple[TimeUnit, ...] = ("s", "ms", "us", "ns")
    return next((unit for unit in units if _FIRST_UNIX_S <= number * SECONDS_IN[unit] < _END_UNIX_S), None)


def _joined(file: Block, options: ReadOptions) -> FileTimes:
    """Add up a day and a time of day, either of which may be spread over columns of whole numbers."""
    moments = []
    numbers = {}
    has_zone = np.zeros(len(file), bool)
    date_order = None
    for name, cells in file.columns.items():
        # 01.02.03 could be a date too, but not beside one.
        if _is_dotted(cells) and name != _day_column(file):
            cells = pc.replace_substring(cells, ".", ":", max_replacements=2)
        column = _read(file, name, cells, options, guess_unit=False)
        has_zone |= column.has_zone
        date_order = date_order or column.date_order
        if column.kind == "number":
            numbers[name] = column.values
        else:
            moments.append(column.values)
    parts = _parts(numbers, has_moment=bool(moments), counts_units=options.time_unit is not None)
    if parts is None:
        moments += [column * SECONDS_IN[options.time_unit or "s"] for column in numbers.values()]
    elif parts:
        moments.append(_from_parts(parts, file))
    # A zone's offset can carry a time of day into the day before or after.
    days = [moment for moment in moments if np.abs(moment).max() >= 2 * DAY_S]
    if len(days) != 1 or len(moments) > 2 or (len(moments) == 2 and (days[0] % DAY_S).any()):
        raise InputError(f"the columns {listed(file.columns)} do not make one time: {_JOINING}")
    return FileTimes(np.sum(moments, axis=0), "date", has_zone, date_order)


def _day_column(file: Block) -> Hashable:
    """Return the column that is least like a clock, or the first of several."""

    def likeness(name: Hashable) -> int:
        return 1 if _is_dotted(file.columns[name]) else 2 * is_time_of_day(file, name)

    return min(file.columns, key=likeness)


def _parts(
    numbers: dict[Hashable, np.ndarray], *, has_moment: bool, counts_units: bool
) -> dict[str, np.ndarray] | None:
    """Name the columns year, month and so on, by their names or order. Return None if they count units."""
    named = {_PART_OF.get(name_key(name), ""): column for name, column in numbers.items()}
    if "" not in named and len(named) == len(numbers):
        return named
    if not has_moment and 3 <= len(numbers) <= len(_PART_NAMES):
        in_order = dict(zip(_PART_NAMES, numbers.values(), strict=False))
        agree = (
            _PART_OF.get(name_key(name), part) == part for name, part in zip(numbers, in_order, strict=True)
        )
        if all(agree) and in_order["year"].min() > 31:
            return in_order
    if counts_units:
        return None
    raise InputError(
        f"cannot tell what the numbers in {listed(numbers)} count: {_JOINING}. "
        "Name them so, give them in that order with years of four digits, or pass --time-unit"
    )


def _from_parts(parts: dict[str, np.ndarray], file: Block) -> np.ndarray:
    """Return seconds from columns of years, months and so on, or from hours, minutes and seconds alone."""
    order = list(_PART_NAMES)
    first = 0 if "year" in parts else order.index("hour")
    if set(parts) != set(order[first : first + len(parts)]):
        raise InputError(f"the time has a {listed(parts, quoted=False)}, but a part is lacking: {_JOINING}")
    times = calendar_seconds(parts)
    bad = np.isnan(times)
    for part, column in parts.items():
        bad |= column < 0
        if part in ("year", "month", "day"):
            bad |= column % 1 != 0
    if bad.any():
        row = int(bad.argmax())
        spelled = ", ".join(f"{part} {column[row]:g}" for part, column in parts.items())
        raise InputError(f"{file.where(row)}: there is no such time as {spelled}")
    return times


def _read(file: Block, name: Hashable, cells: pa.Array, options: ReadOptions, guess_unit: bool) -> FileTimes:
    """Read one column as dates, times of day or numbers."""
    no_zones = np.zeros(len(cells), bool)
    if pa.types.is_temporal(cells.type):
        is_date = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
        kind = "date" if is_date else "clock" if pa.types.is_time(cells.type) else "duration"
        return FileTimes(seconds(cells), kind, no_zones | bool(getattr(cells.type, "tz", None)))
    if pa.types.is_floating(cells.type) and pc.all(pc.equal(cells, pc.floor(cells))).as_py():
        # One missing cell is enough for a frame to hold whole numbers, such as 20240131, as floats.
        with suppress(pa.ArrowInvalid):
            cells = cells.cast(pa.int64())
    if pa.types.is_integer(cells.type) or pa.types.is_dictionary(cells.type):
        cells = cells.cast(pa.string())
    if not is_text(cells):
        return FileTimes(_numbers(ColumnParser(name, options).check(cells, file.where)), "number", no_zones)

    sample = pc.utf8_lower(tidied(cells[:: max(1, len(cells) // _SAMPLE_CELLS)]))
    is_compact, unit = _compact_dates(sample, options.time_unit, guess_unit)
    if not is_compact and matches(sample, NUMBER).mean() > 0.5:
        numbers = ColumnParser(name, options, "number").parse(cells, file.where)
        if numbers.null_count:
            raise InputError(f"{file.where(pc.index(numbers.is_null(), True).as_py())} has no time")
        return FileTimes(_numbers(numbers), "number", no_zones)

    coded = cells.dictionary_encode()  # so that each different cell is parsed once

    def refuse(value: int, problem: str) -> InputError:
        row = pc.index(coded.indices, value).as_py()
        return InputError(f"{file.where(row)}, column {name!r}: {cells[row].as_py()[:60]!r} {problem}")

    if cells.null_count:
        raise InputError(f"{file.where(pc.index(cells.is_null(), True).as_py())} has no time")
    parser = DateParser(options.date_order)
    values, has_zone = parser.read(tidied(coded.dictionary), refuse)
    is_clock = np.abs(values).max() < 2 * DAY_S and (is_time_of_day(file, name) or _is_dotted(cells))
    rows = coded.indices.to_numpy()
    return FileTimes(
        values.round(6)[rows], "clock" if is_clock else "date", has_zone[rows], parser.order, unit
    )


def _compact_dates(cells: pa.Array, unit: TimeUnit | None, guess_unit: bool) -> tuple[bool, TimeUnit | None]:
    """Return whether the cells are dates in plain digits, and a unit by which a model can remember that.

    A count of minutes, hours or days is never so large, but a count of seconds can look like 2023013000.
    """
    if unit not in (None, "min", "h", "d"):
        return False, None
    if matches(cells, COMPACT).all():
        return True, None
    if (guess_unit or unit) and matches(cells, COMPACT_HOUR).all():
        return True, "h"
    if matches(cells, COMPACT_MONTH).all():
        spans_years = len(pc.unique(pc.utf8_slice_codeunits(cells, 0, 4))) > 1
        return unit == "d" or (guess_unit and spans_years), "d"
    return False, None


def _is_dotted(cells: pa.Array) -> bool:
    return is_text(cells) and bool(matches(cells, DOTTED_CLOCK).all())


def _numbers(column: pa.Array) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False).astype(np.float64)


def as_arrow(column: Any) -> pa.Array:
    """Return a column of times as an Arrow array."""
    if isinstance(column, pa.Array):
        return column
    # Arrow would take a datetime that has no zone, among others that have one, to be in UTC.
    if (
        column.dtype == object
        and len({cell.tzinfo is None for cell in column if isinstance(cell, datetime)}) > 1
    ):
        column = [str(cell) for cell in column]
    return pa.array(column, from_pandas=True)
