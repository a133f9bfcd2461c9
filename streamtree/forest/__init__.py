"""Random forests, extra trees and the deep forest, as scikit-learn estimators.

All of them read their input through `inputs`, and grow their trees with the compiled `engine`. The plain
forests are in `ensemble`, and the deep forest with its stages is in `deep`.
"""

from streamtree.forest.deep.cascade.classifier import CascadeClassifier
from streamtree.forest.deep.classifier import DeepForestClassifier
from streamtree.forest.deep.drit.reducer import DRITReducer
from streamtree.forest.deep.scanning.transformer import WindowScanner
from streamtree.forest.ensemble import ExtraTreesClassifier, RandomForestClassifier
from streamtree.forest.prediction import predict_parquet

__all__ = [
    "CascadeClassifier",
    "DRITReducer",
    "DeepForestClassifier",
    "ExtraTreesClassifier",
    "RandomForestClassifier",
    "WindowScanner",
    "predict_parquet",
]
