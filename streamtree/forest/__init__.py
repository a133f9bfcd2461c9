"""Random forests and the deep forest."""

from streamtree.forest.deep.classifier import DeepForestClassifier
from streamtree.forest.deep.drit import DRITReducer
from streamtree.forest.deep.layered import CascadeClassifier
from streamtree.forest.deep.scanner import WindowScanner
from streamtree.forest.ensemble import ExtraTreesClassifier, RandomForestClassifier

__all__ = [
    "CascadeClassifier",
    "DRITReducer",
    "DeepForestClassifier",
    "ExtraTreesClassifier",
    "RandomForestClassifier",
    "WindowScanner",
]
