"""Giving results back in the kind of frame that the rows came in. Neither library is ever imported here."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np


def as_series(values: np.ndarray, X: Any) -> Any:
    """Return a value for each row of `X`: as a series if `X` is a pandas frame, and otherwise as they are."""
    pandas = _library_of(X, "pandas")
    return pandas.Series(values, X.index) if pandas else values


def as_frame(values: np.ndarray, columns: Sequence[Hashable], X: Any) -> Any:
    """Return a matrix as a frame with these columns if `X` is a frame, and otherwise as it is."""
    if pandas := _library_of(X, "pandas"):
        return pandas.DataFrame(values, X.index, pandas.Index(columns, tupleize_cols=False))
    if polars := _library_of(X, "polars"):
        # Polars names columns only by text, so 1 and "1" need their quotes to differ.
        spell = str if len(set(map(str, columns))) == len(columns) else repr
        return polars.DataFrame(dict(zip(map(spell, columns), values.T, strict=True)))
    return values


def _library_of(X: Any, name: str) -> Any:
    """Return the module of this name if `X` is one of its frames, and otherwise None."""
    library = sys.modules.get(name)
    return library if library is not None and isinstance(X, library.DataFrame) else None
