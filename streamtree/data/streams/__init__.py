"""The built-in streams, and their concept drift."""
