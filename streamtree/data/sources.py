"""Read any source of labelled rows as encoded `Rows`, all at once or in batches.

`load_rows` runs the reader (`io`), encodes features, labels and nodes (`encoding`), puts the rows in time
order (`timeline`), and adds lags and later labels (`forecast`). `iter_rows` does only the first two, if it
can.
"""

import logging
import re
from collections.abc import Hashable, Iterator, Mapping, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamtree._errors import InputError
from streamtree.data import checks, pitfalls
from streamtree.data.anomalies import as_unsupervised
from streamtree.data.columns import factorize, whole_as_int
from streamtree.data.encoding import FeatureEncoder, LabelEncoder, numeric_labels
from streamtree.data.fill_values import warn_of_fills
from streamtree.data.io import memory
from streamtree.data.io.blocks import BLOCK_ROWS, Block
from streamtree.data.io.files import find_files, is_paths
from streamtree.data.io.reader import SourceReader
from streamtree.data.io.roles import Roles
from streamtree.data.io.values.time_like import read_time_like
from streamtree.data.io.values.times import read_times, warn_of_stray_clock
from streamtree.data.options import ReadOptions
from streamtree.data.rows import Rows, Schema
from streamtree.data.series.cadence import Readings
from streamtree.data.series.forecast import (
    Forecast,
    as_classes,
    forecast_rows,
    only_labelled,
    with_present_value,
)
from streamtree.data.series.lengths import Length
from streamtree.data.series.timeline import Log, check_file_order, settle
from streamtree.data.steps import LogSteps
from streamtree.data.streams.drift import Drift
from streamtree.data.streams.generators import SYNTHETIC, SyntheticStream
from streamtree.data.task import Task

log = logging.getLogger("streamtree")

MAX_GENERATED_CELLS = 300_000_000


def load_rows(
    source: Any,
    *,
    rows: int | None = None,
    seed: int = 0,
    drift: Drift | str | None = None,
    options: ReadOptions | None = None,
    horizon: Length = None,
    lags: int | None = None,
    above: float | None = None,
    calendar: bool = False,
    **columns: Any,
) -> Rows:
    """Read paths, "-", a built-in stream's name, a table or frame, (X, y), or a river stream.

    `columns` are the fields of `Roles`, such as `label`, `node` and `time`. With `time` the rows are sorted
    stably, and `rows` takes the earliest. `seed` and `drift` are for the synthetic streams. A row without a
    label is left out, or with `keep_unlabelled` gets the code -1. `horizon`, `lags`, `above` and
    `calendar` make a `Forecast` of the rows that were read. With `regression` the labels are numbers, and a
    missing one is NaN; a stream that is made for regression implies it.
    With `anomalies` no label is needed: see `Rows.is_anomaly`.

    >>> load_rows("sea", rows=100).X.shape
    (100, 3)
    """
    source = resolve(source, rows, seed, drift)
    _check_fits_in_memory(source, rows)
    roles = Roles(**columns)
    zone = ((options and options.time_zone) or "UTC") if calendar else None
    forecast = Forecast.asked(horizon, lags, has_time=bool(roles.time), above=above, calendar=zone)
    if above is not None and roles.regression:
        raise InputError(
            "--above makes the label a class, so it does not go with --regression or a regressor"
        )
    if roles.anomalies:
        if forecast is not None:
            raise InputError(
                "--anomalies remembers each node's recent rows, "
                "and takes no --horizon, --lags, --above or --calendar"
            )
        return _anomaly_rows(source, roles, rows, options or ReadOptions())
    read_as = roles if above is None else replace(roles, regression=True)
    if forecast is not None and forecast.spans_rows:
        # A row with no label still has readings for the rows around it.
        read_as = replace(
            read_as, keep_unlabelled=True, label_is_reading=forecast.looks_ahead, find_times=True
        )
    reader = _open(source, read_as, rows, options or ReadOptions())
    whole = _RowEncoder(reader).whole(rows, forecast)
    label = reader.keys["label"]
    if is_paths(source) or memory.is_table(source):
        whole = replace(whole, label=str(label))
    if forecast is None:
        _warn_of_labels(whole, label)
        return whole

    forecast = with_present_value(whole.steps.forecast, whole, label)
    whole = replace(whole, steps=msgspec.structs.replace(whole.steps, forecast=forecast))
    made = forecast_rows(whole, forecast, label)
    today = as_classes(whole, forecast)
    _warn_of_labels(replace(today, y=made.y), label, today=today.y if forecast.looks_ahead else None)
    return made if roles.keep_unlabelled else only_labelled(made)


