"""The built-in protocols: one file for each, with its own messages."""
