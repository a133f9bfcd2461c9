"""Hoeffding trees and streaming evaluation."""

from streamtree.stream.adaptive import HoeffdingAdaptiveTreeClassifier
from streamtree.stream.classifier import HoeffdingTreeClassifier

__all__ = ["HoeffdingAdaptiveTreeClassifier", "HoeffdingTreeClassifier"]
