"""Hoeffding trees, their forests, and streaming evaluation.

A row goes through three layers:

1. A river estimator (`classifier`, `regressor`, `ensemble`) takes it. `estimator` has their base.
2. `encoded` checks it, and turns its names, categories and label into numbers.
3. Compiled kernels predict and learn it. `leaves` has what one leaf counts and how it predicts, `growth` has
   the tree and the loop over rows, and `drift` has the tests for concept drift.

To see when a leaf splits, start at `growth.splits.split_rule`. `anomalies` needs no labels and no tree.
"""

from typing import TYPE_CHECKING

from streamtree._lazy import lazy_names

if TYPE_CHECKING:
    from streamtree.stream.adaptive import HoeffdingAdaptiveTreeClassifier
    from streamtree.stream.anomalies.detector import AnomalyDetector
    from streamtree.stream.classifier import HoeffdingTreeClassifier
    from streamtree.stream.ensemble.classifier import HoeffdingForestClassifier
    from streamtree.stream.ensemble.regressor import HoeffdingForestRegressor
    from streamtree.stream.evaluation.prequential import evaluate
    from streamtree.stream.regressor import HoeffdingTreeRegressor

__all__ = [
    "AnomalyDetector",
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
        "AnomalyDetector": "anomalies.detector",
        "HoeffdingAdaptiveTreeClassifier": "adaptive",
        "HoeffdingForestClassifier": "ensemble.classifier",
        "HoeffdingForestRegressor": "ensemble.regressor",
        "HoeffdingTreeClassifier": "classifier",
        "HoeffdingTreeRegressor": "regressor",
        "evaluate": "evaluation.prequential",
    },
)
