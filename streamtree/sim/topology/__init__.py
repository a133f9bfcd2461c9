"""The network's graph, and the weights by which neighbours average their values.

`graph.build_topology` is the entry point. It takes a named graph from `shapes`, or the user's own from
`files`, and returns a `Topology` whose nodes are in the one order that `names` defines. `weights` then builds
or checks the mixing matrix for consensus, and `spectrum` measures how fast that matrix mixes.
"""
