"""A scenario run over a grid of settings and seeds."""
