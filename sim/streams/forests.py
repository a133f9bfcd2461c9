"""The Hoeffding forests beside river's and MOA's adaptive random forests.

    python -m sim.streams.forests DATA_FOLDER [--moa-jar moa.jar] [--peers FILE] [--only PART...]

The parts are speed, classes and numbers. The peers of `classes` take minutes, so `--peers` keeps their
results in a JSON file, and runs only those that it lacks. For the jar, see trees.py.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from timeit import repeat

import numpy as np
import pandas as pd
from river.forest import ARFClassifier

from sim.streams.trees import in_bulk, moa, row_by_row, six_sources
from streamtree import (
    HoeffdingAdaptiveTreeClassifier,
    HoeffdingForestClassifier,
    HoeffdingForestRegressor,
    HoeffdingTreeRegressor,
)
from streamtree.data import Hyperplane, RandomRBF
from streamtree.data.sources import load_rows

INDIA = "india_air/tomorrow.csv.gz"
STATIONS = "rain_australia/weatherAUS.csv.gz"
SPEED_STREAMS = {
    "Hyperplane, 10 columns": Hyperplane(),
    "random RBF, 10 columns": RandomRBF(),
    "random RBF, 128 columns of 6 classes": RandomRBF(n_features=128, n_classes=6),
}
# Intervals are asked for so many rows ahead.
INTERVAL_ROWS = 500
# A pass over fewer rows than this is run twice, so that the JVM is warm.
WARM_ROWS = 30_000


def seven_sources(folder):
    """Each source's name, numeric columns and labels. The built-in streams drift."""
    for name, [(X, y)] in six_sources(folder, seeds=1, drift="mixed"):
        yield name, X, y
    rows = load_rows(folder / INDIA, label="BucketTomorrow", time="Date", drop=["AQITomorrow", "City"])
    yield (
        "India",
        np.ascontiguousarray(rows.X[:, [known is None for known in rows.schema.categories]]),
        rows.y,
    )


def kept(options, key, measure):
    """A peer's figures from the file of `--peers`, to which they are added if they are new."""
    known = json.loads(options.peers.read_text()) if options.peers and options.peers.exists() else {}
    if key not in known:
        known[key] = measure()
        if options.peers:
            options.peers.write_text(json.dumps(known, indent=1))
    return known[key]


def rivers_forest(X, y):
    """River's forest fails if a new tree's first row has many gaps. Then it gets the last known values."""
    make = partial(ARFClassifier, seed=0)
    try:
        return row_by_row(make, X, y)
    except ValueError:
        return row_by_row(make, pd.DataFrame(X).ffill().to_numpy(), y)


def class_peers(options, name, X, y):
    """Each peer's accuracy and rows a CPU second."""
    peers = {"river": kept(options, f"river, {name}", partial(rivers_forest, X, y))}
    if options.moa_jar:
        passes = 2 if len(y) < WARM_ROWS else 1
        run = partial(moa, options.moa_jar, "meta.AdaptiveRandomForest -s 10", X, y, passes)
        peers["MOA"] = kept(options, f"MOA, {name}", run)
    return peers


def classes(options):
    print("source | accuracy % (thousand rows a second): forest | one adaptive tree | river | MOA")
    table = []
    for name, X, y in seven_sources(options.data):
        HoeffdingForestClassifier().learn_many(X[:1000], y[:1000])  # so that loading kernels is not timed
        ours = [in_bulk(kind, X, y) for kind in (HoeffdingForestClassifier, HoeffdingAdaptiveTreeClassifier)]
        table.append([*ours, *class_peers(options, name, X, y).values()])
        print(name, *(f"{score:.2f} ({rate / 1e3:.1f})" for score, rate in table[-1]), sep=" | ", flush=True)
    scores, rates = np.transpose(table)
    print("mean", *(f"{score:.2f}" for score in scores.mean(axis=1)), sep=" | ")
    for peer, theirs in zip(("river", "MOA"), rates[2:], strict=False):
        print(f"geometric mean: {geometric_mean(rates[0] / theirs):.1f} x {peer}")


def _learn(X, y, n_jobs):
    HoeffdingForestClassifier(n_jobs=n_jobs).learn_many(X, y)


def speed(options):
    """Both forests with their defaults, in one run. Threads are timed by the clock, on idle cores."""
    print("rows a CPU second (accuracy %) | forest | river | forest over river | two threads over one")
    for name, stream in SPEED_STREAMS.items():
        X, y = stream.arrays()
        ours = in_bulk(HoeffdingForestClassifier, X, y, 3)
        theirs = rivers_forest(X, y)
        one, two = (min(repeat(partial(_learn, X, y, n_jobs), number=1, repeat=3)) for n_jobs in (1, 2))
        rates = (f"{rate:,.0f} ({score:.1f})" for score, rate in (ours, theirs))
        print(name, *rates, f"{ours[1] / theirs[1]:.1f}", f"{one / two:.1f}", sep=" | ", flush=True)


def number_sources(folder):
    """Each source's name and rows."""
    yield "Friedman", load_rows("friedman")
    yield "Friedman, drifting", load_rows("friedman", drift="mixed")
    yield (
        "India",
        load_rows(folder / INDIA, label="AQITomorrow", time="Date", drop=["BucketTomorrow"], regression=True),
    )
    stations = {"label": "MaxTemp", "node": "Location", "time": "Date", "drop": ["RainTomorrow", "RISK_MM"]}
    yield "stations", load_rows(folder / STATIONS, horizon="1d", regression=True, **stations)


def numbers(options):
    print(
        "source | MAE: tree | adaptive tree | forest | its thousand rows a second | its 90% intervals cover"
    )
    ratios = []
    for name, rows in number_sources(options.data):
        trees = [
            HoeffdingTreeRegressor(adaptive=adaptive).prequential(rows, rows.y) for adaptive in (False, True)
        ]
        forest = HoeffdingForestRegressor()
        predicted = []
        covered = []
        seconds = 0.0
        for start in range(0, len(rows), INTERVAL_ROWS):
            part = rows[start : start + INTERVAL_ROWS]
            if start:
                lower, upper = forest.predict_interval_many(part, 0.9).T
                covered.append((lower <= part.y) & (part.y <= upper))
            started = time.process_time()
            predicted.append(forest.prequential(part, part.y))
            seconds += time.process_time() - started
        errors = [np.abs(found - rows.y)[1:].mean() for found in (*trees, np.concatenate(predicted))]
        ratios.append(np.divide(errors[2], errors[:2]))
        ending = f"{len(rows) / seconds / 1e3:.0f} | {np.concatenate(covered).mean():.1%}"
        print(name, *(f"{error:.3f}" for error in errors), ending, sep=" | ", flush=True)
    print(
        "geometric mean of the forest's ratios",
        *(f"{geometric_mean(r):.3f}" for r in np.transpose(ratios)),
        sep=" | ",
    )


def main():
    parts = {part.__name__: part for part in (speed, classes, numbers)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--moa-jar")
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        parts[name](options)
        print(flush=True)


if __name__ == "__main__":
    main()
