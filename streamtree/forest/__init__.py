"""Random forests and the deep forest."""

from streamtree.forest.ensemble import ExtraTreesClassifier, RandomForestClassifier

__all__ = ["ExtraTreesClassifier", "RandomForestClassifier"]
