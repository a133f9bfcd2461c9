"""Hoeffding trees and streaming evaluation.

A row passes from the river estimator (`classifier` or `regressor`) to `encoded_tree`, which turns names
into codes, and on to the kernels of `growth`, `leaves` and `drift`.
`growth.splits.split_rule` says when a leaf splits.
"""

from typing import TYPE_CHECKING

from streamtree._lazy import lazy_names

if TYPE_CHECKING:
    from streamtree.stream.adaptive import HoeffdingAdaptiveTreeClassifier
    from streamtree.stream.classifier import HoeffdingTreeClassifier
    from streamtree.stream.ensemble.classifier import HoeffdingForestClassifier
    from streamtree.stream.ensemble.regressor import HoeffdingForestRegressor
    from streamtree.stream.evaluation.prequential import evaluate
    from streamtree.stream.regressor import HoeffdingTreeRegressor

__all__ = [
    "HoeffdingAdaptiveTreeClassifier",
    "HoeffdingForestClassifier",
    "HoeffdingForestRegressor",
    "HoeffdingTreeClassifier",
    "HoeffdingTreeRegressor",
    "evaluate",
]

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "HoeffdingAdaptiveTreeClassifier": "adaptive",
        "HoeffdingForestClassifier": "ensemble.classifier",
        "HoeffdingForestRegressor": "ensemble.regressor",
        "HoeffdingTreeClassifier": "classifier",
        "HoeffdingTreeRegressor": "regressor",
        "evaluate": "evaluation.prequential",
    },
)
