"""The sums that a linear model is fitted from: of a row's *terms* by class, and of their products.

Each feature gives two terms. Its *value* term is the reading less the feature's origin, and 0 where the
reading is missing. Its *gap* term is 1 there, and otherwise 0. Thanks to the gap terms an origin can be moved
exactly. So sums with different origins add up to those of all their rows, and an offset costs no precision.

Nothing here knows of a leaf or its layout. A symmetric matrix is kept as its lower triangle, row by row.
"""

from typing import NamedTuple

import numpy as np

from streamtree._kernel import hot_kernel, linked_kernel, summing_kernel

_unsigned = np.uint64
# A pivot below this share of its diagonal entry is rounding error.
_LEAST_PIVOT = 1e-10


class LinearSums(NamedTuple):
    """Views of the parts of a flat vector of sums, in order. All but the origins add up."""

    origins: np.ndarray  # for each feature
    weights: np.ndarray  # of each class, and then of all rows
    totals: np.ndarray  # of each term, for each class and then for all rows; values come before gaps
    products: np.ndarray  # of each pair of terms, over all rows


@hot_kernel
def triangle(n_rows: int) -> int:
    """The entries in so many rows of a lower triangle, which is also where the next row starts."""
    return n_rows * (n_rows + 1) >> 1


@hot_kernel
def pair(one: int, other: int) -> int:
    """Where a symmetric matrix has the entry for two terms."""
    return triangle(max(one, other)) + min(one, other)


@hot_kernel
def sums_size(n_classes: int, n_features: int) -> int:
    return n_features + (n_classes + 1) * (1 + 2 * n_features) + triangle(2 * n_features)


@hot_kernel
def sums_of(vector: np.ndarray, n_classes: int, n_features: int) -> LinearSums:
    totals = n_features + n_classes + 1
    products = totals + (n_classes + 1) * 2 * n_features
    return LinearSums(
        vector[:n_features], vector[n_features:totals], vector[totals:products], vector[products:]
    )


@hot_kernel
def add_row(sums: LinearSums, terms: np.ndarray, label: int, weight: float, any_gap: bool) -> None:
    """Add a row's terms. They come with no origin taken off, and leave with it."""
    n_features = len(sums.origins)
    n_terms = 2 * n_features
    everyone = len(sums.weights) - 1
    for feature in range(n_features):
        if sums.origins[feature] == 0.0 and terms[feature] != 0.0 and not has_values(sums, feature):
            sums.origins[feature] = terms[feature]
        terms[feature] -= sums.origins[feature] * (1.0 - terms[_unsigned(n_features + feature)])
    sums.weights[_unsigned(label)] += weight
    sums.weights[_unsigned(everyone)] += weight
    length = n_terms if any_gap else n_features
    for term in range(length):
        sums.totals[_unsigned(label * n_terms + term)] += weight * terms[term]
        sums.totals[_unsigned(everyone * n_terms + term)] += weight * terms[term]
    start = 0
    for term in range(length):
        weighted = weight * terms[term]
        if term < n_features or weighted:
            for other in range(term + 1):
                sums.products[_unsigned(start + other)] += weighted * terms[other]
        start += term + 1


@hot_kernel
def weight_with_value(sums: LinearSums, feature: int) -> float:
    """The weight of the rows in which a feature was not missing."""
    return sums.weights[-1] - sums.totals[feature - len(sums.origins)]


@hot_kernel
def has_values(sums: LinearSums, feature: int) -> bool:
    """If not, the feature's origin means nothing."""
    varied = sums.products[pair(feature, feature)] != 0.0
    return varied | (abs(weight_with_value(sums, feature)) > 1e-9 * abs(sums.weights[-1]))


@hot_kernel
def move_origin(sums: LinearSums, feature: int, origin: float) -> None:
    """Make the sums what they would have been with another origin for one feature."""
    shift = sums.origins[feature] - origin
    sums.origins[feature] = origin
    if shift == 0.0 or not has_values(sums, feature):
        return
    n_terms = 2 * len(sums.origins)
    gap = len(sums.origins) + feature
    totals = sums.totals[len(sums.totals) - n_terms :]
    products = sums.products
    # The value term gains `shift * (1 - gap)`.
    cross = totals[feature] - products[pair(gap, feature)]
    square = sums.weights[-1] - 2.0 * totals[gap] + products[pair(gap, gap)]
    products[pair(feature, feature)] += shift * (2.0 * cross + shift * square)
    for term in range(n_terms):
        if term != feature:
            products[pair(feature, term)] += shift * (totals[term] - products[pair(gap, term)])
    for group in range(len(sums.weights)):
        first = group * n_terms
        sums.totals[first + feature] += shift * (sums.weights[group] - sums.totals[first + gap])


