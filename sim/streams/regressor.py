"""`HoeffdingTreeRegressor` beside river's trees: error, rows a CPU second, and the coverage of intervals.

python -m sim.streams.regressor DATA_FOLDER [--rows N] [--without-river]
"""

import argparse
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from river import linear_model, optim, preprocessing
from river import tree as river

from streamtree import HoeffdingTreeRegressor
from streamtree.data import Friedman
from streamtree.data.sources import load_rows

FRIEDMAN_ROWS = 50_000
# Intervals are asked for so many rows at a time, before those are learned.
INTERVAL_ROWS = 20
FILES = {
    "India": (
        "india_air/tomorrow.csv.gz",
        {"label": "AQITomorrow", "node": "City", "drop": ["BucketTomorrow"]},
    ),
    "stations": (
        "rain_australia/weatherAUS.csv.gz",
        {"label": "MaxTemp", "node": "Location", "horizon": "1d", "drop": ["RainTomorrow", "RISK_MM"]},
    ),
}


def scaled(kind, step=0.01, **settings):
    leaf_model = linear_model.LinearRegression(optim.SGD(step))
    return lambda: preprocessing.StandardScaler() | kind(leaf_model=leaf_model, **settings)


RIVER = {
    "default": river.HoeffdingTreeRegressor,
    "scaled": scaled(river.HoeffdingTreeRegressor),
    "scaled, step 0.003": scaled(river.HoeffdingTreeRegressor, 0.003, model_selector_decay=0.99),
    "scaled, eager": scaled(river.HoeffdingTreeRegressor, grace_period=100, delta=1e-3, tau=0.1),
    "scaled, adaptive": scaled(river.HoeffdingAdaptiveTreeRegressor, seed=0, bootstrap_sampling=False),
}


def sources(folder, most_rows):
    """Each source's name, and its earliest rows. River's scaler takes only numbers, so both get those."""
    n_rows = min(FRIEDMAN_ROWS, most_rows or FRIEDMAN_ROWS)
    yield "Friedman", *Friedman(rows=n_rows).arrays()
    yield "Friedman, abrupt drift", *Friedman(rows=n_rows, drift="abrupt").arrays()
    for name, (path, roles) in FILES.items():
        rows = load_rows(folder / path, time="Date", regression=True, **roles)
        rows = rows[rows.labelled][:most_rows]
        numeric = [known is None for known in rows.schema.categories]
        yield name, np.ascontiguousarray(rows.X[:, numeric]), rows.y


def timed(y, run):
    """The mean absolute error, and the rows a CPU second."""
    started = time.process_time()
    predicted = run()
    return np.abs(np.asarray(predicted) - y).mean(), len(y) / (time.process_time() - started)


def in_bulk(X, y, **settings):
    """The first run loads the kernels."""
    runs = [timed(y, lambda: HoeffdingTreeRegressor(**settings).prequential(X, y)) for _ in range(2)]
    return runs[-1]


def row_by_row(make, X, y):
    dicts = [{f"x{at}": value for at, value in enumerate(row) if value == value} for row in X.tolist()]

    def run():
        model = make()
        predicted = []
        for x, target in zip(dicts, y.tolist(), strict=True):
            predicted.append(model.predict_one(x))
            model.learn_one(x, target)
        return predicted

    return timed(y, run)


def coverage(X, y, **settings):
    """The share of targets within their 90% intervals, of those that are finite, and the mean width."""
    tree = HoeffdingTreeRegressor(**settings)
    ends = []
    for start in range(0, len(y), INTERVAL_ROWS):
        block = slice(start, start + INTERVAL_ROWS)
        ends.append(tree.predict_interval_many(X[block]))
        tree.learn_many(X[block], y[block])
    lower, upper = np.concatenate(ends).T
    finite = np.isfinite(lower)
    return ((lower <= y) & (y <= upper))[finite].mean(), (upper - lower)[finite].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, help="take at most so many rows of each source")
    parser.add_argument("--without-river", action="store_true")
    options = parser.parse_args()
    row_by_row(HoeffdingTreeRegressor, *Friedman(rows=10).arrays())
    ratios = []
    for name, X, y in sources(options.data, options.rows):
        running_means = np.cumsum(y)[:-1] / np.arange(1, len(y))
        print(f"{name}, {len(y):,} rows: the mean so far has MAE {np.abs(running_means - y[1:]).mean():.3f}")
        ours = {
            "prequential": in_bulk(X, y),
            "prequential, adaptive": in_bulk(X, y, adaptive=True),
            "prequential, one leaf": in_bulk(X, y, max_depth=0),
            "dicts": row_by_row(HoeffdingTreeRegressor, X, y),
        }
        theirs = {} if options.without_river else {key: row_by_row(make, X, y) for key, make in RIVER.items()}
        for side, runs in ("ours", ours), ("river", theirs):
            for key, (error, rate) in runs.items():
                print(f"  {side}, {key} | MAE {error:.4g} | {rate / 1e3:,.1f} thousand rows a second")
        for adaptive in False, True:
            share, width = coverage(X, y, adaptive=adaptive)
            print(f"  90% intervals, {adaptive=} | cover {share:.1%} | width {width:.3g}", flush=True)
        if theirs:
            least_error = np.nanmin([error for error, _ in theirs.values()])
            best_rate = max(rate for _, rate in theirs.values())
            ratios.append(
                {key: (error / least_error, rate / best_rate) for key, (error, rate) in ours.items()}
            )
    for key in ratios[0] if ratios else ():
        error, rate = map(geometric_mean, zip(*(source[key] for source in ratios), strict=True))
        print(f"{key}: {error:.3f} of river's least error, at {rate:.1f} times its best rate")


if __name__ == "__main__":
    main()
