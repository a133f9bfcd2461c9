"""Reading whole files as Arrow tables, for the models that learn from all rows at once."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtree._errors import InputError
from streamtree.data import checks, pitfalls
from streamtree.data.columns import Coded, factorize, whole_as_int
from streamtree.data.encoding import FeatureEncoder
from streamtree.data.fill_values import warn_of_fills
from streamtree.data.io.files import Paths, file_format, find_files
from streamtree.data.io.formats.svmlight import load_svmlight
from streamtree.data.io.opening import describe, open_bytes
from streamtree.data.io.reader import Batch, SourceReader
from streamtree.data.io.roles import Roles
from streamtree.data.io.values.cells import MISSING, Kind
from streamtree.data.io.values.time_like import likeliest_dates, read_time_like
from streamtree.data.io.values.times import Times, read_times, warn_of_stray_clock
from streamtree.data.options import ReadOptions
from streamtree.data.rows import Rows


@dataclass(frozen=True)
class Dataset:
    """Features and labels as they were read, not yet encoded. `label` is the name of the labels' column."""

    X: Any  # an Arrow table, or a SciPy CSR array if the files are svmlight
    y: np.ndarray
    label: Hashable
    groups: np.ndarray | None = None  # a code for each row
    times: Times | None = None  # of the `time` columns, or else of the column that looks most like a time


def read_table(
    paths: Paths,
    options: ReadOptions | None = None,
    *,
    columns: Sequence[str] | None = None,
    text: Sequence[str] = (),
) -> pa.Table:
    """Read one or several files as one Arrow table of numbers, timestamps and strings.

    The format, separator, header and decimal mark are worked out from each file. Whole numbers become
    integers, and a missing value is null.

    Args:
        paths: A file, a folder or a pattern, or a list of them; "-" is standard input. Files may be packed
            (.gz, .bz2, .xz, .zip). Several must have the same columns, in any order.
        options: What to assume of the files, where they do not show it.
        columns: The columns to read, in any case or spacing, or by number from 1. They get these names.
        text: Columns to read and leave as they were written. With neither this nor `columns`, all are read.

    Returns:
        A table with a row for each row of the files, in their order.

    Raises:
        ValueError: A file is absent, damaged or ambiguous. The message names the cause.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "log.csv").write_text("temp;wind\\n12,5;N\\n;SW\\n")
        ...     read_table(folder).to_pydict()
        {'temp': [12.5, None], 'wind': ['N', 'SW']}
    """
    chosen: dict[Hashable, Kind | None] = dict.fromkeys([*(columns or ()), *text])
    roles = Roles(labelled=False, features=chosen or None, text=text)
    table, _ = gather(SourceReader.of_files(find_files(paths), options or ReadOptions(), roles))
    return pa.table([_narrow(column) for column in table.columns], names=table.column_names)


def load_dataset(
    paths: Paths,
    *,
    label: str | None = None,
    drop: Sequence[str] = (),
    text: str | None = None,
    group: str | None = None,
    time: Sequence[str] = (),
    options: ReadOptions | None = None,
    like: Dataset | None = None,
) -> Dataset:
    """Read features and labels. With `text`, that column is the only feature.

    The columns `group` and `time` are not features. A test set is read `like` its training set: with the same
    features, kinds and spelling of labels.
    """
    files = find_files(paths)
    options = options or ReadOptions()
    if _is_sparse(files, options):
        if group is not None or time or drop or text:
            raise InputError(
                "an svmlight file has no named column for groups or times, to drop or to read as text"
            )
        read = Dataset(*_load_sparse(files, None if like is None else like.X.shape[1]), "label")
    else:
        roles = Roles(label=label, node=group, time=time, find_times=like is None, drop=drop)
        if text:
            roles = replace(roles, features={text: None}, text=[text])
        read = _load_dense(files, options, roles) if like is None else _load_like(like, files, options, roles)
    coded = factorize(read.y)
    classes = whole_as_int(coded.values)
    y = checks.label_array(classes)[coded.codes]
    if like is not None:
        y = checks.respell_labels(like.y, y)
        checks.check_test_labels(like.y, y)
        return Dataset(read.X, y, read.label)
    checks.check_classes(read.label, classes)
    is_plain = isinstance(read.X, pa.Table) and text is None
    features = read.X if is_plain else pa.table({})
    _warn_of_pitfalls(features, Coded(coded.codes, classes), read.label)
    return replace(read, y=y)


def _load_dense(files: list[Path], options: ReadOptions, roles: Roles) -> Dataset:
    """Read tables, with the labels still as the reader gives them."""
    reader = SourceReader.of_files(files, options, roles)
    batches = list(reader)
    X, labels = gather(reader, batches)
    groups = None
    if roles.node is not None:
        groups = factorize(pa.chunked_array([_decoded(batch.keys["node"]) for batch in batches])).codes
    time_blocks = [batch.times for batch in batches]
    if not roles.time:
        return Dataset(
            X, labels, reader.keys["label"], groups, likeliest_dates(read_time_like(time_blocks, options))
        )
    times = read_times(time_blocks, options)
    warn_of_stray_clock(times)
    return Dataset(X, labels, reader.keys["label"], groups, times)


