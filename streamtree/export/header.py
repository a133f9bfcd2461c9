"""A model as the text of a C header."""

import logging
import re
from collections.abc import Hashable
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import jinja2

from streamtree._errors import InputError
from streamtree._words import counted, listed
from streamtree.data.rows import Schema
from streamtree.data.series import calendar
from streamtree.data.series.forecast import Forecast
from streamtree.data.series.lengths import spelled_duration
from streamtree.data.steps import LogSteps, steps_of
from streamtree.data.task import Task
from streamtree.export.leaves import CONSTANT, LOG_ODDS, Term
from streamtree.export.literals import PIECE_ITEMS, Array, text_literal
from streamtree.export.tables import Rule, Tables
from streamtree.tree.frozen import Freezable, FrozenModel, ModelKind

log = logging.getLogger("streamtree")

# An upper bound on `predict`'s code for a Cortex-M4, with what it takes from the C library.
# sim/systems/export.py checks it.
CODE_BYTES = 6000
_MOST_AVR_FLASH_BYTES = 2**18


class Header(NamedTuple):
    """A header's source, and the flash that its `predict` needs."""

    text: str
    table_bytes: int

    @property
    def flash_bytes(self) -> int:
        return self.table_bytes + CODE_BYTES


class Input(NamedTuple):
    """One element of the array of features that the C function `predict` takes."""

    name: Hashable
    categories: tuple[Hashable, ...] | None
    meaning: str  # how the caller makes it, in words; empty for a plain reading
    is_read: bool


def c_header(model: Any, name: str, node: str | None = None) -> Header:
    """Return the header for a tree, a forest or one `node`'s anomaly detector. C names begin with `name`."""
    check_name(name)
    if hasattr(model, "_for_export"):
        return _detector_header(model, name, node)
    if node is not None:
        raise InputError("--node is for an anomaly detector")
    frozen = _exportable(model)
    schema = frozen.schema
    tables = Tables(frozen)
    arrays = tables.arrays()
    if tables.needs_double:
        log.info("a feature has more digits than a C float holds, so this header takes an array of double")
    steps = steps_of(model)
    table_bytes = sum(array.n_bytes for array in arrays.values())
    text = (
        templates()
        .get_template("header.h.jinja")
        .render(
            name=name,
            NAME=name.upper(),
            model=type(model).__name__,
            task=schema.task,
            classes=schema.classes,
            inputs=described_inputs(schema, steps, tables.features),
            forecast=Forecast() if steps is None else steps.forecast,
            features=schema.features,
            missing=() if steps is None else steps.read.missing,
            tables=tables,
            real="double" if tables.needs_double else "float",
            arrays=arrays,
            table_bytes=table_bytes,
            code_bytes=CODE_BYTES,
            fits_avr=table_bytes < _MOST_AVR_FLASH_BYTES and all(map(_has_short_indices, arrays.values())),
        )
    )
    return Header(text, table_bytes)


def _has_short_indices(array: Array) -> bool:
    """Return whether an array can be read where C's `unsigned int` has only 16 bits."""
    return len(array.literals) < 2**16 and array.type != "unsigned int"


def _detector_header(detector: Any, name: str, node: str | None) -> Header:
    """Return the header of an anomaly detector, which goes on learning from where one node stands."""
    schema = detector.schema
    if not schema.features:
        raise InputError("this AnomalyDetector has learned no rows yet, so there is nothing to export")
    if node is not None and node not in detector.nodes:
        raise InputError(
            f"the detector has no node {node!r}; it has {listed(detector.nodes) or 'no named ones'}"
        )
    if node is None and len(detector.nodes) > 1:
        log.info("no --node was given, so this header is for a new node, which learns its own levels")
    state, constants, needs_double = detector._for_export(node)
    arrays = {key: Array.of_doubles(array.ravel().tolist()) for key, array in state.items()}
    table_bytes = sum(array.n_bytes for array in arrays.values())
    text = (
        templates()
        .get_template("detector.h.jinja")
        .render(
            name=name,
            NAME=name.upper(),
            inputs=list(zip(schema.features, schema.categories, strict=True)),
            missing=(steps_of(detector) or LogSteps()).read.missing,
            real="double" if needs_double else "float",
            constants=constants,
            arrays=arrays,
            table_bytes=table_bytes,
        )
    )
    return Header(text, table_bytes)


def check_name(name: str) -> None:
    """Refuse a name that cannot begin a C identifier."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(
            f"--name begins the C functions' names, so it takes a letter and then letters, digits or _, "
            f"not {name!r}"
        )


def _exportable(model: Any) -> FrozenModel:
    """Return the frozen form of a model, or refuse a model that cannot be exported."""
    frozen = model._freeze() if isinstance(model, Freezable) else None
    if frozen is None or frozen.kind not in (ModelKind.TREE, ModelKind.FOREST):
        raise InputError(
            f"a {type(model).__name__} cannot be exported to C: only Hoeffding trees and forests, "
            "random forests, extra trees and anomaly detectors can"
        )
    schema = frozen.schema
    if not (schema.classes if schema.task is Task.CLASSIFICATION else schema.features):
        raise InputError(
            f"this {type(model).__name__} has learned no rows yet, so there is nothing to export"
        )
    return frozen


def described_inputs(schema: Schema, steps: LogSteps | None, read: set[int]) -> list[Input]:
    """Describe the header's inputs. `read` holds the features that the model uses."""
    meanings: dict[Hashable, str] = {}
    if steps is not None:
        forecast = steps.forecast
        origins = product(range(1 + forecast.lags), steps.readings)
        for name, (lag, reading) in zip(forecast.feature_names(steps.readings), origins, strict=False):
            if lag:
                meanings[name] = f"{text_literal(reading)} {_spelled_lag(forecast, lag)} earlier"
        meanings |= {name: calendar.MEANINGS[name] for name in forecast.calendar_names}
        if forecast.present is not None:
            meanings[forecast.present.feature] = "its latest known value, from which the forecast starts"
            read = read | {at for at, name in enumerate(schema.features) if name == forecast.present.feature}
    return [
        Input(name, schema.categories[feature], meanings.get(name, ""), feature in read)
        for feature, name in enumerate(schema.features)
    ]


def _spelled_lag(forecast: Forecast, lag: int) -> str:
    """Say how far back a lag reaches."""
    if forecast.nodes:
        return f"{lag:,} of this node's usual intervals"
    if forecast.weekdays:
        return counted(lag, "working day")
    return counted(lag, "row") if forecast.interval_s is None else spelled_duration(lag * forecast.interval_s)


@cache
def templates() -> jinja2.Environment:
    """Return the headers' Jinja templates, with the filters and constants that they use."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streamtree.export"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(text=text_literal, counted=counted, duration=spelled_duration)
    environment.globals.update(Task=Task, Rule=Rule, Term=Term, CONSTANT=CONSTANT, LOG_ODDS=LOG_ODDS)
    environment.globals.update(PIECE_ITEMS=PIECE_ITEMS)
    return environment
