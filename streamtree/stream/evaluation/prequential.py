"""Test-then-train evaluation of any river classifier, regressor or anomaly detector."""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import count, islice
from math import isnan
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa
from river import base

from streamtree._errors import InputError
from streamtree._warnings import collect_warnings
from streamtree.data.columns import is_missing
from streamtree.data.io import memory
from streamtree.data.io.roles import Roles
from streamtree.data.options import ReadOptions
from streamtree.data.rows import Rows
from streamtree.data.series.lengths import Length
from streamtree.data.sources import iter_rows, load_rows, resolve
from streamtree.data.steps import LogSteps, present_value_of, remember_steps
from streamtree.data.streams.drift import Drift
from streamtree.data.task import Task
from streamtree.stream.anomalies.detector import AnomalyDetector
from streamtree.stream.evaluation.anomalies import Detection
from streamtree.stream.evaluation.scores import Step, baseline_guesses
from streamtree.stream.evaluation.targets import ClassTarget, NumberTarget, Target

_Example = tuple[dict[Hashable, Any], Hashable]

_DICTS_AT_ONCE = 1024
# This bounds the memory that a step's probabilities take.
_MOST_ROWS_BY_CLASSES = 1_000_000


def evaluate(
    model: Any,
    source: Any,
    *,
    label: Hashable | None = None,
    regression: bool = False,
    node: Hashable | Sequence[Hashable] | None = None,
    node_from_file: bool = False,
    time: Hashable | Sequence[Hashable] | None = None,
    pivot: Sequence[Hashable] | None = None,
    horizon: Length = None,
    lags: int = 0,
    above: float | None = None,
    calendar: bool = False,
    drop: Sequence[Hashable] = (),
    rows: int | None = None,
    seed: int = 0,
    drift: Drift | str | None = None,
    options: ReadOptions | None = None,
    delay: int = 0,
    window: int = 1000,
    progress: Callable[[int], None] | None = None,
) -> pa.Table:
    """Have a model predict each row of a stream and then learn from it, and return its scores.

    Our own models run compiled over whole windows. Other models, and ours when labels are delayed, get one
    dict a row: numbers as floats, categories by name, and missing values left out. A river stream's own dicts
    are passed on unchanged, unless `options` or a keyword about columns is given.

    Args:
        model: Any river classifier, regressor or anomaly detector. It is trained in place. A detector
            watches each node apart, and needs no label: one that is named only scores it.
        source: One or more paths, "-" for standard input, a built-in stream's name, a table or data frame,
            a pair `(X, y)`, or a river stream.
        label: The column to predict. By default it is the last.
        regression: Whether the label is a number. A `river.base.Regressor` does not need this.
        node: The column, or columns, that name each row's sensor. One model learns from all sensors.
        node_from_file: Whether each file is one sensor's log.
        time: The column, or columns, by which the rows are ordered.
        pivot: For a log with one reading a line, the column of the readings' names and that of their values.
        horizon: Predict the same node's label this much later: a duration such as "1d", or a count of rows.
            The label then arrives no sooner. Our regressors start such a forecast from the present value.
        lags: How many of the node's earlier readings to add as features.
        above: Predict whether the label's number exceeds this, as the class False or True.
        calendar: Whether to add the hour, the weekday and the season of each row's time as features.
        drop: Columns to leave out.
        rows: Use only this many rows, the earliest. Of an endless stream, 50,000 are read by default.
        seed: Seeds a built-in stream.
        drift: The concept drift of a built-in stream: a `Drift`, or the name of its kind.
        options: How to read files.
        delay: A row's label arrives just before the row `delay` later is predicted, as in river.
        window: How many rows each row of the table covers.
        progress: Called with the number of rows that are done.

    Returns:
        An Arrow table with a row for each window, which has the scores so far and those of the window
        alone. Its schema's metadata holds JSON: the `warnings` and, for a classifier, each class's scores
        under `classes`, and `confusion` as triples of true class, predicted class and rows. There a class
        is its place in `classes`, and -1 is no prediction. A detector's table counts alarms, its last row has
        `roc_auc` and `average_precision`, and its metadata has each node's figures under `nodes`.

    Examples:
        >>> from river.naive_bayes import GaussianNB
        >>> table = evaluate(GaussianNB(), "sea", rows=2500)
        >>> table["rows"].to_pylist()
        [1000, 2000, 2500]
        >>> table["accuracy"][-1].as_py() > table["majority_accuracy"][-1].as_py()
        True
    """
    is_detector = isinstance(model, base.AnomalyDetector)
    can_predict = is_detector or hasattr(model, "predict_one")
    if isinstance(model, type) or not (hasattr(model, "learn_one") and can_predict):
        raise InputError(
            "the model must be a river classifier or regressor, with learn_one and predict_one, "
            f"not {model!r}"
        )
    if window < 1 or delay < 0:
        raise InputError(f"window must be at least 1 and delay at least 0, not {window} and {delay}")
    source = resolve(source, rows, seed, drift)
    if regression and isinstance(model, base.Classifier):
        raise InputError(f"regression needs a regressor, and {type(model).__name__} is a classifier")
    reading: dict[str, Any] = {
        "label": label,
        "node": node,
        "node_from_file": node_from_file,
        "time": time,
        "pivot": pivot,
        "horizon": horizon,
        "lags": lags,
        "above": above,
        "calendar": calendar,
        "drop": drop,
        "rows": rows,
        "options": options,
    }
    with collect_warnings() as warnings:
        if is_detector:
            table = detect(model, source, delay, regression=regression, **reading).table(window)
        else:
            kind = NumberTarget if regression or isinstance(model, base.Regressor) else ClassTarget
            target = kind(model, delay)
            table = _score_steps(
                target, _predict_steps(target, source, window, delay, **reading), window, progress
            )
    return table.replace_schema_metadata((table.schema.metadata or {}) | {b"warnings": json.dumps(warnings)})


