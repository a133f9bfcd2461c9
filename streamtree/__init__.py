"""Decision trees for data that is spread out."""

from typing import TYPE_CHECKING

from streamtree._display import set_renderer
from streamtree._lazy import lazy_names
from streamtree._version import __version__ as __version__

if TYPE_CHECKING:
    from streamtree.store import load, save
    from streamtree.stream import (
        AnomalyDetector,
        HoeffdingAdaptiveTreeClassifier,
        HoeffdingForestClassifier,
        HoeffdingForestRegressor,
        HoeffdingTreeClassifier,
        HoeffdingTreeRegressor,
        evaluate,
    )

__all__ = [
    "AnomalyDetector",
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
        "AnomalyDetector": "stream",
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


def _render(value: object) -> str:
    from streamtree.report.notebook import html_of  # late, as matplotlib is slow to import

    return html_of(value)


set_renderer(_render)
