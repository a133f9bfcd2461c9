"""`streamtree forest`: fit a deep forest on a table, and score it."""

import time
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from typer import Argument, Option

from streamtree._errors import InputError
from streamtree.cli.cluster import cluster_client
from streamtree.cli.options import Drop, Json, Label, Seed, with_read_options
from streamtree.cli.output import print_json, print_table, progress_bar
from streamtree.cli.results import Out, Overwrite, check_out, write_classifier_results
from streamtree.data.options import ReadOptions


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
    preset: Annotated[
        Literal["auto", "ipdfit", "gcforest"], Option(help="ipdfit is the paper, and gcforest its baseline.")
    ] = "auto",
    shape: Annotated[
        str | None, Option(metavar="SIZE", help="Scan rows as sequences or images: 150, 28x28 or 32x32x3.")
    ] = None,
    trees: Annotated[int | None, Option(min=1, help="Trees in each fold of each forest.")] = None,
    max_layers: Annotated[int, Option(min=1, help="The most layers to grow.")] = 20,
    balanced: Annotated[bool, Option("--balanced", help="Give each class the same total weight.")] = False,
    jobs: Annotated[int, Option(help="Threads, or -1 for one a core.")] = -1,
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
    """Fit a deep forest on a table, and score it."""
    from streamtree import store
    from streamtree.cli.scoring import ClassifierScores, check_destination
    from streamtree.data.io.tables import load_dataset
    from streamtree.forest import DeepForestClassifier

    # Whatever can be refused is refused before the long fit.
    check_out(out, overwrite)
    if save is not None:
        check_destination(save, [*train, *(test or ()), options.label_file, test_label_file])
    if bool(test_label_file) != bool(test and options.label_file):
        raise InputError("--test-label-file is needed when, and only when, --test and --label-file are given")
    model = DeepForestClassifier(
        preset,
        n_estimators=trees,
        max_layers=max_layers,
        shape=_parse_shape(shape),
        class_weight="balanced" if balanced else None,
        checkpoint=checkpoint,
        verbose=True,
        n_jobs=jobs,
        random_state=seed,
    )
    rows = load_dataset(train, label=label, drop=drop or (), options=options)
    test_options = msgspec.structs.replace(options, label_file=test_label_file)
    test_rows = test and load_dataset(test, label=label, drop=drop or (), options=test_options, like=rows)

    started = time.perf_counter()
    with cluster_client(scheduler) as client, progress_bar() as progress:
        held_out = model.set_params(executor=client)._fit(rows.X, rows.y, progress=progress)
    fit = {"rows": len(rows.y), "fit_seconds": round(time.perf_counter() - started, 3)}
    model.set_params(executor=None, verbose=False)
    if save is not None:
        store.save(model, save)

    if test_rows:
        scores = ClassifierScores.of(test_rows.y, model.predict(test_rows.X), model.classes_)
    else:
        scores = ClassifierScores.of(rows.y[held_out.rows], held_out.predicted, model.classes_)
    found = scores.as_dict() | {"scored_on": "test" if test_rows else "held_out"} | fit | _describe(model)
    if as_json:
        print_json(found)
    else:
        _print_layers(model)
        scores.print(
            "test rows" if test_rows else "training rows, each held out from the trees that judged it"
        )
    if out is not None:
        scored_on = "test rows" if test_rows else "held-out rows"
        write_classifier_results(out, overwrite, train, model, found, scored_on)


def layer_table(model: Any) -> list[dict[str, Any]]:
    """A record for each layer of a fitted deep forest, counting from 1."""
    figures = model.layer_scores_.tolist(), model.layer_rows_.tolist(), model.layer_shuffled_bytes_.tolist()
    return [
        {"layer": depth, "accuracy": score, "rows": rows, "shuffled_bytes": size}
        for depth, (score, rows, size) in enumerate(zip(*figures, strict=True), start=1)
    ]


def _describe(model: Any) -> dict[str, Any]:
    """What --json says of the model itself."""
    summary = model._summary()
    facts = {key: summary[key] for key in ("preset", "stages", "features", "kept_features")}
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
    """`28x28` as (28, 28)."""
    if text is None:
        return None
    try:
        return tuple(int(side) for side in text.lower().replace(",", "x").split("x"))
    except ValueError:
        raise InputError(f"--shape must be like 150, 28x28 or 32x32x3, not {text!r}") from None
