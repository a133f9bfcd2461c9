"""Runs the simulator's nodes as processes on real sockets. docs/reference/live.md describes the commands.

- `fleet` reads and writes what a deployment declares.
- `links` carries messages between neighbours.
- `rows` turns lines of input into rows to predict and learn, and writes the predictions.
- `node` joins those into one process, and saves its state.
- `survey` asks all nodes for their status.
- `rehearsal` starts a whole fleet of such processes on one machine.
"""
