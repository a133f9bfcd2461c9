"""Predict with and describe any saved model: a Hoeffding tree, a forest on tables, or a forest on texts."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamtree._errors import InputError
from streamtree.data.io.files import file_format, find_files
from streamtree.data.io.tables import load_features, read_table
from streamtree.data.io.texts import are_plain_texts, read_plain_texts
from streamtree.data.options import ReadOptions
from streamtree.data.steps import LogSteps, load_log, read_as_in_training, steps_of
from streamtree.data.task import Task
from streamtree.tree.frozen import Freezable, FrozenModel, ModelKind

log = logging.getLogger("streamtree")

_TOP_FEATURES = 5


def frozen_classifier(model: Any) -> FrozenModel:
    """Return a loaded model's frozen form. Refuse a transformer, which has none."""
    if not isinstance(model, Freezable):
        raise InputError(
            f"the file holds a {type(model).__name__}, which is not a classifier; load it in Python"
        )
    return model._freeze()


def json_label(label: Any) -> Any:
    """Return a label unchanged if JSON can hold it, and otherwise as text."""
    is_plain = isinstance(label, str | int) or (isinstance(label, float) and math.isfinite(label))
    return label if is_plain else str(label)


def predict_files(
    model: Any,
    frozen: FrozenModel,
    files: Sequence[str],
    text: str | None,
    keep: Sequence[str],
    options: ReadOptions,
) -> tuple[np.ndarray, dict[str, list[str]]]:
    """Return the class probabilities or the numbers for these files' rows, and the columns in `keep`.

    The files are read as the model's training file was, except as `options` say.
    """
    paths = find_files(files)
    trained = (steps_of(model) or LogSteps()).read
    column = None
    if frozen.kind is ModelKind.TEXT_FOREST:
        column = text or model._text_column or "text"
    elif text is not None:
        raise InputError(f"--text is for text models, and this is a {type(model).__name__}")

    def predict(as_trained: ReadOptions) -> tuple[np.ndarray, dict[str, list[str]]]:
        # Any prose can be read as a table with numbered columns, so their layout must not carry over to it.
        is_numbered = column is not None and column.removeprefix("-").isdecimal()
        layout = msgspec.structs.replace(options, encoding=as_trained.encoding) if is_numbered else as_trained
        if column is not None and text is None and are_plain_texts(paths, column, layout):
            texts, kept = read_plain_texts(paths, keep, layout)
            return _predict_texts(model, texts), kept
        return _predict_tables(model, frozen, files, column, keep, as_trained)

    return read_as_in_training(predict, paths, trained, options)


def _predict_tables(
    model: Any,
    frozen: FrozenModel,
    files: Sequence[str],
    text: str | None,
    keep: Sequence[str],
    options: ReadOptions,
) -> tuple[np.ndarray, dict[str, list[str]]]:
    if text is not None:
        shares = _predict_texts(model, read_table(files, options, text=[text]).column(0).to_pylist())
    elif (steps := steps_of(model)) is not None and steps.reshape:
        X, kept = load_log(files, steps, frozen.schema, options, keep)
        return _predict_many(model, frozen, X), kept
    else:
        shares = _predict_rows(model, frozen, files, options)
    kept = read_table(files, options, text=keep).to_pydict() if keep else {}
    if any(len(cells) != len(shares) for cells in kept.values()):
        raise InputError(
            "the --keep columns do not line up with the predictions: some rows have only those columns"
        )
    return shares, kept


def _predict_texts(model: Any, texts: Sequence[str | None]) -> np.ndarray:
    if n_empty := sum(not (text or "").strip() for text in texts):
        log.warning(
            "%s of %s texts are empty, so they get each class's prior probability",
            f"{n_empty:,}",
            f"{len(texts):,}",
        )
    return model.predict_proba(texts)


def _predict_rows(model: Any, frozen: FrozenModel, files: Sequence[str], options: ReadOptions) -> np.ndarray:
    """Read the model's features from tables or svmlight files, and return its predictions."""
    schema = frozen.schema
    if not (schema.classes if schema.task is Task.CLASSIFICATION else schema.features):
        raise InputError("the tree has learned no rows yet")

    learns_streams = hasattr(model, "learn_one")
    paths = find_files(files)
    if all(file_format(path, options) == "svmlight" for path in paths):
        if learns_streams:
            raise InputError("a Hoeffding tree cannot read svmlight files")
        uses_feature_0 = frozen.kind is ModelKind.FOREST and model.feature_importances_[0] > 0
        return model.predict_proba(_sparse_rows(paths, len(schema.features), options, uses_feature_0))
    table = load_features(files, schema.features, schema.categories, options)
    # A table's names are text, and the model's need not be.
    X = dict(zip(schema.features, table.columns, strict=True))
    return _predict_many(model, frozen, X) if learns_streams else model.predict_proba(X)


def _sparse_rows(paths: Sequence[Path], n_features: int, options: ReadOptions, uses_feature_0: bool) -> Any:
    """Read svmlight files, and refuse them if they count their features from 1 and the model from 0."""
    X = load_features(paths, range(n_features + 1), [None] * (n_features + 1), options)
    if n_features in X.indices and 0 not in X.indices and uses_feature_0:
        raise InputError(
            f"the model has the features 0 to {n_features - 1}, and the file 1 to {n_features}. Feature i is "
            "read as column i, so fit the model on rows that were read with zero_based=True"
        )
    return X[:, :n_features]


def _predict_many(model: Any, frozen: FrozenModel, X: Any) -> np.ndarray:
    """Return a stream model's class probabilities, or its numbers."""
    return model.predict_proba_many(X) if frozen.schema.task is Task.CLASSIFICATION else model.predict_many(X)


def summary(model: Any, frozen: FrozenModel) -> dict[str, Any]:
    """Return the facts that `show` prints above the rules."""
    facts: dict[str, Any] = {"model": type(model).__name__}
    if frozen.schema.task is Task.CLASSIFICATION:
        facts["classes"] = [json_label(label) for label in frozen.schema.classes]
    forecast = (steps_of(model) or LogSteps()).forecast
    if forecast.above is not None:
        facts["above"] = forecast.above
    if forecast.present is not None and forecast.present.learns_changes:
        facts["leaves_predict"] = f"the change of {forecast.present.feature}"
    if frozen.kind is not ModelKind.TREE:
        return facts | model._summary()
    importances = model.feature_importances
    ranked = sorted(importances, key=importances.get, reverse=True)[:_TOP_FEATURES]
    return facts | {
        "features": len(importances),
        "leaves": model.n_leaves,
        "height": model.height,
        "top_features": [json_label(name) for name in ranked if importances[name]],
    }
