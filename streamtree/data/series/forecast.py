"""Forecasting: a node's earlier readings as features, and a later one as the label.

`timeline` has put the rows in time order and found each node's cadence. `Forecast` then only finds rows,
given each row's node and time. So it serves labels of any kind, and it gives the same answer in training, in
`predict` on a raw log, and on a live node that keeps just its last few rows.

A `Forecast` also holds the three other things that all of those must do alike: add the `calendar` features,
compare the label with a threshold, and start from the `present` value.
"""

import logging
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from streamtree._errors import InputError
from streamtree._words import counted, listed
from streamtree.data.columns import is_number
from streamtree.data.options import parse_zone
from streamtree.data.rows import Rows
from streamtree.data.series import calendar
from streamtree.data.series.cadence import Cadence
from streamtree.data.series.lengths import CLOCK_TOLERANCE_S, DAY_S, Length, parse_length, spelled_duration
from streamtree.data.series.present import PresentValue, carried_forward
from streamtree.data.task import UNLABELLED, Task

log = logging.getLogger("streamtree")

NO_ROW = -1
MAX_LAGS = 1_000
MAX_CELLS = 1_000_000_000
# A clock that has lost its battery starts years ago. A row beyond a hole that is longer than both of these
# may have been taken before the rows on this side of the hole, so it is not their label.
_RESET_S = 365 * DAY_S
_RESET_INTERVALS = 1_000
# A plain number counts as Unix time, and so has a calendar, from this value on, which is in 1973.
_FIRST_UNIX_TIME_S = 1e8


class LabelRows(NamedTuple):
    """Row numbers for a forecast: the later row that gives each label, and the row from which it is known."""

    source: np.ndarray  # or NO_ROW
    known_from: np.ndarray  # the number of rows, if the label is known only after the last


