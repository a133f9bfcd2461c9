"""Keeping a broken sensor's rows out of the shared model.

`guard` decides which of a node's rows may enter the model. `profiles` has the statistics and the tests.
"""
