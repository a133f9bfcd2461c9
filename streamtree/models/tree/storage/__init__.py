"""How replicas hold their trees, so that memory grows with the rows and no work is done twice.

| module       | holds                                                                            |
| ------------ | -------------------------------------------------------------------------------- |
| `pool`       | the arrays in which all leaves lie, both the shared ones and each replica's own  |
| `lineage`    | the versions of the tree, and the transitions from one to another                |
| `own_leaves` | one replica: its version, and its copies of the leaves for which it has had rows |
| `together`   | one compiled pass over the rows of many replicas                                 |
| `lone`       | the whole tree of a replica that learns without the network                      |

A live node has a pool and a lineage to itself. Simulated nodes share them, but learn nothing from that: a
replica reaches a version only through the bytes that it has itself received.
"""
