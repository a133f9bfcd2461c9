"""All the settings of a simulation, as plain data that can be stored as TOML.

A scenario's keys are the keywords of `simulate`. A scenario of an earlier `version` is migrated as it is
read, so a stored experiment keeps its settings.
"""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import tomli_w
from msgspec import Meta, Struct

from streamtree._errors import InputError
from streamtree.data.options import DriftKind, ReadOptions
from streamtree.data.rows import Schema
from streamtree.data.streams.drift import Drift
from streamtree.data.task import Task
from streamtree.models import find_model
from streamtree.protocol.options import MAX_ROUNDS, ProtocolOptions
from streamtree.sim.faults.kinds import Fault
from streamtree.sim.migrations import VERSION, migrated
from streamtree.sim.node_clocks import ClockSettings
from streamtree.sim.radio.settings import (
    Chance,
    Name,
    Positive,
    Radio,
    RadioSettings,
    keys_to_keep,
    radio_table,
)

# A stored scenario has this in place of a table, graph, matrix or class that was given from Python.
FROM_PYTHON = "<given from Python>"
_PATH_KEYS = ("source", "topology", "weights")
_OBJECT_KEYS = ("model", *_PATH_KEYS, "protocols", "period", "label_delay", "score_from", "horizon")

Count = Annotated[int, Meta(ge=1)]


class Scenario(Struct, frozen=True, forbid_unknown_fields=True):
    """Every setting of a run. One scenario, seed included, gives one result."""

    version: int = VERSION
    seed: Annotated[int, Meta(ge=0)] = 0

    source: Any = "sea"
    label: Name | None = None
    regression: bool = False
    anomalies: bool = False  # whether the nodes look for unusual rows; a label then only scores them
    false_alarm_rate: float | None = None
    node: Name | tuple[Name, ...] | None = None
    node_from_file: bool = False
    time: Name | tuple[Name, ...] | None = None
    pivot: tuple[Name, Name] | None = None
    horizon: Any = None
    lags: Annotated[int, Meta(ge=0)] = 0
    above: float | None = None
    calendar: bool = False
    drop: tuple[Name, ...] = ()
    rows: Count | None = None
    drift: DriftKind | Drift | None = None
    drift_delay_rows: Annotated[int, Meta(ge=0)] = 0  # how much later the drift reaches each further hop
    drift_share: Chance = 1.0  # the share of the nodes that the drift reaches, nearest first

    topology: Any = "geometric"
    nodes: Count | None = None
    degree: Positive | None = None
    radio_range: Positive | None = None
    trace_channel: int | None = None
    min_delivery: Chance | None = None
    drop_unreachable: bool = False
    weights: Any = "metropolis"
    sink: Name | None = None  # by default, the graph's centre
    motes: str | int | None = None  # the memory of the C nodes that `exact` has besides the sink, as "64k"

    period: Any = None
    period_s: Positive | None = None
    arrivals: str = "poisson"
    sharing: str = "even"
    skew: Chance = 0.9
    labelled: Annotated[float, Meta(gt=0, le=1)] = 1.0  # the share of labels that the nodes get
    labelled_nodes: tuple[Name, ...] = ()  # if any are named, only these get labels
    label_delay: Any = None
    score_from: Any = None  # the rows before this count or duration are a warm-up, and are not scored

    protocols: Any = ("local", "central", "central-packed", "consensus", "exact", "sampled", "gossip")
    rounds: Annotated[int, Meta(ge=1, le=MAX_ROUNDS)] | None = None
    model: Any = "tree"  # a name in `streamtree.models.MODELS`, or a subclass of `SharedModel`
    adaptive: bool = False
    personal: bool = True
    budget: Positive | None = None  # the mean bytes that a node may send in a period
    aim: Literal["own", "global"] = "own"  # whether the advice goes by each node's rows, or by everyone's
    predictions: bool = False  # whether the result keeps each row's prediction
    settle_periods: Annotated[int, Meta(ge=0, le=100_000)] = 20
    max_memory_gib: Positive = 16.0

    read: ReadOptions = ReadOptions()
    tree: dict[str, Any] = {}
    protocol: ProtocolOptions = ProtocolOptions()
    radio: RadioSettings = Radio()
    clocks: ClockSettings = ClockSettings()
    faults: tuple[Fault, ...] = ()

    @property
    def task(self) -> Task:
        return Task.UNSUPERVISED if self.anomalies else Task.of(self.regression)

    def model_settings(self) -> dict[str, Any]:
        """Return all of the model's settings. They need no rows, so a mistake shows before a file is read."""
        if "adaptive" in self.tree:
            raise InputError("bad setting: `tree` has no key `adaptive`; it is a key of the scenario itself")
        no_columns = Schema((), (), task=self.task)
        given = self.tree | {"adaptive": self.adaptive}
        if self.false_alarm_rate is not None:
            if not self.anomalies:
                raise InputError("--false-alarm-rate needs --anomalies")
            given["false_alarm_rate"] = self.false_alarm_rate
        return find_model(self.model).factory(no_columns, given).settings


