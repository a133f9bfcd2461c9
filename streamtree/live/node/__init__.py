"""One node as a process.

`service` is its event loop. `wiring` opens its input and output, and `row_flow` moves rows between them.
`memory` holds what it has learned, in a `host` that drives the protocol's node. Its `folder` has the
`state_file` and the `journal`, and `changes` says which edits of the fleet a state outlasts. `health` scores
the node, and `metrics` serves its status to Prometheus.
"""
