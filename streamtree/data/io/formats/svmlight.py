"""Sparse svmlight (LIBSVM) files: a label, then `feature:value` pairs, on each line."""

import re
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree.data.io.blocks import Block

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_DENSE_FEATURES = 10_000
MAX_SPARSE_FEATURES = 1 << 25
_CELLS_IN_BLOCK = 1 << 22
_SAMPLE_LINES = 20
_LINE_START = re.compile(r"[-+]?[\d.]+\s+(qid:\d+\s+)?\d+:[-+.\deE]+(\s+\d+:|\s*$)")


def load_svmlight(file: BinaryIO, origin: str) -> "tuple[csr_array, np.ndarray]":
    """Return the sparse features and the labels.

    Feature i is column i whether the file counts from 0 or from 1, so that any two files agree.
    """
    from scipy.sparse import csr_array
    from sklearn.datasets import load_svmlight_file

    try:
        X, y = load_svmlight_file(file, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{origin} is not in svmlight format: {error}") from None
    if X.shape[1] > MAX_SPARSE_FEATURES:
        raise InputError(f"{origin} has {X.shape[1]:,} features; the limit is {MAX_SPARSE_FEATURES:,}")
    if len(bad := np.flatnonzero(np.isinf(X.data))):
        row = np.searchsorted(X.indptr, bad[0], side="right")
        raise InputError(f"{origin}, row {row}, feature {X.indices[bad[0]]} holds infinity")
    return csr_array(X), y


def read_svmlight(file: BinaryIO, origin: str) -> Iterator[Block]:
    """Yield the rows as dense blocks, whose columns are "0", "1"... and "label"."""
    X, y = load_svmlight(file, origin)
    if X.shape[1] > MAX_DENSE_FEATURES:
        raise InputError(
            f"{origin} has {X.shape[1]:,} sparse features, and only `streamtree forest` takes more than "
            f"{MAX_DENSE_FEATURES:,}"
        )
    step = max(1, _CELLS_IN_BLOCK // X.shape[1])
    for start in range(0, len(y), step):
        part = X[start : start + step].toarray().T
        labels = y[start : start + step]
        columns: dict[Hashable, Any] = {str(index): pa.array(values) for index, values in enumerate(part)}
        yield Block(columns | {"label": pa.array(labels)}, origin, start + 1 + np.arange(len(labels)), "row")


def looks_like_svmlight(lines: Iterable[str]) -> bool:
    rows = [line for line in islice(lines, _SAMPLE_LINES) if line.strip() and not line.startswith("#")]
    return bool(rows) and all(map(_LINE_START.match, rows))
