"""The Hoeffding tree that follows concept drift."""

from streamtree.stream.classifier import HoeffdingTreeClassifier


class HoeffdingAdaptiveTreeClassifier(HoeffdingTreeClassifier):
    """A Hoeffding tree that grows an alternative where its error has risen, and swaps when that is better.

    It takes the arguments of `HoeffdingTreeClassifier`.
    """

    _adaptive = True
