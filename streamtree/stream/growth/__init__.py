"""How a Hoeffding tree grows.

`learner` has the loop over rows; start there. For each row it calls:

- `prediction`, to predict the row at its leaf;
- `leaf_learning`, to add the row to that leaf;
- `trials`, in an adaptive tree, to watch for drift along the row's path;
- `upkeep`, when a leaf is due to be refitted or checked for a split.

`splits` decides when and where a leaf splits. `shape` and `tree` hold the tree and make the edits, and
`pruning` undoes splits when memory runs short. `passes` has the arguments that these kernels share.
"""
