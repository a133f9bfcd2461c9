"""Measure the anomaly detector beside river's HalfSpaceTrees, a rolling median and an isolation forest.

Every row is scored before it is learned, at each node alone. Two rivals have hindsight: the isolation forest
is fitted to all of a node's rows, and the rolling median takes its units from them all. A score is the mean
over the nodes that have anomalies.

    python -m sim.streams.anomalies DATA [labelled injected young speed alarms]
"""

import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from river import anomaly, preprocessing
from scipy.signal import lfilter
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score

from sim.harness import Table, print_parts
from streamtree import AnomalyDetector
from streamtree.data.sources import load_rows

# One node's readings, and whether each row is an anomaly: 1, 0 or NaN.
Series = tuple[np.ndarray, np.ndarray]

# Each set's file, and its columns of nodes and of times.
LABELLED = {
    "skab": ("skab/skab.csv.gz", "node", "time"),
    "wsn_anomalies": ("wsn_anomalies/multihop.csv.gz", "mote_id", "reading"),
    "asd_servers": ("asd_servers/asd_servers.csv.gz", "node", "time"),
}
# The same for the logs that get made-up faults, with the columns that are left out.
HEALTHY = {
    "cmapss": ("cmapss/cmapss.csv.gz", "node", "time", ["rul", "label"]),
    "camels": ("camels/camels.csv.gz", "node", "time", ["label", "rain_next", "temp_next"]),
    "elec2": ("elec2/elec.csv.gz", None, None, ["class", "period"]),
    "noaa_weather": ("noaa_weather/weather.csv.gz", None, None, ["target"]),
    "india_air": ("india_air/city_day.csv.gz", "City", "Date", []),
    "rain_australia": ("rain_australia/weatherAUS.csv.gz", "Location", "Date", ["RISK_MM"]),
}
MEDIAN_ROWS = 100
YOUNG_ROWS = 60


def _series(data: Path, file: str, node: str | None, time: str | None, **columns: object) -> list[Series]:
    """Return each node's numeric readings. A log without nodes is cut into ten."""
    rows = load_rows(data / file, anomalies=True, node=node, time=time, **columns)
    X = rows.X[:, [known is None for known in rows.schema.categories]]
    marks = np.zeros(len(X)) if rows.is_anomaly is None else rows.is_anomaly
    owner = np.arange(len(X)) * 10 // len(X) if rows.node is None else rows.node
    return [(np.ascontiguousarray(X[owner == at]), marks[owner == at]) for at in range(owner.max() + 1)]


