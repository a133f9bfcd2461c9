"""The built-in models, by the names that scenarios, fleet files and `--model` use."""

from streamtree._errors import InputError
from streamtree.models.anomalies import SharedAnomalyDetector
from streamtree.models.base import SharedModel
from streamtree.models.forest import SharedHoeffdingForest
from streamtree.models.tree.model import SharedHoeffdingTree

MODELS: dict[str, type[SharedModel]] = {
    "tree": SharedHoeffdingTree,
    "forest": SharedHoeffdingForest,
    "detector": SharedAnomalyDetector,
}


def find_model(model: object) -> type[SharedModel]:
    """Return the class of a model.

    Args:
        model: A name in `MODELS`, or a subclass of `SharedModel`.

    Examples:
        >>> model_name(find_model("forest"))
        'forest'
    """
    if isinstance(model, type) and issubclass(model, SharedModel):
        return model
    if not (isinstance(model, str) and model in MODELS):
        raise InputError(
            f"there is no model {model!r}; choose from {', '.join(MODELS)}, or in Python pass a subclass "
            "of SharedModel"
        )
    return MODELS[model]


def model_name(kind: type[SharedModel]) -> str:
    """Return a model's name in `MODELS`, or its class name if it is not registered."""
    return next((name for name, known in MODELS.items() if known is kind), kind.__name__)