def _anomaly_rows(source: Any, roles: Roles, rows: int | None, options: ReadOptions) -> Rows:
    """Read rows for an anomaly detector. No column is the label unless it is named."""
    has_label = roles.label is not None or options.label_file is not None
    reader = _open(source, replace(roles, labelled=has_label, keep_unlabelled=True), rows, options)
    whole = _RowEncoder(reader).whole(rows, None)
    if isinstance(source, SyntheticStream):  # its classes say nothing of anomalies
        whole = replace(whole, schema=replace(whole.schema, classes=()))
    if all(known is not None for known in whole.schema.categories):
        raise InputError(f"{reader.origin} has no column of numbers in which to look for anomalies")
    return as_unsupervised(replace(whole, label=str(reader.keys["label"]) if has_label else None))


def iter_rows(
    source: Any,
    *,
    rows: int | None = None,
    seed: int = 0,
    drift: Drift | str | None = None,
    options: ReadOptions | None = None,
    **columns: Any,
) -> Iterator[Rows]:
    """Yield the rows of `load_rows` in batches, in bounded memory unless they must be sorted or pivoted.

    Each batch's schema extends the one before, as a `FeatureEncoder` grows.
    """
    source = resolve(source, rows, seed, drift)
    roles = Roles(**columns)
    if not roles.time and roles.pivot is None:
        return _RowEncoder(_open(source, roles, rows, options or ReadOptions())).batches()
    whole = load_rows(source, rows=rows, options=options, **columns)
    return (whole[start : start + BLOCK_ROWS] for start in range(0, len(whole), BLOCK_ROWS))


def resolve(source: Any, rows: int | None, seed: int, drift: Drift | str | None) -> Any:
    """Return the built-in stream that `source` names, or else `source`. A file of that name wins."""
    if rows is not None and rows < 1:
        raise InputError(f"the number of rows must be at least 1, not {rows}")
    if isinstance(source, Mapping) and not all(isinstance(column, Sized) for column in source.values()):
        raise InputError(
            f"the source must be a file, a stream or a table of columns, not {repr(source)[:60]}"
        )
    if isinstance(source, list | tuple) and len(source) == 1 and is_paths(source):
        source = source[0]
    name = source.lower() if isinstance(source, str) and not Path(source).is_file() else ""
    if drift is not None and name not in SYNTHETIC:
        raise InputError(f"drift can be added only to the built-in streams {', '.join(SYNTHETIC)}")
    if (stream := memory.built_in(name, rows, seed, drift)) is not None:
        return stream
    if name.isalpha() and not Path(source).exists():
        known = ", ".join([*SYNTHETIC, *memory.BUNDLED])
        raise InputError(f"{source} is neither a file nor a built-in stream ({known})")
    return source


def _steps(reader: SourceReader, options: ReadOptions, schema: Schema, forecast: Forecast | None) -> LogSteps:
    """Return what a model must remember of how its rows were made. `schema` is that of the raw log."""
    roles = reader.roles
    steps = LogSteps.of_reading(options)
    if forecast is None and roles.pivot is None and not roles.anomalies:
        return steps
    label = [reader.keys["label"]] if forecast is not None and forecast.looks_ahead else []
    return msgspec.structs.replace(
        steps,
        readings=(*schema.features, *label),
        forecast=forecast or Forecast(),
        node=roles.node_columns or (None if roles.node_from_file else reader.keys.get("node")),
        node_from_file=roles.node_from_file,
        time=tuple(reader.time_columns),
        pivot=None if roles.pivot is None else (roles.pivot[0], roles.pivot[1]),
        drop=() if roles.pivot is None else roles.drop,
    )


