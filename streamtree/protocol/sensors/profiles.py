"""A node's *profile*, which describes its latest rows, and the tests that compare it with other nodes'.

A profile has a few statistics of each numeric feature and, in its last column, of the label. Quantiles are
taken over a column's distinct values, so neither spikes, nor a fill value such as -999, nor a rain gauge's
many zeros move them.

The *usual* profile is the median of some other nodes' profiles, the *witnesses*. Their *disagreement* is how
far most of them are from that median. There are two grades of test:

- *Gross* tests always apply. They find a column that is stuck, or of another order of magnitude.
- *Fine* tests apply only if the witnesses are alike, so that a difference means something. They find an
  offset, a change in the spread, and labels that do not go with the features. The difference must exceed a
  fixed limit, the sampling noise and the disagreement, all at once.

A sensor's fault moves the readings and leaves the labels where they were. A node whose labels differ too is
probably in a different place, such as a desert, so its fine limits are much wider.
"""

import math

import numpy as np

from streamtree._jit.kernels import hot_kernel, kernel
from streamtree.models.messages import MalformedMessage

# The rows of a profile.
CENTRE = 0  # the median; for classes, the mean of their codes
LOG_SPREAD = 1  # of the standard deviation that the quartiles imply, to base 2
VARIETY = 2  # the distinct values, as a share of the readings
CORRELATION = 3  # with the label
N_VALUES = 4  # the distinct values
N_STATISTICS = 5
# The other rows do not travel. The first three are for a node's own profile, and the last for the usual one.
_REPETITIVE = 5  # how many profiles have had mostly repeated readings, which were not all equal
_SKEW = 6  # how many times as far one quartile is from the median as the other
_WINDOW_ROWS = 7  # the rows behind the centres and spreads
_LARGE_SIZE = 8  # the `_size` that only a few witnesses exceed
N_ROWS = 9
# The symptoms, which are the rows of the scores.
STUCK = 0
UNUSUAL = 1
MISLABELLED = 2
N_SYMPTOMS = 3

# A node keeps this many of its latest rows. Centres and spreads come from the newest, but at least 16.
KEPT_ROWS = 64
_LEAST_WINDOW_ROWS = 16
# A column with fewer distinct values has no centre or spread that could be compared.
_LEAST_VALUES = 5
_NO_LOG_SPREAD = -64.0
_QUARTILE_DEVIATIONS = 1.35

# The limits below were set by trial on the built-in streams and on the benchmarks' healthy real tasks.
# Gross: readings are this many times too large or too small, or nearly all of them are clearly too large.
_GROSS_FACTOR = 150.0
_CLEAR_FACTOR = 5.0
# Fine: the limits of an offset, in spreads, and of a change in the spread.
_OFFSET_SPREADS = 3.0
_LABEL_OFFSET_SPREADS = 1.5
_JOINT_SPREADS = 1.2
_SPREAD_DOUBLINGS = 1.5
_CHANCE_SKEW = 2.5
# A change of less than this share of the reading is within what sound sensors differ by.
_TOLERANCE = 0.02
# Labels or features differ from the usual ones beyond these. The others' fine limits are then much wider.
_LABEL_SHIFT = 0.7
_LABEL_DOUBLINGS = 0.8
_FEATURE_SHIFT = 1.25
LENIENCE = 4.0
# A column is stuck after this many equal readings, if the witnesses' have this much variety. One that has
# often been repetitive before, like the flow of a river that dries up, may stand still.
_STUCK_ROWS = 48
_MOST_REPETITIVE_PROFILES = 2
_LIVELY_VARIETY = 0.7
# The squared correlations with the label must add up to this, for the features to say where it should be.
_LEAST_STRENGTH = 0.2
# Labels are wrong if they have lost this share of their usual correlation with the features.
_LOST_CORRELATION = 0.7
_STANDARD_ERRORS = 4.5
_DISAGREEMENTS = 6.0
# The disagreement is this quantile of the witnesses' distances, so that a few broken ones do not widen it.
_AGREEING_SHARE = 0.7

