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


def stations(data: Path) -> Table:
    """The 49 stations, under the default protocols."""
    yield "CPU s", "wall s"
    simulate(rows=10_000)
    started = time.monotonic()
    yield (
        f"{cpu_s(partial(simulate, **settings_of(data, 'stations'))):.1f}",
        f"{time.monotonic() - started:.1f}",
    )


if __name__ == "__main__":
    print_parts(__doc__, large, beside_river, stations)
