"""The tasks on which networks are measured, and the formatting of their scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from streamtree.sim import simulate

STREAMS = ("sea", "hyperplane", "led", "agrawal", "rbf")
GRENOBLE_FILE = "grenoble_links/grenoble.k7.gz"


def _task(source: str, period: str, *columns: str, **more: Any) -> dict[str, Any]:
    label, node, time = columns or ("label", "node", "time")
    return {"source": source, "period": period, "label": label, "node": node, "time": time, **more}


_STATIONS = "rain_australia/weatherAUS.csv.gz"
_INDIA = "india_air/tomorrow.csv.gz"
# For each real task, the settings of `simulate`. Sources are relative to the data folder.
FILES = {
    "stations": _task(_STATIONS, "7d", "RainTomorrow", "Location", "Date", drop=["RISK_MM"]),
    "India": _task(_INDIA, "7d", "BucketTomorrow", "City", "Date", drop=["AQITomorrow"]),
    "WISDM": _task("wisdm/by_wearer.csv.gz", "30s", "class", "user", "seconds"),
    "anomalies": _task(
        "wsn_anomalies/multihop.csv.gz", "60s", "label", "mote_id", "reading", topology="line"
    ),
    "bed_exit": _task("bed_exit/bed_exit.csv.gz", "5s"),
    "cmapss": _task("cmapss/cmapss.csv.gz", "2s", drop=["rul"]),
    "cow_collars": _task("cow_collars/cow_collars.csv.gz", "1h", drop=["bout"]),
    "uji_wifi": _task("uji_wifi/uji_wifi.csv.gz", "1h", drop=["x", "y"]),
    "purpleair": _task("purpleair/purpleair.csv.gz", "7d", regression=True),
    "camels": _task("camels/camels.csv.gz", "7d", regression=True),
    "stations, MaxTemp": _task(
        _STATIONS,
        "7d",
        "MaxTemp",
        "Location",
        "Date",
        drop=["RainTomorrow", "RISK_MM"],
        horizon="1d",
        regression=True,
    ),
    "India, AQI ahead": _task(
        "india_air/city_day.csv.gz",
        "7d",
        "AQI",
        "City",
        "Date",
        drop=["AQI_Bucket"],
        horizon="1d",
        regression=True,
    ),
    "India, AQI": _task(
        _INDIA, "7d", "AQITomorrow", "City", "Date", drop=["BucketTomorrow"], regression=True
    ),
}


def settings_of(data: Path, task: str) -> dict[str, Any]:
    """Return the keywords of `simulate` for a real task or a built-in stream."""
    return FILES[task] | {"source": data / FILES[task]["source"]} if task in FILES else {"source": task}


def every_fourth_node(data: Path, task: str) -> list[str]:
    """Return the labelled nodes of "a quarter labelled": every fourth in sorted order, from the first."""
    column = FILES[task]["node"]
    names = pd.read_csv(data / FILES[task]["source"], usecols=[column])[column].unique()
    return [str(name) for name in sorted(names)[::4]]


def scores_of(data: Path, task: str, protocols: Sequence[Any], **settings: Any) -> dict[str, dict[str, Any]]:
    """Simulate a task, and return each protocol's row of the summary."""
    result = simulate(**settings_of(data, task) | settings, protocols=protocols)
    return {row["protocol"]: row for row in result.summary.to_pylist()}


def percent(scores: dict[str, Any], key: str = "accuracy") -> str:
    return f"{100 * scores[key]:.1f}"


def kilobytes(scores: dict[str, Any]) -> str:
    return f"{scores['bytes'] / 1000:,.0f}"


def with_cost(scores: dict[str, Any], key: str = "accuracy") -> str:
    """Format an accuracy in percent and the kilobytes that it cost, as in "88.6 / 206"."""
    return f"{percent(scores, key)} / {kilobytes(scores)}" if scores["bytes"] else percent(scores, key)
