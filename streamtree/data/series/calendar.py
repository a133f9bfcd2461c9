"""The features that `--calendar` makes of a row's time: the hour, the weekday and the season.

The hour and the season are each a point on a circle, as a sine and a cosine. So 23:59 lies beside 00:00, and
a linear model can follow a daily or a yearly wave. The hour is also a plain number, for a tree to split on.
"""

from datetime import datetime

import numpy as np

from streamtree.data.options import parse_zone
from streamtree.data.series.lengths import DAY_S, MONTH_S

_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
# Each feature's name, with its meaning for whoever must compute it on a device.
MEANINGS = {
    "calendar_hour": "the hours since midnight, with their fraction",
    "calendar_hour_sin": "sin(2 pi hours / 24)",
    "calendar_hour_cos": "cos(2 pi hours / 24)",
    "calendar_weekday": "the day of the week",
    "calendar_season_sin": "sin(2 pi days / 365.2425), for the days since 1970 began",
    "calendar_season_cos": "cos(2 pi days / 365.2425)",
}
CATEGORIES = tuple(_DAYS if name == "calendar_weekday" else None for name in MEANINGS)

_WEEKDAY_OF_DAY_0 = 3  # 1 January 1970 was a Thursday
_QUARTER_HOUR_S = 900  # clocks change only on a quarter of an hour
_LAST_S = 2.5e11  # Python's dates end in the year 9999


def calendar_features(time_s: np.ndarray, zone_name: str) -> np.ndarray:
    """Return a column for each of `MEANINGS`, for Unix times as they read on that zone's clocks.

    >>> calendar_features(np.array([0.0]), "+06:00")[0, :4].round(3).tolist()
    [6.0, 1.0, 0.0, 3.0]
    """
    zone = parse_zone(zone_name)
    quarters, quarter_of_row = np.unique(time_s.clip(0, _LAST_S) // _QUARTER_HOUR_S, return_inverse=True)
    offsets = [datetime.fromtimestamp(at * _QUARTER_HOUR_S, zone).utcoffset() for at in quarters.tolist()]
    local_s = (
        time_s + np.array([offset.total_seconds() if offset else 0 for offset in offsets])[quarter_of_row]
    )
    day = local_s % DAY_S / DAY_S
    year = local_s / (12 * MONTH_S)
    weekday = (local_s // DAY_S + _WEEKDAY_OF_DAY_0) % 7
    return np.column_stack([24 * day, *_on_circle(day), weekday, *_on_circle(year)])


def _on_circle(turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)
