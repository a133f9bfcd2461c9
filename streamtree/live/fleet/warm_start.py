"""Starts a fleet's nodes from a saved model, which `fleet init --model-from` copies into its folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from streamtree import store
from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.rows import Schema
from streamtree.data.steps import LogSteps, steps_of
from streamtree.live.fleet.file import FleetFile
from streamtree.live.fleet.fleet import DERIVED_KEYS, Fleet
from streamtree.models.handover import declaration_of, fixed_settings, start_from
from streamtree.protocol import Deployment, Node
from streamtree.protocol.node import replica_of

_FILE_NAME = "start.model"


def declared_for(model_path: Path, file: FleetFile) -> FleetFile:
    """Return the fleet's file with the model's kind and codes. Values that only the sample has come last."""
    model = store.load(model_path)
    fleet = Fleet(file, model_path.parent)
    deployment = _fitted_deployment(fleet, model).to_dict()
    declared = {key: value for key, value in deployment.items() if key not in DERIVED_KEYS}
    # The model has learned changes from the present value, or the labels themselves, and must go on so.
    forecast = msgspec.structs.replace(
        file.input.forecast, present=(steps_of(model) or LogSteps()).forecast.present
    )
    columns = msgspec.structs.replace(file.input, forecast=forecast)
    return msgspec.structs.replace(file, deployment=declared, input=columns, start_model=_FILE_NAME)


def start_warm(node: Node, fleet: Fleet) -> None:
    """Give a new node the model that the fleet's file names."""
    path = fleet.folder / str(fleet.file.start_model)
    if not path.exists():
        raise InputError(f"the fleet starts from a model, so copy it to {path}, or delete `start_model`")
    model = store.load(path)
    fitted, declared = _fitted_deployment(fleet, model), fleet.deployment
    if fitted.schema != declared.schema or fixed_settings(fitted._factory) != fixed_settings(
        declared._factory
    ):
        raise InputError(
            f"{path} does not have the fleet's kind of model, or its order of categories and classes"
        )
    start_from(replica_of(node), model)


def _fitted_deployment(fleet: Fleet, model: Any) -> Deployment:
    """Return the fleet's deployment, changed so that its replicas can hold the model."""
    schema, kind, settings = declaration_of(model)
    deployment = fleet.deployment
    if fleet.kind.name == "gossip":
        raise InputError("gossip learns a linear model, so it cannot start from a tree")
    trained, asked = (steps_of(model) or LogSteps()).forecast, fleet.file.input.forecast
    for name in ("lags", "horizon_rows", "horizon_s", "above"):
        if (theirs := getattr(trained, name)) != (ours := getattr(asked, name)):
            raise InputError(f"the model has {name} = {theirs}, and the fleet {ours}; give the study's flags")
    kept = {
        name: value for name, value in deployment.settings.items() if kind == deployment.to_dict()["model"]
    }
    return replace(
        deployment, schema=_joined(schema, deployment.schema), model=kind, settings=kept | settings
    )


def _joined(first: Schema, second: Schema) -> Schema:
    """Return the schema that has the first one's categories and classes, and then the second one's others."""
    if list(map(str, first.features)) != list(map(str, second.features)):
        raise InputError(
            f"the model's features are {listed(first.features)}, and the fleet's {listed(second.features)}"
        )
    if first.task is not second.task:
        raise InputError(
            f"the model is for {first.task.name.lower()}, and the fleet for {second.task.name.lower()}"
        )

    def both(ours: Any, others: Any) -> tuple[Any, ...]:
        texts = set(map(str, ours))
        return (*ours, *(value for value in others if str(value) not in texts))

    categories = []
    for feature, ours, others in zip(first.features, first.categories, second.categories, strict=True):
        if (ours is None) != (others is None):
            raise InputError(f"{feature!r} is a number to only one of the model and the fleet; see --nominal")
        categories.append(None if ours is None else both(ours, others))
    return Schema(second.features, tuple(categories), both(first.classes, second.classes), task=first.task)
