"""Finding the numbers, such as -999, that a logger writes when it has no reading.

No list of such numbers is kept. A fill value shows by its shape: many rows hold exactly the same number, at
one end of the column, with a wide gap between it and the other values. A heavy tail has wide gaps too, but
its values do not repeat; a sensor that saturates repeats its limit, but has readings that lead up to it.
Zero is never taken for a fill value, since it is the honest reading of a dry day or of an idle machine.

Gaps are measured in *reaches*: the distance from the median of the other rows to the last value before the
gap.
"""

import logging
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from streamtree._errors import InputError
from streamtree._words import counted, listed
from streamtree.data.task import Task

log = logging.getLogger("streamtree")

_LEAST_ROWS = 10
_LEAST_ROWS_FOR_TAIL = 100  # fewer cannot show whether a column has a heavy tail
_MOST_FILLS_AT_AN_END = 3  # some files have one code for "no reading" and another for "out of range"
_FAR_REACHES = 10
_SAMPLE_ROWS = 1_024


class Fill(NamedTuple):
    """A number that seems to stand for no reading, and how many rows hold it."""

    value: float
    n_rows: int

    @property
    def text(self) -> str:
        """The number as `--missing` takes it."""
        return repr(self.value).removesuffix(".0")


def find_fills(column: np.ndarray) -> list[Fill]:
    """Return the fill values of a column of numbers, in which NaN is missing.

    >>> find_fills(np.r_[np.arange(10.0, 40), -999, -999])
    [Fill(value=-999.0, n_rows=2)]
    """
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if counts.sum() < _LEAST_ROWS:
        return []
    n_low = _count_fills_at_start(values, counts)
    n_high = _count_fills_at_start(values[n_low:][::-1], counts[n_low:][::-1])
    ends = [*range(n_low), *range(len(values) - n_high, len(values))]
    return [Fill(float(values[at]), int(counts[at])) for at in ends]


def _count_fills_at_start(values: np.ndarray, counts: np.ndarray) -> int:
    """Count the fill values that open a column's distinct `values`, which are sorted from one end."""
    for n_fills in range(min(_MOST_FILLS_AT_AN_END, len(values) - 2), 0, -1):
        if values[:n_fills].all() and _stands_apart(
            values[n_fills - 1], counts[n_fills - 1], values[n_fills:], counts[n_fills:]
        ):
            return n_fills
    return 0


def _stands_apart(value: float, count: int, others: np.ndarray, counts: np.ndarray) -> bool:
    """Say whether `count` rows of `value` are too many, too far from the `others`, to be their tail."""
    nearest = others[0]
    gap = abs(nearest - value)
    # Where most rows hold the nearest value, as dry days do, a few steps beyond it are the reach.
    least_reach = abs(others[:4][-1] - nearest)
    if gap <= least_reach:
        return False
    has_impossible_sign = value < 0 <= nearest
    if len(others) < 3 and not has_impossible_sign:
        return False
    rows_so_far = counts.cumsum()
    decile, median = others[np.searchsorted(rows_so_far, np.array([0.1, 0.5]) * rows_so_far[-1])]
    reach = max(abs(median - nearest), least_reach)
    is_piled_up = count >= 3 and (count >= 3 * np.median(counts) or has_impossible_sign)
    if is_piled_up and len(others) > 3:
        return bool(gap > reach)
    has_short_tail = rows_so_far[-1] >= _LEAST_ROWS_FOR_TAIL and reach < 4 * abs(median - decile)
    return bool(gap > _FAR_REACHES * reach and (count > 1 or has_short_tail or has_impossible_sign))


class LabelGuard:
    """Refuses a label that holds a fill value, which would be learned and scored as a true one."""

    def __init__(self, name: Hashable, task: Task) -> None:
        self._name = name
        self._task = task
        self._earlier = np.empty(0)

    def check(self, labels: np.ndarray, origin: str) -> None:
        """Judge one block's labels beside a sample of those before, since an outage may fill a block."""
        labels = np.concatenate([self._earlier, labels])
        self._earlier = labels[:: 1 + len(labels) // _SAMPLE_ROWS]
        # One high value may be a true spike, and a high class code, such as 99, may mean "other".
        is_numeric = self._task is Task.REGRESSION
        if not (is_numeric or (labels < 0).any()):
            return
        fills = [fill for fill in find_fills(labels) if fill.value < 0 or (is_numeric and fill.n_rows > 1)]
        if fills:
            flags = " ".join(f"--missing {fill.text}" for fill in fills)
            raise InputError(
                f"{origin}: the label, column {self._name!r}, has {fills[0].text} in "
                f"{counted(fills[0].n_rows, 'row')}, far from its other values. If that stands for no "
                f"reading, pass {flags}. If it is a true value, pass --missing '' to say that only empty "
                "cells are missing"
            )


def warn_of_fills(columns: Iterable[tuple[Hashable, np.ndarray]], known: set[float] | None = None) -> None:
    """Warn once of each fill value among these features, and add it to those `known` already."""
    known = set() if known is None else known
    found: dict[Fill, list[Hashable]] = {}
    for name, column in columns:
        for fill in find_fills(column[:: 1 + len(column) // _SAMPLE_ROWS]):
            if fill.value not in known:
                found.setdefault(Fill(fill.value, 0), []).append(name)
    for fill, names in found.items():
        known.add(fill.value)
        log.warning(
            "%s is far from the other values of %s; if it stands for no reading, pass --missing %s",
            fill.text,
            f"column{'s' * (len(names) > 1)} {listed(names)}",
            fill.text,
        )
