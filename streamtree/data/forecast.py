"""Forecasting: a node's earlier readings as features, and a later one as the label.

`Forecast` only finds rows, given each row's node and time. So it serves labels of any kind, and gives a
node's newest row the same answer from that node's last few rows as from a whole log.
"""

import logging
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple, Self

import msgspec
import numpy as np

from streamtree._errors import InputError
from streamtree._words import counted
from streamtree.data.columns import is_number
from streamtree.data.lengths import CLOCK_TOLERANCE_S, Length, parse_length, spelled_duration
from streamtree.data.rows import Rows

log = logging.getLogger("streamtree")

NO_ROW = -1
MAX_LAGS = 1_000
MAX_CELLS = 1_000_000_000


class LabelRows(NamedTuple):
    """For each row, the row whose value is its label, and the first row by which that is known."""

    source: np.ndarray  # or NO_ROW
    known_from: np.ndarray  # the number of rows, if it is known only after the last


class Forecast(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How far to look back and ahead in each node's own rows. It is plain data, which a model file holds.

    Lag k is the row nearest to k intervals ago, if one is within half an interval of that. In a log with no
    times it is the node's k-th row before. Rows are given as `node` codes and ascending `time_s`; either
    may be None.

    >>> forecast = Forecast(lags=1, horizon_s=60.0, interval_s=60.0)
    >>> time_s = np.array([0.0, 60.0, 180.0])
    >>> forecast.lag_rows(3, None, time_s).tolist()
    [[-1, 0, -1]]
    >>> forecast.label_rows(3, None, time_s).source.tolist()
    [1, -1, -1]
    """

    lags: int = 0
    horizon_rows: int | None = None
    horizon_s: float | None = None
    interval_s: float | None = None  # the usual time between a node's rows

    def __post_init__(self) -> None:
        if not 0 <= self.lags <= MAX_LAGS:
            raise InputError(f"lags must be from 0 to {MAX_LAGS:,}, not {self.lags}")
        for name in ("horizon_rows", "horizon_s", "interval_s"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"the {name.partition('_')[0]} must be above zero, not {value:g}")

    @classmethod
    def asked(cls, horizon: Length, lags: int | None, *, has_time: bool) -> Self | None:
        """What a user's `horizon` and `lags` stand for, as yet with no interval; None if they ask nothing."""
        if isinstance(lags, bool) or not isinstance(lags, Integral | None):
            raise InputError(f"lags must be a whole number, not {lags!r}")
        if horizon is None:
            return cls(lags=int(lags)) if lags else None
        length = parse_length(horizon, "horizon")
        if isinstance(length, int):
            return cls(lags=int(lags or 0), horizon_rows=length)
        if not has_time:
            raise InputError(f"The horizon '{horizon}' is a duration, so it needs a time column (--time).")
        return cls(lags=int(lags or 0), horizon_s=length)

    @property
    def looks_ahead(self) -> bool:
        return self.horizon_rows is not None or self.horizon_s is not None

    def feature_names(self, readings: Sequence[Hashable]) -> list[Hashable]:
        """The readings, then each of them one lag ago, and so on."""
        return [*readings, *(f"{name}_lag{lag}" for lag in range(1, self.lags + 1) for name in readings)]

    def lag_rows(self, n_rows: int, node: np.ndarray | None, time_s: np.ndarray | None) -> np.ndarray:
        """For each lag and each row, the earlier row of the same node, or `NO_ROW`."""
        found = np.full((self.lags, n_rows), NO_ROW)
        for own in _each_nodes_rows(n_rows, node):
            for lag, sources in enumerate(found, 1):
                if time_s is None or self.interval_s is None:
                    sources[own[lag:]] = own[:-lag]
                else:
                    nearest, off_s = _nearest(time_s[own], time_s[own] - lag * self.interval_s)
                    sources[own] = np.where(off_s < self.interval_s / 2, own[nearest], NO_ROW)
        return found

    def label_rows(self, n_rows: int, node: np.ndarray | None, time_s: np.ndarray | None) -> LabelRows:
        """Each row's later row of the same node: the nearest to the horizon, if it is near enough."""
        source = np.full(n_rows, NO_ROW)
        if self.horizon_rows is not None:
            for own in _each_nodes_rows(n_rows, node):
                source[own[: -self.horizon_rows]] = own[self.horizon_rows :]
            return LabelRows(source, source)
        assert time_s is not None and self.horizon_s is not None and self.interval_s is not None
        due_s = time_s + self.horizon_s
        tolerance_s = min(self.interval_s / 2, self.horizon_s / 4)
        for own in _each_nodes_rows(n_rows, node):
            nearest, off_s = _nearest(time_s[own], due_s[own])
            source[own] = np.where(off_s < tolerance_s, own[nearest], NO_ROW)
        # A reading that came early is known to be the nearest only once as much time has passed again.
        certain_s = due_s + (due_s - time_s[source]) - CLOCK_TOLERANCE_S
        return LabelRows(source, np.maximum(source, np.searchsorted(time_s, certain_s)))


def with_interval(forecast: Forecast, rows: Rows) -> Forecast:
    """`forecast` with the log's usual interval. A log that is not one series for each node is refused."""
    if rows.time_s is None:
        return forecast
    gaps = np.concatenate([np.diff(rows.time_s[own]) for own in _each_nodes_rows(len(rows), rows.node)])
    n_repeats = int((gaps == 0).sum())
    if not gaps.any():
        raise InputError(
            "no node has rows at two different times, so there is nothing to look back or ahead to"
        )
    if 4 * n_repeats > len(gaps):
        cure = "name the nodes with --node or --node-from-file" if rows.node is None else "see --pivot"
        raise InputError(
            f"{n_repeats:,} of {len(rows):,} rows have the time of the row before, so they are not one "
            f"series for each node; {cure}, or join date and time with --time twice"
        )
    if n_repeats:
        log.warning(
            "%s with the time of the same node's row before: the first counts", counted(n_repeats, "row")
        )
    # Outages only lengthen gaps, so the usual one is among the shorter.
    gaps = gaps[gaps > 0]
    short = np.quantile(gaps, 0.25, method="lower")
    usual = np.quantile(gaps[(gaps > short / 2) & (gaps < 1.5 * short)], 0.5, method="lower")
    return msgspec.structs.replace(forecast, interval_s=round(float(usual), 9))


def forecast_rows(log_rows: Rows, forecast: Forecast, label: Hashable) -> Rows:
    """Every row of a log, with its lags. With a horizon its label is the later one, if there is any.

    Codes stay those of the log, in which they are numbered by first appearance, so they show no future.
    """
    rows = _with_label_as_feature(log_rows, label) if forecast.looks_ahead else log_rows
    names = forecast.feature_names(rows.schema.features)
    if len(set(names)) < len(names):
        twice = next(name for name in rows.schema.features if names.count(name) > 1)
        raise InputError(f"column {twice!r} has the name that a lag would get; rename it, or --drop it")
    if len(rows) * len(names) > MAX_CELLS:
        raise InputError(
            f"{len(rows):,} rows with {forecast.lags:,} lags are past the limit of {MAX_CELLS:,} cells; "
            "use fewer --lags or --rows, or --drop some columns"
        )
    lag_rows = forecast.lag_rows(len(rows), rows.node, rows.time_s)
    if forecast.lags and 2 * (lag_rows[0] == NO_ROW).sum() > len(rows):
        log.warning("most rows have no row of their node just before, so their lags are missing")
    schema = replace(
        rows.schema, features=tuple(names), categories=rows.schema.categories * (1 + forecast.lags)
    )
    rows = replace(rows, schema=schema, X=with_lags(rows.X, lag_rows))
    if forecast.lags and forecast.interval_s is not None:
        log.info("a lag is %s, the usual time between a node's rows", spelled_duration(forecast.interval_s))
    if not forecast.looks_ahead:
        return rows

    source, known_from = forecast.label_rows(len(rows), rows.node, rows.time_s)
    y = np.where(source == NO_ROW, schema.no_labels(len(rows)), rows.y[source])
    n_labelled = int(schema.is_label(y).sum())
    if not n_labelled:
        apart = (
            f"; they are usually {spelled_duration(forecast.interval_s)} apart" if forecast.interval_s else ""
        )
        raise InputError(f"no row has a value of {label!r} one horizon later among its node's rows{apart}")
    log.info(
        "%s of %s have a value of %r one horizon later", f"{n_labelled:,}", counted(len(y), "row"), label
    )
    return replace(rows, y=y, label_known_from=known_from)


def with_lags(X: np.ndarray, lag_rows: np.ndarray) -> np.ndarray:
    """`X`, and beside it the rows of each lag, in the order of `Forecast.feature_names`."""
    n_rows, width = X.shape
    lagged = np.empty((n_rows, 1 + len(lag_rows), width))
    lagged[:, 0] = X
    for lag, sources in enumerate(lag_rows, 1):
        lagged[:, lag] = X[sources]
        lagged[sources == NO_ROW, lag] = np.nan
    return lagged.reshape(n_rows, -1)


def only_labelled(rows: Rows) -> Rows:
    """The rows that have a label. Each label is known from the same moment as before."""
    kept = np.flatnonzero(rows.labelled)
    if rows.label_known_from is None:
        return rows[kept]
    return replace(rows[kept], label_known_from=np.searchsorted(kept, rows.label_known_from[kept]))


def _with_label_as_feature(rows: Rows, label: Hashable) -> Rows:
    """Today's value of the label as one more reading: a number if the classes are, and else a category."""
    schema = rows.schema
    numeric = all(map(is_number, schema.classes))
    values = schema.classes if numeric else range(len(schema.classes))
    today = rows.y if schema.regression else np.array([*values, np.nan], np.float64)[rows.y]
    categories = (*schema.categories, None if numeric else schema.classes)
    schema = replace(schema, features=(*schema.features, label), categories=categories)
    return replace(rows, schema=schema, X=np.column_stack([rows.X, today]))


def _each_nodes_rows(n_rows: int, node: np.ndarray | None) -> Iterator[np.ndarray]:
    if node is None:
        return iter([np.arange(n_rows)])
    order = np.argsort(node, kind="stable")
    return iter(np.split(order, np.flatnonzero(np.diff(node[order])) + 1))


def _nearest(time_s: np.ndarray, wanted_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place of the time nearest to each wanted one, and how far off it is. The earliest wins a tie."""
    after = np.minimum(np.searchsorted(time_s, wanted_s), len(time_s) - 1)
    before = np.maximum(after - 1, 0)
    nearest_s = time_s[np.where(wanted_s - time_s[before] <= time_s[after] - wanted_s, before, after)]
    return np.searchsorted(time_s, nearest_s), np.abs(nearest_s - wanted_s)
