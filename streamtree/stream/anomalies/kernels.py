"""Score a row by how far it lies from a node's usual readings, and then learn it.

Each column has a long-term `MEAN` and a `RECENT` level. A row is seen in two *views*:

- its *jump* is the reading minus the recent level, which shows spikes and the first row of a step;
- its *shift* is the recent level minus the mean, which has little noise and shows small, lasting faults.

In each view the columns are divided by their own deviations, so units do not matter. The view's distance is
then Mahalanobis's, under the columns' running correlations, so a row is also far if its columns disagree in
a new way. A missing reading is given the value that the others make likeliest, and adds nothing.

The score is the root of the two squared distances' weighted mean, divided by a threshold, so above 1 is an
alarm. The threshold starts at a chi-squared quantile. It rises with each alarm and sinks with each other row,
in steps that balance at the false-alarm rate, whatever the readings' distribution.

Faults must not become the norm. So a column starts from the median and quartiles of its first readings, and a
later reading is pulled in to `CLIP` deviations before it is learned, as in Huber's estimators. If the
start was itself the fault, or the sensor has changed for good, later readings do not fit. Once such misfits
make up half of what a column remembers, it starts afresh.

`export/templates/detector.h.jinja` does the same in C. The constants were chosen on made-up faults in six
sensor logs, like those of the part `injected` of sim/streams/anomalies.py. That script's three labelled sets
were looked at too, so they are no independent test.
"""

import math

import numpy as np

from streamtree._jit.kernels import hot_kernel, lean_kernel
from streamtree._jit.lanes import LANES, load, spread, store
from streamtree.stream.leaves.counting.linear_sums import add_multiple

JUMP, SHIFT = range(2)
SHIFT_WEIGHT = 0.75
RECENT_ROWS = 6.0
CLIP = 3.0
# A lone jump of more than `WILD` deviations is a glitch. It adds to the variance as one of `WILD_CLIP` does.
WILD = 9.0
WILD_CLIP = 2.0
# A reading is a misfit if its shift is past `CLIP` deviations, or its jump under this many.
TINY = 0.1
# A column is scored once it has had `LEAST_READINGS`, and uses medians until it has had `FIRST_READINGS`.
LEAST_READINGS = 5
FIRST_READINGS = 24
# Correlations are blended with the network's, or with 0, as if those came from this many rows a column.
PRIOR_ROWS = 2.0
RIDGE = 0.005
# The correlations are inverted again whenever this share of the remembered rows is new.
REFIT_SHARE = 1 / 8
# The log of the threshold moves in steps that shrink from the first to the least as alarms come.
FIRST_STEP = 0.08
LEAST_STEP = 0.01
# Alarms past this many in a row are taken for one real fault, and raise the threshold less and less.
RUN_ROWS = 3.0
# An alarm with a higher score than this is taken for a real one, and does not raise the threshold.
SURE_SCORE = 4.0
# These keep squares finite.
LARGEST_READING = 1e100
MOST_DEVIATIONS = 1e9

# The fields of a row of `columns`. `MISFITS` counts those in a row. `STEP` is the least change between two
# readings, which is the sensor's resolution. The next two have an entry for each view, and `FIRST` has the
# first readings in sorted order.
COUNT, MEAN, RECENT, LAST, MISFITS, STEP, VARIANCE = range(7)
NETWORK_VARIANCE = VARIANCE + 2
FIRST = NETWORK_VARIANCE + 2
N_FIELDS = FIRST + FIRST_READINGS
# The matrices of each view: the sums of products, the inverse of the correlations, and the network's.
# Only the upper triangle of the products is kept up.
PRODUCTS, PRECISION, NETWORK = range(3)
# The entries of `counters`. `WEIGHT` counts the rows in the products, and `ALARMS` those raised and expected.
ROWS, WEIGHT, REFIT_AT, LOG_THRESHOLD, ALARMS, RUN = range(6)
N_COUNTERS = 6


@lean_kernel
def scan(
    X: np.ndarray,
    columns: np.ndarray,
    matrices: np.ndarray,
    counters: np.ndarray,
    settings: tuple[float, float, float],
    learn: bool,
    scores: np.ndarray,
    culprits: np.ndarray,
    blame: np.ndarray,
    scratch: np.ndarray,
    gaps: np.ndarray,
) -> None:
    """Write each row's score and its most blamed column, or -1, and learn the row if `learn`.

    `settings` are the memory in rows, the false-alarm rate, and the normal quantile of that rate. `blame`
    is left with each column's part in the last row's distance. `scratch` has five more rows than columns,
    and `gaps` an integer for each column.
    """
    memory, rate, quantile = settings
    d = len(columns)
    z, deviations, pulls, work = scratch[:2], scratch[2:4], scratch[4], scratch[5:]
    for row in range(len(X)):
        x = X[row]
        n_scored, n_gaps = _standardise(x, columns, z, deviations, gaps)
        squared = 0.0
        for j in range(d):
            blame[j] = 0.0
        for view in range(2):
            precision = matrices[PRECISION, view]
            if n_gaps:
                _fill_gaps(z[view], precision, gaps, n_gaps, pulls, work)
            _multiply(precision, z[view], pulls)
            weight = SHIFT_WEIGHT if view == SHIFT else 1 - SHIFT_WEIGHT
            for j in range(d):
                squared += weight * pulls[j] * z[view, j]
                # This is how much the squared distance would fall if the reading were missing.
                blame[j] += weight * pulls[j] ** 2 / precision[j, j]
        culprit = -1
        for j in range(d):
            if not deviations[JUMP, j]:
                blame[j] = 0.0
            elif blame[j] > (blame[culprit] if culprit >= 0 else 0.0):
                culprit = j
        culprits[row] = culprit
        scores[row] = 0.0
        if n_scored:
            limit = _chi_squared_quantile(n_scored, quantile)
            scores[row] = math.sqrt(max(squared, 0.0) / limit) / math.exp(counters[LOG_THRESHOLD])
        if learn:
            _learn_columns(x, columns, z, deviations, memory, counters[RUN] < RUN_ROWS)
            if n_scored:
                _move_threshold(counters, scores[row], rate)
                _learn_correlations(z, scores[row], matrices, counters, memory)


