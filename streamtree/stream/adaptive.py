"""The Hoeffding tree that follows concept drift."""

from streamtree.stream.classifier import HoeffdingTreeClassifier


class HoeffdingAdaptiveTreeClassifier(HoeffdingTreeClassifier):
    """A Hoeffding tree that grows an alternative where its error has risen, and swaps when that is better.

    Every node monitors the error of the rows that pass it. When that rises, a new subtree starts there and
    learns the same rows. It answers while it is on a winning streak, and replaces the old subtree once it
    is clearly better. The rest of the tree is kept.

    It takes the arguments of `HoeffdingTreeClassifier`.
    """

    _adaptive = True
