"""Columns that a program adds to the tables that it writes, and that hold no readings."""

from collections.abc import Hashable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree.data.io.blocks import Block, is_text
from streamtree.data.io.values.text import matches

UNNAMED_FIRST = "column 1"
_INFLUXDB = [UNNAMED_FIRST, "result", "table"]
_LEAST_SHUFFLED_ROWS = 20


def bookkeeping_columns(block: Block) -> list[Hashable]:
    """Return the first columns of an InfluxDB export, or the unnamed row numbers that pandas and R write.

    As a feature, a row's number would give away the label of a file that is sorted by it.
    """
    names = list(block.columns)
    if names[:3] == _INFLUXDB:
        return names[:3]
    if names[:1] != [UNNAMED_FIRST] or len(block) < 2 or not is_text(cells := block.columns[UNNAMED_FIRST]):
        return []
    if not matches(cells, r"^\s*\d{1,7}\s*$").all():
        return []
    numbers = pc.utf8_trim_whitespace(cells).cast(pa.int64()).to_numpy()
    is_shuffled = _LEAST_SHUFFLED_ROWS <= len(numbers) == len(np.unique(numbers))
    return names[:1] if is_shuffled or (np.diff(numbers) == 1).all() else []
