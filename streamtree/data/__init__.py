"""Reading files, and built-in streams."""

from typing import TYPE_CHECKING

from streamtree._lazy import lazy_names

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

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "Agrawal": "streams.generators",
        "Drift": "streams.drift",
        "Friedman": "streams.generators",
        "Hyperplane": "streams.generators",
        "LED": "streams.generators",
        "RandomRBF": "streams.generators",
        "ReadOptions": "options",
        "SEA": "streams.generators",
        "read_table": "io.tables",
    },
)
