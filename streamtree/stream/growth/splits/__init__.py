"""Deciding whether a leaf splits, and how. Nothing here edits a tree.

`split_search` finds each feature's best split, or `variance_search` in regression. `split_rule` says whether
the leaf has enough rows to take the best of them. `splitting` then prepares the two children.
"""
