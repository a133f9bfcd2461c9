"""A node's cadence: how often it takes a reading, and which of its rows only repeat one.

A lag is one step of the cadence. Logs do not declare it, so `find_cadence` estimates it from a node's times:

1. Radios often send each reading several times. Rows that closely follow another with the same readings are
   *repeats*, and do not count as steps.
2. The *interval* is the usual gap between the other rows. Outages only lengthen gaps, so it is taken from the
   shorter ones.
3. Months differ in length, so a log that follows them, such as a quarterly or a twice-monthly one, gets a
   multiple or a part of the mean month. The calendar is never more than a few days off that, so the nearest
   row is the right one.
4. A daily log that skips the same days of each week steps from one working day to the next.

The estimate is stored with the model, so that a short log or a live node later takes the same steps.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from streamtree._errors import InputError
from streamtree.data.series.lengths import DAY_S, MONTH_S

_EPOCH_WEEKDAY = 3  # 1 January 1970 was a Thursday
_LEAST_GAPS = 3  # this many gaps must agree before a node gets an interval of its own
_REPEAT_SHARE = 0.2  # copies of a reading come within this share of the interval
_MOST_COPIES = 20  # a longer burst of rows is a recording, and not one reading sent again


class Cadence(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The steps in which a node takes its readings."""

    interval_s: float | None = None  # the usual time between readings; None if the log has no times
    repeat_s: float = 0.0  # a row at most this long after a reading repeats it
    weekdays: str = ""  # the working days of a daily log, from Monday, as in "1111100"; empty for all days
    time_of_day_s: float = 0.0  # when in a working day the reading is taken, in UTC

    def __post_init__(self) -> None:
        if self.interval_s is not None and not self.interval_s > 0:
            raise InputError(f"the interval must be above zero, not {self.interval_s:g}")
        if not self.repeat_s >= 0:
            raise InputError(f"repeat_s must be at least zero, not {self.repeat_s:g}")
        if self.weekdays and (len(self.weekdays) != 7 or set(self.weekdays) - {"0"} != {"1"}):
            raise InputError(f"weekdays must be seven digits such as 1111100, not {self.weekdays!r}")

    def first_rows(self, time_s: np.ndarray) -> np.ndarray:
        """Return, for each of a node's rows in time order, the row that it repeats, or else itself.

        >>> Cadence(interval_s=60, repeat_s=12).first_rows(np.array([0, 0.2, 0.4, 60, 60])).tolist()
        [0, 0, 0, 3, 3]
        """
        if not self.repeat_s:
            return np.arange(len(time_s)) if np.diff(time_s).all() else np.searchsorted(time_s, time_s)
        next_reading = np.searchsorted(time_s, time_s + self.repeat_s, side="right").tolist()
        firsts = np.zeros(len(time_s), np.intp)
        row = 0
        while row < len(firsts):
            firsts[row] = row
            row = next_reading[row]
        return np.maximum.accumulate(firsts)

    def steps_before(self, time_s: np.ndarray, n_steps: int) -> np.ndarray:
        """Return the times that lie `n_steps` readings before `time_s`."""
        assert self.interval_s is not None
        return (
            self.add_working_days(time_s, -n_steps) if self.weekdays else time_s - n_steps * self.interval_s
        )

    def add_working_days(self, time_s: np.ndarray, n_days: int) -> np.ndarray:
        """Move times by whole working days. A time on a day off first moves to the next working day."""
        days = np.round((time_s - self.time_of_day_s) / DAY_S).astype(np.int64).astype("datetime64[D]")
        moved = np.busday_offset(days, n_days, roll="forward", weekmask=self.weekdays)
        return time_s + (moved - days).astype(np.int64) * DAY_S

    def is_like(self, other: "Cadence") -> bool:
        """Return whether two estimates differ by no more than a clock's wobble would make them."""
        return (
            math.isclose(self.interval_s or 0, other.interval_s or 0, rel_tol=0.01)
            and bool(self.repeat_s) == bool(other.repeat_s)
            and self.weekdays == other.weekdays
            and abs(self.time_of_day_s - other.time_of_day_s) < DAY_S / 4
        )


