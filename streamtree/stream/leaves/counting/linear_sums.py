"""The sums that a linear model is fitted from, and the linear algebra for fitting it.

Each feature gives a row two *terms*. Its *value* term is the reading less the feature's *origin*, or 0 if the
reading is missing. Its *gap* term is 1 if the reading is missing, and otherwise 0. A leaf sums the terms by
class, and their products over all rows.

An origin near the readings keeps a large offset from costing precision. The gap terms let an origin be moved
exactly afterwards, so sums with different origins can still be added.

A symmetric matrix is kept as its lower triangle, row by row. A wide row has sums for each of its `blocks`.
"""

from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import hot_kernel
from streamtree._jit.lanes import LANES, Lanes, bits_of, first_lanes, load, pick, spread, store, sum_of

_unsigned = np.uint64
# A pivot below this share of its diagonal entry is rounding error.
_LEAST_PIVOT = 1e-10
# The two terms of each entry at the start of a triangle, with some to spare.
_ROWS, _COLUMNS = (np.pad(terms, (0, LANES)).astype(np.int64) for terms in np.tril_indices(LANES))


class LinearSums(NamedTuple):
    """Views of the parts of a flat vector of sums, in order. All but the origins add up."""

    origins: np.ndarray  # for each feature
    weights: np.ndarray  # of each class, and then of all rows
    totals: np.ndarray  # of each term, for each class and then for all rows; values come before gaps
    products: np.ndarray  # of each pair of terms, over all rows


@hot_kernel
def triangle(n_rows: int) -> int:
    """Return the number of entries in the first rows of a lower triangle, which is where the next starts."""
    return n_rows * (n_rows + 1) >> 1


@hot_kernel
def pair(one: int, other: int) -> int:
    """Return where a symmetric matrix has the entry for two terms."""
    return triangle(max(one, other)) + min(one, other)


@hot_kernel
def sums_size(n_classes: int, n_features: int) -> int:
    """Return the length of a flat vector of sums."""
    return n_features + (n_classes + 1) * (1 + 2 * n_features) + triangle(2 * n_features)


@hot_kernel
def sums_of(vector: np.ndarray, n_classes: int, n_features: int) -> LinearSums:
    """Return views of the parts of a flat vector of sums."""
    totals = n_features + n_classes + 1
    products = totals + (n_classes + 1) * 2 * n_features
    return LinearSums(
        vector[:n_features], vector[n_features:totals], vector[totals:products], vector[products:]
    )


@hot_kernel
def add_row(sums: LinearSums, terms: np.ndarray, label: int, weight: float, any_gap: bool) -> None:
    """Add a row to the sums. The origins are subtracted from its `terms`, which come from `make_terms`."""
    start_row(sums, terms, label, weight, any_gap)
    n_features = len(sums.origins)
    for term in range(LANES, 2 * n_features if any_gap else n_features):
        weighted = weight * terms[term]
        if term < n_features or weighted:
            add_multiple(sums.products, triangle(term), weighted, terms, term + 1)


@hot_kernel
def start_row(sums: LinearSums, terms: np.ndarray, label: int, weight: float, any_gap: bool) -> None:
    """Do as `add_row`, but add the products of only the first `LANES` terms."""
    n_features = len(sums.origins)
    everyone = len(sums.weights) - 1
    own_totals = label * 2 * n_features
    all_totals = everyone * 2 * n_features
    for first in range(0, n_features, LANES):
        count = n_features - first
        # Whole lanes are stored, since a load must wait for a store that was made in pieces.
        values = load(terms, first, LANES)
        if bits_of((load(sums.origins, first, count) == 0.0) & (values != 0.0) & first_lanes(count)):
            _set_origins(sums, terms, first)
        origins = load(sums.origins, first, count)
        if any_gap:
            origins *= 1.0 - load(terms, n_features + first, count)
        values -= origins
        store(terms, first, LANES, values)
        own = load(sums.totals, own_totals + first, count) + weight * values
        overall = load(sums.totals, all_totals + first, count) + weight * values
        store(sums.totals, own_totals + first, count, own)
        store(sums.totals, all_totals + first, count, overall)
    if any_gap:
        gaps = terms[_unsigned(n_features) :]
        add_multiple(sums.totals, own_totals + n_features, weight, gaps, n_features)
        add_multiple(sums.totals, all_totals + n_features, weight, gaps, n_features)
    sums.weights[_unsigned(label)] += weight
    sums.weights[_unsigned(everyone)] += weight
    # The first rows of the triangle are short, so they are taken as one stretch.
    head = load(terms, 0, LANES)
    size = triangle(min(2 * n_features if any_gap else n_features, LANES))
    _add_head_products(sums, head, weight, size, 0)
    _add_head_products(sums, head, weight, size, LANES)
    _add_head_products(sums, head, weight, size, 2 * LANES)
    _add_head_products(sums, head, weight, size, 3 * LANES)
    _add_head_products(sums, head, weight, size, 4 * LANES)


