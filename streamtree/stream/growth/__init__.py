"""How a Hoeffding tree grows: the pass over rows, the split rule, and the edits to its shape."""
