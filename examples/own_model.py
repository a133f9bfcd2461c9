"""A model of your own: Gaussian naive Bayes, which nodes learn together without sending a row.

It runs through `central` and `exact`, beside nodes that learn alone, and writes own_model.html.
"""

import numpy as np

from streamtree.models import SharedModel
from streamtree.report import write_report
from streamtree.sim import simulate


class NaiveBayes(SharedModel):
    def __init__(self, schema, smoothing=1e-3):
        super().__init__(schema)
        self.smoothing = smoothing

    def statistics(self, X, y, weights):
        """Return the count, sum and sum of squares of each feature in each class. All three add up."""
        in_class = (y == np.arange(len(self.schema.classes))[:, None]) * weights
        readings = np.nan_to_num(X)
        return np.array([in_class @ ~np.isnan(X), in_class @ readings, in_class @ readings**2])

    def predict_proba(self, X):
        counts, sums, squares = self.totals  # the network's statistics, each as classes x features
        class_rows = counts.max(axis=1)
        known = class_rows > 0
        probabilities = np.zeros((len(X), len(class_rows)))
        if known.any():
            counts = np.maximum(counts[known], 1)
            means = sums[known] / counts
            variances = np.maximum(squares[known] / counts - means**2, 0) + self.smoothing
            log_densities = -((X[:, None] - means) ** 2 / variances + np.log(variances)) / 2
            scores = np.log(class_rows[known]) + np.nansum(log_densities, axis=2)
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            probabilities[:, known] = odds / odds.sum(axis=1, keepdims=True)
        return probabilities

    def predict(self, X):
        probabilities = self.predict_proba(X)
        return np.where(probabilities.any(axis=1), probabilities.argmax(axis=1), -1)


protocols = ["local", "central", "exact"]
result = simulate("hyperplane", rows=20_000, sharing="label-skew", model=NaiveBayes, protocols=protocols)
for name, row in result.to_dict()["protocols"].items():
    print(f"{name:8} {row['global_accuracy']:.1%} right on everyone's rows, for {row['bytes']:,} bytes")
write_report(result, "own_model.html")