def detect(detector: Any, source: Any, delay: int = 0, **reading: Any) -> Detection:
    """Have an anomaly detector score and then learn each row. `reading` has the keywords of `load_rows`."""
    if delay:
        raise InputError("an anomaly detector learns no label, so there is none to --delay")
    rows = load_rows(source, anomalies=True, **reading)
    if type(detector) is AnomalyDetector:
        return Detection.by_ours(detector, rows)
    return Detection.by_other(detector, rows, (x for x, _ in _examples(rows)))


def _predict_steps(
    target: Target,
    source: Any,
    window: int,
    delay: int,
    *,
    rows: int | None,
    options: ReadOptions | None,
    horizon: Length = None,
    lags: int | None = None,
    above: float | None = None,
    calendar: bool = False,
    **columns: Any,
) -> Iterator[Step]:
    """Return the steps of testing and then training the model. `columns` are the fields of `Roles`."""
    model = target.model
    if memory.has_numeric_labels(source) and above is None and target.task is not Task.REGRESSION:
        raise InputError(f"{type(source).__name__}'s labels are numbers, so it needs a regressor")
    columns["regression"] = target.task is Task.REGRESSION
    roles = Roles(**columns)
    if (
        lags
        or calendar
        or any(given is not None for given in (horizon, above, roles.node_column, roles.pivot))
    ):
        columns |= {"horizon": horizon, "lags": lags, "above": above, "calendar": calendar}
        log_rows = load_rows(source, rows=rows, options=options, **columns)
        if _is_ours(model):
            _remember(model, log_rows.steps)
        return _steps_over_nodes(target, log_rows, window, delay)
    batches = iter_rows(source, rows=rows, options=options, **columns)
    if _is_ours(model) and options is not None:
        _remember(model, LogSteps.of_reading(options))
    if delay <= 1 and _is_compiled(model):
        return _compiled_steps(target, batches, window)
    if memory.is_stream(source) and not roles.time and not roles.drop and options is None:
        # Pass the stream's own dicts on unchanged, since a pipeline may want text or other objects.
        labelled = ((x, y) for x, y in memory.examples(source, rows) if not is_missing(y))
        return _dict_steps(target, islice(labelled, rows), window, count(delay))
    examples = (pair for batch in batches for pair in _examples(batch))
    return _dict_steps(target, examples, window, count(delay))


def _remember(model: Any, steps: LogSteps) -> None:
    """Give a model its steps. One that has already learned either changes or labels goes on with those."""
    has_learned = _is_compiled(model) and bool(model._model.features.names)
    remember_steps(model, steps.with_present(present_value_of(model)) if has_learned else steps)


def _score_steps(
    target: Target, steps: Iterable[Step], window: int, progress: Callable[[int], None] | None
) -> pa.Table:
    """Add up the steps into the table of `evaluate`. No step may cross the end of a window."""
    board = target.board
    for step in steps:
        board.add(step)
        if board.n_rows % window == 0:
            board.close_window(*_size(target.model))
        if progress is not None:
            progress(board.n_rows)
    if not board.n_rows:
        raise InputError("the stream has no rows with a label")
    if board.n_rows % window:
        board.close_window(*_size(target.model))
    return target.table()


