"""Graphs, measured links and weights, from the files in which users keep them."""
