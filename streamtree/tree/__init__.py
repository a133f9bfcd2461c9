"""Primitives that every tree shares: criteria, histograms, flat nodes, routing and drawing."""
