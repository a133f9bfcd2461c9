"""Finding unusual rows without labels.

`detector` is the river estimator. It keeps a `profile` of each node, whose rows go through `kernels`, where
the method is described.
"""
