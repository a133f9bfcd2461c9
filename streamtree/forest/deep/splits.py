"""Reading `cv` and `groups`: which rows each split learns from, and which it holds out."""

from collections.abc import Iterable
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold

from streamtree._errors import InputError
from streamtree._parameters import Allowed
from streamtree.data.columns import factorize

MOST_SPLITS = 1000


def names_splits(cv: Any) -> bool:
    """Return whether `cv` is a splitter or a list of splits, and not a number of folds or "oob"."""
    return not isinstance(cv, str | bytes) and (hasattr(cv, "split") or isinstance(cv, Iterable))


SPLITS = Allowed(names_splits, "a scikit-learn splitter, or a list of (train, test) rows")


class Splits(NamedTuple):
    """The splits that the user chose, as masks of splits x rows. Every split has rows on both sides.

    They need not be a partition: a row may be held out by several splits, or by none.
    """

    train: np.ndarray
    test: np.ndarray
    refit: bool  # whether some rows are in no training set, so that the final trees must be grown on all

    @property
    def tested(self) -> np.ndarray:
        """A mask of the rows that some split holds out."""
        return np.asarray(self.test.any(axis=0))

    @property
    def essential(self) -> np.ndarray:
        """A mask of a few rows. Any subset that includes them still has both sides of every split."""
        mask = np.zeros(self.train.shape[1], bool)
        mask[self.train.argmax(axis=1)] = True
        mask[self.test.argmax(axis=1)] = True
        return mask

    def take(self, rows: np.ndarray) -> "Splits":
        """Return the splits among these rows, without any that is left with an empty side."""
        train = self.train[:, rows]
        test = self.test[:, rows]
        usable = train.any(axis=1) & test.any(axis=1)
        if not usable.any():
            raise InputError("cv gives no split that has both rows to learn from and rows to hold out")
        return Splits(train[usable], test[usable], refit=not train[usable].any(axis=0).all())


def read_splits(cv: Any, X: Any, y: np.ndarray, groups: Any) -> Splits | None:
    """Return the splits that `cv` and `groups` ask for, or None if rows may be held out at random."""
    if groups is not None and len(groups) != len(y):
        raise InputError(f"X has {len(y)} rows, but groups has {len(groups)}")
    if groups is None and not names_splits(cv):
        return None
    if isinstance(cv, Integral):
        pairs = _group_folds(int(cv), groups)
    elif names_splits(cv) and hasattr(cv, "split"):
        pairs = cv.split(X, y, groups)
    elif groups is None:
        pairs = cv
    else:
        raise InputError("groups needs cv to be a number of folds or a splitter, and would be ignored here")

    listed = list(islice(pairs, MOST_SPLITS + 1))
    if len(listed) > MOST_SPLITS:
        raise InputError(f"cv gives over {MOST_SPLITS:,} splits, and each grows trees of its own; use fewer")
    train = np.zeros((len(listed), len(y)), bool)
    test = np.zeros_like(train)
    for number, pair in enumerate(listed):
        try:
            learned, held_out = (np.asarray(side) for side in pair)
            train[number][learned if learned.size else []] = True
            test[number][held_out if held_out.size else []] = True
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(f"split {number} of cv is not a pair of lists of X's rows: {error}") from None
        if (train[number] & test[number]).any():
            raise InputError(f"split {number} of cv holds out rows that it also learns from")
    return Splits(train, test, refit=False).take(np.arange(len(y)))


def _group_folds(n_folds: int, groups: Any) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    """Return folds of about equal size that keep each group whole. There is at most one for each group."""
    coded = factorize(groups)
    if (coded.codes < 0).any():
        raise InputError(f"row {coded.first_row(-1)} (counting from 0) has no group")
    if len(coded.values) < 2:
        raise InputError("all rows are in one group, so none can be held out")
    return GroupKFold(min(n_folds, len(coded.values))).split(coded.codes, groups=coded.codes)
