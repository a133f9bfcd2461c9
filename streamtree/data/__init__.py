"""Reading files, and built-in streams."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamtree.data.io.tables import read_table
    from streamtree.data.options import ReadOptions
    from streamtree.data.streams.drift import Drift
    from streamtree.data.streams.generators import LED, SEA, Agrawal, Friedman, Hyperplane, RandomRBF

__all__ = [
    "LED",
    "SEA",
    "Agrawal",
    "Drift",
    "Friedman",
    "Hyperplane",
    "RandomRBF",
    "ReadOptions",
    "read_table",
]


def __getattr__(name: str) -> Any:
    # The command line imports `options` for `--help`, which should not wait for NumPy and Arrow.
    if name not in __all__:
        raise AttributeError(f"module 'streamtree.data' has no attribute {name!r}")
    homes = {"Drift": "streams.drift", "ReadOptions": "options", "read_table": "io.tables"}
    home = homes.get(name, "streams.generators")
    return getattr(import_module(f"streamtree.data.{home}"), name)
