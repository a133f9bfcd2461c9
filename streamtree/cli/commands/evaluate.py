"""`streamtree evaluate`: test and then train one model on each row of a stream."""

import inspect
import json
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import streamtree
from streamtree._errors import InputError
from streamtree._progress import progress_bar
from streamtree._warnings import collect_warnings
from streamtree._words import digits
from streamtree.cli.options import (
    Above,
    Anomalies,
    Calendar,
    DriftAt,
    DriftName,
    DriftWidth,
    Drop,
    FalseAlarmRate,
    Horizon,
    Json,
    Label,
    Lags,
    Node,
    NodeFromFile,
    Pivot,
    Regression,
    RowLimit,
    Seed,
    Sources,
    Time,
    drift_from,
    with_read_options,
)
from streamtree.cli.output import print_classes, print_json, print_table
from streamtree.cli.results import Out, Overwrite, check_out, results_folder
from streamtree.data.options import ReadOptions

# The lines of the printed table: a title, the column of the scores, and the function that formats it.
_Lines = list[tuple[str, str, Callable[[float], str]]]
_CLASS_LINES: _Lines = [
    ("accuracy", "accuracy", "{:.2%}".format),
    ("  of the commonest class", "majority_accuracy", "{:.2%}".format),
    ("  of repeating the last label", "repeat_accuracy", "{:.2%}".format),
    ("kappa", "kappa", "{:.3f}".format),
    ("kappa-temporal", "kappa_temporal", "{:.3f}".format),
    ("macro F1", "macro_f1", "{:.3f}".format),
    ("log loss", "log_loss", "{:.3f}".format),
    ("AUC", "auc", "{:.3f}".format),
]
_ERROR_LINES: _Lines = [
    ("MAE", "mae", digits),
    ("  of the mean label", "mean_mae", digits),
    ("  of repeating the last label", "repeat_mae", digits),
    ("RMSE", "rmse", digits),
    ("  of the mean label", "mean_rmse", digits),
    ("  of repeating the last label", "repeat_rmse", digits),
    ("R2", "r2", "{:.3f}".format),
]
_MODEL = "Grow one tree, or a forest of ten trees, which follows drift."


@with_read_options
def command(
    source: Sources,
    label: Label = None,
    regression: Regression = None,
    anomalies: Anomalies = None,
    false_alarm_rate: FalseAlarmRate = None,
    node: Node = None,
    node_from_file: NodeFromFile = None,
    time: Time = None,
    pivot: Pivot = None,
    horizon: Horizon = None,
    lags: Lags = None,
    above: Above = None,
    calendar: Calendar = None,
    drop: Drop = None,
    rows: RowLimit = None,
    kind: Annotated[str, Option("--model", metavar="tree|forest", help=_MODEL)] = "tree",
    adaptive: Annotated[bool, Option("--adaptive", help="Use the tree that follows concept drift.")] = False,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="KEY=VALUE", help="Set an argument of the model, such as tau=0.1. Repeatable."
        ),
    ] = None,
    delay: Annotated[int, Option(min=0, help="Give the model each label this many rows late.")] = 0,
    window: Annotated[int, Option(min=1, help="Also score each window of this many rows by itself.")] = 1000,
    drift: DriftName = None,
    drift_at: DriftAt = None,
    drift_width: DriftWidth = None,
    seed: Seed = 0,
    save: Annotated[
        Path | None, Option(metavar="MODEL", help="Write the trained model to this file.")
    ] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    options: ReadOptions,
) -> None:
    """Test and then train a Hoeffding tree on each row of a stream.

    Every score is thus on rows that the model has not yet learned.

    Examples:
        streamtree evaluate sea --drift abrupt --adaptive
        streamtree evaluate weather.csv --label Rain --time Date --delay 49
        streamtree evaluate pumps.csv --anomalies --node pump --time time
    """
    check_out(out, overwrite)
    from streamtree.cli.anomalies import print_detection, write_detection
    from streamtree.cli.scoring import check_destination
    from streamtree.data.io.files import is_paths
    from streamtree.data.io.memory import has_numeric_labels
    from streamtree.data.sources import resolve
    from streamtree.stream.evaluation.prequential import detect, evaluate

    change = drift_from(drift, drift_at, drift_width)
    resolved = resolve(source, rows, seed, change)
    if anomalies:
        if adaptive or kind != "tree":
            raise InputError("--anomalies has a model of its own, so it takes no --model or --adaptive")
        model_class: type = streamtree.AnomalyDetector
        arguments: dict[str, Any] = {} if false_alarm_rate is None else {"false_alarm_rate": false_alarm_rate}
    elif false_alarm_rate is not None:
        raise InputError("--false-alarm-rate needs --anomalies")
    else:
        regression = regression or (has_numeric_labels(resolved) and above is None)
        model_class = _model_class(kind, adaptive, regression)
        arguments = {"seed": seed} | (
            {"adaptive": True} if regression and adaptive and kind == "tree" else {}
        )
    model = model_class(**arguments | _arguments(model_class, settings or []))
    if save is not None:
        files = source if is_paths(resolved) else []
        check_destination(save, [*files, options.label_file])
    reading: dict[str, Any] = {
        "label": label,
        "node": node,
        "node_from_file": bool(node_from_file),
        "time": time,
        "pivot": pivot,
        "horizon": horizon,
        "lags": lags or 0,
        "above": above,
        "calendar": bool(calendar),
        "drop": drop or (),
        "rows": rows,
        "options": options,
        "delay": delay,
    }
    with progress_bar() as show, collect_warnings() as warnings:
        if anomalies:
            detection = detect(model, resolved, regression=bool(regression), **reading)
            table = detection.table(window)
        else:
            table = evaluate(
                model,
                resolved,
                window=window,
                progress=lambda done: show(f"{done:,} rows", done, rows),
                **reading,
            )
    details = {key.decode(): json.loads(value) for key, value in table.schema.metadata.items()}
    details.setdefault("warnings", warnings)
    pairs = details.pop("confusion", [])
    last = table[-1:].to_pylist()[0] | details
    if as_json:
        print_json(last)
    elif anomalies:
        print_detection(last)
    else:
        _print_scores(last, window)
    if save is not None:
        streamtree.save(model, save)
    if out is not None and anomalies:
        write_detection(out, overwrite, source, detection, table, last)
    elif out is not None:
        from pyarrow.parquet import write_table

        from streamtree.report.pages.models import evaluation_page

        drifts = resolved.drift_positions if change else ()
        classes = [scores["label"] for scores in last.get("classes", ())]
        matrix = _confusion_matrix(pairs, len(classes)) if classes else None
        if above is not None:
            label = f"{label or 'the label'} above {above:g}"
        page = evaluation_page(source, label, horizon, table, model, drifts, matrix, classes)
        with results_folder(out, overwrite, page) as scratch:
            write_table(table, scratch / "windows.parquet")
            (scratch / "result.json").write_text(json.dumps(last, indent=2))


