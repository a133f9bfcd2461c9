"""The cascade (Zhou and Feng's gcForest): layers of forests, each fed by the layer before.

A layer sees the features, and the class vectors that the previous layer gave each row. `training` adds one
`layer` after another, and tracks the `standing` of the training rows. `screening` lets easy rows leave early.
`model` is the fitted cascade, and `classifier` is its scikit-learn estimator.
"""
