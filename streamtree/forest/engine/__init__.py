"""The compiled engine that grows trees and predicts with them. It works on plain matrices of float32.

`training.Training` grows a forest, and returns it as `trees.Trees`. The work passes through these modules:

1. `bins` turns each value into one byte. `sharp_edges` moves bin edges to where the class changes abruptly.
2. `growth` grows each tree from histograms of those bytes.
3. `pruning` cuts the trees back, if the number of leaves is limited.
4. `routing` sends rows down the trees, and `importances` measures what their splits gain.

Kernels cast indices to `np.uint64` throughout, which spares them Numba's test for a negative index.
"""
