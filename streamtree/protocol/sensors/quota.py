"""The *quota*, which bounds a node's influence whether or not its fault is found.

In a period, a node may put in only a few times as many rows as its witnesses have. What it does not use adds
up for a while, so rows may come in bursts.
"""

import math
from collections.abc import Sequence
from typing import Any

from streamtree._jit.kernels import inline_kernel
from streamtree.protocol.sensors.profiles import record_of

# The quota is this many times the witnesses' median rows, or the least usual rows if those are more.
_FACTOR = 8
_LEAST_USUAL_ROWS = 16
# Where nodes are alike and have rows enough, a busy one has little to add.
_ALIKE_FACTOR = 2
_SAVED_PERIODS = 16

QUOTA = record_of(
    rows=float,  # a period; 0 for no limit
    credit_rows=float,
    credited_at=int,  # a period
    own_rows=float,  # the recent mean, over the periods in which the node had any
)


def quota_rows(witnesses_rows: Sequence[int], are_alike: bool) -> int:
    """Return the quota for a period, given the rows that each witness has in one."""
    usual_rows = sorted(witnesses_rows)[len(witnesses_rows) // 2]
    if are_alike and usual_rows >= _LEAST_USUAL_ROWS:
        return _ALIKE_FACTOR * usual_rows
    return _FACTOR * max(usual_rows, _LEAST_USUAL_ROWS)


@inline_kernel
def credit(quota: Any, period: int) -> float:
    """Add what the node has earned since the last call, and return how many rows it may put in."""
    if not quota.rows:
        return math.inf
    earned = quota.rows * max(period + 1 - quota.credited_at, 0)
    quota.credited_at = period + 1
    quota.credit_rows = min(max(quota.credit_rows, 0.0) + earned, quota.rows * _SAVED_PERIODS)
    return quota.credit_rows
