"""Class scores from three linear models on one matrix of term weights."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from streamtree.text.features.matrices import unit_rows, with_values
from streamtree.text.models.svm import fit_svm

MODELS = ("SVM", "naive Bayes", "complement Bayes")

_COST = 1.2  # the SVM's C
_BAYES_SMOOTHING = 0.015
_COMPLEMENT_SMOOTHING = 0.3
_EMPHASIS_SMOOTHING = 0.05
_LEAST_SQUARED_EMPHASIS = 0.1  # so that the SVM still sees a term that favours no class


@dataclass(frozen=True)
class LinearModels:
    """An SVM, multinomial naive Bayes and complement naive Bayes (Rennie and others, ICML 2003).

    A Bayes model's weight for a term and a class is stored as the class's `bayes_base` plus an entry of
    `bayes`. That entry is zero unless the term occurs in the class, so the matrix is sparse.
    """

    emphasis: np.ndarray  # for each term: the SVM sees terms scaled by how much they favour one class
    svm: np.ndarray  # terms x classes
    bayes: sparse.csr_array  # terms x (2 x classes)
    bayes_base: np.ndarray  # for each column of `bayes`

    @classmethod
    def fit(
        cls, X: sparse.csr_array, y: np.ndarray, weights: np.ndarray, n_classes: int, rng: np.random.Generator
    ) -> "LinearModels":
        """Fit the three models to weighted rows. A weight of 0 leaves a row out."""
        rows = np.flatnonzero(weights).astype(np.int32)
        places = y[rows].astype(np.int32), rows
        members = sparse.csr_array((weights[rows].astype(np.float32), places), shape=(n_classes, len(y)))
        sums = (members @ X).T.tocsr()  # terms x classes
        emphasis = _emphasis(sums)
        emphasised = unit_rows(with_values(X, X.data * emphasis[X.indices]))
        svm = fit_svm(emphasised, y, weights * _COST, n_classes, rng)
        svm *= emphasis[:, None]
        direct, direct_base = _bayes(sums)
        complement, complement_base = _complement_bayes(sums)
        bayes = sparse.hstack([direct, complement], format="csr")
        return cls(emphasis, svm, bayes, np.concatenate([direct_base, complement_base]))

    def scores(self, X: sparse.csr_array, whole: sparse.csr_array | None = None) -> np.ndarray:
        """Return scores as rows x models x classes, each less its mean over the classes.

        If the rows of X are parts of one text's row, `whole`, their scores sum to its scores.
        """
        text = X if whole is None else whole
        lengths = np.sqrt(with_values(text, text.data**2) @ self.emphasis**2)
        svm = X @ self.svm / np.where(lengths > 0, lengths, 1)[:, None]
        bayes = (X @ self.bayes).toarray() + X.sum(axis=1)[:, None] * self.bayes_base
        scores = np.hstack([svm, bayes]).reshape(X.shape[0], len(MODELS), self.svm.shape[1])
        return (scores - scores.mean(axis=2, keepdims=True)).astype(np.float32)


def _bayes(
    sums: sparse.csr_array, smoothing: float = _BAYES_SMOOTHING
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return log P(term | class), up to a constant for each term, as a sparse part and a base by class."""
    totals = sums.sum(axis=0) + smoothing * max(sums.shape[0], 1)
    return with_values(sums, np.log1p(sums.data / smoothing)), -np.log(totals / totals.mean())


def _complement_bayes(sums: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    """Return -log P(term | any other class), in the same form as `_bayes`."""
    of_term = np.repeat(sums.sum(axis=1, dtype=np.float64), np.diff(sums.indptr))
    of_class = sums.sum(axis=0, dtype=np.float64)
    totals = of_class.sum() - of_class + _COMPLEMENT_SMOOTHING * max(sums.shape[0], 1)
    weights = -np.log1p(-sums.data / (of_term + _COMPLEMENT_SMOOTHING))
    return with_values(sums, weights), np.log(totals / totals.mean()).astype(np.float32)


def _emphasis(sums: sparse.csr_array) -> np.ndarray:
    """Return a factor for each term, which is larger the more the term points to one class.

    It grows with the gap between the term's highest log-likelihood over the classes and its mean one.
    """
    weights, base = _bayes(sums, _EMPHASIS_SMOOTHING)
    best = with_values(weights, weights.data + (base - base.mean())[weights.indices]).max(axis=1).toarray()
    mean = weights.sum(axis=1) / sums.shape[1]
    return np.sqrt(np.maximum(best - mean, 0) + _LEAST_SQUARED_EMPHASIS).astype(np.float32)
