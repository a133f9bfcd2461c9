"""Finding a broken sensor, and keeping its rows out of the shared model.

Start with `guard`, which decides for one node, and which `guarded` joins to a node. It rests on the others:

- `profiles`: the running sums over a node's own readings, and the profile that it makes of them
- `witnesses`: the profiles that it has heard, and `usual`: what follows from those
- `checks`: the tests of its own readings against that
- `quota`: the bound on its rows
- `screen`: the routine part of all this, compiled, for many nodes at once
- `together`: the guards of a simulated network, which share those calls
"""