@hot_kernel
def mean_of(sums: LinearSums, feature: int) -> float:
    """The mean of a feature's readings, or its origin if it has none."""
    weight = weight_with_value(sums, feature)
    total = sums.totals[feature - 2 * len(sums.origins)]
    return sums.origins[feature] + (total / weight if weight > 1e-6 * sums.weights[-1] > 0.0 else 0.0)


@hot_kernel
def forget_feature(sums: LinearSums, feature: int) -> None:
    """Make the sums what they would have been if a feature had been missing in every row."""
    n_terms = 2 * len(sums.origins)
    gap = len(sums.origins) + feature
    sums.origins[feature] = 0.0
    for group in range(len(sums.weights)):
        sums.totals[group * n_terms + feature] = 0.0
        sums.totals[group * n_terms + gap] = sums.weights[group]
    for term in range(n_terms):
        sums.products[pair(feature, term)] = 0.0
        sums.products[pair(gap, term)] = sums.totals[term - n_terms]


@linked_kernel
def add_sums(vector: np.ndarray, other: np.ndarray, factor: float, n_classes: int, n_features: int) -> None:
    """`vector += factor * other`, for two flat vectors of sums. It takes the other's origins."""
    ours = sums_of(vector, n_classes, n_features)
    theirs = sums_of(other, n_classes, n_features)
    for feature in range(n_features):
        if has_values(theirs, feature):
            move_origin(ours, feature, theirs.origins[feature])
    for index in range(n_features, len(vector)):
        vector[_unsigned(index)] += factor * other[_unsigned(index)]


@hot_kernel
def scatter_of(sums: LinearSums, term: int) -> float:
    """The sum of a term's squared distances from its mean over all rows."""
    total = sums.totals[term - 2 * len(sums.origins)]
    return sums.products[pair(term, term)] - total * total / sums.weights[-1]


@hot_kernel
def add_class_products(sums: LinearSums, sign: float, matrix: np.ndarray) -> None:
    """Add or take off what the class means explain. The products less that are the scatter within classes."""
    n_terms = 2 * len(sums.origins)
    for label in range(len(sums.weights) - 1):
        if sums.weights[label] > 0.0:
            totals = sums.totals[label * n_terms :]
            for term in range(n_terms):
                mean = sign * totals[term] / sums.weights[label]
                for other in range(term + 1 if mean else 0):
                    matrix[_unsigned(triangle(term) + other)] += mean * totals[other]


@hot_kernel
def factorise(matrix: np.ndarray, n_terms: int) -> None:
    """Cholesky's factor, in place. A term whose diagonal entry is not above 0 is left out, as zeros."""
    for term in range(n_terms):
        row = matrix[triangle(term) :]
        diagonal = row[term]
        for other in range(term):
            above = matrix[triangle(other) :]
            used = diagonal > 0.0 and above[other] > 0.0
            row[other] = (row[other] - dot(row, above, other)) / above[other] if used else 0.0
        pivot = diagonal - dot(row, row, term)
        row[term] = np.sqrt(pivot) if pivot > _LEAST_PIVOT * diagonal > 0.0 else 0.0


@hot_kernel
def solve(factor: np.ndarray, vector: np.ndarray) -> float:
    """Replace a vector v by the x with `L L' x = v`, and return v'x. Terms that were left out get 0."""
    for term in range(len(vector)):
        row = factor[triangle(term) :]
        vector[term] = (vector[term] - dot(row, vector, term)) / row[term] if row[term] else 0.0
    length = dot(vector, vector, len(vector))
    for term in range(len(vector) - 1, -1, -1):
        row = factor[triangle(term) :]
        if row[term]:
            solved = vector[term] / row[term]
            vector[term] = solved
            for other in range(term):
                vector[other] -= solved * row[other]
    return length


@summing_kernel
def dot(one: np.ndarray, other: np.ndarray, length: int) -> float:
    total = 0.0
    for index in range(length):
        total += one[index] * other[index]
    return total
