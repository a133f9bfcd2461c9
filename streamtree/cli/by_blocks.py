"""The parts of `forest` and `predict` that serve --block-rows, where the rows stay in Parquet files."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow.parquet import read_table

from streamtree._errors import InputError
from streamtree._progress import progress_bar
from streamtree.cli.cluster import cluster_client
from streamtree.cli.scoring import ClassifierScores
from streamtree.data import checks
from streamtree.data.columns import factorize
from streamtree.data.io.column_names import find_column
from streamtree.data.io.files import find_files
from streamtree.data.options import ReadOptions
from streamtree.forest.parquet import open_table
from streamtree.forest.prediction import predict_parquet

_CHECKED_LABELS = 100_000  # enough to tell a measurement from classes


def open_files(files: Sequence[str], options: ReadOptions, drop: Sequence[str] = ()) -> Any:
    """Open the command's files as one Arrow data set. Sub-folders such as `day=3/` count as columns."""
    if msgspec.structs.replace(options, format=None, nominal=()) != ReadOptions():
        raise InputError("--block-rows reads Parquet files, and of the reading options takes only --nominal")
    is_one_path = len(files) == 1 and Path(files[0]).exists()
    dataset = open_table(files[0] if is_one_path else list(find_files(files)))
    return open_table(dataset, _columns(dataset, drop)) if drop else dataset


def label_of(dataset: Any, label: str | None) -> str:
    """Return the name of the label's column, which is the last column unless `label` names one."""
    if label is not None:
        return _columns(dataset, [label])[0]
    last = str(dataset.schema.names[-1])
    logging.getLogger("streamtree").info("no --label was given, so the label is the last column, %r", last)
    return last


def fit(
    model: Any, dataset: Any, label: str, options: ReadOptions, scheduler: str | None
) -> ClassifierScores:
    """Fit a deep forest, and return its scores on the held-out training rows."""
    nominal = [name for name in _columns(dataset, options.nominal) if name != label]
    if label not in _columns(dataset, options.nominal):
        first_labels = dataset.head(_CHECKED_LABELS, columns=[label])[label]
        checks.check_classes(label, factorize(first_labels).values)
    with cluster_client(scheduler) as client, progress_bar() as progress:
        model.set_params(executor=client, categorical_features=nominal or None)
        confusion = model._fit(dataset, label, progress=progress)
    model.set_params(executor=None)
    return ClassifierScores(confusion, model.classes_.tolist())


def check_can_hold_out(dataset: Any) -> None:
    """Refuse to score dated rows by random blocks, where a row is predicted from its neighbours in time."""
    for field in dataset.schema:
        if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type):
            raise InputError(
                f"the column {field.name!r} holds times, and --block-rows holds rows out at random, which "
                "would score too high; give later rows with --test, or pass --shuffle if the rows are "
                "independent"
            )


def check_has_columns(test: Any, train: Any) -> None:
    """Refuse a test set that lacks a column, before the long fit."""
    for name in train.schema.names:
        find_column(test.schema.names, name, "the test set")


def score(model: Any, dataset: Any, label: str, scheduler: str | None) -> ClassifierScores:
    """Score a model on test rows. Only their labels and predictions are brought into memory."""
    with TemporaryDirectory(prefix="streamtree-", dir=model.checkpoint) as scratch:
        out = Path(scratch, "predicted")
        predict(
            model, dataset, out, scheduler, block_rows=model.block_rows, keep=[label], n_jobs=model.n_jobs
        )
        true, predicted = (column.to_numpy() for column in read_table(out).drop_null().columns)
    true = checks.respell_labels(model.classes_, true)
    checks.check_test_labels(model.classes_, true)
    return ClassifierScores.of(true, predicted, model.classes_)


def predict(model: Any, dataset: Any, out: Path, scheduler: str | None, **settings: Any) -> int:
    """Call `predict_parquet` with a progress bar, on the cluster if there is one."""
    with cluster_client(scheduler) as client, progress_bar() as progress:
        return predict_parquet(
            model, dataset, out, executor=client, progress=partial(progress, "predicting"), **settings
        )


def _columns(dataset: Any, wanted: Sequence[str]) -> list[str]:
    """Return the data set's own names for the columns that a user has named."""
    return [str(find_column(dataset.schema.names, name, "the Parquet data set")) for name in wanted]
