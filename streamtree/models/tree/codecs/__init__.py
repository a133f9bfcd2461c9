"""A tree's counts and predictors as bytes, and back.

`count_codec` writes whole summaries and `change_codec` their rounded changes, both on a `tape` of bits, with
`sums_codec` for the linear sums. `predictor_codec` writes what a leaf predicts by, with `linear_codec` for
its linear model. `regression` has the same for a tree that predicts a number.
"""
