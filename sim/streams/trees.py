"""Both Hoeffding trees beside river's and MOA's: accuracy, and rows a CPU second.

    python -m sim.streams.trees DATA_FOLDER [--moa-jar moa.jar] [--only PART...]

The parts are plain, leaves, wild, default_speed, real_speed, speed, adaptive, steady and wrong_splits.
The jar comes with `pip install capymoa`, in its folder `jar`, and needs a JDK of version 17 or later.
"""

import argparse
import subprocess
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
from river import tree as river

from streamtree import HoeffdingAdaptiveTreeClassifier, HoeffdingTreeClassifier
from streamtree.data import LED, SEA, Agrawal, Hyperplane, RandomRBF
from streamtree.data.sources import load_rows

STREAMS = {"SEA": SEA, "Hyperplane": Hyperplane, "LED": LED}
FILES = {
    "elec2": ("elec2/elec.csv.gz", {"label": "class"}),
    "noaa_weather": ("noaa_weather/weather.csv.gz", {"label": "target"}),
    "rain_australia": (
        "rain_australia/weatherAUS.csv.gz",
        {"label": "RainTomorrow", "time": "Date", "drop": ["RISK_MM"]},
    ),
}
SPEED_ROWS = 200_000
MOA_TREE = "trees.HoeffdingTree -s GiniSplitCriterion -c 1e-7 -t 0.05 -g 200 -l "
MOA_LEAVES = {"mc": "MC", "nba": "NBAdaptive"}


def six_sources(folder, seeds, drift=None):
    """Each source's name and its (X, y) for each seed. Categories would put river on its slow path."""
    for name, stream in STREAMS.items():
        yield name, [stream(seed=seed, drift=drift).arrays() for seed in range(seeds)]
    yield from real_sources(folder)


def real_sources(folder):
    """Each real set's name, and its one (X, y) of numeric columns."""
    for name, (path, roles) in FILES.items():
        rows = load_rows(folder / path, **roles)
        numeric = [known is None for known in rows.schema.categories]
        yield name, [(np.ascontiguousarray(rows.X[:, numeric]), rows.y)]


def in_bulk(make, X, y, repeats=1):
    """Accuracy in percent, and the rows a CPU second of the best run."""
    return _best_of(repeats, y, lambda: make().prequential(X, y))


def row_by_row(make, X, y, repeats=1):
    dicts = [{f"x{at}": value for at, value in enumerate(row) if value == value} for row in X.tolist()]
    examples = list(zip(dicts, y.tolist(), strict=True))

    def run():
        model, predicted = make(), []
        for x, label in examples:
            predicted.append(model.predict_one(x))
            model.learn_one(x, label)
        return predicted

    return _best_of(repeats, y, run)


def _best_of(repeats, y, run):
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        predicted = run()
        seconds.append(time.process_time() - started)
    return 100 * np.mean(np.asarray(predicted)[1:] == y[1:]), len(y) / min(seconds)


def moa(jar, learner, X, y, passes=3):
    with TemporaryDirectory() as scratch:
        np.column_stack([X, y]).astype(">f8").tofile(path := Path(scratch, "rows"))
        arguments = [path, X.shape[1], y.max() + 1, learner, passes]
        command = ["java", "-cp", jar, Path(__file__).with_name("MoaRate.java"), *map(str, arguments)]
        rate, accuracy = map(
            float, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()
        )
    return 100 * accuracy, rate


def plain(options):
    print("source | ours % | river % | lead")
    table = []
    for name, samples in six_sources(options.data, seeds=3):
        ours = np.mean([in_bulk(HoeffdingTreeClassifier, *sample)[0] for sample in samples])
        theirs = np.mean([row_by_row(river.HoeffdingTreeClassifier, *sample)[0] for sample in samples])
        table.append((ours, theirs, ours - theirs))
        print("{} | {:.2f} | {:.2f} | {:+.2f}".format(name, *table[-1]))
    print("mean | {:.2f} | {:.2f} | {:+.2f}".format(*np.mean(table, axis=0)))


def leaves(options):
    """Each kind of leaf, and the default kind in a tree that never splits."""
    kinds = [{"leaf_prediction": kind} for kind in ("mc", "nba", "linear", "auto")] + [{"max_depth": 0}]
    print("source | mc | nba | linear | auto | auto, one leaf")
    nonlinear = [
        (kind.__name__, [kind(seed=seed).arrays() for seed in range(3)]) for kind in (Agrawal, RandomRBF)
    ]
    for name, samples in [*nonlinear, *six_sources(options.data, seeds=3)]:
        trees = [partial(HoeffdingTreeClassifier, **kind) for kind in kinds]
        scores = [np.mean([in_bulk(tree, *sample)[0] for sample in samples]) for tree in trees]
        print(name, *map("{:.2f}".format, scores), sep=" | ")


def wild(options):
    """Letter, as it is and with one cell in a thousand set to -9999. The mean of three draws."""
    rows = load_rows(options.data / "letter/letter-recognition.data.gz", label="letter")
    draws = [np.random.default_rng(seed).random(rows.X.shape) < 0.001 for seed in range(3)]
    print("leaves | clean % | with -9999 %")
    for kind in ("mc", "nb", "nba", "linear", "auto"):
        tree = partial(HoeffdingTreeClassifier, leaf_prediction=kind)
        spoiled = np.mean([in_bulk(tree, np.where(cells, -9999, rows.X), rows.y)[0] for cells in draws])
        print(f"{kind} | {in_bulk(tree, rows.X, rows.y)[0]:.2f} | {spoiled:.2f}")