def is_scenario_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".toml"


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a scenario file's keys, unchecked. Paths become absolute, starting from the file's folder."""
    path = Path(path)
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the scenario {path}: {error}") from None
    if "version" not in settings:
        raise InputError(f"{path} has no `version`; begin it with the line: version = {VERSION}")
    _check_version(settings["version"], str(path))
    if stored := [key for key, value in settings.items() if FROM_PYTHON in _as_list(value)]:
        settings = settings | dict.fromkeys(stored, FROM_PYTHON)
    return with_paths(settings, path.parent)


def _check_version(version: Any, owner: str) -> None:
    if type(version) is not int:
        raise InputError(f"{owner} has version = {version!r}; write a bare number: version = {VERSION}")
    if not 1 <= version <= VERSION:
        raise InputError(f"{owner} has version {version}, and this release reads 1 to {VERSION}")


def merged(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with `changes` applied, table by table. A value of None changes nothing."""
    result = dict(settings)
    for key, value in changes.items():
        if isinstance(value, Struct):
            value = msgspec.to_builtins(value)
        if key == "radio":
            value = radio_table(value)
            if isinstance(value, dict) and isinstance(old := radio_table(result.get(key)), dict):
                result[key] = keys_to_keep(old, value)
        if isinstance(value, dict) and key not in _OBJECT_KEYS:
            result[key] = merged(old if isinstance(old := result.get(key), dict) else {}, value)
        elif value is not None:
            result[key] = value.item() if isinstance(value, np.generic) else value
    return result


def flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a table with its inner tables flattened into dotted keys, such as `radio.loss`."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def with_listening_in_radio(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Move the key `listening`, which is short for `radio.listening`, into that table."""
    rest = dict(settings)
    listening = rest.pop("listening", None)
    return rest if listening is None else merged(rest, {"radio": {"listening": listening}})


def make_scenario(given: Mapping[str, Any]) -> Scenario:
    """Migrate and check the settings, and fill in defaults. A bad key or value is refused by name."""
    _check_version(given.get("version", VERSION), "the scenario")
    if "sweep" in given:
        raise InputError("the scenario has a [sweep] table: run it with `streamtree sweep`, not `simulate`")
    flat = flattened(given)
    if absent := [key for key, value in flat.items() if isinstance(value, str) and value == FROM_PYTHON]:
        raise InputError(f"the scenario's `{absent[0]}` was given from Python, and must be given again")
    settings = with_listening_in_radio(given)
    if isinstance(radio := radio_table(settings.get("radio")), dict):
        settings["radio"] = dict(radio)
        if settings["radio"].setdefault("preset", "ideal") == "ideal" and "listening" in radio:
            raise InputError("--listening needs a real radio; add --radio 802.15.4 or --radio lora")
    settings = migrated(settings)
    if settings.get("anomalies") is True:
        settings = _for_anomalies(settings)
    for key in settings.keys() & {"drop", "protocols", "labelled_nodes"}:
        settings[key] = _as_list(settings[key])
    try:
        return msgspec.convert(settings, Scenario)
    except msgspec.ValidationError as error:
        raise InputError(f"bad setting: {error}".replace("`$.", "`").replace("Object ", "it ")) from None


def _for_anomalies(settings: dict[str, Any]) -> dict[str, Any]:
    """Fill in the defaults of a search for anomalies, and refuse the settings that are about labels."""
    about_labels = {
        "label_delay": settings.get("label_delay"),
        "labelled_nodes": settings.get("labelled_nodes"),
    }
    about_labels |= {"labelled": settings.get("labelled", 1) != 1, "regression": settings.get("regression")}
    about_labels |= {key: settings.get(key) for key in ("drift_delay_rows", "adaptive")}
    about_labels["sharing label-skew"] = settings.get("sharing") == "label-skew"
    if given := [key for key, value in about_labels.items() if value]:
        raise InputError(f"--anomalies learns no label, so it takes no --{given[0].replace('_', '-')}")
    if settings.get("model") in ("tree", "forest"):
        raise InputError(f"a {settings['model']} needs labels; with --anomalies, leave out --model")
    defaults = {"model": "detector", "protocols": ["local", "central", "consensus", "exact"]}
    return defaults | settings | {"personal": False}


def scenario_toml(scenario: Scenario) -> str:
    """Return every setting as TOML, with absolute paths. An object from Python becomes `FROM_PYTHON`."""
    settings = msgspec.structs.asdict(scenario)
    settings["read"] = msgspec.structs.asdict(scenario.read)
    settings["tree"] = {
        name: value if isinstance(value, float | dict | list | tuple) else _storable(value)
        for name, value in scenario.model_settings().items()
        if name != "adaptive"
    }
    for key in _OBJECT_KEYS:
        value = settings[key]
        if key == "protocols" or (key == "source" and _is_list_of_paths(value)):
            settings[key] = [_storable(item) for item in value]
        else:
            settings[key] = _storable(value)
    return tomli_w.dumps(with_paths(_without_none(msgspec.to_builtins(settings)), Path()))


def _storable(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if value is None or isinstance(value, str | int) else FROM_PYTHON


def _is_list_of_paths(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str | os.PathLike) for item in value)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return [_without_none(item) for item in value] if isinstance(value, list | tuple) else value


def with_paths(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return the settings with each relative path made absolute, starting from `folder`."""

    def absolute(value: Any) -> Any:
        if isinstance(value, list):
            return [absolute(item) for item in value]
        if not isinstance(value, str):
            return value
        # A bare word names a built-in stream, topology or rule, unless there is a file of that name.
        path = folder / Path(value).expanduser()
        return str(path.absolute()) if path.is_file() or "." in value or "/" in value else value

    result = settings | {key: absolute(settings[key]) for key in _PATH_KEYS if key in settings}
    if isinstance(read := result.get("read"), dict) and "label_file" in read:
        result["read"] = read | {"label_file": absolute(read["label_file"])}
    return result
