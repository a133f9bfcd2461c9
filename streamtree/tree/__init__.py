"""Primitives that every tree shares: criteria, flat nodes and routing, and the frozen form."""
