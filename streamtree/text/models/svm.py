"""One-against-rest linear SVMs, all classes in one pass over the texts.

Dual coordinate descent on the squared hinge loss (Hsieh and others, ICML 2008). liblinear reads
the matrix once for each class; here a term's weights for all classes lie side by side, which makes
the six fits behind a set of out-of-fold scores cheaper than one of liblinear's.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from streamtree._jit.kernels import kernel

_MOST_PASSES = 5
_TOLERANCE = 0.05


class _Problem(NamedTuple):
    """The training rows in CSR form, with their labels, as the kernel takes them."""

    starts: np.ndarray  # int64
    terms: np.ndarray  # int32
    values: np.ndarray  # float32
    labels: np.ndarray  # int32
    ridge: np.ndarray  # float32; 1 / 2C for each row


def fit_svm(
    X: sparse.csr_array, y: np.ndarray, costs: np.ndarray, n_classes: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the weights as terms x classes, with no intercept. `costs` is each row's C, or 0 to omit it."""
    rows = np.flatnonzero(costs)
    ridge = np.divide(0.5, costs, out=np.zeros(len(costs), np.float32), where=costs > 0)
    problem = _Problem(
        starts=X.indptr.astype(np.int64, copy=False),
        terms=X.indices.astype(np.int32, copy=False),
        values=X.data.astype(np.float32, copy=False),
        labels=y.astype(np.int32),
        ridge=ridge,
    )
    weights = np.zeros((X.shape[1], n_classes), np.float32)
    duals = np.zeros((X.shape[0], n_classes), np.float32)
    for _ in range(_MOST_PASSES):
        if _descend(problem, rng.permutation(rows), duals, weights) <= _TOLERANCE * len(rows):
            break
    return weights


@kernel
def _descend(problem: _Problem, order: np.ndarray, duals: np.ndarray, weights: np.ndarray) -> float:
    """Take one step in each dual variable. Return the sum of each row's largest change of score."""
    starts, terms, values, labels, ridge = problem
    n_classes = weights.shape[1]
    scores = np.empty(n_classes, np.float32)
    steps = np.empty(n_classes, np.float32)
    moved = 0.0
    for row in order:
        # Score the row for every class.
        curvature = ridge[row]
        for label in range(n_classes):
            scores[label] = 0
        for entry in range(starts[row], starts[row + 1]):
            term = np.uint32(terms[entry])
            value = values[entry]
            curvature += value * value
            for label in range(n_classes):
                scores[label] += value * weights[term, label]

        # Take Newton's step in each class's dual variable, which may not go below zero.
        largest = 0.0
        for label in range(n_classes):
            sign = 1.0 if label == labels[row] else -1.0
            gradient = sign * scores[label] - 1.0 + ridge[row] * duals[row, label]
            step = max(-gradient / curvature, -duals[row, label])
            duals[row, label] += step
            steps[label] = sign * step
            largest = max(largest, abs(step) * curvature)
        moved += largest

        # Keep the weights equal to the sum of the rows, each times its signed dual.
        if largest > 0:
            for entry in range(starts[row], starts[row + 1]):
                term = np.uint32(terms[entry])
                value = values[entry]
                for label in range(n_classes):
                    weights[term, label] += value * steps[label]
    return moved
