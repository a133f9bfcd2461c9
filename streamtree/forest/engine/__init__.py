"""The compiled engine that grows and applies batches of trees. It knows no estimator and no table.

`training.Training` is the way in, and `trees.Trees` comes out. A forest passes through these modules:

1. `bins` turns each value into one byte, with `sharp_edges` where the class changes inside a bin.
2. `growth` grows each tree on those bytes.
3. `pruning` cuts the trees back, if their leaves are limited.
4. `routing` sends rows down them, and `importances` measures their splits.

Kernels cast indices to `np.uint64` throughout, which spares them Numba's test for a negative index.
"""
