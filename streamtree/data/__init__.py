"""Reading files, and built-in streams."""