_WIRE = np.dtype(
    [("centre", "<f4"), ("log_spread", "i1"), ("variety", "u1"), ("correlation", "i1"), ("n_values", "u1")]
)
# What each statistic is multiplied by before it is rounded to its type.
_WIRE_FACTORS = np.array([[1.0], [2.0], [255.0], [127.0], [1.0]])


def pack(profile: np.ndarray) -> bytes:
    """Encode a profile in eight bytes a column."""
    scaled = profile[:N_STATISTICS] * _WIRE_FACTORS
    scaled[CENTRE] = scaled[CENTRE].clip(-3e38, 3e38)
    scaled[LOG_SPREAD:] = np.rint(scaled[LOG_SPREAD:])
    packed = np.empty(profile.shape[1], _WIRE)
    for name, values in zip(_WIRE.names or (), scaled, strict=True):
        packed[name] = values
    return packed.tobytes()


def check_packed(packed: bytes, n_columns: int) -> None:
    """Raise `MalformedMessage` unless the bytes are a profile of this many columns."""
    if len(packed) != n_columns * _WIRE.itemsize:
        raise MalformedMessage("the profile has another number of columns")


def unpack(packed: list[bytes]) -> np.ndarray:
    """Decode some profiles into an array of statistics by columns by profiles."""
    records = np.frombuffer(b"".join(packed), _WIRE).reshape(len(packed), -1).T
    return np.array([records[name] for name in _WIRE.names or ()], np.float64) / _WIRE_FACTORS[..., None]


@kernel
def keep_rows(kept: np.ndarray, n_kept: int, X: np.ndarray, y: np.ndarray, features: np.ndarray) -> int:
    """Write rows into the ring `kept`, of columns by rows, and return the new count of all rows written.

    Of more rows than the ring holds, evenly spaced ones are taken.
    """
    n_new = min(len(y), KEPT_ROWS)
    for step in range(n_new):
        row = step * len(y) // n_new
        place = (n_kept + step) % KEPT_ROWS
        for column in range(len(features)):
            kept[column, place] = X[row, features[column]]
        kept[-1, place] = y[row]
    return n_kept + n_new


@kernel
def describe(kept: np.ndarray, n_kept: int, n_new: int, has_classes: bool, profile: np.ndarray) -> None:
    """Fill in the profile of the rows in the ring, of which `n_new` have come since the last profile."""
    n_rows = min(n_kept, KEPT_ROWS)
    n_window = min(max(n_new, _LEAST_WINDOW_ROWS), n_rows)
    profile[_WINDOW_ROWS] = n_window
    values = np.empty(KEPT_ROWS)
    for column in range(len(kept)):
        n_readings = 0
        for back in range(1, n_window + 1):
            value = kept[column, (n_kept - back) % KEPT_ROWS]
            if math.isfinite(value):
                values[n_readings] = value
                n_readings += 1
        if has_classes and column == len(kept) - 1:
            centre, spread, n_values = values[:n_readings].mean(), values[:n_readings].std(), n_readings
        else:
            n_values = _sort_distinct(values, n_readings)
            centre = _quantile(values, n_values, 0.5)
            below = centre - _quantile(values, n_values, 0.25)
            above = _quantile(values, n_values, 0.75) - centre
            spread = (below + above) / _QUARTILE_DEVIATIONS
            profile[_SKEW, column] = max(below, above) / min(below, above) if n_values > 2 else 1.0
        profile[CENTRE, column] = centre
        profile[LOG_SPREAD, column] = min(max(np.log2(spread), _NO_LOG_SPREAD), -_NO_LOG_SPREAD - 1)
        profile[VARIETY, column] = n_values / max(n_readings, 1)
        profile[N_VALUES, column] = n_values
        profile[_REPETITIVE, column] += 1 < n_values <= n_readings / 2
    for column in range(len(kept) - 1):
        profile[CORRELATION, column] = _correlation(kept, n_rows, column, profile, has_classes)


