"""How `streamtree forest` and `streamtree text` hold training rows out, to score a model on them.

Rows that are close in time tend to be alike. Held out at random, each would be predicted from its neighbours,
and the score would be too high. So rows that have dates are held out by time: later ones judge earlier ones.
"""

import logging
from typing import Any

import numpy as np
from sklearn.base import clone

from streamtree._errors import InputError
from streamtree.cli.scoring import ClassifierScores
from streamtree.data.io.tables import Dataset
from streamtree.data.series.cadence import Readings
from streamtree.data.series.timeline import Log, row_times
from streamtree.forest.deep.crossfit import draw_folds
from streamtree.forest.deep.splits import read_splits

log = logging.getLogger("streamtree")

RowPairs = list[tuple[np.ndarray, np.ndarray]]  # the rows to learn from, and the rows to score on

_N_FOLDS = 5


def time_splits(rows: Dataset, n_splits: int = _N_FOLDS) -> RowPairs:
    """Cut the rows into periods of about equal size, and pair each but the first with all rows before it.

    Rows of one time stay together. Rows with no time are only learned from.
    """
    assert rows.times is not None
    no_values = Readings(np.empty((len(rows.y), 0)), np.zeros(len(rows.y)))
    time_s, _ = row_times(rows.times, Log(no_values))
    time_s = np.nan_to_num(time_s, nan=np.nanmin(time_s))
    if time_s.min() == time_s.max():
        raise InputError("all rows have the same time, so none is later than another")
    starts = np.quantile(time_s, np.arange(1, n_splits + 1) / (n_splits + 1), method="higher")
    second_time = time_s[time_s > time_s.min()].min()
    starts = np.unique(np.maximum(starts, second_time))
    period = np.searchsorted(starts, time_s, side="right")
    return [(np.flatnonzero(period < at), np.flatnonzero(period == at)) for at in range(1, len(starts) + 1)]


def finds_dates(rows: Dataset) -> bool:
    """Return whether the rows have a column of dates to be held out by, and tell the user if so."""
    if rows.times is not None:
        log.info(
            "column %s holds dates, so rows are held out by time, and predicted only from earlier ones; "
            "if the rows are independent, --shuffle holds them out at random",
            rows.times.name,
        )
    return rows.times is not None


def cross_validate(forest: Any, rows: Dataset, pairs: RowPairs | None, seed: int) -> ClassifierScores:
    """Score a plain forest, predicting each row with a copy that did not learn from it.

    The folds are `pairs` if given, or else follow the rows' groups, or else are drawn at random.
    """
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
    return ClassifierScores.of(rows.y[splits.tested], predicted[splits.tested], forest.classes_)


def _rows_of(X: Any, mask: np.ndarray) -> Any:
    """Return some rows of an Arrow table or a sparse matrix."""
    return X.filter(mask) if hasattr(X, "filter") else X[mask]
