"""Keep running sums of a node's readings, and summarise them in a *profile* for its neighbours.

No row is kept. Each numeric feature, and last the label, is a *column* with running sums over the present
*block* of rows. A block is judged once it is full, and then joins the column's *past*, which slowly fades.

docs/reference/messages.md gives the profile's bytes. The mote's st_sensors.c does the same sums.
"""

import math
from typing import Any

import numpy as np

from streamtree._jit.kernels import hot_kernel, linked_kernel

BLOCK_ROWS = 16  # at least: rows that come together are never parted
# The past counts as at most this many readings. Correlations fade sooner, as they are judged themselves.
_PAST_ROWS = 256
_PAST_LABELLED_ROWS = 48
# Readings are cut off here, so that a mote can add up their squares in 32-bit floats.
_LARGEST_READING = 1e15
# A block has moved away from the past if their means differ by this many standard errors.
_MOVED_ERRORS = 2.5

# The *kinds* of column, each of which can be tested more closely than the one before.
STILL = 0  # most readings equal the one before
REPETITIVE = 1  # many do
SMOOTH = 2  # few do, but each is near the one before
INDEPENDENT = 3  # they are not, but their mean wanders from block to block
STEADY = 4
_STILL_CHANGES = 0.25
LIVELY_CHANGES = 0.75
_SMOOTH_STEP_SPREADS = 0.55
_MOST_STEADY_WANDER = 2.0
_WANDER_BLOCKS = 8
_JUMP_FADING = 0.8  # a block


def record_of(**types: type | str) -> np.dtype:
    """Return the type of an array whose items have these attributes, in a kernel and outside one."""
    return np.dtype((np.record, list(types.items())), align=True)


COLUMN = record_of(
    # The block.
    count=float,
    average=float,
    squares=float,  # of the deviations from the mean
    pairs=float,  # the readings that came with a label
    products=float,  # of their deviations and the labels'
    changes=float,  # the readings that differ from the one before
    root_steps=float,  # the square roots of those differences, which one spike cannot dominate
    # The latest reading, how often in a row it has come, and the longest earlier run.
    latest=float,
    run=float,
    longest_run=float,
    jump=float,  # the largest recent difference between one reading and the next
    # The past.
    past_count=float,
    past_mean=float,
    past_variance=float,
    past_changes=float,  # as a share of the readings
    past_root_step=float,
    past_wander=float,  # the recent mean square of a block's shift from the past, in standard errors
    past_pairs=float,
    past_correlation=float,
    # The weight of the column in the *index*, a sum of the features that should follow the label.
    weight=float,
)
# What holds for all of a node's columns.
BLOCK = record_of(
    rows=int,
    index_rows=float,
    index_squares=float,  # of the index's steps from row to row
    index_score=float,
    past_index_score=float,  # of the block before
    is_judged=bool,  # so the next row begins a new block
    # The rows that have come since the last screening, those of them with a label, and all so far.
    new_rows=int,
    new_labels=int,
    rows_seen=int,
    unlabelled=int,  # above 0 if most rows get no label
    # What the guard has noted.
    is_suspect=bool,  # so the block will not join the past
    is_held=bool,  # it must decide on every row
    has_business=bool,  # it must see the next full block
    has_news=bool,  # from its witnesses, which it has yet to take in
    are_alike=bool,  # its witnesses
)

# One column of a profile. The spread is the upper half of a 32-bit float.
ENTRY = record_of(centre="<f4", spread="<u2", kind="u1", correlation="i1")


@hot_kernel
def add_row(block: Any, columns: np.ndarray, x: np.ndarray, features: np.ndarray, label: float) -> None:
    """Add a row to the block. Its label is NaN if it has none."""
    if block.is_judged:
        _begin_block(block, columns)
    block.rows += 1
    block.rows_seen += 1
    label_deviation = math.nan
    if not math.isnan(label):
        label = _add_reading(columns[-1], label)
        label_deviation = label - columns[-1].average
    index_step = 0.0
    for place in range(len(features)):
        column = columns[place]
        if math.isnan(x[features[place]]):
            continue
        earlier, earlier_mean = column.latest, column.average
        reading = _add_reading(column, x[features[place]])
        if column.count == 1:
            continue
        index_step += column.weight * (reading - earlier)
        if not math.isnan(label):
            column.pairs += 1
            column.products += (reading - earlier_mean) * label_deviation
    if index_step:
        block.index_rows += 1
        block.index_squares += index_step**2


