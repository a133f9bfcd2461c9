"""Test-then-train evaluation of any river classifier."""

import json
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count, islice
from math import isnan
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa

from streamtree._errors import InputError
from streamtree.data.checks import check_classes, check_stream_classes
from streamtree.data.columns import is_missing
from streamtree.data.encoding import LabelEncoder
from streamtree.data.io import memory
from streamtree.data.io.blocks import BLOCK_ROWS
from streamtree.data.io.roles import Roles
from streamtree.data.lengths import Length
from streamtree.data.options import ReadOptions
from streamtree.data.rows import Rows
from streamtree.data.sources import iter_rows, load_rows, resolve
from streamtree.data.steps import remember_steps
from streamtree.data.streams.drift import Drift
from streamtree.stream.evaluation.scores import (
    ClassScores,
    Scoreboard,
    Step,
    baseline_guesses,
    missed_rare_classes,
)

log = logging.getLogger("streamtree")

_Example = tuple[dict[Hashable, Any], Hashable]

_DICTS_AT_ONCE = 1024


def evaluate(
    model: Any,
    source: Any,
    *,
    label: Hashable | None = None,
    node: Hashable | None = None,
    node_from_file: bool = False,
    time: Hashable | Sequence[Hashable] | None = None,
    pivot: Sequence[Hashable] | None = None,
    horizon: Length = None,
    lags: int = 0,
    drop: Sequence[Hashable] = (),
    rows: int | None = None,
    seed: int = 0,
    drift: Drift | str | None = None,
    options: ReadOptions | None = None,
    delay: int = 0,
    window: int = 1000,
    progress: Callable[[int], None] | None = None,
) -> pa.Table:
    """Have `model` predict each row of `source` and then learn from it. The model is changed in place.

    `source` is one or more paths, "-", a built-in stream's name, a table or frame, (X, y), or a river
    stream. A row's label arrives just before the row `delay` later is predicted, as in river. `progress` is
    called with the number of rows done.

    With a `horizon`, a duration such as "1d" or a count of rows, the label is the same `node`'s value so
    much later, and arrives no sooner. `lags` adds so many of the node's earlier readings as features.

    The table has a row for each `window` rows, with the scores so far and those of the window alone. Its
    schema's metadata has each class's rows, precision, recall and F1, as JSON under b"classes".

    >>> from river.naive_bayes import GaussianNB
    >>> table = evaluate(GaussianNB(), "sea", rows=2500)
    >>> table["rows"].to_pylist()
    [1000, 2000, 2500]
    >>> table["accuracy"][-1].as_py() > table["majority_accuracy"][-1].as_py()
    True
    """
    if isinstance(model, type) or not (hasattr(model, "learn_one") and hasattr(model, "predict_one")):
        raise InputError(
            f"the model must be a river classifier, with learn_one and predict_one, not {model!r}"
        )
    if window < 1 or delay < 0:
        raise InputError(f"window must be at least 1 and delay at least 0, not {window} and {delay}")
    source = resolve(source, rows, seed, drift)
    labels = LabelEncoder()
    steps = predict_steps(
        model,
        source,
        labels,
        window,
        delay,
        label=label,
        node=node,
        node_from_file=node_from_file,
        time=time,
        pivot=pivot,
        horizon=horizon,
        lags=lags,
        drop=drop,
        rows=rows,
        options=options,
    )
    return score_steps(model, steps, labels, window, delay, progress)


def predict_steps(
    model: Any,
    source: Any,
    labels: LabelEncoder,
    window: int,
    delay: int,
    *,
    rows: int | None,
    options: ReadOptions | None,
    horizon: Length = None,
    lags: int | None = None,
    **columns: Any,
) -> Iterator[Step]:
    """Test and then train on a resolved source. `labels` gains the classes that the codes stand for.

    `columns` are the fields of `Roles`.
    """
    roles = Roles(**columns)
    if horizon is not None or lags or roles.node_column is not None or roles.pivot is not None:
        log_rows = load_rows(source, rows=rows, options=options, horizon=horizon, lags=lags, **columns)
        if _is_ours(model):
            remember_steps(model, log_rows.steps)
        return _steps_over_nodes(model, log_rows, labels, window, delay)
    batches = iter_rows(source, rows=rows, options=options, **columns)
    if delay <= 1 and _is_compiled(model):
        return _compiled_steps(model, batches, labels, window)
    if memory.is_stream(source) and not roles.time and not roles.drop and options is None:
        # Untouched, since a pipeline may want text or any other object.
        labelled = ((x, y) for x, y in memory.examples(source, rows) if not is_missing(y))
        return _dict_steps(model, islice(labelled, rows), labels, window, count(delay))
    examples = (pair for batch in batches for pair in _examples(batch))
    return _dict_steps(model, examples, labels, window, count(delay))


