"""The Hoeffding tree that follows concept drift."""

from streamtree.stream.classifier import HoeffdingTreeClassifier
from streamtree.stream.drift.record import drifts_among


class HoeffdingAdaptiveTreeClassifier(HoeffdingTreeClassifier):
    """A Hoeffding tree that grows an alternative where its error has risen, and swaps when that is better.

    Every node monitors the error of the rows that pass it. When that rises, a new subtree starts there and
    learns the same rows. It answers while it is on a winning streak, and replaces the old subtree once it
    is clearly better. The rest of the tree is kept.

    It takes the arguments of `HoeffdingTreeClassifier`.
    """

    _adaptive = True

    @property
    def drifts(self) -> list[int]:
        """For each drift that the tree has met, the number of rows that it had learned when it was sure.

        It is sure when it replaces a subtree, and takes replacements in close succession for one drift.
        """
        return drifts_among([self._tree.swaps])
