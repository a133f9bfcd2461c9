"""The Hoeffding tree that follows concept drift."""

from streamtree.stream.classifier import HoeffdingTreeClassifier


class HoeffdingAdaptiveTreeClassifier(HoeffdingTreeClassifier):
    """A Hoeffding tree that replaces the subtrees whose errors have risen.

    Every node monitors the error of the rows that pass it. When that rises, an alternative subtree starts
    there and learns the same rows. The alternative answers while it is on a winning streak, and replaces
    the old subtree once it is clearly better. The rest of the tree is kept.

    It takes the arguments of `HoeffdingTreeClassifier`.

    Examples:
        >>> import numpy as np
        >>> X = np.random.default_rng(0).random((6000, 2))
        >>> y = (X[:, 0] > 0.5) ^ (np.arange(6000) >= 3000)  # the rule turns round halfway
        >>> tree = HoeffdingAdaptiveTreeClassifier()
        >>> tree.learn_many(X, y)
        >>> tree.predict_one({0: 0.9, 1: 0.2})
        False
        >>> [round(row, -3) for row in tree.drifts]
        [3000]
    """

    _adaptive = True
