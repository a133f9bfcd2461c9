"""The guards' routine work, done for any number of nodes in one call.

Nearly always a node's rows look usual and are within its quota. Only otherwise need its `Guard` decide.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from streamtree._jit.kernels import lean_kernel
from streamtree.protocol.sensors.checks import is_wild, score_block
from streamtree.protocol.sensors.profiles import BLOCK, BLOCK_ROWS, COLUMN, ENTRY, add_row, describe
from streamtree.protocol.sensors.quota import QUOTA, credit
from streamtree.protocol.sensors.usual import USUAL, find_usual

# What `screen` finds at a node: nothing for its guard to do, or else a block that is still open, one that is
# open and already far too large, or a full one.
ROUTINE, OPEN, WILD, FULL = range(4)
_MOST_UNLABELLED = 64  # so that the balance soon follows a change


class Sums(NamedTuple):
    """Some guards' numbers, with a row for each guard."""

    blocks: np.ndarray
    columns: np.ndarray
    usual: np.ndarray
    quotas: np.ndarray

    @classmethod
    def blank(cls, n_columns: int) -> Self:
        """Return one new guard's."""
        shape = 1, n_columns
        return cls(np.zeros(1, BLOCK), np.zeros(shape, COLUMN), np.zeros(shape, USUAL), np.zeros(1, QUOTA))

    def add(self, owners: np.ndarray, X: np.ndarray, y: np.ndarray, features: np.ndarray) -> None:
        """Add each row's numeric `features` to its owner's block. `y` is empty if they have no labels."""
        _add_rows(self.blocks, self.columns, owners, np.ascontiguousarray(X), y.astype(np.float64), features)


@lean_kernel
def _add_rows(
    blocks: np.ndarray,
    columns: np.ndarray,
    owners: np.ndarray,
    X: np.ndarray,
    y: np.ndarray,
    features: np.ndarray,
) -> None:
    """Rows without a label are left out while most get one, as each then comes a second time with it."""
    for row in range(len(X)):
        block = blocks[owners[row]]
        unlabelled = block.unlabelled + (-2 if len(y) else 1)
        block.unlabelled = min(max(unlabelled, -_MOST_UNLABELLED), _MOST_UNLABELLED)
        if len(y) or unlabelled > 0:
            add_row(block, columns[owners[row]], X[row], features, y[row] if len(y) else math.nan)
            block.new_rows += 1
            block.new_labels += len(y) > 0


@lean_kernel
def screen(
    blocks: np.ndarray,
    columns: np.ndarray,
    usual: np.ndarray,
    quotas: np.ndarray,
    nodes: np.ndarray,
    period: int,
    has_classes: bool,
    findings: np.ndarray,
) -> None:
    """Let in the new rows of those `nodes` at which all is routine. A node may be listed more than once."""
    for place, node in enumerate(nodes):
        block, quota = blocks[node], quotas[node]
        findings[place] = ROUTINE
        n_rows, n_labels = block.new_rows, block.new_labels
        if not n_rows:
            continue
        block.new_rows = block.new_labels = 0
        quota.own_rows += (n_rows - quota.own_rows) / (4 if quota.own_rows else 1)
        is_routine = not block.is_held and credit(quota, period) >= n_labels
        if block.rows >= BLOCK_ROWS:
            if is_routine and not block.has_business:
                block.is_judged = score_block(block, columns[node], usual[node], has_classes) < 1
            findings[place] = ROUTINE if block.is_judged else FULL
        elif is_wild(columns[node], usual[node], has_classes):
            findings[place] = WILD
        elif not is_routine:
            findings[place] = OPEN
        if findings[place] == ROUTINE:
            quota.credit_rows -= n_labels


def warm_up() -> None:
    """Compile or load all the kernels that a guard calls."""
    sums, one = Sums.blank(1), np.zeros(1, np.int64)
    sums.add(one, np.zeros((1, 1)), one, one[:0])
    screen(*sums, one, 0, False, one.copy())
    describe(sums.columns[0], np.zeros(1, ENTRY))
    find_usual(
        np.frombuffer(bytes(ENTRY.itemsize), ENTRY).reshape(1, 1), 0, 1, sums.usual[0], sums.columns[0]
    )
    is_wild(sums.columns[0], sums.usual[0], False)
    score_block(sums.blocks[0], sums.columns[0], sums.usual[0], False)
