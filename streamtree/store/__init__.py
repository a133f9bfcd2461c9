"""Model files: `save` and `load`. docs/reference/model-files.md gives the format.

`archive` reads and writes the ZIP container, `values` converts a model's state to and from JSON, and `kinds`
lists the classes that a file may hold.
"""

from streamtree.store.archive import load, save
from streamtree.store.kinds import can_save

__all__ = ["can_save", "load", "save"]