def default_speed(options):
    """Both trees with their own defaults."""
    _beside_river(six_sources(options.data, seeds=1), HoeffdingTreeClassifier, river.HoeffdingTreeClassifier)


def real_speed(options):
    """Both trees with Gini and adaptive naive Bayes leaves, on the real sets."""
    ours = partial(HoeffdingTreeClassifier, leaf_prediction="nba", tau=0.05)
    theirs = partial(river.HoeffdingTreeClassifier, leaf_prediction="nba", split_criterion="gini")
    _beside_river(real_sources(options.data), ours, theirs)


def _beside_river(sources, ours, theirs):
    print("thousand rows a second | prequential | ours, dicts | river | prequential over river")
    ratios = []
    for name, [(X, y)] in sources:
        _, bulk = in_bulk(ours, X, y, 3)
        _, dicts = row_by_row(ours, X, y, 3)
        _, peer = row_by_row(theirs, X, y, 3)
        ratios.append(bulk / peer)
        print(f"{name} | {bulk / 1e3:,.0f} | {dicts / 1e3:,.0f} | {peer / 1e3:,.0f} | {bulk / peer:.1f}")
    print(f"geometric mean: prequential {geometric_mean(ratios):.1f} x river")


def speed(options):
    print("thousand rows a second (accuracy %) | prequential | ours, dicts | river | MOA")
    rates = []
    for name, stream in STREAMS.items():
        X, y = stream(rows=SPEED_ROWS).arrays()
        for leaves in ("mc", "nba"):
            ours = partial(HoeffdingTreeClassifier, leaf_prediction=leaves, tau=0.05)
            theirs = partial(river.HoeffdingTreeClassifier, leaf_prediction=leaves, split_criterion="gini")
            runs = [in_bulk(ours, X, y, 3), row_by_row(ours, X, y, 3), row_by_row(theirs, X, y, 3)]
            runs += [moa(options.moa_jar, MOA_TREE + MOA_LEAVES[leaves], X, y)] if options.moa_jar else []
            rates.append([rate for _, rate in runs])
            print(
                f"{name}, {leaves}", *(f"{rate / 1e3:,.0f} ({score:.1f})" for score, rate in runs), sep=" | "
            )
    bulk, dicts, *peers = map(geometric_mean, zip(*rates, strict=True))
    print(f"geometric mean: dicts {dicts / peers[0]:.2f} x river")
    for peer, rate in zip(("river", "MOA"), peers, strict=False):
        print(f"geometric mean: prequential {bulk / rate:.1f} x {peer}")


def adaptive(options):
    print("source | adaptive % | river % | lead | plain % | thousand rows a second | river's | ratio")
    table = []
    for name, [(X, y)] in six_sources(options.data, seeds=1, drift="mixed"):
        ours, rate = in_bulk(HoeffdingAdaptiveTreeClassifier, X, y, 3)
        theirs, their_rate = row_by_row(partial(river.HoeffdingAdaptiveTreeClassifier, seed=0), X, y)
        table.append((ours, theirs, ours - theirs, in_bulk(HoeffdingTreeClassifier, X, y)[0]))
        rates = f"{rate / 1e3:,.0f} | {their_rate / 1e3:.1f} | {rate / their_rate:.0f}"
        print("{} | {:.2f} | {:.2f} | {:+.2f} | {:.2f} |".format(name, *table[-1]), rates)
    print("mean | {:.2f} | {:.2f} | {:+.2f} | {:.2f}".format(*np.mean(table, axis=0)))


def steady(options):
    print("stream without drift | plain % | adaptive % | mean change | worst change")
    kinds = HoeffdingTreeClassifier, HoeffdingAdaptiveTreeClassifier
    for name, stream in STREAMS.items():
        scores = np.array([[in_bulk(k, *stream(seed=seed).arrays())[0] for k in kinds] for seed in range(10)])
        change = np.diff(scores)
        print(
            name,
            *map("{:.2f}".format, scores.mean(axis=0)),
            f"{change.mean():+.2f} | {change.min():+.2f}",
            sep=" | ",
        )


def wrong_splits(options):
    """How often the root takes the worse of two features, with `delta` 1e-7 and no tie-breaking.

    Each feature is the label with some of its bits flipped: 15% in the better one, and more in the worse.
    """
    print("flipped in the worse feature | streams | root split | on the worse feature")
    streams = 4000
    rows = 2000
    for flipped in (0.155, 0.16, 0.18):
        split = wrong = 0
        for seed in range(streams):
            random = np.random.default_rng(seed)
            y = random.integers(2, size=rows)
            flips = random.random((rows, 2)) < [0.15, flipped]
            tree = HoeffdingTreeClassifier(delta=1e-7, tau=0, max_depth=1, leaf_prediction="mc")
            tree.learn_many((y[:, None] ^ flips).astype(float), y)
            if tree.n_leaves > 1:
                better, worse = tree.feature_importances.values()
                split += 1
                wrong += worse > better
        print(f"{flipped:.1%} | {streams:,} | {split:,} | {wrong:,}")


def main():
    parts = {
        part.__name__: part
        for part in (plain, leaves, wild, default_speed, real_speed, speed, adaptive, steady, wrong_splits)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--moa-jar")
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        parts[name](options)
        print(flush=True)


if __name__ == "__main__":
    main()
