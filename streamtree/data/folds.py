"""Stratified folds and samples, for classes of any size (`StratifiedKFold` refuses small ones)."""

import numpy as np


def order_by_class(y: np.ndarray, shuffled: np.ndarray) -> np.ndarray:
    """Return the rows sorted by class, and within a class in the order of the permutation `shuffled`.

    Every k-th row of the result is a stratified sample.
    """
    return shuffled[np.argsort(y[shuffled], kind="stable")]


def deal_folds(y: np.ndarray, n_folds: int, shuffled: np.ndarray) -> np.ndarray:
    """Return each row's fold. The folds' sizes differ by at most one row, overall and within each class.

    `shuffled` is a permutation of the rows. The caller draws it, and so controls the seed.
    """
    folds = np.empty(len(y), np.min_scalar_type(n_folds))
    folds[order_by_class(y, shuffled)] = np.arange(len(y)) % n_folds
    return folds
