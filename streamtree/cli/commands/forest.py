"""`streamtree forest`: fit a deep or a plain forest on a table, and score it."""

from collections.abc import Callable, Hashable
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import msgspec
from typer import Argument, Option

from streamtree._errors import InputError
from streamtree._progress import progress_bar
from streamtree._warnings import collect_warnings
from streamtree.cli.cluster import cluster_client
from streamtree.cli.options import Drop, Json, Label, Seed, Shuffle, with_read_options
from streamtree.cli.output import print_json, print_table
from streamtree.cli.results import Out, Overwrite, check_out, write_classifier_results
from streamtree.data.options import ReadOptions

if TYPE_CHECKING:
    from streamtree.cli.scoring import ClassifierScores

_PLAIN_PRESETS = {"random-forest": "RandomForestClassifier", "extra-trees": "ExtraTreesClassifier"}
_HELD_OUT_ROWS = {
    "random": "training rows, each held out from the trees that predicted it",
    "group": "training rows, each held out with its group",
    "time": "training rows, each held out by time and predicted from earlier ones",
}


@with_read_options
def command(
    train: Annotated[list[str], Argument(metavar="TRAIN...", help="Tables or svmlight files to learn from.")],
    label: Label = None,
    drop: Drop = None,
    test: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Rows to score on. Repeatable.", show_default="training rows, held out"),
    ] = None,
    test_label_file: Annotated[
        str | None, Option(metavar="FILE", help="The test rows' labels, with --label-file.")
    ] = None,
    group: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Hold out together the rows that share this column's value."),
    ] = None,
    time: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="Hold rows out by this time, and do not use it as a feature. "
            "Repeat it to join a date and a time.",
        ),
    ] = None,
    shuffle: Shuffle = False,
    preset: Annotated[
        Literal["auto", "ipdfit", "gcforest", "random-forest", "extra-trees"],
        Option(
            help="The method. auto is our deep forest, ipdfit the paper's, and gcforest its baseline. "
            "The last two are plain forests."
        ),
    ] = "auto",
    shape: Annotated[
        str | None, Option(metavar="SIZE", help="Scan rows as sequences or images: 150, 28x28 or 32x32x3.")
    ] = None,
    trees: Annotated[
        int | None,
        Option(min=1, help="The trees in a plain forest, or in each fold of each forest of a layer."),
    ] = None,
    block_rows: Annotated[
        int | None, Option(min=2, help="Train on Parquet files of any size, N rows at a time.")
    ] = None,
    max_leaf_nodes: Annotated[int | None, Option(min=2, help="The most leaves that a tree may have.")] = None,
    max_layers: Annotated[
        int | None, Option(min=1, help="The most layers to grow.", show_default="20")
    ] = None,
    balanced: Annotated[bool, Option("--balanced", help="Give each class the same total weight.")] = False,
    jobs: Annotated[int, Option(help="Threads, or -1 for all cores.")] = -1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Fit on the Dask cluster with this scheduler.")
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="DIR", help="Keep finished layers here, and resume from them.")
    ] = None,
    save: Annotated[Path | None, Option(metavar="MODEL", help="Write the model to this file.")] = None,
    seed: Seed = 0,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    options: ReadOptions,
) -> None:
    """Fit a deep or a plain forest on a table, and score it.

    Without --test, the score is on training rows that were held out: by time if the file has dates, or else
    at random.

    Examples:
        streamtree forest train.csv --label species --save flowers.model
        streamtree forest train.csv --test test.csv --preset random-forest
    """
    from streamtree import store
    from streamtree.cli.scoring import check_destination
    from streamtree.data.steps import LogSteps, remember_steps

    # Whatever can be refused is refused before the long fit.
    check_out(out, overwrite)
    if save is not None:
        check_destination(save, [*train, *(test or ()), options.label_file, test_label_file])
    if bool(test_label_file) != bool(test and options.label_file):
        raise InputError("--test-label-file is needed when, and only when, --test and --label-file are given")
    if (group is not None) + bool(time) + shuffle > 1:
        raise InputError("rows are held out by --group, by --time or by --shuffle, not by several of them")
    if block_rows is not None and (group is not None or time):
        raise InputError("--block-rows mixes the rows at random, so it takes neither --group nor --time")
    is_deep = preset not in _PLAIN_PRESETS
    for_layers = {
        "--shape": shape,
        "--block-rows": block_rows,
        "--max-layers": max_layers,
        "--scheduler": scheduler,
        "--checkpoint": checkpoint,
    }
    for flag, value in for_layers.items():
        if value is not None and not is_deep:
            raise InputError(f"{flag} is for the deep forest, and {preset} is a plain one")
    model = _new_model(
        preset,
        n_estimators=trees,
        block_rows=block_rows,
        max_leaf_nodes=max_leaf_nodes,
        max_layers=max_layers,
        shape=_parse_shape(shape),
        class_weight="balanced" if balanced else None,
        checkpoint=checkpoint,
        verbose=True,
        n_jobs=jobs,
        random_state=seed,
    )
    sources = _Sources(train, test, label, drop or [], group, time or [], shuffle, options, test_label_file)
    with collect_warnings() as warnings:
        fitted = (_fit_in_memory if block_rows is None else _fit_by_blocks)(model, sources, scheduler)
        model.set_params(verbose=False)
        if save is not None:
            remember_steps(model, LogSteps.of_reading(options))
            store.save(model, save)

        scores = fitted.score()
    fit = {"rows": fitted.n_rows, "fit_seconds": round(fitted.seconds, 3)}
    found = scores.as_dict() | {"scored_on": "test" if test else "held_out"} | fit | {"preset": preset}
    found["warnings"] = warnings
    found |= {} if test else {"held_out_by": fitted.held_out_by}
    found |= _describe(model) if is_deep else model._summary()
    if as_json:
        print_json(found)
    else:
        if is_deep:
            _print_layers(model)
        scores.print("test rows" if test else _HELD_OUT_ROWS[fitted.held_out_by])
    if out is not None:
        held_out = "rows held out by time" if fitted.held_out_by == "time" else "held-out rows"
        scored_on = "test rows" if test else held_out
        write_classifier_results(out, overwrite, train, model, found, scored_on, fitted.label)


