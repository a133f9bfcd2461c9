"""Reading a user's node-by-node matrix, from an array, a frame or a file, into the topology's order."""

import os
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.io.formats.ragged import read_lines
from streamtree.data.io.values.numbers import as_number
from streamtree.sim.topology.names import find_names

_Labels = Sequence[Any] | None


def matrix_in_node_order(source: Any, names: Sequence[Hashable]) -> sparse.csr_array:
    """Return `source` as a sparse array whose rows and columns are in the order of `names`.

    If only the rows or only the columns are labelled, both follow those labels. If neither is, the matrix is
    taken to be in order already.
    """
    n = len(names)
    row_labels: _Labels = None
    column_labels: _Labels = None
    if isinstance(source, str | os.PathLike):
        source, row_labels, column_labels = _from_file(Path(source).expanduser(), names)
    elif hasattr(source, "columns") and hasattr(source, "to_numpy"):
        source, row_labels, column_labels = _from_frame(source, n)
    try:
        values = source if sparse.issparse(source) else np.asarray(source, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The weights are not a matrix of numbers: {error}.") from error
    if values.shape != (n, n):
        raise InputError(f"The weights have shape {values.shape}, but {n} nodes need ({n}, {n}).")
    matrix = sparse.csr_array(values, dtype=float, copy=True)
    rows = _order(row_labels, names, "row")
    columns = _order(column_labels, names, "column")
    if rows or columns:
        matrix = matrix[rows or columns][:, columns or rows]
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _from_frame(frame: Any, n: int) -> tuple[np.ndarray, _Labels, _Labels]:
    """Return a frame's values, and the labels of its rows and of its columns."""
    values = frame.to_numpy()
    columns = list(frame.columns)
    if len(columns) == n + 1:
        return values[:, 1:], list(values[:, 0]), columns[1:]
    index = list(getattr(frame, "index", []))
    # A frame's default index names nothing: its rows follow its columns.
    return values, None if index in ([], list(range(n))) else index, columns


def _from_file(path: Path, names: Sequence[Hashable]) -> tuple[list[list[float]], _Labels, _Labels]:
    """Return a file's values, and the labels of its rows and of its columns where it has them."""
    n = len(names)
    lines = read_lines(path, is_header=lambda line: None not in find_names(names, line.cells))
    header = lines.pop(0).cells[-n:] if len(lines) == n + 1 else None
    widths = {len(line.cells) for line in lines}
    if len(lines) != n or widths not in ({n}, {n + 1}) or (header and len(header) != n):
        raise InputError(
            f"{path} has {len(lines)} rows of {' or '.join(map(str, sorted(widths)))} cells, "
            f"but {n} nodes need {n} rows of {n} weights."
        )
    values: list[list[float]] = []
    for line in lines:
        values.append([])
        for cell in line.cells[-n:]:
            if (number := as_number(cell)) is None:
                raise InputError(f"Line {line.number} of {path} has '{cell}' where a weight should be.")
            values[-1].append(number)
    return values, [line.cells[0] for line in lines] if widths == {n + 1} else None, header


def _order(labels: _Labels, names: Sequence[Hashable], side: str) -> list[int]:
    """Return each node's index among the labels, or an empty list if they are absent or just 0, 1, 2..."""
    if labels is None:
        return []
    found = find_names(names, labels)
    if missing := [name for name, index in zip(names, found, strict=True) if index is None]:
        if [str(label).removeprefix("column_") for label in labels] == [str(i) for i in range(len(names))]:
            return []
        raise InputError(
            f"The weights have no {side} for node {listed(missing, quoted=False)}. "
            f"They have {listed(labels, quoted=False)}."
        )
    return [index for index in found if index is not None]