class Readings(NamedTuple):
    """A log's values, by which a repeated reading is told from a new one."""

    X: np.ndarray  # NaN is missing
    y: np.ndarray  # class codes, or numbers as floats

    def are_same(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return, for each pair of rows, whether they look like two copies of one reading.

        Copies may differ in what a receiver adds, such as the signal's strength. So the labels must be equal,
        but only some of all columns: a third if the label is a number, and over half if it is a class, which
        is more often equal by chance.
        """
        same_label = _equal(self.y[rows], self.y[others])
        share = (same_label + _equal(self.X[rows], self.X[others]).sum(axis=1)) / (1 + self.X.shape[1])
        return same_label & (share >= 1 / 3 if self.y.dtype.kind == "f" else share > 1 / 2)


def find_cadence(rows: np.ndarray, time_s: np.ndarray, readings: Readings) -> Cadence | None:
    """Estimate the cadence of one node's `rows`, which are in time order. Return None if they are too few."""
    if len(rows) <= _LEAST_GAPS:
        return None
    repeats = Cadence(repeat_s=repeat_window_s(rows, time_s, readings))
    own_s = time_s[rows]
    own_s = own_s[repeats.first_rows(own_s) == np.arange(len(rows))]
    gaps = np.diff(own_s)
    if len(gaps) < _LEAST_GAPS:
        return None
    interval_s = usual_gap(gaps)
    usual = gaps[np.abs(gaps - interval_s) < interval_s / 2]
    if len(usual) < _LEAST_GAPS:
        return None
    mean_s = float(usual.mean())
    whole_months_s = max(round(mean_s / MONTH_S), 1) * MONTH_S
    for calendar_s in (whole_months_s, MONTH_S / 2, MONTH_S / 3):
        if abs(mean_s - calendar_s) < min(1.5 * DAY_S, abs(mean_s - interval_s)):
            interval_s = calendar_s
    weekdays, time_of_day_s = _working_days(own_s) if abs(interval_s - DAY_S) < DAY_S / 10 else ("", 0.0)
    return Cadence(
        interval_s=interval_s, repeat_s=repeats.repeat_s, weekdays=weekdays, time_of_day_s=time_of_day_s
    )


def usual_gap(gaps: np.ndarray) -> float:
    """Return the median of those positive `gaps` that are near their lower quartile."""
    gaps = np.sort(gaps)
    short = gaps[(len(gaps) - 1) // 4]
    near = gaps[(gaps > short / 2) & (gaps < 1.5 * short)]
    return round(float(near[(len(near) - 1) // 2]), 9)


def repeat_window_s(rows: np.ndarray, time_s: np.ndarray, readings: Readings) -> float:
    """Return how long after a reading its copies come, or 0 if the node sends no copies at later times."""
    gaps = np.abs(np.diff(time_s[rows]))
    if not gaps.any() or gaps[gaps > 0].min() > _REPEAT_SHARE * gaps.max():
        return 0.0
    # The file's own order keeps copies side by side, even where a clock was set back among them.
    directions = np.sign(np.diff(time_s[np.sort(rows)]))
    if abs(directions.sum()) > 0.6 * np.count_nonzero(directions):
        rows = np.sort(rows)
        gaps = np.abs(np.diff(time_s[rows]))
    is_new = (gaps > 0) & ~_equal(readings.y[rows[1:]], readings.y[rows[:-1]])
    if not is_new.any():
        is_new = (gaps > 0) & ~_equal(readings.X[rows[1:]], readings.X[rows[:-1]]).all(axis=1)
    if not is_new.any():
        return 0.0
    interval_s = usual_gap(gaps[is_new])
    window_s = round(_REPEAT_SHARE * interval_s, 9)
    close = np.flatnonzero((gaps > 0) & (gaps <= window_s))
    pauses_s = gaps[gaps > window_s]
    if not 0 < len(close) <= _MOST_COPIES * len(pauses_s):
        return 0.0
    # Rows that come at random, or fast while a slow label holds, leave no clear pause between the bursts.
    has_pauses = np.mean(pauses_s < interval_s / 2) <= 0.1
    return window_s if has_pauses and readings.are_same(rows[close + 1], rows[close]).mean() >= 0.9 else 0.0


def _working_days(time_s: np.ndarray) -> tuple[str, float]:
    """Return a daily log's `Cadence.weekdays` and `time_of_day_s`."""
    # A circular mean, as readings near midnight fall on both sides of it.
    angle = np.angle(np.exp(2j * np.pi * (time_s % DAY_S) / DAY_S).sum())
    time_of_day_s = float(round(angle / (2 * np.pi) * 24) % 24 * 3600)
    days = np.round((time_s - time_of_day_s) / DAY_S).astype(np.int64)
    counts = np.bincount((days + _EPOCH_WEEKDAY) % 7, minlength=7)
    is_worked = counts > counts.max() / 10
    # In two weeks one weekday may be missing twice by chance, but hardly two.
    if is_worked.all() or counts.max() < (2 if is_worked.sum() == 5 else 3):
        return "", 0.0
    return "".join("01"[worked] for worked in is_worked.tolist()), time_of_day_s


def _equal(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a == b) | (np.isnan(a) & np.isnan(b))