@hot_kernel
def add_later_products(
    products: np.ndarray, rows: tuple[np.ndarray, ...], weights: tuple[float, ...], n_terms: int
) -> None:
    """Add the products that `start_row` leaves out, for the first `n_terms` terms of four rows in turn."""
    a, b, c, d = rows
    for term in range(LANES, n_terms):
        at = _unsigned(term)
        factors = weights[0] * a[at], weights[1] * b[at], weights[2] * c[at], weights[3] * d[at]
        if (factors[0] != 0.0) | (factors[1] != 0.0) | (factors[2] != 0.0) | (factors[3] != 0.0):
            start = triangle(term)
            last = term + 1 - LANES  # as in `add_multiple`
            ending = _plus_four(load(products, start + last, LANES), rows, factors, last)
            for first in range(0, last, LANES):
                added = _plus_four(load(products, start + first, LANES), rows, factors, first)
                store(products, start + first, LANES, added)
            store(products, start + last, LANES, ending)


@hot_kernel
def _plus_four(total: Lanes, rows: tuple[np.ndarray, ...], factors: tuple[float, ...], first: int) -> Lanes:
    total += factors[0] * load(rows[0], first, LANES)
    total += factors[1] * load(rows[1], first, LANES)
    total += factors[2] * load(rows[2], first, LANES)
    return total + factors[3] * load(rows[3], first, LANES)


@hot_kernel
def _add_head_products(sums: LinearSums, head: Lanes, weight: float, size: int, entry: int) -> None:
    """Add `LANES` of the first `size` products. `entry` must be a constant for this to compile well."""
    if entry < size:
        products = pick(weight * head, _ROWS, entry) * pick(head, _COLUMNS, entry)
        store(sums.products, entry, size - entry, load(sums.products, entry, size - entry) + products)


@hot_kernel
def _set_origins(sums: LinearSums, terms: np.ndarray, first: int) -> None:
    """Take a feature's first reading as its origin."""
    for feature in range(first, min(first + LANES, len(sums.origins))):
        if sums.origins[feature] == 0.0 and terms[feature] != 0.0 and not has_values(sums, feature):
            sums.origins[feature] = terms[feature]


@hot_kernel
def weight_with_value(sums: LinearSums, feature: int) -> float:
    """Return the weight of the rows in which a feature was not missing."""
    return sums.weights[-1] - sums.totals[feature - len(sums.origins)]


@hot_kernel
def has_values(sums: LinearSums, feature: int) -> bool:
    """Return whether the sums hold any reading of a feature. If not, its origin means nothing."""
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
    add_multiple(products, triangle(feature), shift, totals, feature)
    for term in range(feature + 1, n_terms):
        # Mostly no reading is missing. Then the gap terms' products are left alone, and out of the cache.
        if totals[_unsigned(term)]:
            products[_unsigned(triangle(term) + feature)] += shift * totals[_unsigned(term)]
    for term in range(n_terms if totals[gap] or products[pair(gap, gap)] else 0):
        if term != feature:
            products[_unsigned(pair(feature, term))] -= shift * products[_unsigned(pair(gap, term))]
    for group in range(len(sums.weights)):
        first = group * n_terms
        sums.totals[first + feature] += shift * (sums.weights[group] - sums.totals[first + gap])


@hot_kernel
def mean_of(sums: LinearSums, feature: int) -> float:
    """Return the mean of a feature's readings, or its origin if it has none."""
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


@hot_kernel
def add_sums(vector: np.ndarray, other: np.ndarray, factor: float, n_classes: int, n_features: int) -> None:
    """Add `factor * other` to `vector`, both flat vectors of sums. `vector` takes the other's origins."""
    ours = sums_of(vector, n_classes, n_features)
    theirs = sums_of(other, n_classes, n_features)
    for feature in range(n_features):
        if has_values(theirs, feature):
            move_origin(ours, feature, theirs.origins[feature])
    add_multiple(vector, n_features, factor, other[_unsigned(n_features) :], len(vector) - n_features)


@hot_kernel
def scatter_of(sums: LinearSums, term: int) -> float:
    """Return the sum of a term's squared distances from its mean over all rows."""
    total = sums.totals[term - 2 * len(sums.origins)]
    return sums.products[pair(term, term)] - total * total / sums.weights[-1]


@hot_kernel
def add_class_products(sums: LinearSums, sign: float, matrix: np.ndarray) -> None:
    """Add `sign` times the part of the products that the class means explain.

    The products without that part are the scatter within classes.
    """
    add_first_class_products(sums, 2 * len(sums.origins), sign, matrix)


