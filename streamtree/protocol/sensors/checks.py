"""The tests that compare a node's block of readings with what its witnesses find usual.

A test's *score* is what it has measured over its limit, so a score above 1 is a fault. A score of just 1
keeps the block out, and names nothing. There are two grades:

- *Coarse* tests always apply. They find a column that is stuck, of another order of magnitude, or far
  outside all that the witnesses read.
- *Fine* tests apply only if the witnesses are alike, so that a smaller difference means something. They find
  noise, an offset, a drift, and labels that do not go with the features.

A sensor's fault moves the readings and leaves the labels where they were. A node whose labels differ too is
probably in a different place, such as a desert, and its limits are wider.

The limits were set by trial on made-up streams and on real ones, among them the benchmarks' healthy tasks.
"""

import math
from typing import Any

import numpy as np

from streamtree._jit.kernels import hot_kernel, linked_kernel
from streamtree.protocol.sensors.profiles import (
    BLOCK_ROWS,
    INDEPENDENT,
    LIVELY_CHANGES,
    SMOOTH,
    STEADY,
    STILL,
    correlation,
    spread,
)
from streamtree.protocol.sensors.usual import ENOUGH_WITNESSES, LEAST_WITNESSES

# The symptoms.
UNUSUAL, STUCK, DRIFTED, MISLABELLED = range(4)
# A score above this is no fault yet, but chance seldom reaches it.
DOUBTFUL_SCORE = 0.45

# With fewer readings than this in a block, only their magnitude is tested.
_FEW_ROWS = BLOCK_ROWS // 2
# Coarse limits: the factors by which a magnitude is wrong, an offset, and a run of equal readings.
_TOO_LARGE = 60.0
_TOO_SMALL = 200.0
_FAR_RANGES = 5.0  # the witnesses'
_FAR_SPREADS = 3.0  # the block's own, which are added to those
_FAR_MAGNITUDES = 3.0
_STUCK_ROWS = 32
_STUCK_RUNS = 12  # times the column's longest earlier run
# Fine limits, in the witnesses' spreads.
_OFFSET_SPREADS = 3.0
_LABEL_OFFSET_SPREADS = 1.5
_INDEX_SPREADS = 0.8
_NOISE_SPREADS = 3.0
_CALM_SPREADS = 1 / 8
_LOST_CORRELATION = 0.65  # a share of the usual one
# The squared correlations with the label must add up to this, for the features to say where it should be.
_LEAST_STRENGTH = 0.2
_FIRST_LABEL_WEIGHT = 0.7  # the first profiles' correlations are rough, and can do no more than raise doubt
_CHANCE_VARIANCE = 2.0  # one block's index can vary this many times too much by chance
# A fine difference must also be beyond chance, and beyond the witnesses' own disagreement.
_STANDARD_ERRORS = 4.5
_DISAGREEMENTS = 5.0
# Sound sensors differ by this share of a reading.
_TOLERANCE = 0.005
# Beyond these shifts, in the witnesses' ranges, a node is in a different place, or sees something rare.
_OTHER_LABELS = 0.6
_LONG_OTHER_LABELS = 0.35
_OTHER_FEATURES = 1.25
_RARE_SHIFT = 3.0
_CALM_LABELS = 0.6  # labels differ too if their spread is below this share of the usual one
_LENIENCE = 4.0
# What the other columns say of a node's setting, when one column is tested.
_SAME, _UNKNOWN, _ELSEWHERE, _RARE = range(4)


@linked_kernel
def is_wild(columns: np.ndarray, usual: np.ndarray, has_classes: bool) -> bool:
    """Return whether some column is far too large. This alone is tested before a block is full."""
    for place in range(len(columns) - has_classes):
        if 0 < 2 * _TOO_LARGE * usual[place].magnitude < _magnitude(columns[place], usual[place]):
            return True
    return False


