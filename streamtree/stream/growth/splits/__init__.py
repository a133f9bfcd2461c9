"""Deciding whether a leaf splits, and how. Nothing here edits a tree.

`split_search` finds each feature's best split, or `variance_search` in regression. `split_rule` applies the
Hoeffding bound to their gains. `splitting` then prepares the two children.
"""
