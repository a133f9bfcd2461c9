"""The simulator's CPU time beside river's single tree, and its memory: python sim/benchmark_simulator.py DATA

river gets its rows ready in memory, as dicts of the numeric columns, which keeps it on its Rust path.
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmark_protocols import STATIONS, STATIONS_FILE
from river.tree import HoeffdingTreeClassifier

from streamtree.data import SEA
from streamtree.data.sources import load_rows
from streamtree.sim import simulate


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


def beside_river(name: str, ours: Callable[[], Any], rows: list[tuple[dict, Any]]) -> None:
    pairs = [(cpu_s(ours), cpu_s(partial(river_learns, rows))) for _ in range(3)]
    ours_s, river_s = map(statistics.median, zip(*pairs, strict=True))
    print(f"| {name} | {ours_s:.2f} | {river_s:.2f} | {ours_s / river_s:.2f} |", flush=True)


def exact_alone(nodes: int, rows: int) -> str:
    simulate(rows=10_000, protocols=["exact"])
    start = time.process_time()
    result = simulate(rows=rows, nodes=nodes, period=2000, protocols=["exact"])
    seconds, gb = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"| {nodes:,} | {rows:,} | {result.summary['messages'][0].as_py():,} | {seconds:.1f} | {gb:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    path = parser.parse_args().data / STATIONS_FILE

    # A new process for each, and before this one has grown, since a child starts from its parent's peak.
    print("| nodes | rows | messages | CPU s | peak GB |\n| --- | --- | --- | --- | --- |")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for size in (100, 100_000), (100, 1_000_000), (1000, 100_000), (1000, 1_000_000):
            print(pool.submit(exact_alone, *size).result(), flush=True)

    simulate(rows=10_000)
    print("\n| job | CPU s | river's | ratio |\n| --- | --- | --- | --- |")
    beside_river("49 stations, four protocols", partial(simulate, path, **STATIONS), station_rows(path))
    million = partial(simulate, rows=1_000_000, nodes=100, period=2000, protocols=["exact"])
    beside_river("`exact`, 100 nodes, 1,000,000 rows", million, list(SEA(rows=1_000_000)))


if __name__ == "__main__":
    main()
