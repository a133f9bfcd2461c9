"""Decision trees for data that is spread out."""

from typing import TYPE_CHECKING

from streamtree._lazy import lazy_names

if TYPE_CHECKING:
    from streamtree.store import load, save
    from streamtree.stream import (
        HoeffdingAdaptiveTreeClassifier,
        HoeffdingForestClassifier,
        HoeffdingForestRegressor,
        HoeffdingTreeClassifier,
        HoeffdingTreeRegressor,
        evaluate,
    )

__version__ = "0.2.0"

__all__ = [
    "HoeffdingAdaptiveTreeClassifier",
    "HoeffdingForestClassifier",
    "HoeffdingForestRegressor",
    "HoeffdingTreeClassifier",
    "HoeffdingTreeRegressor",
    "evaluate",
    "load",
    "save",
]

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "HoeffdingAdaptiveTreeClassifier": "stream",
        "HoeffdingForestClassifier": "stream",
        "HoeffdingForestRegressor": "stream",
        "HoeffdingTreeClassifier": "stream",
        "HoeffdingTreeRegressor": "stream",
        "evaluate": "stream",
        "load": "store",
        "save": "store",
    },
)