@linked_kernel
def score_block(block: Any, columns: np.ndarray, usual: np.ndarray, has_classes: bool) -> float:
    """Give each column its score and its symptom, and return the highest score."""
    labels, usual_labels = columns[-1], usual[-1]
    n_features = len(columns) - 1
    label_shift = _shift(labels, usual_labels)
    feature_shift = 0.0
    has_phases = False
    for place in range(n_features):
        feature_shift = max(feature_shift, abs(_shift(columns[place], usual[place])))
        has_phases |= usual_labels.kind == STILL and STILL < usual[place].kind <= SMOOTH

    # No chance in one block may clear a suspect, so then only its past can show that it is elsewhere.
    may_differ = not block.is_suspect
    are_calm = labels.count >= _FEW_ROWS and spread(labels) < _CALM_LABELS * usual_labels.spread
    labels_differ = may_differ and (are_calm or abs(label_shift) > _OTHER_LABELS)
    labels_differ |= _have_long_differed(labels, usual_labels)
    features_differ = may_differ and feature_shift > _OTHER_FEATURES
    # If labels and readings change in phases, like postures, another label may explain any readings.
    rare_shift = _OTHER_LABELS if has_phases else _RARE_SHIFT
    setting = _ELSEWHERE if labels_differ else _SAME if labels.count >= _FEW_ROWS else _UNKNOWN
    setting = _RARE if may_differ and abs(label_shift) > rare_shift else setting
    label_setting = _RARE if feature_shift > _RARE_SHIFT else _ELSEWHERE if features_differ else _SAME
    may_stick = block.are_alike or not _is_at_rest(columns, usual)

    for found in usual:
        found.score, found.symptom = 0.0, UNUSUAL
    for place in range(n_features):
        _score_column(columns[place], usual[place], block.are_alike, _OFFSET_SPREADS, setting, may_stick)
    if not has_classes:
        _score_column(labels, usual_labels, block.are_alike, _LABEL_OFFSET_SPREADS, label_setting, may_stick)
    if block.are_alike and setting == _SAME:
        _score_index(block, columns, usual, label_shift)
    if block.are_alike and labels.count:
        score = _label_score(block, columns, usual)
        if features_differ or (may_differ and are_calm):  # calm labels have no correlation to lose
            score /= _LENIENCE
        if usual_labels.score < min(score, 1.0):
            usual_labels.score, usual_labels.symptom = score, MISLABELLED
    highest = 0.0
    for found in usual:
        highest = max(highest, found.score)
    return highest


@hot_kernel
def _typical_step(column: Any) -> float:
    """Return the typical difference between readings. It is about their spread if they are independent."""
    return (column.root_steps / max(column.count, 1)) ** 2


@hot_kernel
def _magnitude(column: Any, usual: Any) -> float:
    """Return how far from zero a block reaches. A spike counts for less where the witnesses have them too."""
    if usual.kind <= SMOOTH and usual.spread > abs(usual.centre):
        return max(abs(column.average) - spread(column), 2 * _typical_step(column))
    return abs(column.average) + spread(column)


@hot_kernel
def _shift(column: Any, usual: Any) -> float:
    """Return how far a block's mean is above the usual centre, in the witnesses' ranges, or 0 if unknown."""
    if column.count < _FEW_ROWS or usual.witnesses < LEAST_WITNESSES:
        return 0.0
    return (column.average - usual.centre) / max(usual.range, 1e-20)


@hot_kernel
def _have_long_differed(labels: Any, usual: Any) -> bool:
    """Return whether the node's past labels have another mean than the witnesses', or vary much less."""
    if labels.past_count < BLOCK_ROWS or usual.witnesses < LEAST_WITNESSES:
        return False
    limit = (_LONG_OTHER_LABELS + 1 / math.sqrt(labels.past_count)) * usual.range
    are_calm = math.sqrt(labels.past_variance) < _CALM_LABELS * usual.spread
    return are_calm or abs(labels.past_mean - usual.centre) > limit


@hot_kernel
def _is_at_rest(columns: np.ndarray, usual: np.ndarray) -> bool:
    """Return whether what the node measures has stopped, like a river that is dry.

    Then one feature stays at zero, another still moves, and no label says otherwise.
    """
    is_zero = moves = False
    for place in range(len(columns) - 1):
        if usual[place].kind >= SMOOTH:
            is_zero |= columns[place].run >= BLOCK_ROWS and columns[place].latest == 0
            moves |= columns[place].run < BLOCK_ROWS
    return is_zero and moves and (columns[-1].run >= BLOCK_ROWS or not columns[-1].count)


