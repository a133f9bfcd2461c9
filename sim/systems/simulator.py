"""The simulator's CPU time beside river's single tree, and its memory.

    python -m sim.systems.simulator DATA [PART...]

river gets its rows ready in memory, as dicts of the numeric columns, which keeps it on its Rust path.
"""

import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from loky import cpu_count
from river.tree import HoeffdingTreeClassifier

from sim.harness import Table, print_parts
from sim.tasks import settings_of
from streamtree.data import SEA
from streamtree.sim import simulate

SETTINGS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "`label_delay=5`": {"label_delay": 5},
    "`labelled=0.25`": {"labelled": 0.25},
    "regression, on Friedman": {"source": "friedman"},
    '`model="forest"`': {"model": "forest"},
    "1,000 nodes": {"nodes": 1000},
}


def cpu_s(job: Callable[[], Any]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def river_learns(rows: list[tuple[dict, Any]]) -> None:
    tree = HoeffdingTreeClassifier(split_criterion="gini")
    for x, y in rows:
        tree.predict_one(x)
        tree.learn_one(x, y)


def beside_river(data: Path) -> Table:
    """`exact` on 100 nodes and 300,000 rows of SEA. Times are medians of three, taken in turn."""
    yield "settings", "CPU s", "river's", "ratio"
    rows = list(SEA(rows=300_000))
    for name, settings in SETTINGS.items():
        usual = {"source": "sea", "rows": len(rows), "nodes": 100, "period": 2000, "protocols": ["exact"]}
        job = partial(simulate, **usual | settings)
        job(rows=20_000)  # Load the kernels before timing.
        pairs = [(cpu_s(job), cpu_s(partial(river_learns, rows))) for _ in range(3)]
        ours_s, river_s = map(statistics.median, zip(*pairs, strict=True))
        yield name, f"{ours_s:.2f}", f"{river_s:.2f}", f"{ours_s / river_s:.1f}"


def exact_alone(nodes: int, rows: int, period: int) -> tuple[str, ...]:
    simulate(rows=10_000, protocols=["exact"])
    start = time.process_time()
    result = simulate(rows=rows, nodes=nodes, period=period, protocols=["exact"])
    seconds = time.process_time() - start
    gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    [summary] = result.summary.to_pylist()
    by_period = result.periods["accuracy"].to_numpy()[: rows // period]
    return (
        f"{nodes:,}",
        f"{rows:,}",
        f"{summary['messages']:,}",
        f"{summary['distinct_trees']} x {summary['leaves']:.0f}",
        f"{100 * summary['accuracy']:.2f}",
        f"{100 * summary['global_accuracy']:.2f}",
        ", ".join(f"{100 * accuracy:.0f}" for accuracy in by_period[:5]),
        f"{100 * by_period[-10:].mean():.2f}",
        f"{seconds:.1f}",
        f"{gb:.2f}",
    )


def large(data: Path) -> Table:
    """`exact` on SEA, in twenty periods of rows."""
    scores = "own rows", "global", "own, first five periods", "own, last ten"
    yield "nodes", "rows", "messages", "trees x leaves", *scores, "CPU s", "peak GB"
    # A new process for each, and before this one has grown, since a child starts from its parent's peak.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for nodes, rows in (1_000, 20_000), (10_000, 200_000):
            yield pool.submit(exact_alone, nodes, rows, rows // 20).result()


def each_protocol(rows: int, columns: int, nodes: int) -> dict[str, tuple[float, float]]:
    """Return each protocol's CPU seconds and bytes sent, and the memory that they add in all, as "memory"."""
    random = np.random.default_rng(0)
    X = random.random((rows, columns))
    y = X[:, 0] * X[:, 1] + X[:, 2] + random.normal(0, 0.1, rows) > 0.75
    simulate((X[:3000], y[:3000]), nodes=5, jobs=1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ends = {"": time.process_time()}
    result = simulate(
        (X, y),
        nodes=nodes,
        jobs=1,
        progress=lambda protocol, *_: ends.update({protocol: time.process_time()}),
    )
    added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    costs = zip(np.diff(list(ends.values())), result.summary["bytes"].to_pylist(), strict=True)
    return dict(zip(list(ends)[1:], costs, strict=True)) | {"memory": (added, 0)}


def tenfold(data: Path) -> Table:
    """By what factor each protocol's CPU time grows, with that of its bytes in brackets, and the memory."""
    usual = {"rows": 20_000, "columns": 10, "nodes": 20}
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        base = pool.submit(each_protocol, **usual).result()
        yield "ten times the", *base
        for name, size in usual.items():
            grown = pool.submit(each_protocol, **usual | {name: 10 * size}).result()
            cells = (
                f"{cost / base[key][0]:.1f}" + (f" ({sent / base[key][1]:.1f})" if sent else "")
                for key, (cost, sent) in grown.items()
            )
            yield f"{size:,} {name}", *cells


def stations(data: Path) -> Table:
    """The 49 stations under the default protocols, by the wall clock. It needs a quiet machine."""
    yield "wall s, `jobs=1`", "wall s, by default", "share", "cores", "same result"
    settings = settings_of(data, "stations")
    simulate(**settings, rows=5000, jobs=1)  # Load the kernels before timing.
    seconds, histories = [], []
    for jobs in 1, None:
        started = time.monotonic()
        histories.append(simulate(**settings, jobs=jobs).history)
        seconds.append(time.monotonic() - started)
    share = seconds[1] / seconds[0]
    yield *(f"{each:.1f}" for each in seconds), f"{share:.2f}", cpu_count(), histories[0] == histories[1]


if __name__ == "__main__":
    print_parts(__doc__, large, tenfold, beside_river, stations)
