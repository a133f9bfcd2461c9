"""Small operations on sparse matrices that have a row for each text."""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize


def with_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """Return a matrix with new values at the same stored positions. It shares the index arrays."""
    entries = values.astype(np.float32, copy=False), matrix.indices, matrix.indptr
    return sparse.csr_array(entries, shape=matrix.shape)


def unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """Scale rows to length 1, in place."""
    return normalize(matrix, copy=False) if matrix.nnz else matrix


def keep_largest(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """Keep only the `count` largest entries of each row, and any that tie with those, in place."""
    for row in np.flatnonzero(np.diff(matrix.indptr) > count):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values[values < np.partition(values, -count)[-count]] = 0
    matrix.eliminate_zeros()
    return matrix


def rows_of_entries(matrix: sparse.csr_array) -> np.ndarray:
    """Return the row number of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def shares_of_text(matrix: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Scale `values`, one for each stored entry, to sum to 1 in each row. A row of zeros stays so."""
    rows = rows_of_entries(matrix)
    totals = np.bincount(rows, values, minlength=matrix.shape[0])
    return (values / np.where(totals > 0, totals, 1)[rows]).astype(np.float32)


def one_hot(words: list[str], numbers: dict[str, int], width: int) -> sparse.csr_array:
    """Return a matrix with a row for each word, and a 1 in the word's column if `numbers` gives it one."""
    columns = np.array([numbers.get(word, -1) for word in words], np.int32)
    rows = np.flatnonzero(columns >= 0).astype(np.int32)
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns[rows])), (len(words), width))
