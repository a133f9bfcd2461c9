"""The model file format."""
