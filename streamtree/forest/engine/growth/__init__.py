"""The kernels that grow one tree on binned rows. `engine.training` calls them.

1. `bagging` draws the tree's rows.
2. `depth_first` grows it, node by node, in the arrays of a `workspace`.
3. `split_search` draws a node's features, `histograms` counts its rows in each (with `sparse` for those
   that are mostly zero), and `cuts` finds the best cut of one histogram.
"""