class _Sources(NamedTuple):
    """The files that the command names, and how to read them."""

    train: list[str]
    test: list[str] | None
    label: str | None
    drop: list[str]
    group: str | None
    time: list[str]
    shuffle: bool
    options: ReadOptions
    test_label_file: str | None


class _Fitted(NamedTuple):
    """A finished fit. It is scored later, so that the model is saved first."""

    label: Hashable
    n_rows: int
    seconds: float
    score: Callable[[], "ClassifierScores"]
    held_out_by: str = "random"


def _fit_in_memory(model: Any, sources: _Sources, scheduler: str | None) -> _Fitted:
    from streamtree.cli.holding_out import cross_validate, finds_dates, time_splits
    from streamtree.cli.scoring import ClassifierScores
    from streamtree.data.io.tables import load_dataset
    from streamtree.forest import DeepForestClassifier

    train, test, label, drop, group, time, shuffle, options, test_label_file = sources
    rows = load_dataset(train, label=label, drop=drop, group=group, time=time, options=options)
    test_options = msgspec.structs.replace(options, label_file=test_label_file)
    test_rows = test and load_dataset(test, label=label, drop=drop, options=test_options, like=rows)
    by_time = bool(time) or (not (test or shuffle) and group is None and finds_dates(rows))
    splits = time_splits(rows) if by_time else None

    started = perf_counter()
    confusion = None
    if isinstance(model, DeepForestClassifier):
        with cluster_client(scheduler) as client, progress_bar() as progress:
            model.set_params(executor=client, cv=splits)
            confusion = model._fit(rows.X, rows.y, groups=rows.groups, progress=progress)
        model.set_params(executor=None)
    else:
        model.fit(rows.X, rows.y)

    def score() -> ClassifierScores:
        if test_rows:
            return ClassifierScores.of(test_rows.y, model.predict(test_rows.X), model.classes_)
        if confusion is not None:
            return ClassifierScores(confusion, model.classes_.tolist())
        return cross_validate(model, rows, splits, model.random_state)

    held_out_by = "time" if by_time else "random" if group is None else "group"
    return _Fitted(rows.label, len(rows.y), perf_counter() - started, score, held_out_by)


def _fit_by_blocks(model: Any, sources: _Sources, scheduler: str | None) -> _Fitted:
    from streamtree.cli import by_blocks

    rows = by_blocks.open_files(sources.train, sources.options, sources.drop)
    label = by_blocks.label_of(rows, sources.label)
    test_rows = by_blocks.open_files(sources.test, sources.options) if sources.test else None
    if test_rows is not None:
        by_blocks.check_has_columns(test_rows, rows)
    elif not sources.shuffle:
        by_blocks.check_can_hold_out(rows)

    started = perf_counter()
    held_out = by_blocks.fit(model, rows, label, sources.options, scheduler)

    def score() -> "ClassifierScores":
        return held_out if test_rows is None else by_blocks.score(model, test_rows, label, scheduler)

    return _Fitted(label, int(held_out.confusion.sum()), perf_counter() - started, score)


def _new_model(preset: str, **settings: Any) -> Any:
    """Return the preset's estimator. A setting of None keeps its default."""
    from streamtree import forest

    given = {name: value for name, value in settings.items() if value is not None}
    if preset in _PLAIN_PRESETS:
        return getattr(forest, _PLAIN_PRESETS[preset])(**given)
    return forest.DeepForestClassifier(preset, **given)


def layer_table(model: Any) -> list[dict[str, Any]]:
    """Return a record for each layer of a fitted deep forest, counting from 1."""
    figures = model.layer_scores_.tolist(), model.layer_rows_.tolist(), model.layer_shuffled_bytes_.tolist()
    return [
        {"layer": depth, "accuracy": score, "rows": rows, "shuffled_bytes": size}
        for depth, (score, rows, size) in enumerate(zip(*figures, strict=True), start=1)
    ]


def _describe(model: Any) -> dict[str, Any]:
    """Return the facts about a deep forest that --json prints."""
    summary = model._summary()
    facts = {key: summary[key] for key in ("stages", "features", "kept_features")}
    return facts | {"layers": layer_table(model)}


def _print_layers(model: Any) -> None:
    print_table(
        ["layer", "held-out accuracy", "rows", "shuffled MB"],
        [
            [
                str(row["layer"]),
                f"{row['accuracy']:.2%}",
                f"{row['rows']:,}",
                f"{row['shuffled_bytes'] / 1e6:.2f}",
            ]
            for row in layer_table(model)
        ],
    )
    print()


def _parse_shape(text: str | None) -> tuple[int, ...] | None:
    """Parse a shape such as 28x28."""
    if text is None:
        return None
    try:
        return tuple(int(side) for side in text.lower().replace(",", "x").split("x"))
    except ValueError:
        raise InputError(f"--shape must be like 150, 28x28 or 32x32x3, not {text!r}") from None
