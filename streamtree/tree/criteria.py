"""Split criteria on class counts.

A side of a split is summed up by its weight and its *purity*, the sum of `purity_term` over its
class counts. Purity is a plain sum, so a scan can update it one class at a time.
"""

import math

import numpy as np

from streamtree._jit.kernels import inline_kernel, kernel

GINI, ENTROPY, GAIN_RATIO = range(3)


@inline_kernel
def purity_term(count: float, criterion: int) -> float:
    """Return one class's part of a purity: its count squared for Gini, and n log2 n for the others."""
    if criterion == GINI:
        return count * count
    return count * math.log2(count) if count > 0.0 else 0.0


@inline_kernel
def impurity(weight: float, purity: float, criterion: int) -> float:
    """Return the Gini impurity, or the entropy in bits, of rows with this weight and purity."""
    if criterion == GINI:
        return 1.0 - purity / (weight * weight)
    return math.log2(weight) - purity / weight


@inline_kernel
def split_gain(
    parent_impurity: float,
    left_weight: float,
    left_purity: float,
    right_weight: float,
    right_purity: float,
    criterion: int,
) -> float:
    """Return a split's fall in impurity. Gain ratio divides that by the entropy of the two sides' sizes."""
    weight = left_weight + right_weight
    if criterion == GINI:
        # Over one denominator, as division is the slowest step of a scan.
        purity = left_purity * right_weight + right_purity * left_weight
        return parent_impurity - 1.0 + purity / (left_weight * right_weight * weight)
    sizes = purity_term(left_weight, ENTROPY) + purity_term(right_weight, ENTROPY)
    gain = parent_impurity - (sizes - left_purity - right_purity) / weight
    return gain_ratio(gain, left_weight, right_weight) if criterion == GAIN_RATIO else gain


@inline_kernel
def gain_ratio(gain: float, left_weight: float, right_weight: float) -> float:
    """Return C4.5's criterion: the information gain over the entropy of the two sides' sizes."""
    sizes = purity_term(left_weight, ENTROPY) + purity_term(right_weight, ENTROPY)
    return gain / impurity(left_weight + right_weight, sizes, ENTROPY)


@kernel
def impurity_of(counts: np.ndarray, criterion: int) -> float:
    """Return the impurity of these class counts, or 0 if they are all 0."""
    weight = purity = 0.0
    for count in counts:
        weight += count
        purity += purity_term(float(count), criterion)
    return impurity(weight, purity, criterion) if weight > 0.0 else 0.0