@hot_kernel
def _clipped(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@hot_kernel
def _recent_move(jump: float, deviations: np.ndarray, j: int) -> float:
    """Return how far a jump moves the recent level. After a pause, it can soon cross all the usual range."""
    return _clipped(jump, CLIP * (deviations[JUMP, j] + deviations[SHIFT, j])) * (1 / RECENT_ROWS)


@hot_kernel
def _standardise(
    x: np.ndarray, columns: np.ndarray, z: np.ndarray, deviations: np.ndarray, gaps: np.ndarray
) -> tuple[int, int]:
    """Write the row's views in deviations, and list its gaps. Return the numbers of scored columns and gaps.

    A column that is missing, new or has never changed is not scored, and gets the deviation 0.
    """
    n_scored = n_gaps = 0
    for j in range(len(x)):
        z[JUMP, j] = z[SHIFT, j] = deviations[JUMP, j] = deviations[SHIFT, j] = 0.0
        if columns[j, COUNT] < LEAST_READINGS:
            continue
        if math.isnan(x[j]):
            gaps[n_gaps] = j
            n_gaps += 1
            continue
        jump = _clipped(x[j], LARGEST_READING) - columns[j, RECENT]
        # Rounding alone gives this variance. A column's first change is as surprising as its wait was long.
        step = columns[j, STEP]
        least = step**2 * (1 / 12) if step else jump**2 / columns[j, COUNT]
        if not least:
            continue
        n_scored += 1
        deviations[JUMP, j] = math.sqrt(columns[j, VARIANCE + JUMP] + least)
        deviations[SHIFT, j] = math.sqrt(columns[j, VARIANCE + SHIFT] + least)
        shift = columns[j, RECENT] + _recent_move(jump, deviations, j) - columns[j, MEAN]
        z[JUMP, j] = _clipped(jump / deviations[JUMP, j], MOST_DEVIATIONS)
        z[SHIFT, j] = _clipped(shift / deviations[SHIFT, j], MOST_DEVIATIONS)
    return n_scored, n_gaps


@hot_kernel
def _multiply(symmetric: np.ndarray, vector: np.ndarray, product: np.ndarray) -> None:
    d = len(vector)
    # Two independent sums at a time hide the latency of the additions.
    for j in range(0, d, 2 * LANES):
        rest = max(d - j - LANES, 0)
        one = other = spread(0.0)
        for i in range(d):
            one += vector[i] * load(symmetric[i], j, d - j)
            other += vector[i] * load(symmetric[i], j + LANES, rest)
        store(product, j, d - j, one)
        store(product, j + LANES, rest, other)


@hot_kernel
def _invert(matrix: np.ndarray, size: int) -> None:
    """Invert the top left corner of a positive definite matrix in place, by Gauss-Jordan elimination."""
    for k in range(size):
        pivot = 1 / matrix[k, k]
        matrix[k, k] = 1.0
        for j in range(size):
            matrix[k, j] *= pivot
        for i in range(size):
            if i != k:
                factor = matrix[i, k]
                matrix[i, k] = 0.0
                add_multiple(matrix[i], 0, -factor, matrix[k], size)


@hot_kernel
def _fill_gaps(
    z: np.ndarray, precision: np.ndarray, gaps: np.ndarray, n_gaps: int, pulls: np.ndarray, work: np.ndarray
) -> None:
    """Give the missing columns the values that make the row's distance least."""
    _multiply(precision, z, pulls)
    for a in range(n_gaps):
        for b in range(n_gaps):
            work[a, b] = precision[gaps[a], gaps[b]]
    _invert(work, n_gaps)
    for a in range(n_gaps):
        for b in range(n_gaps):
            z[gaps[a]] -= work[a, b] * pulls[gaps[b]]


@hot_kernel
def _chi_squared_quantile(n_columns: int, quantile: float) -> float:
    """Return Wilson and Hilferty's approximation. The two views together have 1.6 degrees a column."""
    variance = 2 / (9 * 1.6 * n_columns)
    return n_columns * (1 - variance + quantile * math.sqrt(variance)) ** 3


@hot_kernel
def _move_threshold(counters: np.ndarray, score: float, rate: float) -> None:
    counters[RUN] = counters[RUN] + 1 if score > 1 else 0.0
    raised = min(RUN_ROWS / counters[RUN], 1.0) if 1 < score < SURE_SCORE else 0.0
    step = max(FIRST_STEP / math.sqrt(1 + counters[ALARMS]), LEAST_STEP)
    counters[LOG_THRESHOLD] += step * (raised - rate)
    counters[ALARMS] += (raised + rate) / 2


@hot_kernel
def _learn_columns(
    x: np.ndarray, columns: np.ndarray, z: np.ndarray, deviations: np.ndarray, memory: float, is_lone: bool
) -> None:
    for j in range(len(x)):
        if math.isnan(x[j]):
            continue
        reading = _clipped(x[j], LARGEST_READING)
        change = abs(reading - columns[j, LAST])
        if columns[j, COUNT] and change and (change < columns[j, STEP] or not columns[j, STEP]):
            columns[j, STEP] = change
        columns[j, LAST] = reading
        if change:
            is_misfit = abs(z[SHIFT, j]) > CLIP or abs(z[JUMP, j]) < TINY
            columns[j, MISFITS] = columns[j, MISFITS] + 1 if is_misfit else 0.0
        if columns[j, MISFITS] > max(min(columns[j, COUNT], memory) / 2, 2 * FIRST_READINGS):
            columns[j, COUNT] = columns[j, MISFITS] = 0.0
        columns[j, COUNT] += 1
        if columns[j, COUNT] <= FIRST_READINGS:
            _start_column(columns[j], reading)
            continue
        share = 1 / min(columns[j, COUNT], memory)
        is_glitch = is_lone and abs(z[JUMP, j]) > WILD
        jump = _clipped(z[JUMP, j], WILD_CLIP if is_glitch else CLIP) * deviations[JUMP, j]
        shift = _clipped(z[SHIFT, j], CLIP) * deviations[SHIFT, j]
        columns[j, RECENT] += _recent_move(z[JUMP, j] * deviations[JUMP, j], deviations, j)
        columns[j, MEAN] += share * shift
        columns[j, VARIANCE + JUMP] += share * (jump**2 - columns[j, VARIANCE + JUMP])
        columns[j, VARIANCE + SHIFT] += share * (shift**2 - columns[j, VARIANCE + SHIFT])


@hot_kernel
def _start_column(column: np.ndarray, reading: float) -> None:
    """Add one of a column's first readings, and estimate its level and variances from their quartiles."""
    last = int(column[COUNT]) - 1
    column[FIRST + last] = reading
    for at in range(FIRST + last, FIRST, -1):
        if column[at - 1] > reading:
            column[at] = column[at - 1]
            column[at - 1] = reading
    column[MEAN] = column[RECENT] = (column[FIRST + last // 2] + column[FIRST + (last + 1) // 2]) / 2
    variance = ((column[FIRST + last - last // 4] - column[FIRST + last // 4]) / 1.349) ** 2
    for view in range(2):
        own = variance
        # Meet the network's variance halfway, in logs. The bounds are for a node with other units.
        network = column[NETWORK_VARIANCE + view]
        if network > 0:
            own = math.sqrt(own) * math.sqrt(min(max(network, own / 16), 256 * own))
        column[VARIANCE + view] = own


@hot_kernel
def _learn_correlations(
    z: np.ndarray, score: float, matrices: np.ndarray, counters: np.ndarray, memory: float
) -> None:
    d = z.shape[1]
    pull = 1 / max(score, 1.0)  # an alarm counts as if it lay on the threshold
    for view in range(2):
        pulled, products = z[view], matrices[PRODUCTS, view]
        for i in range(d):
            pulled[i] = _clipped(pull * pulled[i], CLIP)
        for j in range(0, d, LANES):
            others = load(pulled, j, d - j)
            for i in range(min(j + LANES, d)):
                store(products[i], j, d - j, load(products[i], j, d - j) + pulled[i] * others)
    counters[ROWS] += 1
    counters[WEIGHT] += 1
    if counters[ROWS] < counters[REFIT_AT]:
        return
    kept = min(memory / counters[WEIGHT], 1.0)
    counters[WEIGHT] *= kept
    counters[REFIT_AT] = counters[ROWS] + REFIT_SHARE * counters[WEIGHT]
    own_share = counters[WEIGHT] / (counters[WEIGHT] + PRIOR_ROWS * d)
    for view in range(2):
        products = matrices[PRODUCTS, view]
        precision = matrices[PRECISION, view]
        for i in range(d):
            for j in range(d):
                scale = math.sqrt(products[i, i] * products[j, j])
                own = products[min(i, j), max(i, j)] / scale if scale > 1e-9 else 0.0
                blend = own_share * own + (1 - own_share) * matrices[NETWORK, view, i, j]
                precision[i, j] = 1.0 if i == j else (1 - RIDGE) * blend
        for i in range(d):
            for j in range(d):
                products[i, j] *= kept
        _invert(precision, d)
