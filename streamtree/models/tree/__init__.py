"""One Hoeffding tree as a shared model. Its parts are its leaves.

All replicas have the same splits, and each counts its own node's rows in the leaves. When a leaf has had
enough rows over the network, its histograms are collected, and the deciding node applies the usual Hoeffding
test to their sum. The split, or else a fresher predictor for the leaf, goes back to all nodes in an update.

| module                 | job                                                             |
| ---------------------- | --------------------------------------------------------------- |
| `model`, `blueprint`   | the replica, and what all replicas derive from the settings     |
| `keyed`, `changes`     | one version of the tree, and the changes that lead to the next  |
| `decider`, `decisions` | checking leaves for splits, and judging drift                   |
| `schedule`, `alarm`    | when to collect which leaves                                    |
| `room`                 | keeping within the memory of motes                              |
| `trunk`, `totals`      | the linear model of all rows; turning an average into totals    |
| `validation`           | checking received updates and snapshots                         |
| `codecs`, `storage`    | summaries and predictors as bytes; the replicas' leaves in RAM  |
"""
