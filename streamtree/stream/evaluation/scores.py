"""Running scores of a classifier on a stream, beside two baselines that ignore the features."""

from collections import Counter
from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from streamtree.data import metrics
from streamtree.stream.evaluation.probabilities import ProbabilityScores, Quality

_SCORES = ("accuracy", "kappa", "kappa_temporal", "macro_f1", "majority_accuracy", "repeat_accuracy")
SCHEMA = pa.schema(
    [(name, pa.int64()) for name in ("rows", "unpredicted")]
    + [(prefix + name, pa.float64()) for prefix in ("", "window_") for name in _SCORES]
    + [("rows_per_s", pa.float64()), ("leaves", pa.int64()), ("nodes", pa.int64())]
    + [(prefix + name, pa.float64()) for prefix in ("", "window_") for name in Quality._fields]
)
_WINDOWS_AT_ONCE = 256

# The rows of a scoreboard's counts, which have a column for each class.
_N_COUNTS = 5
_HITS, _ACTUAL, _PREDICTED, _MAJORITY_HITS, _REPEAT_HITS = range(_N_COUNTS)
# A class code fits in this many bits.
_CLASS_BITS = 20

_RARE_SHARE = 0.1  # a rare class has at most this share of the commonest class's rows
_POOR_RECALL = 0.25
_LEAST_ROWS_TO_JUDGE = 10


class Step(NamedTuple):
    """The labels of some consecutive rows within one window, and a model's predictions for them."""

    y: np.ndarray  # class codes, or numbers
    predicted: np.ndarray  # the same, with -1 or NaN for no prediction
    seconds: float  # spent in the model
    baselines: np.ndarray | None = None  # the baselines' guesses; by default the board works them out
    probabilities: np.ndarray | None = None  # rows by class codes, from a classifier that gives them


class ClassScores(NamedTuple):
    """The scores of one class, over all its rows."""

    label: str
    rows: int
    precision: float
    recall: float
    f1: float


class _Window(NamedTuple):
    """The running totals at the end of a window, and the model's size then."""

    counts: np.ndarray
    n_rows: int
    seconds: float
    leaves: int | None
    nodes: int | None
    qualities: tuple[float | None, ...]  # a `Quality` so far, and then the window's


class Baselines:
    """Predicts the commonest label so far, and the latest, from the labels that have arrived."""

    no_guess: ClassVar[float] = -1

    def __init__(self, delay: int) -> None:
        self._lag = max(delay, 1)
        self._counts = np.zeros(0, np.int64)
        self._leader = np.int64(0)
        # The guesses that depend on labels which are still delayed.
        self._waiting: np.ndarray | None = None

    def predict(self, y: np.ndarray) -> np.ndarray:
        """Return the rows of `summarise`, and then the latest label, as they were known at each row."""
        known = np.vstack([self.summarise(y), y])
        waiting = known[:, :0] if self._waiting is None else self._waiting
        guesses = np.hstack([waiting, known])
        blind = min(self._lag - waiting.shape[1], len(y))
        self._waiting = guesses[:, len(y) - blind :]
        return np.hstack([np.full((len(known), blind), self.no_guess), guesses[:, : len(y) - blind]])

    def summarise(self, y: np.ndarray) -> np.ndarray:
        """Return one row: the commonest class after each label. The earlier class wins a tie."""
        added = np.bincount(y, minlength=len(self._counts))
        self._counts = _widened(self._counts, len(added)) + added
        # For each row, how often its own class has come so far.
        order = np.argsort(y, kind="stable")
        count = np.empty(len(y), np.int64)
        count[order] = np.arange(1, len(y) + 1) + (self._counts - added.cumsum())[y[order]]
        # Counts only grow, so the leader is the running maximum of (count, -class), packed in one number.
        leaders = np.maximum(np.maximum.accumulate((count << _CLASS_BITS) - y), self._leader)
        self._leader = leaders[-1]
        return -leaders[None] % (1 << _CLASS_BITS)


def baseline_guesses(
    y: np.ndarray, node: np.ndarray | None, known_from: np.ndarray, kind: type[Baselines] = Baselines
) -> np.ndarray:
    """Return the guesses of `Baselines.predict` for a whole log, in which labels arrive out of order.

    Row r's label is known from row `known_from[r]` on. The latest label is that of the row's own node.
    """
    n_rows = len(y)
    rows = np.arange(n_rows)
    arrived = np.argsort(known_from, kind="stable")
    n_known = np.searchsorted(known_from[arrived], rows, side="right")
    typical = np.insert(kind(0).summarise(y[arrived]), 0, kind.no_guess, axis=1)[:, n_known]

    # One search finds every node's latest label, as each node has a stretch of the keys to itself.
    offsets = (np.zeros(n_rows, np.int64) if node is None else node.astype(np.int64)) * (n_rows + 1)
    keys = offsets + np.minimum(known_from, n_rows)
    order = np.argsort(keys, kind="stable")
    latest = np.searchsorted(keys[order], offsets + rows, side="right") - 1
    is_own = (latest >= 0) & (offsets[order[latest]] == offsets)
    return np.vstack([typical, np.where(is_own, y[order[latest]], kind.no_guess)])


