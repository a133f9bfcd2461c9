"""Runs a whole fleet as processes on loopback, and compares its scores with the simulator's.

The rows are dealt, and their labels delayed, as in the simulator. `script` writes them as lines, `stage`
appends those to a file for each node as real time passes, and `scores` reads the predictions back.
"""
