"""What a leaf holds: *statistics* that choose its split, and a *predictor* that answers for it.

`layout` says where each number lies, and `relayout` moves them when the schema grows. `statistics` counts
rows in the bins of `grids`. `naive_bayes` gives likelihoods, from which `predictor` picks a class.
`summaries` makes a predictor from statistics. Nothing here knows of a tree.
"""
