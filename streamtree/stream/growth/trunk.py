"""The *trunk*: one linear model of all of a tree's rows, with which any leaf may answer.

A split leaves each child with fewer rows to fit. Where one plane separates the classes, a tree would
therefore do worse than its own root had. So the root's model goes on being refitted, from the sums that the
leaves keep anyway.
"""

from collections.abc import Iterable

import numpy as np

from streamtree._jit.kernels import fixed_types
from streamtree.data.task import Task
from streamtree.stream.leaves.counting.blocks import add_blocks, blocks_size
from streamtree.stream.leaves.layout import LeafLayout, count_linear, predictor_size, starts_of
from streamtree.stream.leaves.numbers.least_squares import fit_least_squares
from streamtree.stream.leaves.predicting.linear import fit_discriminant
from streamtree.stream.leaves.predicting.refitting import make_fit_scratch

_add_blocks = fixed_types(add_blocks)
_FIT = {Task.CLASSIFICATION: fixed_types(fit_discriminant), Task.REGRESSION: fixed_types(fit_least_squares)}


def pooled_sums(layout: LeafLayout, parts: Iterable[np.ndarray]) -> np.ndarray:
    """Return the linear sums of all the parts' rows together."""
    n_features = count_linear(layout)
    pooled = np.zeros(blocks_size(layout.n_classes, n_features))
    for part in parts:
        _add_blocks(pooled, part, 1.0, layout.n_classes, n_features)
    return pooled


def fit_trunk(layout: LeafLayout, pooled: np.ndarray) -> np.ndarray:
    """Return the linear model of pooled sums, blank if they have no rows. It moves the sums' origins."""
    predictor = np.zeros(predictor_size(layout))
    model = predictor[starts_of(layout).model :]
    _FIT[layout.task](layout, pooled, predictor, np.zeros_like(predictor), make_fit_scratch(layout))
    return model