def _with_faults(X: np.ndarray, random: np.random.Generator) -> Series:
    """Add an offset, noise, a ramp or a fading pulse of 1 to 4 deviations to a few columns at a time."""
    X = X.copy()
    marks = np.zeros(len(X))
    usable = np.flatnonzero(np.isnan(X).mean(axis=0) < 0.3)
    deviations = {column: np.nanstd(X[:, column]) for column in usable}
    for _ in range(max(len(X) // 700, 1)):
        length = min(random.choice([3, 15, 60, 200]), len(X) // 5)
        start = random.integers(len(X) // 5, len(X) - length)
        progress = np.linspace(0, 1, length)
        shapes = [1.0, random.normal(size=length), 0.3 + 1.2 * progress, 1.5 * np.exp(-2 * progress)]
        shape = shapes[random.integers(len(shapes))]
        marks[start : start + length] = 1
        for column in random.permutation(usable)[: random.integers(1, 4)]:
            size = random.uniform(1, 4) * random.choice([-1, 1]) * deviations[column]
            X[start : start + length, column] += size * shape
    return X, marks


def _ours(X: np.ndarray) -> np.ndarray:
    return AnomalyDetector().prequential(X)


def _row_by_row(detector: object, X: np.ndarray) -> np.ndarray:
    scores = []
    for row in X.tolist():
        x = dict(enumerate(row))
        scores.append(detector.score_one(x))
        detector.learn_one(x)
    return np.array(scores)


def _half_space_trees(X: np.ndarray) -> np.ndarray:
    return _row_by_row(preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0), _filled(X))


def _rolling_median(X: np.ndarray) -> np.ndarray:
    """Return the distance from the latest rows' median, in units of each column's mean distance."""
    X = _filled(X)
    earlier = np.vstack([np.tile(X[0], (MEDIAN_ROWS, 1)), X[:-1]])
    medians = np.column_stack([np.median(sliding_window_view(one, MEDIAN_ROWS), axis=1) for one in earlier.T])
    distances = np.abs(X - medians)
    return ((distances / np.maximum(distances.mean(axis=0), 1e-12)) ** 2).sum(axis=1)


def _isolation_forest(X: np.ndarray) -> np.ndarray:
    return -IsolationForest(random_state=0).fit(_filled(X)).score_samples(_filled(X))


def _filled(X: np.ndarray) -> np.ndarray:
    """Fill each gap with its column's mean, for the rivals that take none."""
    means = np.nansum(X, axis=0) / np.maximum(np.isfinite(X).sum(axis=0), 1)
    return np.where(np.isnan(X), means, X)


DETECTORS = {
    "AnomalyDetector": _ours,
    "HalfSpaceTrees": _half_space_trees,
    "rolling median": _rolling_median,
    "IsolationForest": _isolation_forest,
}


def _ranked(score: Callable[[np.ndarray], np.ndarray], nodes: list[Series]) -> str:
    """Format the mean ROC AUC and average precision, as in "0.74 / 0.65"."""
    found = []
    for X, marks in nodes:
        known = ~np.isnan(marks)
        if 0 < marks[known].sum() < known.sum():
            scores = score(X)[known]
            found.append([roc_auc_score(marks[known], scores), average_precision_score(marks[known], scores)])
    return "{:.3f} / {:.3f}".format(*np.mean(found, axis=0))


def labelled(data: Path) -> Table:
    """Yield the ROC AUC and average precision on the sets with real anomalies."""
    sets = {name: _series(data, *where, label="label") for name, where in LABELLED.items()}
    yield "ROC AUC / average precision", *sets
    for name, score in DETECTORS.items():
        yield name, *(_ranked(score, nodes) for nodes in sets.values())


def injected(data: Path) -> Table:
    """Yield the same on made-up faults in other logs, at the ten nodes of each that have the most rows."""
    random = np.random.default_rng(0)
    yield "ROC AUC / average precision", *DETECTORS
    for name, (*where, drop) in HEALTHY.items():
        longest = sorted(_series(data, *where, drop=drop), key=lambda node: -len(node[0]))[:10]
        nodes = [_with_faults(X, random) for X, _ in longest]
        yield name, *(_ranked(score, nodes) for score in DETECTORS.values())


def young(data: Path) -> Table:
    """Yield the scores of a node's first 200 rows, if it is switched on 60 rows before its first anomaly."""
    yield "ROC AUC / average precision", "alone", "borrowing from the other nodes"
    for name, where in LABELLED.items():
        nodes = _series(data, *where, label="label")
        starts = [np.argmax(marks == 1) - YOUNG_ROWS for _, marks in nodes]
        late = [
            (X[at : at + 200], marks[at : at + 200]) for (X, marks), at in zip(nodes, starts, strict=True)
        ]

        def borrowing(X: np.ndarray, nodes: list[Series] = nodes) -> np.ndarray:
            detector = AnomalyDetector()
            for node, (others, _) in enumerate(nodes):
                if others is not X.base:
                    detector.prequential(others, [node] * len(others))
            return detector.prequential(X, ["young"] * len(X))

        yield name, _ranked(_ours, late), _ranked(borrowing, late)


def speed(data: Path) -> Table:
    """Yield the rows a CPU second, on the first node of each set. Each is the best of three runs."""
    yield "rows a second", "arrays", "dicts", "HalfSpaceTrees", "arrays over HalfSpaceTrees"
    for name, where in LABELLED.items():
        X, _ = _series(data, *where, label="label")[0]
        rates = []
        for score, repeats in (
            (_ours, 3),
            (lambda X: _row_by_row(AnomalyDetector(), X), 3),
            (_half_space_trees, 3),
        ):
            seconds = timeit.repeat(partial(score, X), timer=time.process_time, repeat=repeats, number=1)
            rates.append(len(X) / min(seconds))
        yield name, *(f"{rate:,.0f}" for rate in rates), f"{rates[0] / rates[2]:.0f}"


def alarms(data: Path) -> Table:
    """Yield the alarm rate over the one that was set, on 50,000 steady made-up rows of five columns."""
    random = np.random.default_rng(1)
    shape = (50_000, 5)
    streams = {
        "normal": random.normal(size=shape),
        "uniform": random.random(shape),
        "heavy tails": random.standard_t(3, shape),
        "skewed": random.exponential(size=shape),
        "whole numbers": random.poisson(2, shape).astype(float),
        "slowly wandering": lfilter([1], [1, -0.95], random.normal(size=shape), axis=0),
        "a fifth missing": np.where(random.random(shape) < 0.2, np.nan, random.normal(size=shape)),
    }
    rates = (0.05, 0.01, 0.001)
    yield "rate that was set", *rates
    for name, X in streams.items():
        yield name, *(f"{AnomalyDetector(rate).findings(X).alarms.mean() / rate:.2f}" for rate in rates)


if __name__ == "__main__":
    print_parts(__doc__, labelled, injected, young, speed, alarms)