def _load_like(training: Dataset, files: list[Path], options: ReadOptions, roles: Roles) -> Dataset:
    """Read a test set with its training set's label and features. The dropped columns need not be there."""
    roles = replace(roles, drop=())
    if roles.label is None and options.label_file is None:
        roles = replace(roles, label=str(training.label))
    if roles.text:
        return _load_dense(files, options, roles)
    categories = _categories_of(training.X)
    kinds = {name: kind_of(known) for name, known in categories.items()}
    test = _load_dense(files, options, replace(roles, features=kinds))
    checks.warn_of_unseen(dict(zip(categories, test.X.columns, strict=True)), categories)
    return test


def _warn_of_pitfalls(X: pa.Table, labels: Coded, label: Hashable) -> None:
    """Warn of fill values, ids and leaks in a training set."""
    warn_of_fills((name, X[name].to_numpy()) for name in X.column_names if X[name].type == pa.float64())
    sample = np.arange(0, len(labels.codes), math.ceil(len(labels.codes) / pitfalls.SAMPLE_ROWS))
    encoder = FeatureEncoder()
    matrix = encoder.learn(X.take(sample)) if X.num_columns else np.empty((len(sample), 0))
    pitfalls.warn_of_columns(Rows(encoder.schema(labels.values), matrix, labels.codes[sample]), label)


def load_features(
    paths: Paths,
    names: Sequence[Hashable],
    categories: Sequence[Sequence[Hashable] | None],
    options: ReadOptions | None = None,
) -> Any:
    """Read the features that a fitted model names, in its order, as a table or a CSR array."""
    files = find_files(paths)
    options = options or ReadOptions()
    if _is_sparse(files, options):
        X, _ = _load_sparse(files, len(names))
        return X
    kinds = {name: kind_of(known) for name, known in zip(names, categories, strict=True)}
    table, _ = gather(SourceReader.of_files(files, options, Roles(labelled=False, features=kinds)))
    checks.warn_of_unseen(
        dict(zip(names, table.columns, strict=True)), dict(zip(names, categories, strict=True))
    )
    return table


def gather(reader: SourceReader, batches: Iterable[Batch] | None = None) -> tuple[pa.Table, pa.ChunkedArray]:
    """Join a reader's features into one table, and its labels. Pass its `batches` if already read."""
    tables = []
    labels = []
    for features, keys, _ in batches or reader:
        tables.append(pa.table({str(name): _decoded(column) for name, column in features.items()}))
        labels.append(pa.table({"label": _decoded(keys.get("label", pa.nulls(0)))}))
    try:
        table, label = (pa.concat_tables(parts, promote_options="permissive") for parts in (tables, labels))
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"{reader.origin}: a column's kind differs between the files ({error})") from None
    kinds = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        categorical = _is_categorical(column) and name not in reader.roles.text
        kinds.append("categorical" if categorical else "text" if name in reader.roles.text else "numeric")
        if categorical and reader.roles.labelled:
            checks.check_categories(name, pc.count_distinct(column).as_py())
    n_missing = sum(column.null_count for column in table.columns)
    for name in reader.roles.text:
        n_empty = pc.sum(pc.equal(table[name], "")).as_py()
        if n_empty == len(table) and reader.roles.labelled:
            raise InputError(f"{reader.origin}: column {name!r} has no text")
        n_missing += n_empty
    checks.log_reading(reader.origin, len(table), kinds, n_missing, reader.left_out)
    return table, label["label"]


def _decoded(column: pa.Array) -> pa.Array:
    """Return a column of dictionary codes as plain text, and any other column as it is."""
    return column.cast(pa.large_string()) if pa.types.is_dictionary(column.type) else column


def _is_categorical(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string())


def _categories_of(X: Any) -> dict[Hashable, list[Hashable] | None]:
    """Return the categories of each column of a training set, or None for a numeric one."""
    if not isinstance(X, pa.Table):
        raise InputError("the training set is an svmlight file, so the test set must be one too")
    return {name: factorize(X[name]).values if _is_categorical(X[name]) else None for name in X.column_names}


def kind_of(categories: Sequence[Hashable] | None) -> Kind | None:
    """Return how to read a column for a model that knows these `categories`, which are None if numeric."""
    if categories is None or (categories and all(isinstance(value, bool) for value in categories)):
        return "value"
    if not all(isinstance(value, str) for value in categories):
        return None
    return "nominal" if set(categories) & set(MISSING) else "category"


def _narrow(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a column of floats to integers, if all are whole."""
    if column.type == pa.float64() and pc.all(pc.equal(column, pc.floor(column))).as_py():
        return column.cast(pa.int64()) if pc.max(pc.abs(column)).as_py() < 2**53 else column
    return column


def _is_sparse(files: list[Path], options: ReadOptions) -> bool:
    return all(file_format(path, options) == "svmlight" for path in files)


def _load_sparse(files: list[Path], width: int | None) -> tuple[Any, np.ndarray]:
    """Read svmlight files as one CSR array, of `width` columns or the widest file's, and its labels."""
    from scipy.sparse import vstack

    parts = []
    for path in files:
        with open_bytes(path) as file:
            parts.append(load_svmlight(file, describe([path])))
    width = width or max(X.shape[1] for X, _ in parts)
    for X, _ in parts:
        X.resize((X.shape[0], width))
    X = vstack([X for X, _ in parts], format="csr")
    y = np.concatenate([y for _, y in parts])
    if not len(y):
        raise InputError(f"{describe(files)} has no rows")
    checks.log_reading(describe(files), len(y), ["sparse numeric"] * width, int(np.isnan(X.data).sum()), {})
    return X, y