def _size(model: Any) -> tuple[int | None, int | None]:
    """Return a model's numbers of leaves and of nodes, or None for a model that has no such attribute."""
    return getattr(model, "n_leaves", None), getattr(model, "n_nodes", None)


def _is_ours(model: Any) -> bool:
    return type(model).__module__.startswith("streamtree.")


def _is_compiled(model: Any) -> bool:
    # A user's subclass may override learn_one, which the compiled pass would skip.
    return _is_ours(model) and hasattr(model, "_prequential_rows")


def _steps_over_nodes(target: Target, rows: Rows, window: int, delay: int) -> Iterator[Step]:
    """Run a model over a log that is held in memory, with each label's own arrival and node."""
    next_rows = np.arange(1, len(rows) + 1)
    known_from = next_rows + min(max(delay - 1, 0), len(rows))
    if rows.label_known_from is not None:
        known_from = np.maximum(known_from, rows.label_known_from)
    guesses = baseline_guesses(target.labels_of(rows), rows.node, known_from, target.baselines)
    if _is_compiled(target.model) and (known_from == next_rows).all():
        steps = _compiled_steps(target, [rows], window)
    else:
        steps = _dict_steps(target, _examples(rows), window, iter(known_from.tolist()))
    # Before a node's first value, a model would start from the whole log's median, which is not yet known.
    start = present_value_of(target.model)
    is_early = np.zeros(len(rows), bool)
    if start is not None and start.feature in rows.schema.features:
        # The baseline that repeats the last label is then persistence, however late the labels come.
        guesses[-1] = rows.X[:, rows.schema.features.index(start.feature)]
        is_early = np.isnan(guesses[-1])
    done = 0
    for step in steps:
        own = slice(done, done + len(step.y))
        if is_early[own].any():
            step.predicted[is_early[own]] = np.nan
        yield step._replace(baselines=guesses[:, own])
        done += len(step.y)


def _compiled_steps(target: Target, batches: Iterable[Rows], window: int) -> Iterator[Step]:
    """Run one of our own models over whole batches, cut at the ends of windows."""
    # Load the kernels first, on a throwaway model that splits at once, so that loading is not timed.
    type(target.model)(grace_period=2, tau=10).learn_many(np.eye(2), [0, 1])
    done = 0
    for batch in batches:
        most_rows = _MOST_ROWS_BY_CLASSES // max(len(batch.schema.classes), 1)
        while len(batch):
            n_rows = min(window - done % window, most_rows, len(batch))
            yield target.compiled_step(batch[:n_rows])
            batch = batch[n_rows:]
            done += n_rows


def _dict_steps(
    target: Target, examples: Iterator[_Example], window: int, known_from: Iterator[int]
) -> Iterator[Step]:
    """Run any river model row by row. Each label is held back until the row that `known_from` gives."""
    model = target.model
    done = 0
    waiting: list[tuple[int, int, _Example]] = []  # a heap, by when a label is known and then by its row
    while part := list(islice(examples, min(window - done % window, _DICTS_AT_ONCE))):
        y = target.coded([label for _, label in part], done)
        done += len(part)
        answers = []
        started = perf_counter()
        for row, example in enumerate(part, done - len(part)):
            x, _ = example
            answers.append(target.ask(x))
            heappush(waiting, (next(known_from), row, example))
            while waiting and waiting[0][0] <= row + 1:
                *_, known = heappop(waiting)
                model.learn_one(*known)
        yield target.step_of(y, answers, perf_counter() - started)
    for *_, example in sorted(waiting):
        model.learn_one(*example)


def _examples(batch: Rows) -> Iterator[_Example]:
    """Yield rows as river's dicts, with categories by name and missing values left out."""
    schema = batch.schema
    coded = [(name, known) for name, known in zip(schema.features, schema.categories, strict=True) if known]
    for values, label in zip(batch.X, batch.y.tolist(), strict=True):
        x = {name: v for name, v in zip(schema.features, values.tolist(), strict=True) if not isnan(v)}
        for name, known in coded:
            if name in x:
                x[name] = known[int(x[name])]
        yield x, schema.classes[label] if schema.task is Task.CLASSIFICATION else label