@hot_kernel
def _add_reading(column: Any, reading: float) -> float:
    """Add a reading to a column's sums by Welford's method, and return it as it was added."""
    reading = min(max(reading, -_LARGEST_READING), _LARGEST_READING)
    deviation = reading - column.average
    column.count += 1
    column.average += deviation / column.count
    column.squares += deviation * (reading - column.average)
    if column.run and reading == column.latest:
        column.run += 1
        return reading
    column.changes += 1
    step = abs(reading - column.latest) if column.run else 0.0
    column.root_steps += math.sqrt(step) if column.count > 1 else 0.0  # the block before may be broken
    column.jump = max(column.jump, step)
    column.longest_run = max(column.longest_run, column.run)
    column.latest, column.run = reading, 1.0
    return reading


@hot_kernel
def _begin_block(block: Any, columns: np.ndarray) -> None:
    for column in columns:
        column.past_correlation = correlation(column, columns[-1])
        column.past_pairs = min(column.past_pairs + column.pairs, _PAST_LABELLED_ROWS)
        if block.is_suspect:
            column.longest_run = 0.0  # a fault is no precedent
        elif column.count:
            column.jump *= _JUMP_FADING
            column.past_changes = _joined_mean(column, column.past_changes, column.changes)
            column.past_root_step = _joined_mean(column, column.past_root_step, column.root_steps)
            column.past_wander = _wander(column)
            column.past_mean, column.past_variance = _joined_moments(column)
            column.past_count = min(column.past_count + column.count, _PAST_ROWS)
        column.count = column.average = column.squares = column.pairs = column.products = 0.0
        column.changes = column.root_steps = 0.0
    block.rows = 0
    block.is_judged = False
    block.past_index_score = block.index_score
    block.index_rows = block.index_squares = block.index_score = 0.0


@hot_kernel
def spread(column: Any) -> float:
    """Return the standard deviation of a column's block."""
    return math.sqrt(column.squares / max(column.count - 1, 1))


@hot_kernel
def _joined_mean(column: Any, past_mean: float, block_sum: float) -> float:
    return (past_mean * column.past_count + block_sum) / (column.past_count + column.count)


@hot_kernel
def _wander(column: Any) -> float:
    """Return the `past_wander` with the block's shift taken in. It is about 1 in a steady column."""
    if not (column.count and column.past_variance):
        return column.past_wander
    variance = column.past_variance * (1 / column.count + 1 / column.past_count)
    square = min((column.average - column.past_mean) ** 2 / variance, 100.0)
    return column.past_wander + (square - column.past_wander) / _WANDER_BLOCKS


@hot_kernel
def _kind(column: Any, deviation: float) -> int:
    changes = _joined_mean(column, column.past_changes, column.changes)
    if changes < LIVELY_CHANGES:
        return STILL if changes < _STILL_CHANGES else REPETITIVE
    if _joined_mean(column, column.past_root_step, column.root_steps) ** 2 < _SMOOTH_STEP_SPREADS * deviation:
        return SMOOTH
    return INDEPENDENT if _wander(column) > _MOST_STEADY_WANDER else STEADY


@hot_kernel
def correlation(column: Any, label: Any) -> float:
    """Return a feature's correlation with the label, in the past and the block."""
    spreads = spread(column) * spread(label)
    if not (spreads and column.pairs):
        return column.past_correlation
    latest = min(max(column.products / column.pairs / spreads, -1.0), 1.0)
    share = column.pairs / (column.pairs + column.past_pairs)
    return column.past_correlation + share * (latest - column.past_correlation)


@hot_kernel
def _joined_moments(column: Any) -> tuple[float, float]:
    """Return the mean and the variance of a column's past and block together."""
    share = column.count / (column.count + column.past_count)
    shift = column.average - column.past_mean
    variance = (1 - share) * (column.past_variance + share * shift**2) + share * spread(column) ** 2
    return column.past_mean + share * shift, variance


@linked_kernel
def describe(columns: np.ndarray, profile: np.ndarray) -> None:
    """Fill in a profile, which has an `ENTRY` for each column. One without readings gets a centre of NaN."""
    for place in range(len(columns)):
        column, entry = columns[place], profile[place]
        if not column.count + column.past_count:
            entry.centre = math.nan
            continue
        mean, variance = _joined_moments(column)
        # The past makes the centre more precise, unless the readings have moved on.
        shift = column.average - column.past_mean
        has_moved = shift**2 * column.count > _MOVED_ERRORS**2 * column.past_variance
        entry.centre = column.average if has_moved else mean
        entry.spread = np.float32(math.sqrt(variance)).view(np.uint32) >> 16
        entry.kind = _kind(column, math.sqrt(variance))
        entry.correlation = int(127 * correlation(column, columns[-1]))