def _confusion_matrix(pairs: list[list[int]], n_classes: int) -> Any:
    """Return true classes by predicted ones, without the rows that had no prediction."""
    import numpy as np

    from streamtree.data.metrics import confusion_matrix

    true, predicted, repeats = np.array(pairs).T
    return confusion_matrix(true, predicted, n_classes, repeats)[:, :-1]


def _model_class(kind: str, adaptive: bool, regression: bool) -> type:
    """Return the estimator class that the flags ask for. A forest follows drift without `--adaptive`."""
    from streamtree import stream

    if kind.lower() == "forest":
        return stream.HoeffdingForestRegressor if regression else stream.HoeffdingForestClassifier
    if kind.lower() != "tree":
        raise InputError(f"--model must be tree or forest, not {kind!r}")
    if regression:
        return stream.HoeffdingTreeRegressor
    return stream.HoeffdingAdaptiveTreeClassifier if adaptive else stream.HoeffdingTreeClassifier


def _arguments(model_class: type, settings: list[str]) -> dict[str, Any]:
    """Return the keyword arguments that the --set flags give. The model checks their values."""
    known = list(inspect.signature(model_class).parameters)
    arguments = {}
    for setting in settings:
        key, _, text = (part.strip() for part in setting.partition("="))
        if not text:
            raise InputError(f"--set takes KEY=VALUE, such as tau=0.1, not {setting!r}")
        name = key.lower().replace("-", "_")
        if name not in known:
            raise InputError(f"{model_class.__name__} has no setting {key!r}; it has {', '.join(known)}")
        arguments[name] = _value(text)
    return arguments


def _value(text: str) -> Any:
    """Parse a value as TOML. A bare word is text, and None, True and False work in any case."""
    constants = {"none": None, "true": True, "false": False}
    if text.lower() in constants:
        return constants[text.lower()]
    try:
        return float(text) if text.startswith(".") else tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        return text


def _print_scores(last: dict[str, Any], window: int) -> None:
    """Print the last row of the table, which has the scores of the whole stream and of its last window."""

    def shown(name: str, spell: Callable[[float], str]) -> str:
        return "-" if last[name] is None else spell(last[name])

    lines = _ERROR_LINES if "mae" in last else _CLASS_LINES
    rows_in_last_window = (last["rows"] - 1) % window + 1
    print_table(
        ["", f"all {last['rows']:,} rows", f"last {rows_in_last_window:,}"],
        [[title, shown(name, spell), shown(f"window_{name}", spell)] for title, name, spell in lines],
    )
    if last["unpredicted"]:
        print(f"Rows with no prediction: {last['unpredicted']:,}")
    if "classes" in last:
        print()
        print_classes(last["classes"])
    print(
        f"\nleaves: {last['leaves']:,}   nodes: {last['nodes']:,}   rows a second: {last['rows_per_s']:,.0f}"
    )