@hot_kernel
def _sort_distinct(values: np.ndarray, count: int) -> int:
    """Move the distinct ones of the first `count` values to the front, in order. Return their number."""
    _sort(values, count)
    n_distinct = min(count, 1)
    for place in range(1, count):
        values[n_distinct] = values[place]
        n_distinct += values[place] != values[n_distinct - 1]
    return n_distinct


@hot_kernel
def _sort(values: np.ndarray, count: int) -> None:
    """Sort the first `count` values by insertion, which is the quickest way for so few."""
    for end in range(1, count):
        value = values[end]
        place = end
        while place and values[place - 1] > value:
            values[place] = values[place - 1]
            place -= 1
        values[place] = value


@hot_kernel
def _quantile(ordered: np.ndarray, count: int, share: float) -> float:
    """Return a quantile of the first `count` sorted values, or 0 if there are none."""
    if not count:
        return 0.0
    place = share * (count - 1)
    below = int(place)
    return ordered[below] + (place - below) * (ordered[min(below + 1, count - 1)] - ordered[below])


@hot_kernel
def _correlation(kept: np.ndarray, n_rows: int, column: int, profile: np.ndarray, has_classes: bool) -> float:
    """Return a feature's correlation with the label, without the rows in which either is far out."""
    reach = 4 * 2.0 ** profile[LOG_SPREAD, column]
    label_reach = math.inf if has_classes else 4 * 2.0 ** profile[LOG_SPREAD, -1]
    n = sum_x = sum_y = sum_xx = sum_yy = sum_xy = 0.0
    for row in range(n_rows):
        x = kept[column, row] - profile[CENTRE, column]
        y = kept[-1, row] - profile[CENTRE, -1]
        if abs(x) <= reach and abs(y) <= label_reach:
            n += 1
            sum_x += x
            sum_y += y
            sum_xx += x * x
            sum_yy += y * y
            sum_xy += x * y
    variances = (n * sum_xx - sum_x * sum_x) * (n * sum_yy - sum_y * sum_y)
    return min(max((n * sum_xy - sum_x * sum_y) / math.sqrt(variances), -1.0), 1.0) if variances > 0 else 0.0


