"""The simulator's CPU time beside river's single tree, and its memory.

    python sim/benchmark_simulator.py DATA [PART...]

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

from benchmark_protocols import STATIONS, STATIONS_FILE, Table, print_parts
from river.tree import HoeffdingTreeClassifier

from streamtree.data import SEA
from streamtree.data.sources import load_rows
from streamtree.sim import simulate

SETTINGS: dict[str, dict[str, Any]] = {
    "nba": {"tree": {"leaf_prediction": "nba"}, "personal": False},
    "default": {},
}
FOUR_PROTOCOLS = ("local", "central", "consensus", "exact")


def cpu_s(job: Callable[[], Any]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def river_learns(rows: list[tuple[dict, Any]]) -> None:
    tree = HoeffdingTreeClassifier(split_criterion="gini")
    for x, y in rows:
        tree.predict_one(x)
        tree.learn_one(x, y)


def station_rows(path: Path) -> list[tuple[dict, Any]]:
    rows = load_rows(path, **{key: value for key, value in STATIONS.items() if key != "period"})
    numeric = [at for at, values in enumerate(rows.schema.categories) if values is None]
    readings = ({at: row[at] for at in numeric if row[at] == row[at]} for row in rows.X.tolist())
    return list(zip(readings, rows.y.tolist(), strict=True))


def beside_river(job: Callable[..., Any], rows: list[tuple[dict, Any]]) -> Table:
    """A line for each of the settings: the medians of three runs, taken in turn with river's."""
    for name, settings in SETTINGS.items():
        simulate(rows=10_000, protocols=FOUR_PROTOCOLS, **settings)
        pairs = [(cpu_s(partial(job, **settings)), cpu_s(partial(river_learns, rows))) for _ in range(3)]
        ours_s, river_s = map(statistics.median, zip(*pairs, strict=True))
        yield name, f"{ours_s:.2f}", f"{river_s:.2f}", f"{ours_s / river_s:.1f}"


def exact_alone(nodes: int, rows: int, period: int) -> tuple[str, ...]:
    simulate(rows=10_000, protocols=["exact"], **SETTINGS["nba"])
    start = time.process_time()
    result = simulate(rows=rows, nodes=nodes, period=period, protocols=["exact"], **SETTINGS["nba"])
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
        for nodes, rows in (100, 2_000_000), (10_000, 200_000), (100_000, 2_000_000):
            yield pool.submit(exact_alone, nodes, rows, rows // 20).result()


def million(data: Path) -> Table:
    """`exact` on 1,000,000 rows of SEA, at 2,000 a period."""
    yield "nodes", "settings", "CPU s", "river's", "ratio"
    rows = list(SEA(rows=1_000_000))
    for nodes in 100, 1000:
        job = partial(simulate, rows=len(rows), nodes=nodes, period=2000, protocols=["exact"])
        yield from ((f"{nodes:,}", *line) for line in beside_river(job, rows))


def stations(data: Path) -> Table:
    """The 49 stations, under `local`, `central`, `consensus` and `exact`."""
    yield "settings", "CPU s", "river's", "ratio"
    path = data / STATIONS_FILE
    yield from beside_river(partial(simulate, path, protocols=FOUR_PROTOCOLS, **STATIONS), station_rows(path))


if __name__ == "__main__":
    print_parts(__doc__, large, million, stations)
