"""How much of a score is owed to the stretch of time that the rows happen to cover.

Neighbouring periods are alike, so whole blocks of them are resampled, and never single rows. Every
protocol gets the same draws, so the luck that two share drops out of the gap between them.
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
    """The two columns of counts whose ratio is a measure."""

    total: str
    rows: str


RATES = {
    "accuracy": Rate("correct", "rows"),
    "global_accuracy": Rate("sample_correct", "sample_rows"),
    "mae": Rate("absolute_error", "rows"),
    "global_mae": Rate("sample_absolute_error", "sample_rows"),
}


def block_counts(periods: pa.Table, protocol: str, measure: str) -> np.ndarray | None:
    """A measure's two counts by blocks of periods, or None if too few blocks have rows.

    The blocks hold equally many of the periods that have rows, and are the same for all protocols.
    """
    busy = np.unique(periods.filter(pc.field("rows") > 0)["period"].to_numpy())
    if len(busy) < _LEAST_BLOCKS:
        return None
    starts = [block[0] for block in np.array_split(busy, min(len(busy), _MOST_BLOCKS))]
    own = periods.filter(pc.field("protocol") == protocol)
    totals, rows = (np.add.reduceat(own[name].to_numpy(), starts) for name in RATES[measure])
    return np.array([totals, rows]) if np.count_nonzero(rows) >= _LEAST_BLOCKS else None


def resampled(counts: np.ndarray) -> np.ndarray:
    """The measure in each draw of the blocks. It is NaN in one that has no rows."""
    totals, rows = counts @ _times_drawn(counts.shape[1])
    return totals / np.where(rows > 0, rows, np.nan)


def half_width(draws: np.ndarray, n_blocks: int) -> float:
    """Of the interval around a measure, or around a gap, that has these values in the draws."""
    # The bootstrap's spread runs low with few blocks, just as a plain standard deviation does.
    standard_error = np.nanstd(draws) * np.sqrt(n_blocks / (n_blocks - 1))
    return float(stdtrit(n_blocks - 1, (1 + CONFIDENCE) / 2) * standard_error)


def noise_between(periods: pa.Table, one: str, other: str, measure: str) -> float | None:
    """Half the width of the interval around the gap between two protocols, or None if there is none."""
    ours = block_counts(periods, one, measure)
    theirs = block_counts(periods, other, measure)
    if ours is None or theirs is None:
        return None
    return half_width(resampled(ours) - resampled(theirs), ours.shape[1])


@cache
def _times_drawn(n_blocks: int) -> np.ndarray:
    """Blocks by draws."""
    return np.random.default_rng(0).multinomial(n_blocks, np.full(n_blocks, 1 / n_blocks), _DRAWS).T
