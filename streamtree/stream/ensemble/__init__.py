"""Forests of Hoeffding trees.

A row passes from an estimator (`classifier`, `regressor`) to `encoded`, which turns names into codes, and on
to `forest`. That gives it to each tree at a weight from `bagging`, and joins their opinions by `votes`.
"""