@hot_kernel
def add_first_class_products(sums: LinearSums, n_used: int, sign: float, matrix: np.ndarray) -> None:
    """Do as `add_class_products`, for only the first `n_used` terms."""
    for label in range(len(sums.weights) - 1):
        if sums.weights[label] > 0.0:
            totals = sums.totals[label * 2 * len(sums.origins) :]
            for term in range(n_used):
                mean = sign * totals[term] / sums.weights[label]
                add_multiple(matrix, triangle(term), mean, totals, term + 1 if mean else 0)


@hot_kernel
def factorise(matrix: np.ndarray, n_terms: int) -> None:
    """Replace a matrix by its Cholesky factor L. A term that depends on earlier ones is left as zeros."""
    # By columns, since no entry of a column waits for another.
    for column in range(n_terms):
        above = matrix[_unsigned(triangle(column)) :]
        diagonal = above[column]
        pivot = diagonal - dot(above, above, column)
        root = np.sqrt(pivot) if pivot > _LEAST_PIVOT * diagonal > 0.0 else 0.0
        above[column] = root
        # Four rows at a time, which share the loads of the row above. The last row may be repeated.
        for term in range(column + 1, n_terms, 4):
            a = triangle(term)
            b = triangle(min(term + 1, n_terms - 1))
            c = triangle(min(term + 2, n_terms - 1))
            d = triangle(min(term + 3, n_terms - 1))
            dot_a = dot_b = dot_c = dot_d = spread(0.0)
            for first in range(0, column if root else 0, LANES):
                count = column - first
                shared = load(above, first, count)
                dot_a += load(matrix, a + first, count) * shared
                dot_b += load(matrix, b + first, count) * shared
                dot_c += load(matrix, c + first, count) * shared
                dot_d += load(matrix, d + first, count) * shared
            n_rows = n_terms - term
            _eliminate(matrix, term, column, dot_a, root)
            if n_rows > 1:
                _eliminate(matrix, term + 1, column, dot_b, root)
            if n_rows > 2:
                _eliminate(matrix, term + 2, column, dot_c, root)
            if n_rows > 3:
                _eliminate(matrix, term + 3, column, dot_d, root)


@hot_kernel
def _eliminate(matrix: np.ndarray, term: int, column: int, known: Lanes, root: float) -> None:
    """Set an entry of the Cholesky factor. The `known` lanes add up to what earlier columns explain of it."""
    entry = _unsigned(triangle(term) + column)
    is_used = (root > 0.0) & (matrix[_unsigned(triangle(term) + term)] > 0.0)
    matrix[entry] = (matrix[entry] - sum_of(known)) / root if is_used else 0.0


@hot_kernel
def solve_lower(factor: np.ndarray, n_terms: int, vectors: np.ndarray, stride: int) -> None:
    """Replace each vector v by the u that solves `L u = v`. Terms that `factorise` left out get 0.

    The vectors start `stride` apart. They are solved side by side, so the processor can overlap their steps.
    """
    for term in range(n_terms):
        row = factor[_unsigned(triangle(term)) :]
        for first in range(0, len(vectors), stride):
            vector = vectors[_unsigned(first) :]
            vector[term] = (vector[term] - dot(row, vector, term)) / row[term] if row[term] else 0.0


@hot_kernel
def solve_upper(factor: np.ndarray, n_terms: int, vectors: np.ndarray, stride: int) -> None:
    """Replace each vector u by the x that solves `L' x = u`."""
    for term in range(n_terms - 1, -1, -1):
        row = factor[_unsigned(triangle(term)) :]
        for first in range(0, len(vectors) if row[term] else 0, stride):
            solved = vectors[_unsigned(first + term)] / row[term]
            vectors[_unsigned(first + term)] = solved
            add_multiple(vectors, first, -solved, row, term)


@hot_kernel
def dot(one: np.ndarray, other: np.ndarray, length: int) -> float:
    """Return the dot product of the first `length` numbers of two vectors."""
    total = spread(0.0)
    for index in range(0, length, LANES):
        total += load(one, index, length - index) * load(other, index, length - index)
    return sum_of(total)


@hot_kernel
def add_multiple(target: np.ndarray, start: int, factor: float, added: np.ndarray, length: int) -> None:
    """Do `target[start : start + length] += factor * added[:length]`."""
    # The last lanes overlap those before, for a store past the end would hold up a load of what lies there.
    last = max(length - LANES, 0)
    ending = load(target, start + last, length) + factor * load(added, last, length)
    for index in range(0, last, LANES):
        store(
            target,
            start + index,
            LANES,
            load(target, start + index, LANES) + factor * load(added, index, LANES),
        )
    store(target, start + last, length, ending)
