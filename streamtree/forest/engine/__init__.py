"""The compiled engine that grows and applies batches of trees. It knows no estimator and no table.

`training.Training` is the way in, and `trees.Trees` comes out. A forest passes through these modules:

1. `bins` turns each value into one byte, with `sharp_edges` where the class changes inside a bin.
2. `bagging` draws each tree's rows.
3. `depth_first` grows a tree, node by node, in the arrays of a `workspace`.
4. `split_search` draws a node's features, `histograms` counts its rows in each (with `sparse` for those
   that are mostly zero), and `cuts` finds the best cut of one histogram.
5. `routing` sends rows down the grown trees, and `importances` measures their splits.
6. `pruning` cuts them back, if their leaves are limited.

Kernels cast indices to `np.uint64` throughout, which spares them Numba's test for a negative index.
"""
