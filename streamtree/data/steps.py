"""The steps from a raw log to a model's features, as plain data that is saved with the model."""

from collections.abc import Hashable, Sequence
from itertools import product
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamtree.data.checks import warn_of_unseen
from streamtree.data.columns import factorize
from streamtree.data.forecast import NO_ROW, Forecast
from streamtree.data.io.files import Paths, find_files
from streamtree.data.io.reader import SourceReader
from streamtree.data.io.roles import Roles
from streamtree.data.io.tables import gather, kind_of
from streamtree.data.io.values.times import time_seconds
from streamtree.data.options import ReadOptions, TimeUnit
from streamtree.data.rows import Schema

_ATTRIBUTE = "_log_steps"


class LogSteps(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What was done to a log before a model learned from it. Columns are named as in `Roles`."""

    readings: tuple[Any, ...]  # the columns that are features, and whose earlier values are the lags
    forecast: Forecast = Forecast()
    node: Any = None
    node_from_file: bool = False
    time: tuple[Any, ...] = ()
    pivot: tuple[Any, Any] | None = None
    drop: tuple[Any, ...] = ()  # of a long table's own columns, which may differ within a row of the wide one
    time_unit: TimeUnit | None = None
    missing: tuple[str, ...] = ()


def steps_of(model: Any) -> LogSteps | None:
    """The steps that a model remembers, if its rows took any."""
    return getattr(model, _ATTRIBUTE, None)


def remember_steps(model: Any, steps: LogSteps | None) -> None:
    """Have a model of any kind carry `steps`, into its file too."""
    if steps is not None:
        setattr(model, _ATTRIBUTE, steps)


def load_log(
    paths: Paths, steps: LogSteps, schema: Schema, options: ReadOptions, keep: Sequence[str] = ()
) -> tuple[dict[Hashable, Any], dict[str, list[str]]]:
    """The features of `schema` for each row of a raw log, in the log's order; and the columns in `keep`.

    Lags come from this log alone, so a node's first rows have none.
    """
    options = msgspec.structs.replace(
        options, time_unit=options.time_unit or steps.time_unit, missing=(*options.missing, *steps.missing)
    )
    # Each of the model's features as a reading and a lag. One that it has gained since is a plain column.
    pairs = product(range(1 + steps.forecast.lags), steps.readings)
    made = dict(zip(steps.forecast.feature_names(steps.readings), pairs, strict=True))
    origins = {name: made.get(name, (0, name)) for name in schema.features}
    categories = {
        reading: known for (_, reading), known in zip(origins.values(), schema.categories, strict=True)
    }

    def reader(**features: Any) -> SourceReader:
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

    source = reader(features={name: kind_of(values) for name, values in categories.items()})
    batches = list(source)
    table, _ = gather(source, batches)
    readings = dict(zip(categories, table.columns, strict=True))
    warn_of_unseen(readings, categories)

    node = None
    if "node" in source.keys:
        node = factorize(pa.chunked_array([batch.keys["node"].cast(pa.string()) for batch in batches])).codes
    time_s = time_seconds([batch.times for batch in batches], options) if steps.time else None
    lag_rows = _lag_rows_in_any_order(steps.forecast, len(table), node, time_s)
    features = {}
    for name, (lag, reading) in origins.items():
        features[name] = readings[reading]
        if lag:
            rows = lag_rows[lag - 1]
            features[name] = readings[reading].take(pa.array(rows, mask=rows == NO_ROW))
    if not keep:
        return features, {}
    kept, _ = gather(reader(features=dict.fromkeys(keep), text=keep))
    return features, kept.to_pydict()


def _lag_rows_in_any_order(
    forecast: Forecast, n_rows: int, node: np.ndarray | None, time_s: np.ndarray | None
) -> np.ndarray:
    if time_s is None:
        return forecast.lag_rows(n_rows, node, None)
    order = np.argsort(time_s, kind="stable")
    in_time_order = forecast.lag_rows(n_rows, None if node is None else node[order], time_s[order])
    lag_rows = np.empty_like(in_time_order)
    lag_rows[:, order] = np.where(in_time_order == NO_ROW, NO_ROW, order[in_time_order])
    return lag_rows
