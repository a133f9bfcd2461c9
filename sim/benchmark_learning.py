"""When learning together pays: python sim/benchmark_learning.py DATA [PART...]

DATA holds the files that `TASKS` names. The figures depend on the seeds alone, and not on the machine.
"""

import argparse
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from markdown_table import print_table

from streamtree.report.series import by_protocol
from streamtree.sim import Result, simulate

TASKS: dict[str, dict[str, Any]] = {
    "stations": {
        "source": "rain_australia/weatherAUS.csv.gz",
        "label": "RainTomorrow",
        "node": "Location",
        "time": "Date",
        "drop": ["RISK_MM"],
        "period": "7d",
    },
    "India": {
        "source": "india_air/tomorrow.csv.gz",
        "label": "BucketTomorrow",
        "node": "City",
        "time": "Date",
        "drop": ["AQITomorrow"],
        "period": "7d",
    },
    "WISDM": {
        "source": "wisdm/by_wearer.csv.gz",
        "label": "class",
        "node": "user",
        "time": "seconds",
        "period": "30s",
    },
    "anomalies": {
        "source": "wsn_anomalies/multihop.csv.gz",
        "label": "label",
        "node": "mote_id",
        "time": "reading",
        "period": "60s",
        "topology": "line",
    },
}
# What turns two of those into tasks of regression.
NUMBERS: dict[str, dict[str, Any]] = {
    "stations": {"label": "MaxTemp", "horizon": "1d", "drop": ["RainTomorrow", "RISK_MM"]},
    "India": {"label": "AQITomorrow", "drop": ["BucketTomorrow"]},
}
Table = Iterator[Sequence[Any]]


def run(data: Path, task: str, protocols: Sequence[str] = ("local", "exact"), **settings: Any) -> Result:
    return simulate(**TASKS[task] | {"source": data / TASKS[task]["source"]} | settings, protocols=protocols)


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def beside_baselines(result: Result) -> list[str]:
    """The accuracies of the two baselines, and then of each protocol."""
    facts = result.to_dict()
    accuracies = [*facts["baselines"].values(), *(row["accuracy"] for row in facts["protocols"].values())]
    return [percent(accuracy) for accuracy in accuracies]


def own_rows(data: Path) -> Table:
    yield (
        "task",
        "majority",
        "repeat",
        "local",
        "exact",
        "uncorrected",
        "global",
        "kB",
        "nodes worse, by over 1 point",
    )
    for task in TASKS:
        result = run(data, task)
        exact = result.to_dict()["protocols"]["exact"]
        uncorrected = run(data, task, ["exact"], personal=False).summary["accuracy"][0].as_py()
        gains = by_protocol(result.nodes, "exact", "accuracy") - by_protocol(
            result.nodes, "local", "accuracy"
        )
        yield (
            task,
            *beside_baselines(result),
            percent(uncorrected),
            percent(exact["global_accuracy"]),
            f"{exact['bytes'] / 1000:,.0f}",
            f"{np.sum(gains < 0)}, {np.sum(gains < -0.01)} of {len(gains)}",
        )


def late(data: Path) -> Table:
    yield "task", "delay", "majority", "repeat", "local", "exact", "F1: repeat", "local", "exact"
    for task, delays in ("WISDM", ("60s", "300s")), ("anomalies", ("10s",)):
        for delay in delays:
            result = run(data, task, label_delay=delay)
            f1 = [result.summary["repeat_macro_f1"][0].as_py(), *result.summary["macro_f1"].to_pylist()]
            yield task, delay, *beside_baselines(result), *(f"{score:.3f}" for score in f1)


def scarce(data: Path) -> Table:
    yield "seed", "majority", "repeat", "local", "exact"
    for seed in range(3):
        yield seed, *beside_baselines(run(data, "stations", labelled=0.05, seed=seed))


def rare(data: Path) -> Table:
    yield "correction", "protocol", "accuracy", "macro F1", "kappa", "anomalies found"
    for personal in True, False:
        result = run(data, "anomalies", ["local", "central", "exact"], personal=personal)
        for name, row in result.to_dict()["protocols"].items():
            rarest = min(row["classes"], key=lambda scores: scores["rows"])
            found = f"{round(rarest['recall'] * rarest['rows'])} of {rarest['rows']}"
            scores = f"{100 * row['accuracy']:.2f}", f"{row['macro_f1']:.3f}", f"{row['kappa']:.3f}"
            yield "on" if personal else "off", name, *scores, found


def numbers(data: Path) -> Table:
    yield "task", "predictor", "MAE", "RMSE", "R2", "global MAE", "kB"
    protocols = ["local", "central-packed", "exact"]
    for task, settings in NUMBERS.items():
        summary = run(data, task, protocols, regression=True, **settings).summary.to_pylist()
        for name in "mean", "repeat":
            yield task, name, *(f"{summary[0][f'{name}_{key}']:.3f}" for key in ("mae", "rmse")), "", "", 0
        for row in summary:
            scores = (f"{row[key]:.3f}" for key in ("mae", "rmse", "r2", "global_mae"))
            yield task, row["protocol"], *scores, f"{row['bytes'] / 1000:,.0f}"


PARTS = {part.__name__: part for part in (own_rows, late, scarce, rare, numbers)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in arguments.parts or PARTS:
        print_table(name, PARTS[name](arguments.data))


if __name__ == "__main__":
    main()
