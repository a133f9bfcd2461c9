"""Keeping a broken sensor's rows out of the shared model.

`guard` decides which of a node's rows may enter the model, by the statistics and the tests in `profiles`.
`guarded` joins a guard to a node.
"""
