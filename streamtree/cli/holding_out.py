"""How `streamtree forest` holds training rows out, to score a model on them."""

import logging
from typing import Any

import numpy as np
from sklearn.base import clone

from streamtree._errors import InputError
from streamtree.data.io.tables import Dataset
from streamtree.forest.deep.cascade.classifier import HeldOut
from streamtree.forest.deep.crossfit import draw_folds
from streamtree.forest.deep.splits import read_splits

log = logging.getLogger("streamtree")

RowPairs = list[tuple[np.ndarray, np.ndarray]]  # the rows to learn from, and the rows to judge

_N_FOLDS = 5


def time_splits(time_s: np.ndarray) -> RowPairs:
    """Periods of about equal size, each judged by all before it. Rows of one time are never parted."""
    starts = np.quantile(time_s, np.arange(1, _N_FOLDS + 1) / (_N_FOLDS + 1), method="higher")
    if time_s.min() == time_s.max():
        raise InputError("all rows have the same time, so none is later than another")
    second_time = time_s[time_s > time_s.min()].min()
    starts = np.unique(np.maximum(starts, second_time))
    period = np.searchsorted(starts, time_s, side="right")
    return [(np.flatnonzero(period < at), np.flatnonzero(period == at)) for at in range(1, len(starts) + 1)]


def cross_validate(forest: Any, rows: Dataset, pairs: RowPairs | None, seed: int) -> HeldOut:
    """A plain forest's labels for rows that it did not see: by `pairs`, or by group, or else at random."""
    if pairs is None and rows.groups is None:
        folds = draw_folds(np.unique(rows.y, return_inverse=True)[1], _N_FOLDS, seed)
        pairs = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(_N_FOLDS)]
    splits = read_splits(pairs or _N_FOLDS, rows.X, rows.y, rows.groups)
    assert splits is not None
    log.info("Fitting %d more times, to score on held-out rows.", len(splits.train))
    predicted = np.empty_like(rows.y)
    for train, test in zip(splits.train, splits.test, strict=True):
        fitted = clone(forest).fit(_rows_of(rows.X, train), rows.y[train])
        predicted[test] = fitted.predict(_rows_of(rows.X, test))
    return HeldOut(np.flatnonzero(splits.judged), predicted[splits.judged])


def _rows_of(X: Any, mask: np.ndarray) -> Any:
    """Some rows of an Arrow table or a sparse matrix."""
    return X.filter(mask) if hasattr(X, "filter") else X[mask]
