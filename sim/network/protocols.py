"""The protocols' accuracy and bytes with prompt labels: python -m sim.network.protocols DATA [PART...]

But for times, the results depend on the seed alone, and not on the machine.
"""

from pathlib import Path
from statistics import fmean
from time import process_time

import numpy as np

from sim.harness import Table, print_parts
from sim.network.pooled import pooled_percent
from sim.tasks import STREAMS, kilobytes, percent, scores_of, settings_of, with_cost
from streamtree import HoeffdingTreeRegressor
from streamtree.data import Friedman
from streamtree.sim import Result, simulate

PROTOCOLS = ("local", "central", "central-packed", "consensus", "exact", "sampled", "gossip")


def streams(data: Path) -> Table:
    protocols = (*PROTOCOLS, "consensus-printed")
    yield "stream", *protocols, "exact, one leaf"
    for stream in STREAMS:
        one_leaf = scores_of(data, stream, ["exact"], tree={"max_depth": 0})["exact"]
        yield stream, *map(with_cost, scores_of(data, stream, protocols).values()), with_cost(one_leaf)


def split_rules(data: Path) -> Table:
    """Compare the default split rule with the Hoeffding rule under `exact`, as means of three seeds."""
    rules = {"default": {}, "tau=0.05": {"tau": 0.05}, "tau=0.15": {"tau": 0.15}}
    yield "task", *rules
    for task in *STREAMS, "India", "stations":
        cells = []
        for tree in rules.values():
            runs = [scores_of(data, task, ["exact"], tree=tree, seed=seed)["exact"] for seed in range(3)]
            cells.append(with_cost({key: fmean(run[key] for run in runs) for key in ("accuracy", "bytes")}))
        yield task, *cells


def seeds(data: Path) -> Table:
    """The spread of `exact` over ten seeds, on the streams where the tree's first splits matter."""
    yield "stream", "mean % / kB", "least %", "most %", "mean global %"
    for stream in "agrawal", "rbf":
        runs = [scores_of(data, stream, ["exact"], seed=seed)["exact"] for seed in range(10)]
        runs.sort(key=lambda run: run["accuracy"])
        mean = {key: fmean(run[key] for run in runs) for key in ("accuracy", "global_accuracy", "bytes")}
        yield stream, with_cost(mean), percent(runs[0]), percent(runs[-1]), percent(mean, "global_accuracy")


def width(data: Path) -> Table:
    """Friedman's function with columns of noise before its own ten, on one stream and under `exact`."""
    yield "columns", "one stream: MAE", "µs a row", "exact: shared MAE / kB", "central-packed"
    signal, y = Friedman(rows=20_000).arrays()
    for n_columns in 10, 64, 65, 128, 200, 400:
        X = np.hstack([np.random.default_rng(0).random((len(y), n_columns - 10)), signal])
        HoeffdingTreeRegressor().prequential(X[:2000], y[:2000])  # so that no loading is timed
        began_s = process_time()
        error = np.nanmean(np.abs(HoeffdingTreeRegressor().prequential(X, y) - y))
        micros = 1e6 * (process_time() - began_s) / len(y)
        result = simulate((X, y), regression=True, personal=False, protocols=["exact", "central-packed"])
        cells = (f"{row['mae']:.2f} / {kilobytes(row)}" for row in result.summary.to_pylist())
        yield n_columns, f"{error:.2f}", f"{micros:.1f}", *cells


def real(data: Path) -> Table:
    yield "task", "commonest class", "last label", *PROTOCOLS, "global: local", "global: exact"
    for task in "stations", "India", "WISDM", "anomalies":
        scores = scores_of(data, task, PROTOCOLS)
        baselines = (percent(scores["local"], f"{name}_accuracy") for name in ("majority", "repeat"))
        overall = (percent(scores[name], "global_accuracy") for name in ("local", "exact"))
        yield task, *baselines, *map(with_cost, scores.values()), *overall


def pooled(data: Path) -> Table:
    tasks = (*STREAMS, "stations", "India", "WISDM", "anomalies")
    yield "task", "pooled boosting"
    yield from ((task, pooled_percent(data, task)) for task in tasks)


def numbers(data: Path) -> Table:
    protocols = "local", "central-packed", "exact"
    yield "mean absolute error / kB", "mean label", "last label", *protocols
    for task in "stations, MaxTemp", "India, AQI":
        scores = scores_of(data, task, protocols)
        baselines = (f"{scores['local'][f'{name}_mae']:.2f}" for name in ("mean", "repeat"))
        yield task, *baselines, *(f"{row['mae']:.2f} / {kilobytes(row)}" for row in scores.values())


def forests(data: Path) -> Table:
    yield "task", "exact, one tree", "exact, forest", "central-packed, forest"
    for task in "India", "rbf":
        forest = scores_of(data, task, ["exact", "central-packed"], model="forest")
        yield task, *map(with_cost, [scores_of(data, task, ["exact"])["exact"], *forest.values()])


def same_tree(data: Path) -> Table:
    """Count the seeds on which `exact` ends with the splits that `central` ends with."""
    yield "stream", "runs", "identical trees", "same root split"
    for stream in STREAMS:
        runs = [
            simulate(**settings_of(data, stream), protocols=["central", "exact"], seed=n) for n in range(3)
        ]
        pairs = [(_conditions(result, "central"), _conditions(result, "exact")) for result in runs]
        yield stream, len(pairs), sum(a == b for a, b in pairs), sum(a[:1] == b[:1] for a, b in pairs)


def _conditions(result: Result, protocol: str) -> list[str]:
    """Return the first node's final tree as indented conditions, without what its leaves predict."""
    tree = next(iter(result.trees[protocol].values()))
    return [line.split(": ")[0] for line in tree.to_rules().splitlines()]


if __name__ == "__main__":
    print_parts(__doc__, streams, split_rules, seeds, width, real, pooled, numbers, forests, same_tree)