class Scoreboard:
    """Adds up a classifier's predictions, and makes a table with a row for each window."""

    def __init__(self, delay: int) -> None:
        self.n_rows = 0
        self._baselines = Baselines(delay)
        self._seconds = 0.0
        self._counts = np.zeros((_N_COUNTS, 1), np.int64)
        self._scored = self._counts  # the counts after the last window that is in `_batches`
        self._closed: list[_Window] = []
        self._probabilities = ProbabilityScores()  # of the closed windows
        self._window_probabilities = ProbabilityScores()
        self._batches: list[pa.RecordBatch] = []
        self._pairs: Counter[int] = Counter()  # by true and predicted class, packed in one number

    def add(self, step: Step) -> None:
        """Count a step's labels and predictions. A row with no prediction (-1) is wrong."""
        y, predicted, seconds, baselines, probabilities = step
        if probabilities is not None:
            self._window_probabilities.add(y, probabilities)
        if baselines is None:
            baselines = self._baselines.predict(y)
        self.n_rows += len(y)
        self._seconds += seconds
        pairs, repeats = np.unique((y.astype(np.int64) << _CLASS_BITS) + predicted + 1, return_counts=True)
        self._pairs.update(dict(zip(pairs.tolist(), repeats.tolist(), strict=True)))
        majority, repeat = (y[guess == y] for guess in baselines)
        width = max(self._counts.shape[1], y.max() + 1, predicted.max() + 1)
        # In the order of the rows of `_counts`.
        codes = (y[y == predicted], y, predicted[predicted >= 0], majority, repeat)
        self._counts = _widened(self._counts, width) + [np.bincount(c, minlength=width) for c in codes]

    def close_window(self, leaves: int | None, nodes: int | None) -> None:
        """End a window here. Its scores are computed later, with many others, which is quicker."""
        if len(self._closed) == _WINDOWS_AT_ONCE:
            self._score_closed()
        self._probabilities.merge(self._window_probabilities)
        qualities = (*self._probabilities.quality(), *self._window_probabilities.quality())
        self._window_probabilities = ProbabilityScores()
        self._closed.append(_Window(self._counts, self.n_rows, self._seconds, leaves, nodes, qualities))

    def table(self) -> pa.Table:
        """Return a row of `SCHEMA` for each closed window."""
        if self._closed:
            self._score_closed()
        return pa.Table.from_batches(self._batches, SCHEMA).combine_chunks()

    def by_class(self, classes: Sequence[Hashable]) -> list[ClassScores]:
        """Return each class's scores so far. `classes` are the labels that the codes stand for."""
        counts = _widened(self._counts, len(classes))
        margins = metrics.Margins(counts[_HITS], counts[_ACTUAL], counts[_PREDICTED])
        columns = [column.tolist() for column in (margins.actual, *metrics.per_class(margins))]
        return list(map(ClassScores, map(str, classes), *columns))

    def confusion(self) -> list[tuple[int, int, int]]:
        """Return each pair of true and predicted class code that has occurred, with its number of rows."""
        pairs = [(*divmod(pair, 1 << _CLASS_BITS), rows) for pair, rows in sorted(self._pairs.items())]
        return [(true, predicted - 1, rows) for true, predicted, rows in pairs]

    def _score_closed(self) -> None:
        """Turn the closed windows' running totals into rows of the table."""
        counts, rows, seconds, leaves, nodes, qualities = zip(*self._closed, strict=True)
        totals = np.stack([_widened(part, self._counts.shape[1]) for part in (self._scored, *counts)])
        so_far = totals[1:]
        in_window = np.diff(totals, axis=0)
        unpredicted = rows - so_far[:, _PREDICTED].sum(axis=-1)
        speed = metrics.ratio(np.array(rows), np.array(seconds))
        scores = [*_scores(so_far), *_scores(in_window)]
        columns = [rows, unpredicted, *scores, speed, leaves, nodes, *zip(*qualities, strict=True)]
        self._batches.append(pa.record_batch(columns, schema=SCHEMA))
        self._scored = counts[-1]
        self._closed = []


def missed_rare_classes(classes: Sequence[ClassScores]) -> list[ClassScores]:
    """Return the classes that are mostly missed, and so rare that accuracy hides it; worst first."""
    most_rows = _RARE_SHARE * max(scores.rows for scores in classes)
    rare = [scores for scores in classes if _LEAST_ROWS_TO_JUDGE <= scores.rows <= most_rows]
    return sorted((scores for scores in rare if scores.recall < _POOR_RECALL), key=attrgetter("recall"))


def _scores(counts: np.ndarray) -> list[Any]:
    """Return the columns of `_SCORES`, given each window's counts."""
    margins = metrics.Margins(*(counts[:, part].astype(np.float64) for part in (_HITS, _ACTUAL, _PREDICTED)))
    n_rows = margins.actual.sum(axis=-1)
    accuracy = metrics.accuracy(margins)
    majority = metrics.ratio(counts[:, _MAJORITY_HITS].sum(axis=-1), n_rows)
    repeat = metrics.ratio(counts[:, _REPEAT_HITS].sum(axis=-1), n_rows)
    kappa_temporal = metrics.gain_over(accuracy, repeat)
    return [accuracy, metrics.kappa(margins), kappa_temporal, metrics.macro_f1(margins), majority, repeat]


def _widened(counts: np.ndarray, n_classes: int) -> np.ndarray:
    """Pad counts with zeros for the classes that have appeared since they were made."""
    if counts.shape[-1] == n_classes:
        return counts
    return np.pad(counts, [(0, 0)] * (counts.ndim - 1) + [(0, n_classes - counts.shape[-1])])