@hot_kernel
def _score_column(
    column: Any, usual: Any, are_alike: bool, offset_spreads: float, setting: int, may_stick: bool
) -> None:
    """Apply the tests that look at one column alone."""
    if not (column.count and usual.magnitude):
        return
    usual.score = _magnitude(column, usual) / usual.magnitude / _TOO_LARGE
    if usual.witnesses < LEAST_WITNESSES:
        usual.score /= 2
    if column.count < _FEW_ROWS or usual.kind == STILL:
        return
    is_fine = are_alike and usual.kind >= INDEPENDENT
    is_lively = column.changes >= LIVELY_CHANGES * column.count and column.squares > 0
    offset = abs(column.average - usual.centre)
    tolerance = _TOLERANCE * abs(usual.centre)

    if usual.kind >= SMOOTH and is_lively and column.longest_run <= BLOCK_ROWS / 4:
        too_small = usual.least_magnitude / (abs(column.average) + spread(column)) / _TOO_SMALL
        usual.score = max(usual.score, too_small)
    if setting != _RARE:
        # Where nodes differ, a desert is far out too. So it must have jumped, or be several times larger.
        is_plain = (is_fine and setting != _ELSEWHERE) or offset >= _FAR_MAGNITUDES * usual.magnitude
        limit = max(_FAR_RANGES * usual.range + _FAR_SPREADS * spread(column), tolerance)
        jumped = 1.5 * min(column.jump, abs(column.average - column.past_mean))
        usual.score = max(usual.score, (offset if is_plain else min(offset, jumped)) / limit)
    if is_fine:
        noise = _typical_step(column) / max(_NOISE_SPREADS * usual.range, tolerance)
        usual.score = max(usual.score, noise**2)
    if is_fine and usual.kind == STEADY:
        chance = _STANDARD_ERRORS * spread(column) / math.sqrt(column.count)
        limit = max(offset_spreads * usual.spread, _DISAGREEMENTS * usual.disagreement, chance, tolerance)
        usual.score = max(usual.score, offset / limit / (1.0 if setting == _SAME else _LENIENCE))
        if is_lively and usual.spread > tolerance and setting == _SAME:
            usual.score = max(usual.score, _CALM_SPREADS * usual.spread / spread(column))
    stuck_rows = max(BLOCK_ROWS if is_fine else _STUCK_ROWS, _STUCK_RUNS * column.longest_run)
    if may_stick and usual.kind >= SMOOTH and column.run >= stuck_rows:
        usual.score, usual.symptom = 2.0, STUCK


@hot_kernel
def _score_index(block: Any, columns: np.ndarray, usual: np.ndarray, label_shift: float) -> None:
    """Score small offsets that should have moved the labels and have not, and blame those that add most.

    The offsets add up in the index as they would in a model, so this finds a drift early.
    """
    total = strength = highest = lowest = 0.0
    for place in range(len(columns) - 1):
        term = _index_term(columns[place], usual[place])
        total += term
        highest, lowest = max(highest, term), min(lowest, term)
        strength += usual[place].strength if columns[place].weight else 0.0
    # The first block came before the weights. It is scored as if the features were uncorrelated.
    is_measured = block.index_rows >= _FEW_ROWS
    variance = block.index_squares / block.index_rows / 2 if is_measured else strength
    if not total or strength <= 0 or strength**2 < _LEAST_STRENGTH / (2 if is_measured else 1) * variance:
        return
    index_spread = math.sqrt(variance)
    followed = max(label_shift if total > 0 else -label_shift, 0.0) / min(strength / index_spread, 1.0)
    chance = _STANDARD_ERRORS * math.sqrt(1 / block.rows + 1 / (BLOCK_ROWS * max(usual[-1].witnesses, 1)))
    score = (abs(total) / index_spread - 1.5 * followed) / max(_INDEX_SPREADS, chance)
    block.index_score = score
    if block.past_index_score < DOUBTFUL_SCORE:
        score = min(score, 1.0)  # so faint a sign must show in two blocks before it is named
    for place in range(len(columns) - 1):
        share = _index_term(columns[place], usual[place]) / (highest if total > 0 else lowest)
        if share > 0.7 and usual[place].score < min(score, 1.0):
            usual[place].score, usual[place].symptom = score, DRIFTED


@hot_kernel
def _index_term(column: Any, usual: Any) -> float:
    shift = column.average - usual.centre
    is_telling = column.count >= _FEW_ROWS and abs(shift) > _TOLERANCE * abs(usual.centre)
    return column.weight * shift if is_telling else 0.0


@hot_kernel
def _label_score(block: Any, columns: np.ndarray, usual: np.ndarray) -> float:
    """Score the labels by how much of their usual correlation with the features they have lost."""
    kept = strength = evidence = 0.0
    for place in range(len(columns) - 1):
        column, found = columns[place], usual[place]
        if found.kind >= INDEPENDENT and found.witnesses >= ENOUGH_WITNESSES and column.squares:
            kept += correlation(column, columns[-1]) * found.correlation
            strength += found.strength
            # A long past proves no more than the witnesses' rows do, and each may have had only one block.
            evidence += found.strength * min(column.pairs + column.past_pairs, BLOCK_ROWS * found.witnesses)
    is_first = block.rows == block.rows_seen
    if strength <= _LEAST_STRENGTH * is_first or evidence <= 0:
        return 0.0
    if block.index_rows >= _FEW_ROWS:
        # Features that move together repeat one piece of evidence. They also make the index vary more.
        evidence /= max(block.index_squares / block.index_rows / 2 / (_CHANCE_VARIANCE * strength), 1.0)
    score = (1 - kept / strength) / max(_LOST_CORRELATION, _STANDARD_ERRORS / math.sqrt(evidence))
    return min(_FIRST_LABEL_WEIGHT * score, 1.0) if is_first else score
