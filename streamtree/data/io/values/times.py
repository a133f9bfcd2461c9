"""The time of each row as seconds, from one column or from several that are joined."""

import logging
from collections.abc import Hashable
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree._words import counted, listed
from streamtree.data.columns import seconds
from streamtree.data.io.blocks import Block, is_text
from streamtree.data.io.column_names import name_key
from streamtree.data.io.values.cells import ColumnParser
from streamtree.data.io.values.dates import COMPACT, DOTTED_CLOCK, calendar_seconds
from streamtree.data.io.values.text import matches
from streamtree.data.options import ReadOptions

log = logging.getLogger("streamtree")

_DAY_S = 86_400
# The days of the years 1950 to 2099, as a spreadsheet counts them.
_FIRST_SERIAL_DAY = 18_264
_END_SERIAL_DAY = 73_051
_YEAR_5000_S = 10**11
_SAMPLE_CELLS = 1000
SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": _DAY_S}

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


def time_seconds(blocks: list[Block], options: ReadOptions) -> np.ndarray:
    """The seconds alone, of `read_times`."""
    times, _ = read_times(blocks, options)
    return times


def read_times(blocks: list[Block], options: ReadOptions) -> tuple[np.ndarray, bool]:
    """Each row's time, and whether those are dates.

    `blocks` hold the time columns alone; dates become seconds since 1970.
    Each file is read whole, for all that shows its date order.
    """
    files = [_whole(list(group)) for _, group in groupby(blocks, lambda block: block.origin)]
    if len(files[0].columns) > 1:
        times = np.concatenate([_joined(file, options) for file in files])
        are_dates = True
    else:
        times, are_dates = _single(files, options)
    _warn_of_stray_clock(times, files)
    return times, are_dates


def is_time_of_day(block: Block, name: Hashable) -> bool:
    """Whether a column begins with a clock that has no date."""
    first = _as_arrow(block.columns[name][:1])
    if is_text(first):
        return bool(matches(first, r"^\s*\d\d?:\d\d|^\d\d?\.00\.\d\d$").any())
    return pa.types.is_time(first.type)


def _whole(blocks: list[Block]) -> Block:
    """One file's blocks as one."""
    columns = {}
    for name in blocks[0].columns:
        try:
            columns[name] = pa.concat_arrays([_as_arrow(block.columns[name]) for block in blocks])
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise InputError(f"column {name!r} must hold only dates or only numbers ({error})") from None
    return Block(
        columns, blocks[0].origin, np.concatenate([block.numbers for block in blocks]), blocks[0].unit
    )


def _single(files: list[Block], options: ReadOptions) -> tuple[np.ndarray, bool]:
    (name,) = files[0].columns
    parts = [_read(file, name, file.columns[name], options) for file in files]
    if len({pa.types.is_temporal(times.type) for times in parts}) > 1:
        raise InputError(f"column {name!r} holds dates in some files and numbers in others")
    if pa.types.is_temporal(parts[0].type):
        are_dates = pa.types.is_timestamp(parts[0].type) or pa.types.is_date(parts[0].type)
        return np.concatenate([seconds(times) for times in parts]), are_dates
    numbers = np.concatenate([_numbers(times) for times in parts])
    if options.time_unit is None:
        _check_seconds(name, numbers)
    return numbers * SECONDS_IN[options.time_unit or "s"], False


def _check_seconds(name: Hashable, numbers: np.ndarray) -> None:
    """Say that plain numbers are taken as seconds, and more loudly if they look like another unit."""
    holds = f"column {name!r} holds numbers such as {numbers[0]:.15g}"
    if _FIRST_SERIAL_DAY <= numbers.min() <= numbers.max() < _END_SERIAL_DAY:
        message = f"{holds}, as a spreadsheet counts days; pass --time-unit d, or s if they are seconds"
        if "dat" in name_key(name):
            raise InputError(message)
        log.warning("%s. They are taken as seconds", message)
    elif numbers.min() > _YEAR_5000_S:
        log.warning("%s, which are taken as seconds; if they are not, pass --time-unit ms, us or ns", holds)
    else:
        log.info("column %r holds plain numbers, taken as seconds; --time-unit sets another unit", name)


