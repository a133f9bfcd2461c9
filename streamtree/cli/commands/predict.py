"""`streamtree predict`: a saved model's labels for the rows of a file."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.cli.options import Json, with_read_options
from streamtree.cli.output import print_json
from streamtree.data.options import ReadOptions


@with_read_options
def command(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A saved model.")],
    files: Annotated[
        list[str],
        Argument(metavar="FILE...", help="Tables, - for standard input, or files that each hold one text."),
    ],
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to copy to the output. Repeatable.")
    ] = None,
    text: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="The column of texts, for a text model.", show_default="as in training"
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        Option(
            metavar="NAME|FOLDER",
            help="Where a text model's sentence encoder is now.",
            show_default="as in training",
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write CSV here, not to standard output.")
    ] = None,
    as_json: Json = False,
    block_rows: Annotated[
        int | None,
        Option(
            min=1,
            help="Predict Parquet files of any size, N rows at a time. "
            "--out is then a .csv or .parquet file, or a new folder.",
        ),
    ] = None,
    jobs: Annotated[int, Option(help="Threads for --block-rows, or -1 for all cores.")] = -1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Predict the blocks on this Dask cluster.")
    ] = None,
    *,
    options: ReadOptions,
) -> None:
    """Predict each row of a file with a saved model.

    The model finds its columns by name, and the result is CSV. The file is read as the training file was,
    with the same reading flags, time column and lags. An anomaly detector gives each row's score, whether it
    is an alarm, and the column most to blame. It learns as it goes, but its file is not changed.

    Examples:
        streamtree predict rain.model tomorrow.csv --keep station --proba
    """
    import pyarrow as pa

    from streamtree.cli.models import frozen_classifier, json_label, predict_files
    from streamtree.cli.scoring import check_destination
    from streamtree.data.io.export import write_csv
    from streamtree.data.steps import LogSteps, steps_of
    from streamtree.data.task import Task
    from streamtree.store import load
    from streamtree.store.kinds import kind_of

    if block_rows is not None:
        from streamtree.cli import by_blocks

        if out is None or text is not None or encoder is not None:
            raise InputError("--block-rows needs --out, and does not go with --text or --encoder")
        if out.suffix.lower() in (".csv", ".parquet"):
            check_destination(out, [model_file])
        dataset = by_blocks.open_files(files, options)
        settings = {"block_rows": block_rows, "keep": keep or (), "proba": proba, "n_jobs": jobs}
        model = load(model_file)
        if kind_of(model) == "anomaly_detector":
            raise InputError("an anomaly detector takes its rows in order, so leave out --block-rows")
        if missing := (steps_of(model) or LogSteps()).read.missing:
            raise InputError(
                f"the model takes {listed(missing)} as missing, which --block-rows cannot; leave it out"
            )
        n_rows = by_blocks.predict(model, dataset, out, scheduler, **settings)
        if as_json:
            print_json({"rows": n_rows})
        return
    if scheduler is not None:
        raise InputError("--scheduler needs --block-rows")
    if keep and "-" in files:
        raise InputError("--keep reads the rows twice, so it needs a file and not standard input")
    if out is not None:
        check_destination(out, [model_file, *files])
    model = load(model_file)
    if encoder is not None:
        if getattr(model, "encoder", None) is None:
            raise InputError("--encoder is for a text model that was fitted with an encoder")
        model.set_params(encoder=encoder)
    if kind_of(model) == "anomaly_detector":
        from streamtree.cli import anomalies

        if proba or text is not None:
            raise InputError("an anomaly detector gives scores, so it takes no --proba or --text")
        anomalies.predict(model, files, keep or (), options, out, as_json)
        return
    frozen = frozen_classifier(model)
    has_classes = frozen.schema.task is Task.CLASSIFICATION
    if proba and not has_classes:
        raise InputError("--proba is for classes, and this model predicts a number")
    shares, kept = predict_files(model, frozen, files, text, keep or (), options)

    labels = [json_label(label) for label in frozen.schema.classes]
    predicted = [labels[code] for code in shares.argmax(axis=1).tolist()] if has_classes else shares.tolist()
    if out is not None or not as_json:
        columns: list[tuple[str, Any]] = [*kept.items(), ("prediction", list(map(str, predicted)))]
        if proba:
            columns += [(f"p({label})", shares[:, at].round(6)) for at, label in enumerate(labels)]
        names, values = zip(*columns, strict=True)
        write_csv(pa.table(list(values), names=list(names)), out or sys.stdout)
    if as_json:
        result: dict[str, Any] = {"rows": len(predicted), "classes": labels, "predictions": predicted}
        if not has_classes:
            del result["classes"]
        if proba:
            result["probabilities"] = shares.tolist()
        if kept:
            result["kept"] = kept
        print_json(result)
