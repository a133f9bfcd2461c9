"""The classes that a model file may hold.

A file names a *kind*, never a module, so loading it cannot import or run foreign code. A kind's name is part
of the format, and stays the same wherever its class moves.

To add a kind, give its class `_state()`, and a classmethod `_from_state(state)` that checks every index that
a kernel will use. Then list it here, and put a small file in `tests/store/models`. A user's own `SharedModel`
needs no entry: it is simulated and reported without a model file.
"""

from importlib import import_module
from typing import Any

KINDS = {
    "anomaly_detector": "streamtree.stream.anomalies.detector.AnomalyDetector",
    "cascade": "streamtree.forest.deep.cascade.classifier.CascadeClassifier",
    "deep_forest": "streamtree.forest.deep.classifier.DeepForestClassifier",
    "drit": "streamtree.forest.deep.drit.reducer.DRITReducer",
    "extra_trees": "streamtree.forest.ensemble.ExtraTreesClassifier",
    "hoeffding_adaptive_tree": "streamtree.stream.adaptive.HoeffdingAdaptiveTreeClassifier",
    "hoeffding_forest": "streamtree.stream.ensemble.classifier.HoeffdingForestClassifier",
    "hoeffding_forest_regressor": "streamtree.stream.ensemble.regressor.HoeffdingForestRegressor",
    "hoeffding_tree": "streamtree.stream.classifier.HoeffdingTreeClassifier",
    "hoeffding_tree_regressor": "streamtree.stream.regressor.HoeffdingTreeRegressor",
    "random_forest": "streamtree.forest.ensemble.RandomForestClassifier",
    "table_reader": "streamtree.forest.inputs.TableReader",
    "text_forest": "streamtree.text.classifier.TextForestClassifier",
    "trees": "streamtree.forest.engine.trees.Trees",
    "window_scanner": "streamtree.forest.deep.scanning.transformer.WindowScanner",
    "trk_vectorizer": "streamtree.text.trk.TrKVectorizer",
}


def kind_of(value: Any) -> str | None:
    """Return a model's kind, or None. A subclass has none, as the file could not restore what it adds."""
    name = f"{type(value).__module__}.{type(value).__qualname__}"
    return next((kind for kind, home in KINDS.items() if home == name), None)


def can_save(model: Any) -> bool:
    """Return whether a model file can hold this model."""
    return kind_of(model) is not None


def class_of(kind: str) -> Any:
    """Import the class of a kind, so that a file loads only the parts of the package that it needs."""
    module, _, name = KINDS[kind].rpartition(".")
    return getattr(import_module(module), name)
