"""The model file format."""

from streamtree.store.archive import load, save

__all__ = ["load", "save"]
