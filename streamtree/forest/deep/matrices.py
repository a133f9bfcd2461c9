"""Operations on matrices of features, which may be dense, sparse or in Arrow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse


def side_by_side(matrices: Sequence[Any]) -> Any:
    """Join the columns of several matrices. The result is sparse if any of them is."""
    matrices = [matrix for matrix in matrices if matrix.shape[1]]
    if len(matrices) == 1:
        return matrices[0]
    if any(map(sparse.issparse, matrices)):
        return sparse.hstack(list(map(sparse.csr_array, matrices)), format="csr", dtype=np.float32)
    return np.hstack(matrices, dtype=np.float32)


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Return the sorted, distinct `rows` of X, without a copy if that is all of them."""
    return X if len(rows) == X.shape[0] else X[rows]


def as_column(matrix: np.ndarray) -> pa.Array:
    """Convert an array to one Arrow column, which holds each of its rows as a flat list of float32."""
    flat = matrix.astype(np.float32, copy=False).ravel()
    return pa.FixedSizeListArray.from_arrays(flat, len(flat) // len(matrix))


def as_matrix(column: pa.Array) -> np.ndarray:
    """Convert the result of `as_column` back to a matrix, which is read-only."""
    return column.flatten().to_numpy().reshape(len(column), -1)
