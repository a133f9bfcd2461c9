"""Whether a leaf splits, and how. Nothing here edits a tree.

`split_rule` says when, `split_search` finds where (or `variance_search`, for a number), and `splitting`
prepares the children.
"""