class Forecast(Cadence, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How far to look back and ahead in each node's own rows. It is plain data, which a model file holds.

    Lag k is the row nearest to k steps of the node's cadence ago, if one is within half an interval of that.
    In a log with no times it is the node's k-th row before. A repeat has the lags of the row that it repeats,
    has no label, and is no other row's lag or label.

    The methods take rows as `node` codes into `node_names`, and ascending `time_s`. Either may be None.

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
    # Each node's cadence by its name, if they differ. Any other node has the forecast's own cadence.
    nodes: dict[str, Cadence] = msgspec.field(default_factory=dict)
    above: float | None = None  # if given, the label is whether the label column's number exceeds this
    calendar: str | None = None  # if given, rows get the calendar features of this time zone
    present: PresentValue | None = None  # if given, forecasts start from the label's present value

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.lags <= MAX_LAGS:
            raise InputError(f"lags must be from 0 to {MAX_LAGS:,}, not {self.lags}")
        for horizon in (self.horizon_rows, self.horizon_s):
            if horizon is not None and not horizon > 0:
                raise InputError(f"the horizon must be above zero, not {horizon:g}")
        if any(cadence.interval_s is None for cadence in self.nodes.values()):
            raise InputError("a node's own cadence needs an interval_s")
        if self.above is not None and not (isinstance(self.above, Real) and math.isfinite(self.above)):
            raise InputError(f"--above takes a number, not {self.above!r}")
        if self.calendar is not None:
            parse_zone(self.calendar)

    @classmethod
    def asked(
        cls,
        horizon: Length,
        lags: int | None,
        *,
        has_time: bool,
        above: float | None = None,
        calendar: str | None = None,
    ) -> Self | None:
        """Return the forecast that a user's settings ask for, with no cadence yet, or else None."""
        if isinstance(lags, bool) or not isinstance(lags, Integral | None):
            raise InputError(f"lags must be a whole number, not {lags!r}")
        if calendar is not None and not has_time:
            raise InputError("--calendar needs a time column (--time).")
        above = float(above) if isinstance(above, Real) else above
        forecast = cls(lags=int(lags or 0), above=above, calendar=calendar)
        if horizon is None:
            return None if forecast == cls() else forecast
        length = parse_length(horizon, "horizon")
        if isinstance(length, int):
            return msgspec.structs.replace(forecast, horizon_rows=length)
        if not has_time:
            raise InputError(f"The horizon '{horizon}' is a duration, so it needs a time column (--time).")
        return msgspec.structs.replace(forecast, horizon_s=length)

    @property
    def looks_ahead(self) -> bool:
        """Whether there is a horizon."""
        return self.horizon_rows is not None or self.horizon_s is not None

    @property
    def spans_rows(self) -> bool:
        """Whether there are lags or a horizon, so that each node's rows must be one series."""
        return bool(self.lags) or self.looks_ahead

    def of_node(self, name: Hashable) -> Self:
        """Return the forecast for one node alone, with that node's cadence."""
        if not self.nodes:
            return self
        own = msgspec.structs.asdict(self.nodes[str(name)]) if str(name) in self.nodes else {}
        return msgspec.structs.replace(self, nodes={}, **own)

    def feature_names(self, readings: Sequence[Hashable]) -> list[Hashable]:
        """Return the names of the readings, then of each one lag ago and so on, and then the calendar's."""
        lags = (f"{name}_lag{lag}" for lag in range(1, self.lags + 1) for name in readings)
        return [*readings, *lags, *self.calendar_names]

    @property
    def calendar_names(self) -> list[str]:
        return [] if self.calendar is None else list(calendar.MEANINGS)

    def readings_among(self, features: Sequence[Hashable]) -> Sequence[Hashable]:
        """Return the readings of which `feature_names` made these features."""
        return features[: (len(features) - len(self.calendar_names)) // (1 + self.lags)]

    def with_calendar(self, X: np.ndarray, time_s: Any) -> np.ndarray:
        """Return `X` with the calendar features of these times beside it, if there are to be any."""
        if self.calendar is None:
            return X
        return np.column_stack([X, calendar.calendar_features(time_s, self.calendar)])

    def thresholded(self, numbers: np.ndarray) -> np.ndarray:
        """Return 1 for each number that exceeds `above`, and 0 for the others. NaN stays NaN."""
        return numbers if self.above is None else np.where(np.isnan(numbers), np.nan, numbers > self.above)

    def lag_rows(
        self, n_rows: int, node: np.ndarray | None, time_s: np.ndarray | None, node_names: Sequence = ()
    ) -> np.ndarray:
        """Return, for each lag and each row, the earlier row of the same node, or `NO_ROW`."""
        found = np.full((self.lags, n_rows), NO_ROW)
        for forecast, rows, firsts in self.each_node(n_rows, node, time_s, node_names):
            own = rows[rows == firsts]
            for lag, sources in enumerate(found, 1):
                if time_s is None or forecast.interval_s is None:
                    sources[own[lag:]] = own[:-lag]
                else:
                    nearest, off_s = _nearest(time_s[own], forecast.steps_before(time_s[own], lag))
                    sources[own] = np.where(off_s < forecast.interval_s / 2, own[nearest], NO_ROW)
            if len(own) < len(rows):
                found[:, rows] = found[:, firsts]
        return found

    def label_rows(
        self, n_rows: int, node: np.ndarray | None, time_s: np.ndarray | None, node_names: Sequence = ()
    ) -> LabelRows:
        """Find each row's label: the same node's row nearest to the horizon, if that is near enough."""
        source = np.full(n_rows, NO_ROW)
        certain_s = np.full(n_rows, -np.inf)
        for forecast, rows, firsts in self.each_node(n_rows, node, time_s, node_names):
            own = rows[rows == firsts]
            if self.horizon_rows is not None:
                now, later = own[: -self.horizon_rows], own[self.horizon_rows :]
                source[now] = later
                if time_s is not None and forecast.interval_s is not None:
                    hole_s = max(_RESET_S, _RESET_INTERVALS * forecast.interval_s * self.horizon_rows)
                    source[now[time_s[later] - time_s[now] > hole_s]] = NO_ROW
                continue
            assert time_s is not None and self.horizon_s is not None and forecast.interval_s is not None
            due_s = time_s[own] + self.horizon_s
            if forecast.weekdays:
                due_s = forecast.add_working_days(due_s, 0)
            nearest, off_s = _nearest(time_s[own], due_s)
            is_near = off_s < min(forecast.interval_s / 2, self.horizon_s / 4)
            source[own] = np.where(is_near, own[nearest], NO_ROW)
            # A reading that came early is known to be the nearest only once as much time has passed again.
            certain_s[own] = due_s + (due_s - time_s[own[nearest]]) - CLOCK_TOLERANCE_S
        if time_s is None or self.horizon_s is None:
            return LabelRows(source, source)
        return LabelRows(source, np.maximum(source, np.searchsorted(time_s, certain_s)))

    def oldest_needed(self, n_rows: int, time_s: np.ndarray | None) -> int:
        """Return the first of one node's rows that a later row may take as a lag, or give a label to."""
        n_back = max(self.lags, self.horizon_rows or 0)
        if time_s is None or self.interval_s is None or not n_rows:
            return max(n_rows - n_back, 0)
        firsts = np.unique(self.first_rows(time_s))
        [lags_from_s] = self.steps_before(time_s[-1:], self.lags + 1)
        [labels_from_s] = self.steps_before(time_s[-1:] - (self.horizon_s or 0), 2)
        by_time = np.searchsorted(time_s[firsts], min(lags_from_s, labels_from_s))
        return int(firsts[min(by_time, max(len(firsts) - n_back - 1, 0))])

    def each_node(
        self, n_rows: int, node: np.ndarray | None, time_s: np.ndarray | None, node_names: Sequence = ()
    ) -> Iterator[tuple[Self, np.ndarray, np.ndarray]]:
        """Yield each node's forecast, its rows, and for each of those the row that it repeats, or itself."""
        for rows in rows_by_node(n_rows, node):
            forecast = self.of_node(node_names[node[rows[0]]]) if node is not None and node_names else self
            yield forecast, rows, rows if time_s is None else rows[forecast.first_rows(time_s[rows])]


def rows_by_node(n_rows: int, node: np.ndarray | None) -> list[np.ndarray]:
    """Return the row numbers of each node that has any rows, in ascending order."""
    if node is None:
        return [np.arange(n_rows)]
    counts = np.bincount(node)
    # NumPy sorts integers of up to 16 bits in linear time.
    order = np.argsort(node.astype(np.min_scalar_type(len(counts))), kind="stable")
    return np.split(order, np.cumsum(counts[counts > 0])[:-1])


def with_present_value(forecast: Forecast, rows: Rows, label: Hashable) -> Forecast:
    """Return a log's forecast, made to start from the present value if it predicts a later number.

    A node that never measures the label has no present value, so then the model learns the label itself.
    A model of changes would give that node about the same forecast for every row, whatever its readings.
    """
    if not forecast.looks_ahead or forecast.above is not None or rows.schema.task is not Task.REGRESSION:
        return forecast
    known = rows.y[rows.labelled]
    present = PresentValue(
        feature=label,
        usual=float(np.median(known)),
        has_negatives=bool(known.min() < 0),
        learns_changes=rows.node is None or not len(np.setdiff1d(rows.node, rows.node[rows.labelled])),
    )
    return msgspec.structs.replace(forecast, present=present)


def as_classes(rows: Rows, forecast: Forecast) -> Rows:
    """Return the rows with the label False or True, if the forecast has a threshold for their numbers."""
    if forecast.above is None:
        return rows
    y = np.nan_to_num(forecast.thresholded(rows.y), nan=UNLABELLED).astype(np.int32)
    return replace(rows, y=y, schema=replace(rows.schema, classes=(False, True), task=Task.CLASSIFICATION))


def forecast_rows(log_rows: Rows, forecast: Forecast, label: Hashable) -> Rows:
    """Return every row of a log with its lags. With a horizon, its label is the later value, or missing.

    Codes stay those of the log, in which they are numbered by first appearance, so they show no future.
    """
    rows = _with_label_as_feature(log_rows, label) if forecast.looks_ahead else log_rows
    if forecast.present is not None:
        for own in rows_by_node(len(rows), rows.node):
            rows.X[own, -1] = carried_forward(rows.X[own, -1])
    rows = as_classes(rows, forecast)
    if forecast.above is not None and not np.ptp(rows.y[rows.labelled]):
        which = "every" if rows.y.max() else "no"
        log.warning("%s value of %r is above %g, so there is only one class", which, label, forecast.above)
    if forecast.calendar is not None:
        assert rows.time_s is not None
        if not rows.has_dates and rows.time_s[0] < _FIRST_UNIX_TIME_S:
            raise InputError("--calendar needs times that have a date, or Unix times; see --time")
    names = forecast.feature_names(rows.schema.features)
    if len(set(names)) < len(names):
        twice = next(name for name in rows.schema.features if names.count(name) > 1)
        raise InputError(
            f"column {twice!r} has the name that a lag or --calendar gives; rename it, or --drop it"
        )
    if len(rows) * len(names) > MAX_CELLS:
        raise InputError(
            f"{len(rows):,} rows with {forecast.lags:,} lags are past the limit of {MAX_CELLS:,} cells; "
            "use fewer --lags or --rows, or --drop some columns"
        )
    nodes_and_times = (len(rows), rows.node, rows.time_s, rows.node_names or ())
    lag_rows = forecast.lag_rows(*nodes_and_times)
    if forecast.lags and forecast.interval_s is not None:
        log.info("a lag is the usual time between a node's rows: %s", _spelled_steps(forecast))
    warn_of_missing_lags(lag_rows, forecast)
    categories = (rows.schema.categories * (1 + forecast.lags) + calendar.CATEGORIES)[: len(names)]
    schema = replace(rows.schema, features=tuple(names), categories=categories)
    rows = replace(rows, schema=schema, X=forecast.with_calendar(with_lags(rows.X, lag_rows), rows.time_s))
    if not forecast.looks_ahead:
        return rows
    source, known_from = forecast.label_rows(*nodes_and_times)
    y = np.where(source == NO_ROW, schema.task.no_labels(len(rows)), rows.y[source])
    rows = replace(rows, y=y, label_known_from=known_from)
    _report_labels(rows, forecast, label, log_rows.labelled)
    return rows


def warn_of_missing_lags(lag_rows: np.ndarray, forecast: Forecast) -> None:
    """Warn if most rows lack their first lag."""
    if forecast.lags and 2 * (lag_rows[0] == NO_ROW).sum() > lag_rows.shape[1]:
        step = "just" if forecast.interval_s is None else _spelled_steps(forecast)
        log.warning("most rows have no row of their node %s before, so their lags are missing", step)


def with_lags(X: np.ndarray, lag_rows: np.ndarray) -> np.ndarray:
    """Return `X` with the rows of each lag beside it, in the order of `Forecast.feature_names`."""
    n_rows, width = X.shape
    lagged = np.empty((n_rows, 1 + len(lag_rows), width))
    lagged[:, 0] = X
    for lag, sources in enumerate(lag_rows, 1):
        lagged[:, lag] = X[sources]
        lagged[sources == NO_ROW, lag] = np.nan
    return lagged.reshape(n_rows, -1)


def only_labelled(rows: Rows) -> Rows:
    """Return the rows that have a label. Each label is known from the same moment as before."""
    kept = np.flatnonzero(rows.labelled)
    if rows.label_known_from is None:
        return rows[kept]
    return replace(rows[kept], label_known_from=np.searchsorted(kept, rows.label_known_from[kept]))


def _report_labels(rows: Rows, forecast: Forecast, label: Hashable, is_measured: np.ndarray) -> None:
    """Say how many rows have a label, and name the nodes that have none. Refuse a log with none at all."""

    def apart(forecast: Forecast) -> str:
        return f"; they are usually {_spelled_steps(forecast)} apart" if forecast.interval_s else ""

    later = f"a value of {label!r} one horizon later"
    n_labelled = int(rows.labelled.sum())
    if not n_labelled:
        raise InputError(f"no row has {later} among its node's rows{apart(forecast)}")
    log.info("%s of %s have %s", f"{n_labelled:,}", counted(len(rows), "row"), later)
    if rows.node is None or rows.node_names is None:
        return
    measuring = rows.node[is_measured]
    if blank := [rows.node_names[code] for code in np.setdiff1d(rows.node, measuring)]:
        log.warning("%r is always blank at %s, so no forecast there can be scored", label, listed(blank))
    unscored = [rows.node_names[code] for code in np.setdiff1d(measuring, rows.node[rows.labelled])]
    if len(unscored) == 1:
        reason = f"none of its rows has {later}{apart(forecast.of_node(unscored[0]))}"
        log.warning("node %r cannot be scored: %s", unscored[0], reason)
    elif unscored:
        log.warning("the nodes %s cannot be scored: none of their rows has %s", listed(unscored), later)


def _spelled_steps(forecast: Forecast) -> str:
    """Describe the nodes' steps, as in "1min" or "1min to 10min"."""
    cadences = sorted([forecast, *forecast.nodes.values()], key=lambda cadence: cadence.interval_s or 0)
    ends = (
        "1 working day" if cadence.weekdays else spelled_duration(cadence.interval_s or 0)
        for cadence in (cadences[0], cadences[-1])
    )
    return " to ".join(dict.fromkeys(ends))


def _with_label_as_feature(rows: Rows, label: Hashable) -> Rows:
    """Add the label's present value as a reading: a number if the classes are numbers, or else a category."""
    schema = rows.schema
    numeric = all(map(is_number, schema.classes))
    values = schema.classes if numeric else range(len(schema.classes))
    today = np.array([*values, np.nan], np.float64)[rows.y] if schema.task is Task.CLASSIFICATION else rows.y
    categories = (*schema.categories, None if numeric else schema.classes)
    schema = replace(schema, features=(*schema.features, label), categories=categories)
    return replace(rows, schema=schema, X=np.column_stack([rows.X, today]))


def _nearest(time_s: np.ndarray, wanted_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the time nearest to each wanted one, and its distance. The earlier wins a tie."""
    after = np.minimum(np.searchsorted(time_s, wanted_s), len(time_s) - 1)
    before = np.maximum(after - 1, 0)
    nearest = np.where(wanted_s - time_s[before] <= time_s[after] - wanted_s, before, after)
    return nearest, np.abs(time_s[nearest] - wanted_s)
