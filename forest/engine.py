"""The forest engine beside scikit-learn: time to fit, accuracy, time to predict, and size on disk.

    python forest/engine.py DATA_FOLDER [--seeds 5] [--sets letter adult] [--others]

Every forest has 100 fully grown trees and one thread, and gets the same matrix. Ours and scikit-learn's
take turns, so that a busy machine slows both. `--others` times LightGBM and YDF instead, once each.
"""

import argparse
import pickle
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import numpy as np
from scipy import sparse
from scipy.stats import gmean
from sklearn import ensemble

from streamtree import forest, save

SETS = ["letter", "adult", "aps_scania", "mnist_5k", "susy", "farm_ads"]
N_TREES = 100


class Measurement(NamedTuple):
    """One fit: its CPU seconds and accuracy, and the seconds to predict all test rows and a single one."""

    fit_s: float
    accuracy: float
    batch_s: float
    row_s: float


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    result = work()
    return result, time.process_time() - start


def measure(model: Any, split: datasets.Split) -> Measurement:
    _, fit_s = timed(lambda: model.fit(split.X_train, split.y_train))
    predicted, batch_s = zip(*(timed(lambda: model.predict(split.X_test)) for _ in range(3)), strict=True)
    rows = [split.X_test[row : row + 1] for row in range(30)]
    _, rows_s = timed(lambda: [model.predict(row) for row in rows])
    return Measurement(fit_s, np.mean(predicted[0] == split.y_test), np.median(batch_s), rows_s / len(rows))


def summed_up(runs: list[Measurement]) -> Measurement:
    """Median times and mean accuracy."""
    return Measurement(*np.median(runs, axis=0))._replace(accuracy=np.mean([run.accuracy for run in runs]))


def megabytes_saved(model: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        save(model, path := Path(folder, "model"))
        return path.stat().st_size / 1e6


def compare(
    name: str, split: datasets.Split, frames: datasets.Split | None, kind: str, n_seeds: int
) -> list[float]:
    """Print the set's lines, and return how many times as fast we fit, predict a batch and predict a row."""
    runs: dict[str, list[Measurement]] = {"theirs": [], "ours": [], "frames": []}
    for seed in range(n_seeds):
        theirs, ours = (getattr(module, kind)(N_TREES, random_state=seed) for module in (ensemble, forest))
        runs["theirs"].append(measure(theirs, split))
        if frames is not None:
            runs["frames"].append(measure(ours, frames))
        runs["ours"].append(measure(ours, split))

    peer = summed_up(runs["theirs"])
    sizes = f"{megabytes_saved(ours):.1f} / {len(pickle.dumps(theirs)) / 1e6:.1f}"
    for label, found, size in ((name, runs["ours"], sizes), (f"{name}, as a frame", runs["frames"], "")):
        if found:
            run = summed_up(found)
            print(
                f"| {label} | {run.fit_s:.2f} / {peer.fit_s:.2f} | {peer.fit_s / run.fit_s:.1f} "
                f"| {100 * run.accuracy:.2f} / {100 * peer.accuracy:.2f} "
                f"| {1e3 * run.batch_s:.0f} / {1e3 * peer.batch_s:.0f} | {peer.batch_s / run.batch_s:.1f} "
                f"| {1e6 * run.row_s:.0f} | {peer.row_s / run.row_s:.0f} | {size} |",
                flush=True,
            )
    run = summed_up(runs["ours"])
    return [peer.fit_s / run.fit_s, peer.batch_s / run.batch_s, peer.row_s / run.row_s]


def lightgbm_forest(split: datasets.Split) -> tuple[np.ndarray, float]:
    """Its random forest mode, which grows a tree for each class in each round, of at most `num_leaves`."""
    import lightgbm

    model = lightgbm.LGBMClassifier(
        boosting_type="rf",
        n_estimators=N_TREES,
        num_leaves=4096,
        min_child_samples=1,
        subsample=0.632,
        subsample_freq=1,
        feature_fraction_bynode=split.X_train.shape[1] ** -0.5,
        n_jobs=1,
        random_state=0,
        verbose=-1,
    )
    _, fit_s = timed(lambda: model.fit(split.X_train, split.y_train))
    return model.predict(split.X_test), fit_s


def ydf_forest(split: datasets.Split) -> tuple[np.ndarray, float] | None:
    import ydf

    if sparse.issparse(split.X_train):
        return None
    classes, codes = np.unique(split.y_train, return_inverse=True)
    learner = ydf.RandomForestLearner(
        label="y",
        num_trees=N_TREES,
        max_depth=-1,
        min_examples=1,
        compute_oob_performances=False,
        num_threads=1,
    )
    model, fit_s = timed(lambda: learner.train({"x": split.X_train, "y": codes}, verbose=0))
    return classes[model.predict_class({"x": split.X_test}).astype(int)], fit_s


def compare_others(name: str, split: datasets.Split) -> None:
    ours = measure(forest.RandomForestClassifier(N_TREES, random_state=0), split)
    cells = [f"{ours.fit_s:.2f} ({100 * ours.accuracy:.2f})"]
    for found in (lightgbm_forest(split), ydf_forest(split)):
        cells.append(
            f"{found[1]:.1f} ({100 * np.mean(found[0] == split.y_test):.2f})" if found else "no sparse input"
        )
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS, choices=datasets.NAMES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--extra-trees", action="store_true", help="compare the two ExtraTreesClassifiers")
    parser.add_argument("--others", action="store_true", help="compare with LightGBM and YDF")
    arguments = parser.parse_args()
    splits = {name: datasets.load(name, arguments.data) for name in arguments.sets}
    kind = "ExtraTreesClassifier" if arguments.extra_trees else "RandomForestClassifier"
    for rows in (np.eye(2), sparse.eye_array(2)):
        forest.RandomForestClassifier(1).fit(rows, [0, 1]).predict(rows)  # compiling is not timed

    if arguments.others:
        print("| set | streamtree | LightGBM | YDF |\n| --- | --- | --- | --- |")
        for name, split in splits.items():
            compare_others(name, split)
        return

    print("| set | fit, s | times | accuracy, % | batch, ms | times | one row, µs | times | file, MB |")
    print("| --- " * 9 + "|")
    ratios = []
    for name, split in splits.items():
        frames = datasets.load(name, arguments.data, frames=True) if name == "adult" else None
        ratios.append(compare(name, split, frames, kind, arguments.seeds))
    fit, batch, row = gmean(ratios)
    print(f"| geometric mean, matrices | | {fit:.1f} | | | {batch:.1f} | | {row:.0f} | |")


if __name__ == "__main__":
    main()