def score_steps(
    model: Any,
    steps: Iterable[Step],
    labels: LabelEncoder,
    window: int,
    delay: int,
    progress: Callable[[int], None] | None,
) -> pa.Table:
    """The table of `evaluate`. No step may cross the end of a window."""
    board = Scoreboard(delay)
    for step in steps:
        board.add(step)
        if board.n_rows % window == 0:
            board.close_window(*_size(model))
        if progress is not None:
            progress(board.n_rows)
    if not board.n_rows:
        raise InputError("the stream has no rows with a label")
    if board.n_rows % window:
        board.close_window(*_size(model))
    classes = board.by_class(labels.classes)
    _warn_of_missed_classes(model, classes)
    as_json = json.dumps([scores._asdict() for scores in classes])
    return board.table().replace_schema_metadata({"classes": as_json})


def _warn_of_missed_classes(model: Any, classes: list[ClassScores]) -> None:
    if not (missed := missed_rare_classes(classes)):
        return
    worst = missed[0]
    message = f"the rare class {worst.label!r} is mostly missed, which accuracy hides: "
    message += f"{round(worst.recall * worst.rows):,} of its {worst.rows:,} rows were found"
    if len(missed) > 1:
        message += f" ({len(missed):,} rare classes fare like this)"
    if hasattr(model, "class_weight") and model.class_weight is None:
        message += "; if it matters, set class_weight=balanced"
    log.warning("%s", message)


def _size(model: Any) -> tuple[int | None, int | None]:
    """A model's leaves and nodes, or None for a model that does not tell."""
    return getattr(model, "n_leaves", None), getattr(model, "n_nodes", None)


def _is_ours(model: Any) -> bool:
    return type(model).__module__.startswith("streamtree.")


def _is_compiled(model: Any) -> bool:
    # A user's subclass may override learn_one, which the compiled pass would skip.
    return _is_ours(model) and hasattr(model, "_prequential_rows")


def _steps_over_nodes(
    model: Any, rows: Rows, labels: LabelEncoder, window: int, delay: int
) -> Iterator[Step]:
    """Run a model over a whole log, in which each label has its own moment, and each node its last label."""
    next_rows = np.arange(1, len(rows) + 1)
    known_from = next_rows + min(max(delay - 1, 0), len(rows))
    if rows.label_known_from is not None:
        known_from = np.maximum(known_from, rows.label_known_from)
    codes = np.array([labels.add(label) for label in rows.schema.classes])
    guesses = baseline_guesses(codes[rows.y], rows.node, known_from)
    if _is_compiled(model) and (known_from == next_rows).all():
        steps = _compiled_steps(model, [rows], labels, window)
    else:
        steps = _dict_steps(model, _examples(rows), labels, window, iter(known_from.tolist()))
    done = 0
    for step in steps:
        yield step._replace(baselines=guesses[:, done : done + len(step.y)])
        done += len(step.y)


def _compiled_steps(model: Any, batches: Iterable[Rows], labels: LabelEncoder, window: int) -> Iterator[Step]:
    """Run one of our own trees over whole batches, cut at the ends of windows."""
    done = 0
    for batch in batches:
        # A model that has learned before may predict a class that the source has yet to show.
        classes = tuple(LabelEncoder([*batch.schema.classes, *model.classes]).classes)
        check_stream_classes(classes)
        codes = np.array([*map(labels.add, classes), -1])
        batch = replace(batch, schema=replace(batch.schema, classes=classes))
        if not done:
            # A tree that splits at once, so that loading the kernels is not timed.
            type(model)(grace_period=2, tau=10).learn_many(np.eye(2), [0, 1])
        while len(batch):
            left_in_window = window - done % window
            part = batch[:left_in_window]
            batch = batch[left_in_window:]
            started = perf_counter()
            predicted = model._prequential_rows(part)
            yield Step(codes[part.y], codes[predicted], perf_counter() - started)
            done += len(part)


def _dict_steps(
    model: Any, examples: Iterator[_Example], labels: LabelEncoder, window: int, known_from: Iterator[int]
) -> Iterator[Step]:
    """Run any river classifier row by row, holding each label back until the row that it is known from."""
    done = 0
    waiting: list[tuple[int, int, _Example]] = []  # a heap, by when a label is known and then by its row
    while part := list(islice(examples, min(window - done % window, _DICTS_AT_ONCE))):
        y = labels.learn([label for _, label in part])
        done += len(part)
        check_classes(memory.LABEL, labels.classes, max(done, BLOCK_ROWS))  # as for the batches of a file
        predicted = []
        started = perf_counter()
        for row, example in enumerate(part, done - len(part)):
            x, _ = example
            predicted.append(model.predict_one(x))
            heappush(waiting, (next(known_from), row, example))
            while waiting and waiting[0][0] <= row + 1:
                *_, known = heappop(waiting)
                model.learn_one(*known)
        seconds = perf_counter() - started
        yield Step(y, labels.learn(predicted, allow_missing=True), seconds)
    for *_, example in sorted(waiting):
        model.learn_one(*example)


def _examples(batch: Rows) -> Iterator[_Example]:
    """Rows as river has them: categories by name, and missing values left out."""
    schema = batch.schema
    coded = [(name, known) for name, known in zip(schema.features, schema.categories, strict=True) if known]
    for values, code in zip(batch.X, batch.y.tolist(), strict=True):
        x = {name: v for name, v in zip(schema.features, values.tolist(), strict=True) if not isnan(v)}
        for name, known in coded:
            if name in x:
                x[name] = known[int(x[name])]
        yield x, schema.classes[code]
