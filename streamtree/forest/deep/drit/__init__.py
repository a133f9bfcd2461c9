"""DRIT, the paper's dimension reduction based on information theory.

1. A job counts each feature's values by bin and class, which gives its information gain (`information`). Only
   the features with the most gain are kept, as the next step is quadratic in their number.
2. On a sample, each pair of features gets a *complementarity*: how much each tells about the label once the
   other is known. Average linkage then clusters the features that are redundant with each other.
3. A second job sums each cluster's moments, and keeps its leading principal components (`components`).

Step 2 follows the paper's prose, as its formulas were not available.
"""
