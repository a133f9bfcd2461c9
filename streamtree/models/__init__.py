"""The models that nodes can learn together, and the interface that a model of your own implements.

Subclass `SharedModel`, write `statistics` and `predict`, and pass the class to `simulate(model=...)`.
The other names here are for models that need more than the defaults: a compact encoding (`Codec`), their
own rule for when and how to change (`Decider`), or replicas that share memory in a simulation (`Factory`).
"""

from streamtree.models.base import Factory, SharedModel
from streamtree.models.decider import Decider, Decision, Pace, Plan
from streamtree.models.messages import MalformedMessage, Snapshot, Update
from streamtree.models.registry import MODELS, find_model, model_name
from streamtree.models.summary import Codec, Summary

__all__ = [
    "MODELS",
    "Codec",
    "Decider",
    "Decision",
    "Factory",
    "MalformedMessage",
    "Pace",
    "Plan",
    "SharedModel",
    "Snapshot",
    "Summary",
    "Update",
    "find_model",
    "model_name",
]
