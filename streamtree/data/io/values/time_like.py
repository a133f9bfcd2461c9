"""Find the columns that hold times when the user has named none.

Lags that count rows, and folds that are drawn at random, are wrong for some logs. A column of times shows
that, even if it was dropped. Nobody asked for such a column to be read, so nothing in it is refused.
"""

import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree.data.io.blocks import Block, is_text
from streamtree.data.io.column_names import name_key
from streamtree.data.io.values.dates import COMPACT, look_like_dates
from streamtree.data.io.values.text import matches
from streamtree.data.io.values.times import NUMBER, Times, as_arrow, file_times, unix_unit, whole_files
from streamtree.data.options import ReadOptions

_SAMPLE_CELLS = 20
# Under such a name, digits such as 20240131 or 1700000000 are dates.
_TIME_WORDS = "time|date|datetime|day|month|datum|zeit|fecha|ts|t|dt|epoch|unix|utc|at|when|created|updated"
_TIME_NAME = re.compile(rf"(?i:(^|[\W_])({_TIME_WORDS})($|[\W_])|stamp)|[a-z](Time|Date|At)")
# Under such a name even small numbers are the row's own time, and not a duration such as "time_left".
_COUNTER_NAME = re.compile(r"(time|timestamp|ts|epoch)\W?(s|sec|ms|us|ns)?\W?")


def time_like_columns(block: Block) -> list[Hashable]:
    """Return the columns that may hold times: dates, or numbers under a name such as "timestamp"."""
    found = []
    for name, column in block.columns.items():
        with suppress(pa.ArrowException, TypeError):  # a frame's column may hold any objects
            cells = as_arrow(column[:: max(1, len(column) // _SAMPLE_CELLS)]).drop_null()
            if 2 * _are_times(name, cells).sum() > len(cells):
                found.append(name)
    return found


def read_time_like(blocks: list[Block], options: ReadOptions) -> dict[Hashable, Times]:
    """Read those of the `time_like_columns` in `blocks` that do hold times. Any other cell gets NaN."""
    found = {}
    for name in blocks[0].columns if blocks else ():
        alone = [replace(block, columns={name: block.columns[name]}) for block in blocks]
        readings = _in_date_orders(alone, options, [options.date_order])
        readings = readings or _in_date_orders(alone, options, ["dmy", "mdy", "ymd"])
        if not readings:
            continue
        # A wrong date order scatters the rows over more time than the right one.
        times = min(readings, key=lambda times: np.abs(_steps(times)).sum())
        is_counter = _COUNTER_NAME.fullmatch(name_key(name)) and _orderliness(times) > 0.5
        if times.are_dates or times.are_clocks or is_counter:
            found[name] = times
    return found


def likeliest_dates(columns: dict[Hashable, Times]) -> Times | None:
    """Return the column of `read_time_like` that most likely says when each row was taken, if any does.

    It has dates in most rows, and not all the same. Of several, it follows the order of the file best.
    """
    dated = [times for times in columns.values() if times.are_dates and np.isnan(times.seconds).mean() < 0.5]
    return max((times for times in dated if _steps(times).any()), key=_orderliness, default=None)


def _are_times(name: Hashable, cells: pa.Array) -> np.ndarray:
    """Return which cells could be times."""
    numbers_too = bool(_TIME_NAME.search(str(name)))
    if is_text(cells):
        cells = pc.utf8_trim_whitespace(cells)
        digits = f"|{NUMBER}|(?i:{COMPACT})" if numbers_too else ""
        return look_like_dates(cells) | matches(cells, rf"^(19|20)\d\d[-/](0[1-9]|1[0-2])${digits}")
    is_number = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
    is_moment = pa.types.is_temporal(cells.type) and not pa.types.is_duration(cells.type)
    is_filled = ~cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    return is_filled & (is_moment or (is_number and numbers_too))


def _in_date_orders(blocks: list[Block], options: ReadOptions, orders: list) -> list[Times]:
    """Read one column in each of these date orders in which it can be read."""
    readings = []
    for order in orders:
        with suppress(InputError):
            readings.append(_read(whole_files(blocks), msgspec.structs.replace(options, date_order=order)))
    return readings


def _read(files: list[Block], options: ReadOptions) -> Times:
    parts = []
    kind = None
    for file in files:
        ((name, cells),) = file.columns.items()
        parts.append(np.full(len(file), np.nan))
        if len(rows := np.flatnonzero(_are_times(name, cells))):
            parts[-1][rows], kind, *_ = file_times(file.take(rows), options, guess_unit=True)
    if kind is None:
        raise InputError("the column holds no times")
    values = np.concatenate(parts)
    are_dates = kind == "date" or (kind == "number" and unix_unit(np.nanmedian(values)) is not None)
    return Times(values, np.zeros(len(values)), files, options, are_dates, kind == "clock", are_local=False)


def _steps(times: Times) -> np.ndarray:
    return np.diff(times.seconds[~np.isnan(times.seconds)])


def _orderliness(times: Times) -> float:
    """Return about 1 for times that run one way through the file, and about 0 for shuffled ones."""
    directions = np.sign(_steps(times))
    return round(abs(directions.sum()) / max(np.count_nonzero(directions), 1), 1)
