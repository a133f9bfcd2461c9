"""Class scores from a sentence encoder's embeddings, by linear discriminant analysis.

A class's score is how far a text lies from the centre of all classes, in the direction of that class's mean.
Distances are measured against the scatter of texts within their classes. That scatter is shrunk toward a
sphere, so with a few texts this compares a text with each class's mean, and with thousands it also learns
which directions to ignore.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

# The sphere counts as much as this many texts. It was chosen on the training texts of the book titles and of
# 20 Newsgroups, where the discriminant also beat a logistic regression, from one text a class upward.
_SPHERE_TEXTS = 2000
_LEAST_VARIANCE = 1e-12  # below this, embeddings differ only by rounding


@dataclass(frozen=True)
class Discriminant:
    """A linear map from an embedding to a score for each class."""

    centre: np.ndarray  # for each dimension
    directions: np.ndarray  # dimensions x classes

    @classmethod
    def fit(cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray, n_classes: int) -> "Discriminant":
        """Fit to weighted embeddings. A weight of 0 leaves a text out, and so does an embedding of zeros."""
        used = (weights > 0) & X.any(axis=1)
        X, y, weights = X[used].astype(np.float64), y[used], weights[used]
        variance = X.var(axis=0).mean() if len(X) else 0
        directions = np.zeros((X.shape[1], n_classes), np.float32)
        if variance < _LEAST_VARIANCE:
            return cls(np.zeros(X.shape[1], np.float32), directions)
        present, y = np.unique(y, return_inverse=True)
        shares = weights / np.bincount(y, weights)[y]
        means = sparse.csr_array((shares, (y, np.arange(len(y))))) @ X
        residuals = (X - means[y]) * np.sqrt(weights)[:, None]
        scatter = residuals.T @ residuals + _SPHERE_TEXTS * variance * np.eye(X.shape[1])
        centre = means.mean(axis=0)
        offsets = (means - centre).T
        solved = linalg.solve(scatter / (weights.sum() + _SPHERE_TEXTS), offsets, assume_a="pos")
        # A mean of few texts lies far out by chance, so only its direction is trusted.
        distances = np.sqrt(np.maximum((offsets * solved).sum(axis=0), _LEAST_VARIANCE))
        directions[:, present] = solved / distances
        return cls(centre.astype(np.float32), directions)

    def scores(self, X: np.ndarray) -> np.ndarray:
        """Return texts x 1 x classes, each less its mean over the classes. A blank text scores 0."""
        # Unlike a matrix product, einsum rounds a text's scores in the same way in a batch of any size.
        scores = np.einsum("td,dc->tc", X - self.centre, self.directions) * X.any(axis=1, keepdims=True)
        return (scores - scores.mean(axis=1, keepdims=True))[:, None]
