"""The steps from a file to a model's features, saved with the model so that `predict` can repeat them."""

from collections.abc import Callable, Hashable, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamtree._errors import InputError
from streamtree.data.checks import warn_of_unseen
from streamtree.data.columns import factorize
from streamtree.data.io.column_names import match_name
from streamtree.data.io.files import Paths, file_blocks, find_files, named_format
from streamtree.data.io.reader import Batch, SourceReader
from streamtree.data.io.roles import Roles
from streamtree.data.io.tables import gather, kind_of
from streamtree.data.io.values.time_like import read_time_like
from streamtree.data.io.values.times import read_times
from streamtree.data.options import ReadOptions
from streamtree.data.rows import Schema
from streamtree.data.series import calendar
from streamtree.data.series.cadence import Readings
from streamtree.data.series.forecast import NO_ROW, Forecast, rows_by_node, warn_of_missing_lags
from streamtree.data.series.present import PresentValue, carried_forward
from streamtree.data.series.timeline import Log, check_file_order, row_times, settle

_ATTRIBUTE = "_log_steps"
_T = TypeVar("_T")


class LogSteps(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a file was read and reshaped before a model learned from it. Columns are named as in `Roles`."""

    read: ReadOptions = ReadOptions()
    readings: tuple[Any, ...] = ()  # the columns that are features, and whose earlier values are the lags
    forecast: Forecast = Forecast()
    node: Any = None
    node_from_file: bool = False
    time: tuple[Any, ...] = ()
    pivot: tuple[Any, Any] | None = None
    drop: tuple[Any, ...] = ()  # of a long table's own columns, which may differ within a row of the wide one

    @classmethod
    def of_reading(cls, options: ReadOptions) -> "LogSteps":
        """Return the steps of a file that was only read, with these options."""
        missing, nominal = tuple(map(str, options.missing)), tuple(map(str, options.nominal))
        return cls(read=replace(options, missing=missing, nominal=nominal, label_file=None))

    @property
    def reshape(self) -> bool:
        """Whether a row's features come from several rows of the file, or from its time."""
        return self.pivot is not None or self.forecast.spans_rows or self.forecast.calendar is not None

    def with_present(self, present: PresentValue | None) -> "LogSteps":
        """Return these steps with another rule for starting from the present value, or with none."""
        return replace(self, forecast=replace(self.forecast, present=present))


def steps_of(model: Any) -> LogSteps | None:
    """Return the steps that a model remembers, if any."""
    return getattr(model, _ATTRIBUTE, None)


def present_value_of(model: Any) -> PresentValue | None:
    """Return the rule by which a model's forecasts start from the present value, if they do."""
    return None if (steps := steps_of(model)) is None else steps.forecast.present


def remember_steps(model: Any, steps: LogSteps | None) -> None:
    """Have a model of any kind carry `steps`, into its file too."""
    if steps is not None and steps != LogSteps():
        setattr(model, _ATTRIBUTE, steps)


def read_as_in_training(
    read: Callable[[ReadOptions], _T], paths: Sequence[Path], trained: ReadOptions, given: ReadOptions
) -> _T:
    """Call `read` with the options of the training file, overridden by those that are `given` now.

    What the cells mean, such as -999, always carries over. The layout need not: a model that learned from a
    logger's export may be given a plain CSV file. So if the old layout does not fit, the file is read as any
    other would be. An old encoding and the skipping of bad lines are tried only once reading without them has
    failed, since they would accept a clean file and spoil it.
    """
    changed = {name: getattr(given, name) for name in msgspec.to_builtins(given)}
    changed["missing"] = (*trained.missing, *given.missing)
    # The model knows which of its features are categories.
    whole = replace(trained, nominal=(), format=None if all(map(named_format, paths)) else trained.format)
    strict = replace(whole, encoding="utf-8", skip_bad_lines=False)
    cells_only = ReadOptions(
        date_order=whole.date_order, time_unit=whole.time_unit, time_zone=whole.time_zone
    )
    can_reread = all(path.is_file() or path.is_dir() for path in paths)
    errors = {}
    for options in dict.fromkeys([strict, whole, cells_only] if can_reread else [whole]):
        try:
            return read(replace(options, **changed))
        except InputError as error:
            errors[options] = error
    raise errors[whole]


def load_log(
    paths: Paths, steps: LogSteps, schema: Schema, options: ReadOptions, keep: Sequence[str] = ()
) -> tuple[dict[Hashable, Any], dict[str, list[str]]]:
    """Return the features of `schema` and the columns in `keep`, for each row of a raw log, in its order.

    Lags and the label's latest known value come from this log alone, so a node's first rows may have none.
    """
    # Each of the model's features as a reading and a lag. One that it has gained since is a plain column.
    forecast = steps.forecast
    pairs = product(range(1 + forecast.lags), steps.readings)
    made = dict(zip(forecast.feature_names(steps.readings), pairs, strict=False))
    origins = {
        name: made.get(name, (0, name)) for name in schema.features if name not in forecast.calendar_names
    }
    known = dict(zip(schema.features, schema.categories, strict=True))
    categories = {reading: known[name] for name, (_, reading) in origins.items()}

    kinds = {name: kind_of(values) for name, values in categories.items()}
    source = _reader(paths, steps, options, features=kinds, find_times=True)
    batches = list(source)
    table, _ = gather(source, batches)
    readings = dict(zip(categories, table.columns, strict=True))
    warn_of_unseen(readings, categories)

    log = _as_log(table, batches)
    lag_rows = _lag_rows(steps, table, batches, options) if forecast.lags else ()
    time_s = None
    if steps.time and (forecast.calendar is not None or forecast.present is not None):
        time_s, _ = row_times(read_times([batch.times for batch in batches], options, guess_unit=False), log)
    if forecast.present is not None and (name := forecast.present.feature) in readings:
        readings[name] = _carried_forward(readings[name], log.node, time_s)
    features = {} if forecast.calendar is None else _calendar_columns(forecast, time_s)
    for name, (lag, reading) in origins.items():
        features[name] = readings[reading]
        if lag:
            rows = lag_rows[lag - 1]
            features[name] = readings[reading].take(pa.array(rows, mask=rows == NO_ROW))
    return features, _kept_columns(paths, steps, options, keep)


class Series(NamedTuple):
    """A log's rows in the order of time. `order` has each one's place in the files, as `kept` has them."""

    features: dict[Hashable, Any]
    nodes: list[str] | None
    order: np.ndarray
    kept: dict[str, list[str]]


def load_series(
    paths: Paths, steps: LogSteps, schema: Schema, options: ReadOptions, keep: Sequence[str] = ()
) -> Series:
    """Read a log for a model that follows each node through time. A file may lack the node or the time."""
    first = find_files(paths)[0]
    if first.is_file() and steps.pivot is None:
        block = next(iter(file_blocks(first, options, [str(name) for name in schema.features])), None)
        names = [] if block is None else list(block.columns)
        node_columns = steps.node if isinstance(steps.node, list | tuple) else [steps.node]
        if any(name is None or match_name(names, name) is None for name in node_columns):
            steps = replace(steps, node=None)
        if any(match_name(names, name) is None for name in steps.time):
            steps = replace(steps, time=())
    kinds = dict(zip(schema.features, map(kind_of, schema.categories), strict=True))
    source = _reader(paths, steps, options, features=kinds)
    batches = list(source)
    table, _ = gather(source, batches)
    in_file_order = _as_log(table, batches)
    order = np.arange(len(table))
    if steps.time:
        times = read_times([batch.times for batch in batches], options, guess_unit=False)
        order = settle(times, in_file_order, None).order
    _, node, node_names = in_file_order
    nodes = None if node is None else [str(node_names[code]) for code in node[order].tolist()]
    features = dict(zip(schema.features, table.take(order).columns, strict=True))
    return Series(features, nodes, order, _kept_columns(paths, steps, options, keep))


def _reader(paths: Paths, steps: LogSteps, options: ReadOptions, **features: Any) -> SourceReader:
    roles = Roles(
        labelled=False,
        node=steps.node,
        node_from_file=steps.node_from_file,
        time=steps.time,
        pivot=steps.pivot,
        drop=steps.drop,
        **features,
    )
    return SourceReader.of_files(find_files(paths), options, roles)


def _kept_columns(
    paths: Paths, steps: LogSteps, options: ReadOptions, keep: Sequence[str]
) -> dict[str, list[str]]:
    if not keep:
        return {}
    kept, _ = gather(_reader(paths, steps, options, features=dict.fromkeys(keep), text=keep))
    return kept.to_pydict()


def _as_log(readings: pa.Table, batches: list[Batch]) -> Log:
    """Return the rows and their nodes as codes, in the order of the file."""
    node, names = None, []
    if "node" in batches[0].keys:
        nodes = factorize(pa.chunked_array([batch.keys["node"].cast(pa.string()) for batch in batches]))
        node, names = nodes.codes, nodes.values
    codes = np.column_stack([factorize(column).codes for column in readings.columns])
    # With a horizon, the last reading is the label's present value.
    return Log(Readings(codes[:, :-1], codes[:, -1].astype(np.float64)), node, names)


def _carried_forward(column: Any, node: np.ndarray | None, time_s: np.ndarray | None) -> pa.Array:
    """Fill the gaps in a column, which is in the order of the file, with each node's latest known value."""
    values = np.asarray(column, np.float64).copy()
    for own in rows_by_node(len(values), node):
        in_time = own if time_s is None else own[np.argsort(time_s[own], kind="stable")]
        values[in_time] = carried_forward(values[in_time])
    return pa.array(values)


def _calendar_columns(forecast: Forecast, time_s: Any) -> dict[Hashable, Any]:
    """Return the calendar features by name, with the weekday as text."""
    columns = forecast.with_calendar(np.empty((len(time_s), 0)), time_s).T
    return {
        name: pa.array(values) if known is None else pa.array(known).take(values.astype(int))
        for name, known, values in zip(forecast.calendar_names, calendar.CATEGORIES, columns, strict=True)
    }


def _lag_rows(steps: LogSteps, readings: pa.Table, batches: list[Batch], options: ReadOptions) -> Any:
    """Return `Forecast.lag_rows` for rows in the order of the file."""
    in_file_order = _as_log(readings, batches)
    _, node, names = in_file_order
    time_blocks = [batch.times for batch in batches]
    if not steps.time:
        check_file_order(read_time_like(time_blocks, options), in_file_order)
        return steps.forecast.lag_rows(len(readings), node, None)

    times = read_times(time_blocks, options, guess_unit=False)
    order, time_s, _, forecast = settle(times, in_file_order, steps.forecast)
    assert forecast is not None
    in_time_order = forecast.lag_rows(len(order), None if node is None else node[order], time_s, names)
    warn_of_missing_lags(in_time_order, forecast)
    lag_rows = np.full((forecast.lags, len(readings)), NO_ROW)
    lag_rows[:, order] = np.where(in_time_order == NO_ROW, NO_ROW, order[in_time_order])
    return lag_rows
