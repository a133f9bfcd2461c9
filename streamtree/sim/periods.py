"""Cut a stream into periods, by a count of rows or by a duration."""

import numpy as np

from streamtree._errors import InputError
from streamtree.data.series.lengths import CLOCK_TOLERANCE_S, Length, parse_length

DEFAULT_PERIOD_ROWS = 500
# More periods than this are refused, unless the stream has as many rows.
MAX_PERIODS = 100_000

Period = Length


def count_periods(period: Period, n_rows: int, time_s: np.ndarray | None) -> int:
    """Return how many periods `cut_periods` would make. For a count of rows, this takes no memory."""
    length = _length_of(period)
    return (
        -(-n_rows // length) if isinstance(length, int) else len(cut_periods(period, n_rows, time_s)[0]) - 1
    )


def _length_of(period: Period) -> int | float:
    """Return a period as an int, which counts rows, or as a float, which counts seconds."""
    length = parse_length(DEFAULT_PERIOD_ROWS if period is None else period, "period")
    if length <= 0:
        raise InputError(f"period must be above zero, not '{period}'.")
    return length


def cut_periods(period: Period, n_rows: int, time_s: np.ndarray | None) -> tuple[np.ndarray, float | None]:
    """Return the periods' boundaries, and a period's length in seconds if it is a duration.

    The boundaries are the first row of each period, followed by `n_rows`.
    """
    length = _length_of(period)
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
