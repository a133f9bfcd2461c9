"""The *trunk*: one linear model of all the rows, which every leaf may answer with.

A split leaves each child with fewer rows to fit. Where one plane parts the classes, the tree would fall
behind its own root. So the root's model goes on learning, from the sums that the leaves keep anyway.
"""

from collections.abc import Iterable

import numpy as np

from streamtree._jit.kernels import fixed_types
from streamtree.stream.leaves.counting.linear_sums import add_sums, sums_size
from streamtree.stream.leaves.layout import LeafLayout, count_linear, model_size
from streamtree.stream.leaves.predicting.refitting import fit_linear

_add_sums = fixed_types(add_sums)


def pooled_sums(layout: LeafLayout, parts: Iterable[np.ndarray]) -> np.ndarray:
    """The linear sums of all the parts' rows together."""
    n_features = count_linear(layout)
    pooled = np.zeros(sums_size(layout.n_classes, n_features))
    for part in parts:
        _add_sums(pooled, part, 1.0, layout.n_classes, n_features)
    return pooled


def fit_trunk(layout: LeafLayout, pooled: np.ndarray) -> np.ndarray:
    """The linear model of pooled sums, whose origins move to the means. It is blank if they have no rows."""
    model = np.zeros(model_size(layout))
    fit_linear(layout, pooled, model, prior=np.zeros_like(model))
    return model