def _joined(file: Block, options: ReadOptions) -> np.ndarray:
    """The sum of a day and a time of day, either of which may be spread over columns of whole numbers."""
    names = list(file.columns)
    moments = []
    numbers = {}
    for name, cells in file.columns.items():
        # 01.02.03 could be a date too, but not beside one.
        if _is_dotted(cells) and name != _day_column(file):
            cells = pc.replace_substring(cells, ".", ":", max_replacements=2)
        column = _read(file, name, cells, options)
        if pa.types.is_temporal(column.type):
            moments.append(seconds(column))
        else:
            numbers[name] = _numbers(column)
    parts = _parts(numbers, has_moment=bool(moments), counts_units=options.time_unit is not None)
    if parts is None:
        moments += [column * SECONDS_IN[options.time_unit or "s"] for column in numbers.values()]
    elif parts:
        moments.append(_from_parts(parts, file))
    # A zone's offset can carry a time of day into the day before or after.
    days = [moment for moment in moments if np.abs(moment).max() >= 2 * _DAY_S]
    if len(days) != 1 or len(moments) > 2 or (len(moments) == 2 and (days[0] % _DAY_S).any()):
        raise InputError(f"the columns {listed(names)} do not make one time: {_JOINING}")
    return np.sum(moments, axis=0)


def _day_column(file: Block) -> Hashable:
    """The column that is least like a clock, or the first of several."""

    def likeness(name: Hashable) -> int:
        return 1 if _is_dotted(file.columns[name]) else 2 * is_time_of_day(file, name)

    return min(file.columns, key=likeness)


def _parts(
    numbers: dict[Hashable, np.ndarray], *, has_moment: bool, counts_units: bool
) -> dict[str, np.ndarray] | None:
    """The columns as year, month and so on: by name, or in that order. None if they count units."""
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


def _read(file: Block, name: Hashable, times: pa.Array, options: ReadOptions) -> pa.Array:
    """One column as dates or as numbers."""
    if pa.types.is_integer(times.type) or pa.types.is_dictionary(times.type):
        times = times.cast(pa.string())
    if not is_text(times):
        return ColumnParser(name, options).check(times, file.where)
    sample = pc.utf8_lower(times[:: max(1, len(times) // _SAMPLE_CELLS)])
    compact = options.time_unit is None and matches(sample, COMPACT).all()
    numeric = not compact and matches(sample, r"^[-+]?\d*[.,]?\d+(e[-+]?\d+)?$").mean() > 0.5
    times = ColumnParser(name, options, "number" if numeric else "date").parse(times, file.where)
    if times.null_count:
        raise InputError(f"{file.where(pc.index(times.is_null(), True).as_py())} has no time")
    return times


def _warn_of_stray_clock(times: np.ndarray, files: list[Block]) -> None:
    """Name a row whose time is far from nearly all others, as when a clock has lost its battery."""
    if len(times) < _LEAST_ROWS_TO_JUDGE:
        return
    low, high = np.quantile(times, [0.1, 0.9], method="nearest")
    ordered = np.sort(times)
    jumps = np.flatnonzero(np.diff(ordered) > _STRAY_SPANS * (high - low))
    if low == high or not len(jumps):
        return
    before = ordered[jumps][ordered[jumps] < low].max(initial=-np.inf)
    after = ordered[jumps + 1][ordered[jumps + 1] > high].min(initial=np.inf)
    stray = (times <= before) | (times >= after)
    row = int(stray.argmax())
    away_s = max(low - times[row], times[row] - high)
    for file in files:
        if row < len(file):
            break
        row -= len(file)
    log.warning(
        "%s: the time %s is %s from most others (%s so far off). If a clock was wrong, mend or remove them",
        file.where(row),
        " ".join(str(column[row]) for column in file.columns.values()),
        counted(round(away_s / _DAY_S), "day") if away_s >= _DAY_S else counted(away_s, "second"),
        counted(int(stray.sum()), "row"),
    )


def _is_dotted(cells: pa.Array) -> bool:
    return is_text(cells) and bool(matches(cells, DOTTED_CLOCK).all())


def _numbers(column: pa.Array) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False).astype(np.float64)


def _as_arrow(column: Any) -> pa.Array:
    return column if isinstance(column, pa.Array) else pa.array(column)
