"""The simulator's nodes, on real sockets. docs/reference/live.md describes the commands and formats.

`fleet` is what a deployment declares, `links` carries messages, `rows` brings rows in and predictions out,
`node` joins those into a process, and `rehearsal` starts a whole fleet of such processes on one machine.
"""
