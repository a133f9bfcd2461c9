"""The time column, as seconds."""

import logging
from collections.abc import Hashable
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree.data.columns import seconds
from streamtree.data.io.blocks import Block, is_text
from streamtree.data.io.column_names import name_key
from streamtree.data.io.values.cells import ColumnParser
from streamtree.data.io.values.dates import COMPACT
from streamtree.data.io.values.text import matches
from streamtree.data.options import ReadOptions

log = logging.getLogger("streamtree")

# The days of the years 1950 to 2099, as a spreadsheet counts them.
_FIRST_SERIAL_DAY = 18_264
_END_SERIAL_DAY = 73_051
_SAMPLE_CELLS = 1000
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86_400}


def time_seconds(blocks: list[Block], name: Hashable, options: ReadOptions) -> np.ndarray:
    """The column "time" of these blocks. Each file's is read whole, for all that shows its date order."""
    files = [_read(list(group), name, options) for _, group in groupby(blocks, lambda block: block.origin)]
    if len({pa.types.is_temporal(times.type) for times in files}) > 1:
        raise InputError(f"column {name!r} holds dates in some files and numbers in others")
    if pa.types.is_temporal(files[0].type):
        return np.concatenate([seconds(times) for times in files])
    numbers = np.concatenate([times.to_numpy(zero_copy_only=False) for times in files])
    if options.time_unit is None:
        if "dat" in name_key(name) and _FIRST_SERIAL_DAY <= numbers.min() <= numbers.max() < _END_SERIAL_DAY:
            raise InputError(
                f"column {name!r} holds numbers such as {numbers[0]:g}, as a spreadsheet counts days; "
                "pass --time-unit d, or s if they are seconds"
            )
        log.info("column %r holds plain numbers, taken as seconds; --time-unit sets another unit", name)
    return numbers.astype(np.float64) * _SECONDS_IN[options.time_unit or "s"]


def _read(blocks: list[Block], name: Hashable, options: ReadOptions) -> pa.Array:
    whole = Block({}, blocks[0].origin, np.concatenate([block.numbers for block in blocks]), blocks[0].unit)
    try:
        times = pa.concat_arrays([_as_arrow(block.columns["time"]) for block in blocks])
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"column {name!r} must hold only dates or only numbers ({error})") from None
    if pa.types.is_integer(times.type) or pa.types.is_dictionary(times.type):
        times = times.cast(pa.string())
    if not is_text(times):
        return ColumnParser(name, options).check(times, whole.where)
    sample = pc.utf8_lower(times[:: max(1, len(times) // _SAMPLE_CELLS)])
    compact = options.time_unit is None and matches(sample, COMPACT).all()
    numeric = not compact and matches(sample, r"^[-+]?\d*[.,]?\d+(e[-+]?\d+)?$").mean() > 0.5
    times = ColumnParser(name, options, "number" if numeric else "date").parse(times, whole.where)
    if times.null_count:
        raise InputError(f"{whole.where(pc.index(times.is_null(), True).as_py())} has no time")
    return times


def _as_arrow(column: Any) -> pa.Array:
    return column if isinstance(column, pa.Array) else pa.array(column)
