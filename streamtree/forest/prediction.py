"""Prediction by blocks: from Parquet files to files, with no process holding all the rows."""

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
from sklearn.utils.validation import check_is_fitted

from streamtree._errors import InputError
from streamtree._files import atomic_folder, atomic_path
from streamtree._parameters import check_parameters, whole
from streamtree.data.io.column_names import find_column
from streamtree.data.io.export import write_csv
from streamtree.forest.base import TableClassifier
from streamtree.forest.parquet import ParquetPart, is_dask_frame, open_table, parquet_parts, write_dask_frame
from streamtree.shuffle.folder import task_file
from streamtree.shuffle.run import choose_executor, run_tasks


def predict_parquet(
    model: Any,
    source: Any,
    out: str | Path,
    *,
    block_rows: int = 500_000,
    keep: Sequence[Hashable] = (),
    proba: bool = False,
    executor: Any = None,
    n_jobs: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> int:
    """Predict every row of Parquet files, block by block, and write the predictions in the same order.

    Args:
        model: A fitted deep or plain forest, however it was trained. It finds its columns by name, or by
            position if it was fitted on an array.
        source: A Parquet file, a folder or a list of them, an Arrow data set, or a Dask frame.
        out: A file ending in .parquet or .csv, or else a new folder, which gets a Parquet file for each
            block. It appears whole or not at all.
        block_rows: Each task takes row groups until it has this many rows, and reads them a batch at a time.
        keep: Columns to copy to the output, ahead of the column "prediction".
        proba: Whether to add a column "p(LABEL)" for each class.
        executor: A `LocalExecutor`, or a `distributed.Client` whose workers can reach both paths.
        n_jobs: The number of local threads, if there is no executor.
        progress: A function that is called with the number of finished blocks, and the number of all.

    Returns:
        The number of rows that were predicted.

    Examples:
        >>> import tempfile
        >>> import pyarrow.parquet as pq
        >>> from streamtree.forest import RandomForestClassifier
        >>> rows = pa.table({"x": [0, 1, 8, 9]})
        >>> forest = RandomForestClassifier(random_state=0).fit(rows, ["a", "a", "b", "b"])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     pq.write_table(rows, f"{folder}/rows.parquet")
        ...     predict_parquet(forest, f"{folder}/rows.parquet", f"{folder}/predicted.csv")
        4
    """
    if not isinstance(model, TableClassifier):
        raise InputError(
            f"only deep and plain forests predict by blocks, and this is a {type(model).__name__}"
        )
    check_is_fitted(model)
    check_parameters({"block_rows": block_rows}, {"block_rows": whole(1)})
    executor = choose_executor(executor, n_jobs)
    out = Path(out).absolute()
    kept = [str(name) for name in ([keep] if isinstance(keep, str | int) else keep)]
    with _as_dataset(source, out, executor) as dataset:
        if out.resolve() in {Path(file).resolve() for file in dataset.files}:
            raise InputError(f"saving would overwrite {out}, which is also read")
        predictor = _Predictor.of(model, dataset.schema.names, kept, proba)
        parts = parquet_parts(dataset, block_rows)
        _write_predictions(predictor, parts, out, executor, progress or (lambda done, total: None))
    return sum(part.n_rows for part in parts)


@contextmanager
def _as_dataset(source: Any, out: Path, executor: Any) -> Iterator[Any]:
    """Open `source`. A Dask frame is first written to scratch files beside `out`, where all workers reach."""
    if not is_dask_frame(source):
        yield open_table(source)
        return
    nearest_folder = next(folder for folder in out.parents if folder.is_dir())
    with TemporaryDirectory(prefix=".streamtree-", dir=nearest_folder) as scratch:
        write_dask_frame(source, Path(scratch), executor)
        yield open_table(scratch)


def _write_predictions(
    predictor: "_Predictor",
    parts: list[ParquetPart],
    out: Path,
    executor: Any,
    report: Callable[[int, int], None],
) -> None:
    """Write a file of predictions for each part, and join them if `out` is one file."""

    def write_parts(folder: Path) -> list[Path]:
        paths = [folder / f"part-{number:06}.parquet" for number in range(len(parts))]
        tasks = list(zip(parts, paths, strict=True))
        run_tasks(_write_part, tasks, executor, lambda done: report(done, len(parts)), [predictor])
        return paths

    if join := _JOINERS.get(out.suffix.lower()):
        with atomic_path(out) as joined, TemporaryDirectory(prefix=".streamtree-", dir=out.parent) as scratch:
            join(write_parts(Path(scratch)), joined)
    elif out.is_dir() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; choose another folder")
    else:
        with atomic_folder(out, overwrite=False) as folder:
            write_parts(folder)


@dataclass(frozen=True)
class _Predictor:
    """A model that runs on one thread, with the names of its input and output columns."""

    model: Any
    features: dict[Hashable, str]  # the column for each of the model's names
    kept: list[str]
    added: list[str]  # "prediction", and any probabilities

    @classmethod
    def of(cls, model: Any, columns: list[str], keep: Sequence[str], proba: bool) -> "_Predictor":
        """Match the model's features and `keep` to the data set's `columns`."""
        origin = "the Parquet data set"
        kept = list(dict.fromkeys(str(find_column(columns, name, origin)) for name in keep))
        added = ["prediction", *(f"p({label})" for label in model.classes_.tolist() if proba)]
        if clashing := [name for name in kept if name in added]:
            raise InputError(f"cannot keep {clashing[0]!r}, as the output has a column of that name")
        names = model._reader.names
        if list(names) != list(range(len(names))):
            found = [str(find_column(columns, str(name), origin)) for name in names]
        else:
            found = columns if len(columns) == len(names) else [name for name in columns if name not in kept]
            if len(found) != len(names):
                raise InputError(
                    f"{origin} has {len(found)} features, where {len(names)} are expected; "
                    "name any other columns in keep"
                )
            if set(found) == set(map(str, names)):
                found = list(map(str, names))
        single_threaded = copy.copy(model).set_params(n_jobs=1)
        return cls(single_threaded, dict(zip(names, found, strict=True)), kept, added)

    @property
    def columns(self) -> list[str]:
        """The columns that must be read from the files."""
        return list(dict.fromkeys([*self.features.values(), *self.kept]))

    def predict(self, rows: pa.Table) -> pa.Table:
        """Return the output table for some input rows."""
        shares = self.model.predict_proba({name: rows[column] for name, column in self.features.items()})
        labels = pa.array(self.model.classes_).take(shares.argmax(axis=1))
        added = [labels, *shares.T][: len(self.added)]
        return pa.table([*rows.select(self.kept).columns, *added], names=[*self.kept, *self.added])


def _write_part(task: tuple[ParquetPart, Path], predictor: _Predictor) -> None:
    from pyarrow.parquet import write_table

    part, path = task
    predicted = pa.concat_tables(map(predictor.predict, part.tables(predictor.columns)))
    with task_file(path) as file:
        write_table(predicted, file)


def _join_as_parquet(parts: list[Path], target: Path) -> None:
    from pyarrow.parquet import ParquetFile, ParquetWriter, read_schema

    with ParquetWriter(target, read_schema(parts[0])) as writer:
        for part in parts:
            writer.write_table(ParquetFile(part).read())


def _join_as_csv(parts: list[Path], target: Path) -> None:
    from pyarrow.parquet import ParquetFile

    with target.open("w", encoding="utf-8", newline="") as file:
        for part in parts:
            write_csv(ParquetFile(part).read(), file, header=part == parts[0])


_JOINERS = {".parquet": _join_as_parquet, ".csv": _join_as_csv}
