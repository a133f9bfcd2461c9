"""What a leaf holds: *statistics* that choose its split, and a *predictor* that answers for it.

`layout` says where each number lies, and `relayout` moves them when the schema grows. `statistics` counts
rows in the bins of `grids`. `naive_bayes` gives likelihoods, and `linear` fits a model to `linear_sums`.
From these `predictor` picks a class. `ranges` keeps wild readings out of both. `summaries` makes a predictor
from statistics, and `refitting` keeps it up with them. Nothing here knows of a tree.

A leaf that predicts a number has the same layout and bins. `regression` predicts and learns a row,
`least_squares` fits its model, `regression_summaries` makes its predictors, and `intervals` sizes its errors.
"""
