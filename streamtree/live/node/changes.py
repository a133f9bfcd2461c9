"""Decides whether a saved state still has its meaning under an edited fleet's file."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from streamtree._errors import InputError
from streamtree.live.fleet.fleet import Fleet
from streamtree.models.handover import fixed_settings
from streamtree.protocol import Deployment
from streamtree.protocol.sharing import SharingNode

# The settings of a forecast that give a feature or a label its meaning.
_FORECAST_KEYS = ("lags", "horizon_rows", "horizon_s", "interval_s")


def declaration(fleet: Fleet, index: int) -> dict[str, Any]:
    """Return what a node stores beside its state, in order to tell later what has been edited."""
    forecast = fleet.file.input.forecast.of_node(fleet.names[index])
    meaning = {name: getattr(forecast, name) for name in _FORECAST_KEYS}
    learns_changes = (forecast.present and forecast.present.learns_changes) or None
    meaning |= {"above": forecast.above, "calendar": forecast.calendar, "present": learns_changes}
    stored = fleet.deployment.to_dict()
    return {
        "name": fleet.names[index],
        "learner": "shared" if issubclass(fleet.kind, SharingNode) else fleet.kind.name,
        "forecast": msgspec.json.decode(msgspec.json.encode(meaning)),
        "deployment": {key: stored[key] for key in ("version", "schema", "model", "settings")},
    }


def former_deployment(state: Mapping[str, Any], fleet: Fleet, index: int) -> Deployment:
    """Return the deployment under which a state was saved. An edit that it cannot outlast is refused."""
    now = declaration(fleet, index)
    then = state.get("declaration") or _from_digests(state["identity"], now)
    former = Deployment.from_dict(then["deployment"] | {"n_nodes": 1})
    if then["name"] != now["name"]:
        raise InputError(f"it was saved by another node, {then['name']!r}")
    if then["learner"] != now["learner"]:
        raise InputError("it was saved under a protocol whose nodes keep another kind of model")
    causes = [*_differences(then["forecast"], now["forecast"]), *_schema_changes(former, fleet.deployment)]
    causes += _differences(fixed_settings(former._factory), fixed_settings(fleet.deployment._factory))
    if now["learner"] == "gossip" and former.schema != fleet.deployment.schema:
        causes.append("the linear model of gossip cannot take a new category or class")
    if causes:
        raise InputError(f"what it has counted would lose its meaning, as {'; and '.join(causes)}")
    return former


def _schema_changes(former: Deployment, current: Deployment) -> Iterator[str]:
    """Yield each change of the schema, except for categories and classes that are added at the end."""
    old, new = former.schema, current.schema
    if old.features != new.features or old.task is not new.task:
        yield from _differences(
            {"the list of features": list(old.features), "the task": old.task.name.lower()},
            {"the list of features": list(new.features), "the task": new.task.name.lower()},
        )
        return
    yield from _unless_extended("the classes", old.classes, new.classes)
    for feature, was, known in zip(old.features, old.categories, new.categories, strict=True):
        if (was is None) != (known is None):
            yield f"{feature!r} was {'a number' if was is None else 'categorical'}"
        elif was is not None and known is not None:
            yield from _unless_extended(f"the categories of {feature!r}", was, known)


def _unless_extended(what: str, old: Sequence[Any], new: Sequence[Any]) -> Iterator[str]:
    if tuple(new[: len(old)]) != tuple(old):
        yield f"{what} no longer begin with {list(old)!s:.200} (add new ones at the end)"


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in sorted(old.keys() & new.keys()):
        if old[name] != new[name]:
            yield f"{name} was {old[name]!r:.200} and is now {new[name]!r:.200}"


def _from_digests(identity: Mapping[str, str], now: dict[str, Any]) -> dict[str, Any]:
    """Return the declaration of a state that has only digests of it, which must then be today's."""
    deployment = now["deployment"]
    parts = {
        "schema": deployment["schema"],
        "model": [deployment["model"], deployment["settings"]],
        "forecast": {
            key: value for key, value in now["forecast"].items() if key in _FORECAST_KEYS or value is not None
        },
    }
    for key, value in parts.items():
        if identity[key] != hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest():
            raise InputError(
                f"an earlier release saved it, with other settings of the {key}; "
                "run this release once with the old fleet.toml, and edit the file after that"
            )
    return now | {"name": identity["name"], "learner": identity["learner"]}