def _warn_of_labels(rows: Rows, label: Hashable, today: np.ndarray | None = None) -> None:
    """Warn of what makes the labels easier than they seem. `today` is a forecast's present labels."""
    labelled = rows if rows.labelled.all() else rows[rows.labelled]
    pitfalls.warn_of_columns(labelled, label)
    if rows.schema.task is not Task.CLASSIFICATION:
        return
    latest = pitfalls.previous_labels(labelled.y, labelled.node) if today is None else today[rows.labelled]
    pitfalls.warn_of_runs(label, labelled.y, latest)


def _check_fits_in_memory(source: Any, rows: int | None) -> None:
    """Refuse to generate more synthetic rows than memory could hold."""
    if isinstance(source, SyntheticStream):
        rows = source.rows
        [first_row], _ = source.arrays(0, 1)
    elif memory.is_endless(source) and rows is not None:
        first_row, _ = next(iter(source))
    else:
        return
    if rows > (most := MAX_GENERATED_CELLS // len(first_row)):
        raise InputError(
            f"{rows:,} rows are too many to hold in memory; for this stream the limit is {most:,}"
        )


def _open(source: Any, roles: Roles, rows: int | None, options: ReadOptions) -> SourceReader:
    """Return a reader of a resolved source. With a time it reads all rows, as the earliest may be last."""
    limit = None if roles.time else rows
    if memory.has_numeric_labels(source):
        roles = replace(roles, regression=True, anomalies=False)
    if is_paths(source):
        files = find_files(source)
        if len(files) > 1 and roles.node_column is None:
            log.info(
                "the %d files are read as one log; if each is a node's, pass --node-from-file", len(files)
            )
        return SourceReader.of_files(files, options, roles, limit)
    if roles.node_from_file:
        raise InputError("--node-from-file needs files, one for each node")
    origin = "the arrays" if memory.is_pair(source) else type(source).__name__
    if memory.is_table(source):
        origin = "the table"
    elif roles.label is not None:
        raise InputError(f"there is no label column to name in {origin}: the labels come with the rows")
    else:
        roles = replace(roles, label=memory.LABEL)
    limit = rows if memory.is_endless(source) else limit
    blocks = memory.memory_blocks(source, origin, limit, roles.wanted)
    return SourceReader(blocks, origin, options, roles, limit, trust_labels=roles.task is Task.CLASSIFICATION)


class _RowEncoder:
    """Encodes a reader's blocks as `Rows`, in one pass: call either `batches` or `whole`, once."""

    def __init__(self, reader: SourceReader) -> None:
        self._reader = reader
        self._features = FeatureEncoder()
        self._labels = LabelEncoder()
        self._nodes = LabelEncoder()
        self._times: list[Block] = []
        self._fills: set[float] = set()  # those that have been warned of
        self._n_rows = 0

    def batches(self) -> Iterator[Rows]:
        """Yield the rows block by block, in the order of the source."""
        n_missing = 0
        for number, batch in enumerate(self._encode()):
            if number == 0:
                _warn_of_labels(batch, self._reader.keys["label"])
            n_missing += int(np.isnan(batch.X).sum())
            yield batch
        self._log(batch.schema, self._n_rows, n_missing)

    def whole(self, limit: int | None, forecast: Forecast | None) -> Rows:
        """Return all rows at once, with their steps. With a time column, the earliest `limit` are kept.

        With lags or a horizon, a reading that was sent several times is kept once.
        """
        reader = self._reader
        options = reader.options
        rows = _joined(list(self._encode()))
        in_file_order = Log(Readings(rows.X, rows.y), rows.node, rows.node_names or ())
        series = forecast if forecast is not None and forecast.spans_rows else None
        if reader.time_columns:
            times = read_times(self._times, options)
            warn_of_stray_clock(times)
            options = times.options
            order, time_s, is_copy, series = settle(times, in_file_order, series, limit)
            rows = _renumbered(rows[order[~is_copy]])
            rows = replace(rows, time_s=time_s[~is_copy], has_dates=times.are_dates)
        elif series is not None:
            check_file_order(read_time_like(self._times, options), in_file_order)
        if not rows.labelled.any() and not reader.roles.anomalies:
            raise InputError(f"{reader.origin} has no rows with a label")
        self._log(rows.schema, len(rows), int(np.isnan(rows.X).sum()))
        return replace(rows, steps=_steps(reader, options, rows.schema, series or forecast))

    def _encode(self) -> Iterator[Rows]:
        reader = self._reader
        encoder = self._features
        for features, keys, times in reader:
            encoder.nominal = dict.fromkeys(reader.nominal)
            X = encoder.learn(features, first_row=self._n_rows)
            no_labels: tuple[np.ndarray, list[Hashable]] = reader.roles.task.no_labels(len(X)), []
            y, classes = self._encode_labels(keys["label"]) if "label" in keys else no_labels
            self._n_rows += len(y)
            for name, categories in zip(encoder.names, encoder.categories, strict=True):
                checks.check_categories(name, len(categories or ()))
            if times.columns:
                self._times.append(times)
            rows = Rows(encoder.schema(classes, reader.roles.task), X, y)
            numeric = (at for at, known in enumerate(encoder.categories) if known is None)
            warn_of_fills(((encoder.names[at], X[:, at]) for at in numeric), self._fills)
            if "node" in keys:
                node = self._nodes.learn(keys["node"])
                rows = replace(rows, node=node, node_names=_node_names(self._nodes.classes))
            yield rows

    def _encode_labels(self, column: Any) -> tuple[np.ndarray, list[Hashable]]:
        """Return one block's encoded labels, and the classes seen so far."""
        reader = self._reader
        name = reader.keys["label"]
        if reader.roles.task is Task.REGRESSION:
            return numeric_labels(column, name, first_row=self._n_rows), []
        y = self._labels.learn(column, allow_missing=reader.roles.keep_unlabelled)
        classes = self._labels.classes if reader.trust_labels else whole_as_int(self._labels.classes)
        checks.check_classes(name, classes)
        return y, classes

    def _log(self, schema: Schema, n_rows: int, n_missing: int) -> None:
        kinds = ["numeric" if known is None else "categorical" for known in schema.categories]
        checks.log_reading(self._reader.origin, n_rows, kinds, n_missing, self._reader.left_out)


def _node_names(names: list[Hashable]) -> tuple[Hashable, ...]:
    """Return the names as integers if all are, to match a graph's. "007" and "1.10" stay as text."""
    if all(isinstance(name, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,30}", name) for name in names):
        return tuple(int(str(name)) for name in names)
    return tuple(whole_as_int(names))


def _joined(batches: list[Rows]) -> Rows:
    """Join the batches, and empty the list. A column that appeared late is missing in the earlier rows."""
    last = batches[-1]
    y = np.concatenate([batch.y for batch in batches])
    node = None if last.node is None else np.concatenate([batch.node for batch in batches])
    X = np.empty((len(y), last.X.shape[1]))
    end = len(y)
    while batches:  # each is freed once copied, so that the rows are never held twice
        part = batches.pop().X
        X[end - len(part) : end, : part.shape[1]] = part
        X[end - len(part) : end, part.shape[1] :] = np.nan
        end -= len(part)
    return replace(last, X=X, y=y, node=node)


def _renumbered(rows: Rows) -> Rows:
    """Renumber sorted rows' codes by first appearance, so that the order of the file leaves no trace."""

    def renumber(codes: np.ndarray, values: Any) -> tuple[np.ndarray, tuple[Hashable, ...]]:
        used = factorize(codes)
        return used.codes.astype(np.int32), tuple(values[int(code)] for code in used.values)  # type: ignore[call-overload]

    categories = list(rows.schema.categories)
    for position, known in enumerate(categories):
        if known is not None:
            codes, categories[position] = renumber(rows.X[:, position], known)
            rows.X[:, position] = np.where(codes < 0, np.nan, codes)
    y = rows.y.copy()
    classes = rows.schema.classes
    if rows.schema.task is Task.CLASSIFICATION:
        y[rows.labelled], classes = renumber(rows.y[rows.labelled], classes)
    node, node_names = (None, None) if rows.node is None else renumber(rows.node, rows.node_names)
    schema = replace(rows.schema, categories=tuple(categories), classes=classes)
    return Rows(schema, rows.X, y, node, node_names)
