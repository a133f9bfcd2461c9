"""How replicas hold their trees, so that memory follows the rows and equal work is done once.

| module        | holds                                                                                   |
| ------------- | --------------------------------------------------------------------------------------- |
| `pool`        | the arrays in which all leaves lie, the shared ones and each replica's own              |
| `lineage`     | the versions of the tree, and the transitions from one to another                       |
| `own_leaves`  | one replica: its version, and its copies of the leaves for which it has had rows        |
| `together`    | the rows of many replicas in one compiled pass                                          |

A node on a real machine has a pool and a lineage to itself. Simulated nodes share them, and that tells none
of them anything: a replica reaches a version only by the bytes that it was itself given.
"""
