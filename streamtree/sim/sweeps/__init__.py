"""Simulate a scenario over a grid of settings and seeds.

A *point* is one value for each swept key, and a *run* is one simulation: a point with a seed. `grid` lists
the runs, `executors` hands them to `worker`s, `journal` stores each as it ends, and `intervals` makes the
tables. `run.sweep` takes those steps in turn.
"""
