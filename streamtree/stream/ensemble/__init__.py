"""Forests of Hoeffding trees.

An estimator (`classifier` or `regressor`) has each row encoded once, and passes it to `forest`. That gives
the row to every tree, with a random weight from `bagging`. Then `votes` combines the trees' predictions.
"""
