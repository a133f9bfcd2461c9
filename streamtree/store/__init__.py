"""Model files: `save` and `load`. docs/reference/model-files.md gives the format.

`archive` is the container, `values` turns a model's state into JSON, and `kinds` lists the models.
"""

from streamtree.store.archive import load, save

__all__ = ["load", "save"]
