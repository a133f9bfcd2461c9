"""The parts of the commands `evaluate`, `predict` and `show` that handle an anomaly detector."""

import json
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamtree._words import counted
from streamtree.cli.output import print_json, print_table
from streamtree.cli.results import results_folder
from streamtree.data.io.export import write_csv
from streamtree.data.io.files import find_files
from streamtree.data.options import ReadOptions
from streamtree.data.steps import LogSteps, load_series, read_as_in_training, steps_of
from streamtree.store import save
from streamtree.stream.anomalies.detector import AnomalyDetector
from streamtree.stream.evaluation.anomalies import Detection

_MOST_NODES = 15
_NODE_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "node": ("node", str),
    "rows": ("rows", "{:,}".format),
    "alarms": ("alarms", "{:,}".format),
    "most_blamed": ("most blamed", str),
    "roc_auc": ("ROC AUC", "{:.3f}".format),
    "average_precision": ("avg. precision", "{:.3f}".format),
}


def print_detection(found: dict[str, Any]) -> None:
    """Print the nodes that have the most alarms, and the totals. `found` is the object of --json."""
    nodes = sorted(found["nodes"], key=lambda node: -node["alarms"])
    shown = {key: how for key, how in _NODE_COLUMNS.items() if any(node[key] is not None for node in nodes)}
    print_table(
        [title for title, _ in shown.values()],
        (
            ["-" if node[key] is None else spell(node[key]) for key, (_, spell) in shown.items()]
            for node in nodes[:_MOST_NODES]
        ),
    )
    if len(nodes) > _MOST_NODES:
        print(f"{counted(len(nodes) - _MOST_NODES, 'more node')} with fewer alarms are in --json.")
    print(
        f"\n{counted(found['alarms'], 'alarm')} in {counted(found['rows'], 'row')}: "
        f"{found['alarm_rate']:.2%}."
    )
    if found["roc_auc"] is not None:
        means = ", as means over the nodes that have anomalies" if len(nodes) > 1 else ""
        print(
            f"ROC AUC {found['roc_auc']:.3f} and average precision {found['average_precision']:.3f}{means}."
        )


def write_detection(
    out: Path, overwrite: bool, source: Sequence[str], detection: Detection, table: pa.Table, found: Any
) -> None:
    """Write the folder of `evaluate --anomalies`."""
    from pyarrow.parquet import write_table

    from streamtree.report.pages.anomalies import detection_page

    with results_folder(out, overwrite, detection_page(source, detection, found)) as scratch:
        write_table(table, scratch / "windows.parquet")
        write_table(detection.row_table(), scratch / "scores.parquet")
        (scratch / "result.json").write_text(json.dumps(found, indent=2))


def save_detectors(result: Any, path: Path) -> None:
    """Save one detector that holds every node of a simulation, under the recommended protocol."""
    protocol = result.to_dict()["recommended"]
    save(AnomalyDetector._joined(result.trees[protocol]), path)
    logging.getLogger("streamtree").info("Saved every node's detector under %s to %s.", protocol, path)


def predict(
    detector: AnomalyDetector,
    files: Sequence[str],
    keep: Sequence[str],
    options: ReadOptions,
    out: Path | None,
    as_json: bool,
) -> None:
    """Score and learn the files' rows in the order of time, and print what was found in the files' order."""
    steps = steps_of(detector) or LogSteps()
    series = read_as_in_training(
        lambda read: load_series(files, steps, detector.schema, read, keep),
        find_files(files),
        steps.read,
        options,
    )
    in_time = detector.findings(series.features, series.nodes)
    scores, alarms, blamed = (values[np.argsort(series.order)].tolist() for values in in_time)
    blamed = [None if name is None else str(name) for name in blamed]
    if out is not None or not as_json:
        found = {"prediction": scores, "alarm": alarms, "blamed": pa.array(blamed, pa.string())}
        columns = [*series.kept.values(), *found.values()]
        write_csv(pa.table(columns, names=[*series.kept, *found]), out or sys.stdout)
    if as_json:
        kept = {"kept": series.kept} if series.kept else {}
        print_json({"rows": len(scores), "predictions": scores, "alarms": alarms, "blamed": blamed} | kept)


def summary(detector: AnomalyDetector) -> dict[str, Any]:
    """Return the facts that `show` prints."""
    schema = detector.schema
    columns = list(zip(map(str, schema.features), schema.categories, strict=True))
    facts = {
        "model": type(detector).__name__,
        **detector._get_params(),
        "columns": [name for name, categories in columns if categories is None],
        "ignored_columns": [name for name, categories in columns if categories is not None],
        "nodes": detector.nodes,
    }
    return {name: fact for name, fact in facts.items() if fact != []}
