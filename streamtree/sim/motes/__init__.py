"""Run the C node, as `export --to mote` writes it, in place of simulated Python nodes.

- `build` compiles sources with the machine's compiler, and keeps the result in a cache.
- `library` gathers the node's sources, with `host.c`, and declares their functions to ctypes.
- `node` wraps one C node as a `Node`, and `processor` estimates the energy of its work.
"""
