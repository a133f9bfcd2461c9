"""Decision trees for data that is spread out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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


def __getattr__(name: str) -> Any:
    # Numba, river and scikit-learn take seconds to import, and `--help` needs none of them.
    if name not in __all__:
        raise AttributeError(f"module 'streamtree' has no attribute {name!r}")
    home = "streamtree.store" if name in ("save", "load") else "streamtree.stream"
    return getattr(import_module(home), name)


def __dir__() -> list[str]:
    return __all__
