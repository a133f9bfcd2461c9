"""A block bootstrap: how much a score depends on the stretch of time that the rows happen to cover.

The periods that have rows are cut into up to 20 consecutive blocks. The blocks are drawn with replacement
2,000 times, and the score is computed from each draw's counts. The spread of those scores gives a t interval.
Whole blocks are drawn, and never single rows, because neighbouring rows are correlated. Every protocol gets
the same draws, so luck that two protocols share cancels out of the gap between them.

The models are not trained again. The interval is too narrow if the data has spells longer than a block, and
wide while a model is still improving.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import stdtrit

CONFIDENCE = 0.95
_MOST_BLOCKS = 20
_LEAST_BLOCKS = 5
_DRAWS = 2000


class Rate(NamedTuple):
    """The two columns of counts whose ratio is a score."""

    total: str
    rows: str


RATES = {
    "accuracy": Rate("correct", "rows"),
    "global_accuracy": Rate("sample_correct", "sample_rows"),
    "mae": Rate("absolute_error", "rows"),
    "global_mae": Rate("sample_absolute_error", "sample_rows"),
    "shared_accuracy": Rate("shared_correct", "rows"),
    "shared_mae": Rate("shared_absolute_error", "rows"),
    "cost": Rate("total_cost", "rows"),
    "global_cost": Rate("sample_cost", "sample_rows"),
}


def block_counts(periods: pa.Table, protocol: str, measure: str) -> np.ndarray | None:
    """Return a score's two counts for each block of periods, or None if too few blocks have rows.

    Each block holds equally many of the periods that have rows.
    """
    busy = np.unique(periods.filter(pc.field("rows") > 0)["period"].to_numpy())
    if len(busy) < _LEAST_BLOCKS:
        return None
    starts = [block[0] for block in np.array_split(busy, min(len(busy), _MOST_BLOCKS))]
    own = periods.filter(pc.field("protocol") == protocol)
    totals, rows = (np.add.reduceat(own[name].to_numpy(), starts) for name in RATES[measure])
    return np.array([totals, rows]) if np.count_nonzero(rows) >= _LEAST_BLOCKS else None


def resampled(counts: np.ndarray) -> np.ndarray:
    """Return the score in each bootstrap draw of the blocks, or NaN for a draw without rows."""
    totals, rows = counts @ _times_drawn(counts.shape[1])
    return totals / np.where(rows > 0, rows, np.nan)


def half_width(draws: np.ndarray, n_blocks: int) -> float:
    """Return half the width of the confidence interval of a score or a gap, given its bootstrap draws."""
    # Bessel's correction, since the bootstrap underestimates the spread of few blocks.
    standard_error = np.nanstd(draws) * np.sqrt(n_blocks / (n_blocks - 1))
    return float(stdtrit(n_blocks - 1, (1 + CONFIDENCE) / 2) * standard_error)


def noise_between(periods: pa.Table, one: str, other: str, measure: str) -> float | None:
    """Return half the width of the interval of two protocols' gap, or None if there are too few blocks."""
    if measure not in RATES:  # a ranking, which is no sum over periods
        return None
    ours = block_counts(periods, one, measure)
    theirs = block_counts(periods, other, measure)
    if ours is None or theirs is None:
        return None
    return half_width(resampled(ours) - resampled(theirs), ours.shape[1])


@cache
def _times_drawn(n_blocks: int) -> np.ndarray:
    """Return how often each draw picks each block, as blocks by draws."""
    return np.random.default_rng(0).multinomial(n_blocks, np.full(n_blocks, 1 / n_blocks), _DRAWS).T