@kernel
def find_usual(witnesses: np.ndarray, usual: np.ndarray, disagreement: np.ndarray) -> float:
    """Fill in the median and the disagreement of profiles from `unpack`.

    Return the disagreement of the centres in standard errors, as a mean over the features. It is a little
    over 1 if all witnesses draw their rows from one distribution.
    """
    _, n_columns, count = witnesses.shape
    values = np.empty(count)
    standard_errors = n_compared = 0.0
    for column in range(n_columns):
        for statistic in range(N_STATISTICS):
            for witness in range(count):
                values[witness] = witnesses[statistic, column, witness]
            _sort(values, count)
            usual[statistic, column] = median = _quantile(values, count, 0.5)
            for witness in range(count):
                values[witness] = abs(values[witness] - median)
            _sort(values, count)
            disagreement[statistic, column] = values[int(_AGREEING_SHARE * (count - 1))]
        for witness in range(count):
            values[witness] = _size(witnesses[:, column, witness])
        _sort(values, count)
        usual[_LARGE_SIZE, column] = values[count - 1 - (count + 1) // 5]  # the largest fifth may be broken
        if column < n_columns - 1 and usual[N_VALUES, column] >= _LEAST_VALUES:
            standard_error = 2.0 ** usual[LOG_SPREAD, column] / math.sqrt(usual[N_VALUES, column])
            standard_errors += disagreement[CENTRE, column] / standard_error
            n_compared += 1
    return standard_errors / n_compared if n_compared else math.inf


@hot_kernel
def _size(column: np.ndarray) -> float:
    """Return about how far from zero a column's readings reach."""
    return abs(column[CENTRE]) + 2 * 2.0 ** column[LOG_SPREAD]


@kernel
def compare(
    kept: np.ndarray,
    n_kept: int,
    own: np.ndarray,
    usual: np.ndarray,
    disagreement: np.ndarray,
    fine_weight: float,
    lenience: float,
    has_classes: bool,
    scores: np.ndarray,
) -> float:
    """Score each symptom of each column as a multiple of its limit, and return the highest score.

    The fine tests' scores are multiplied by `fine_weight`, which is 0 unless the witnesses are alike. Where
    the node seems to be in a different place, they are also divided by `lenience`.
    """
    label = len(kept) - 1
    label_doublings = own[LOG_SPREAD, label] - usual[LOG_SPREAD, label]
    labels_differ = abs(_shift(own, usual, label)) > _LABEL_SHIFT or abs(label_doublings) > _LABEL_DOUBLINGS
    features_differ = False
    scores[:] = 0.0
    for column in range(label + (not has_classes)):
        n_values = own[N_VALUES, column]
        is_lively = _is_lively(usual, disagreement, column)
        may_stick = is_lively and own[_REPETITIVE, column] <= _MOST_REPETITIVE_PROFILES
        if may_stick and n_values == 1 and _is_stuck(kept[column], n_kept):
            scores[STUCK, column] = math.inf
        if usual[N_VALUES, column] < _LEAST_VALUES or n_values < (1 if may_stick else _LEAST_VALUES):
            continue
        scores[UNUSUAL, column] = _gross_score(own[:, column], usual[:, column])
        if fine_weight and is_lively:
            is_label = column == label
            spreads = _LABEL_OFFSET_SPREADS if is_label else _OFFSET_SPREADS
            fine = fine_weight * _fine_score(
                own[:, column], usual[:, column], disagreement[:, column], spreads
            )
            is_elsewhere = features_differ if is_label else labels_differ
            scores[UNUSUAL, column] = max(scores[UNUSUAL, column], fine / lenience if is_elsewhere else fine)
            features_differ |= abs(_shift(own, usual, column)) > _FEATURE_SHIFT
    if fine_weight:
        column, score = _joint_score(kept, n_kept, own, usual, disagreement)
        score *= fine_weight / lenience if labels_differ else fine_weight
        scores[UNUSUAL, column] = max(scores[UNUSUAL, column], score)
        # Labels that hardly vary, as at a node that sees one class, have no correlation to lose.
        is_elsewhere = label_doublings < -_LABEL_DOUBLINGS or features_differ
        score = fine_weight * _label_score(own, usual, disagreement, n_kept)
        scores[MISLABELLED, label] = score / lenience if is_elsewhere else score
    return scores.max()


@hot_kernel
def _is_lively(usual: np.ndarray, disagreement: np.ndarray, column: int) -> bool:
    """Return whether most witnesses' readings in a column are seldom repeated."""
    return usual[VARIETY, column] - disagreement[VARIETY, column] >= _LIVELY_VARIETY


@hot_kernel
def _shift(own: np.ndarray, usual: np.ndarray, column: int) -> float:
    """Return how far a column's centre is above the usual one, in usual spreads."""
    return (own[CENTRE, column] - usual[CENTRE, column]) / 2.0 ** usual[LOG_SPREAD, column]


@hot_kernel
def _gross_score(own: np.ndarray, usual: np.ndarray) -> float:
    """Score one column by whether its readings are of another order of magnitude than the witnesses'."""
    nearest_to_zero = abs(own[CENTRE]) - 3 * 2.0 ** own[LOG_SPREAD]
    too_large = max(_size(own) / _GROSS_FACTOR, nearest_to_zero / _CLEAR_FACTOR) / usual[_LARGE_SIZE]
    # Readings that are small anyway now and then, as rainfall is, cannot be too small.
    if own[N_VALUES] < _LEAST_VALUES or own[_REPETITIVE] or usual[VARIETY] < _LIVELY_VARIETY:
        return too_large
    return max(too_large, _size(usual) / _size(own) / (2 * _GROSS_FACTOR))


@hot_kernel
def _fine_score(own: np.ndarray, usual: np.ndarray, disagreement: np.ndarray, spreads: float) -> float:
    """Score one column by how far its centre and its spread are from those of witnesses that are alike."""
    spread = 2.0 ** usual[LOG_SPREAD]
    noise = _STANDARD_ERRORS * math.sqrt(1 / own[N_VALUES] + 0.5 / usual[N_VALUES])
    tolerance = _TOLERANCE * abs(usual[CENTRE])
    limit = max(max(spreads, noise) * spread, _DISAGREEMENTS * disagreement[CENTRE], tolerance)
    score = abs(own[CENTRE] - usual[CENTRE]) / limit
    if own[N_VALUES] < _LEAST_VALUES or abs(2.0 ** own[LOG_SPREAD] - spread) < tolerance:
        return score
    limit = max(_SPREAD_DOUBLINGS, 1.4 * noise, 0.5 * _DISAGREEMENTS * disagreement[LOG_SPREAD])
    limit += 2 * max(np.log2(own[_SKEW] / _CHANCE_SKEW), 0.0)  # a long tail's spread is very uncertain
    doublings = own[LOG_SPREAD] - usual[LOG_SPREAD]
    # A few readings lie close together by chance more often than far apart.
    return max(score, 2.0 ** (max(doublings, -doublings - 1) - limit))


@hot_kernel
def _joint_score(
    kept: np.ndarray, n_kept: int, own: np.ndarray, usual: np.ndarray, disagreement: np.ndarray
) -> tuple[int, float]:
    """Score offsets that should have moved the labels and have not. Return the column most to blame too.

    The features are summed, each weighted by its usual correlation with the label. So small offsets in many
    of them add up, as they would in a model.
    """
    n_rows = int(own[_WINDOW_ROWS, 0])
    sums = np.zeros(n_rows)
    culprit = 0
    largest = strength = 0.0
    for column in range(len(kept) - 1):
        spread = 2.0 ** usual[LOG_SPREAD, column]
        if own[N_VALUES, column] < _LEAST_VALUES or not _is_lively(usual, disagreement, column):
            continue
        weight = usual[CORRELATION, column]
        strength += weight**2 - 0.5 * disagreement[CORRELATION, column] ** 2
        shift = _shift(own, usual, column)
        for back in range(n_rows):
            reading = kept[column, (n_kept - 1 - back) % KEPT_ROWS]
            deviation = (reading - own[CENTRE, column]) / 2.0 ** own[LOG_SPREAD, column]
            sums[back] += weight * (shift + (deviation if abs(deviation) < 4 else 0.0))
        if abs(weight * shift) > largest and abs(shift) * spread > _TOLERANCE * abs(usual[CENTRE, column]):
            culprit, largest = column, abs(weight * shift)
    if strength < _LEAST_STRENGTH or not largest:
        return 0, 0.0
    deviation = sums.std()
    _sort(sums, n_rows)
    unexplained = abs(_quantile(sums, n_rows, 0.5)) / deviation - abs(_shift(own, usual, len(kept) - 1))
    noise = _STANDARD_ERRORS * math.sqrt(1.5 / n_rows + 1 / usual[N_VALUES, culprit])
    return culprit, unexplained / max(_JOINT_SPREADS, noise)


@hot_kernel
def _label_score(own: np.ndarray, usual: np.ndarray, disagreement: np.ndarray, n_kept: int) -> float:
    """Score the labels by how much of the usual correlation with the features they have lost."""
    product = strength = 0.0
    for column in range(own.shape[1] - 1):
        product += own[CORRELATION, column] * usual[CORRELATION, column]
        # The usual correlations are estimates too, and their noise would pass for strength.
        strength += usual[CORRELATION, column] ** 2 - 0.5 * disagreement[CORRELATION, column] ** 2
    if strength <= 0:
        return 0.0
    noise = _STANDARD_ERRORS / math.sqrt(strength * min(n_kept, KEPT_ROWS))
    return (1 - product / strength) / max(_LOST_CORRELATION, noise)


@hot_kernel
def _is_stuck(readings: np.ndarray, n_kept: int) -> bool:
    """Return whether the latest `_STUCK_ROWS` readings in a ring are all equal."""
    latest = readings[(n_kept - 1) % KEPT_ROWS]
    for back in range(1, _STUCK_ROWS + 1):
        if back > n_kept or readings[(n_kept - back) % KEPT_ROWS] != latest:
            return False
    return True
