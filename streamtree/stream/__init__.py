"""Hoeffding trees and streaming evaluation."""

from streamtree.stream.adaptive import HoeffdingAdaptiveTreeClassifier
from streamtree.stream.classifier import HoeffdingTreeClassifier
from streamtree.stream.evaluation.prequential import evaluate

__all__ = ["HoeffdingAdaptiveTreeClassifier", "HoeffdingTreeClassifier", "evaluate"]
