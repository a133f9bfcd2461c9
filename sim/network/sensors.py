"""Broken sensors, with and without the guard: python -m sim.network.sensors DATA [PART...]"""

import time
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from sim.harness import Table, print_parts
from sim.tasks import FILES, settings_of
from streamtree.data.sources import resolve
from streamtree.sim import Result, simulate

TASKS = "sea", "hyperplane", "noaa", "friedman"
EFFECTS = "scale", "offset", "stuck", "noise", "drift", "wrong-labels"
PROTOCOLS = "exact", "central", "consensus", "sampled"
N_NODES = 20
N_PERIODS = 24
USUAL_ROWS = 25  # of one node in one period
BAD_NODES = "3", "11", "16"
# A busy node has more rows than NOAA's file, so it repeats a part of the file that no other node sees.
_USUAL_TOTAL = N_NODES * N_PERIODS * USUAL_ROWS


@cache
def _arrays(data: Path, task: str) -> tuple[np.ndarray, np.ndarray]:
    if task != "noaa":
        n_rows = _USUAL_TOTAL * 16
        return resolve(task, n_rows, 0, None).arrays(0, n_rows)
    table = pyarrow.csv.read_csv(data / "noaa_weather/weather.csv.gz")
    order = np.random.default_rng(0).permutation(len(table))
    return np.column_stack(table.drop_columns("target").columns)[order], table["target"].to_numpy()[order]


def _network(data: Path, task: str, bad: Sequence[str], rate: int) -> pa.Table:
    """Return the rows of twenty nodes. The bad ones have `rate` times the usual number, which may be 0."""
    X, y = _arrays(data, task)
    node = np.arange(_USUAL_TOTAL) % N_NODES
    period = np.arange(_USUAL_TOTAL) // (N_NODES * USUAL_ROWS)
    is_bad = np.isin(node.astype(str), bad)
    copies = np.repeat(np.arange(_USUAL_TOTAL), np.where(is_bad, rate, 1))
    rows = copies.copy()
    rows[is_bad[copies]] = _USUAL_TOTAL + np.arange(is_bad[copies].sum()) % (len(y) - _USUAL_TOTAL)
    features = {f"x{at}": column for at, column in enumerate(X[rows].T)}
    return pa.table(features | {"node": node[copies], "time": 60 * period[copies], "y": y[rows]})


def _run(data: Path, task: str, bad: Sequence[str], rate: int, **settings: Any) -> Result:
    """Simulate the twenty nodes on a grid. With a rate of 0, the bad ones only relay."""
    links = [(a, a + step) for a in range(N_NODES) for step in (1, 5) if a + step < N_NODES]
    graph = nx.Graph([(a, b) for a, b in links if b - a == 5 or b % 5])
    columns = {"label": "y", "node": "node", "time": "time", "regression": task == "friedman"}
    rows = _network(data, task, bad, rate)
    return simulate(
        rows, **columns, topology=graph, period="60s", personal=False, settle_periods=0, **settings
    )


def _scores(result: Result, bad: Sequence[str]) -> np.ndarray:
    """Return each protocol's accuracy in percent, or its MAE, on the healthy nodes' rows after period 0."""
    history = result.history.to_pydict()
    counts = ~np.isin(history["node"], bad) & (np.array(history["period"]) > 0)
    total = (
        np.array(history["absolute_error"])
        if "absolute_error" in history
        else 100 * np.array(history["correct"])
    )
    own = [
        counts & (np.array(history["protocol"]) == name) for name in result.summary["protocol"].to_pylist()
    ]
    return np.array([total[which].sum() / np.array(history["rows"])[which].sum() for which in own])


def losses(
    data: Path,
    n_bad: int,
    tasks: Sequence[str] = TASKS,
    protocols: Sequence[str] = PROTOCOLS,
    rival: bool = True,
) -> Table:
    """Yield what the healthy nodes lose to faults in all columns: points, or percent of the MAE."""
    yield "task", "effect", "rate", *protocols, *(["exact, no guard"] if rival else [])
    bad = BAD_NODES[:n_bad]
    for task in tasks:
        without = _scores(_run(data, task, bad, 0, protocols=protocols), bad)
        for effect, rate in product(EFFECTS, (1, 100)):
            faults = [{"kind": "sensor", "nodes": bad, "effect": effect}]
            scores = _scores(_run(data, task, bad, rate, protocols=protocols, faults=faults), bad)
            best = without
            if rival:
                unguarded = _run(
                    data, task, bad, rate, protocols=["exact"], faults=faults, protocol={"guard": False}
                )
                scores, best = np.append(scores, _scores(unguarded, bad)), np.append(without, without[0])
            lost = 100 * (scores / best - 1) if task == "friedman" else best - scores
            yield task, effect, rate, *(f"{loss:.1f}" for loss in lost)


def one_bad(data: Path) -> Table:
    return losses(data, 1)


def three_bad(data: Path) -> Table:
    return losses(data, 3)


def naming(data: Path) -> Table:
    """One column of one node breaks in period 10."""
    yield "task", "effect", "periods until it is named", "other suspects"
    for task, effect in product(TASKS, EFFECTS[:3]):
        faults = [{"kind": "sensor", "nodes": ["3"], "columns": ["x1"], "effect": effect, "at": 10}]
        suspects = _run(data, task, ["3"], 1, protocols=["exact"], faults=faults).suspects
        delays = [one["since"] - 10 for one in suspects if (one["node"], one["column"]) == ("3", "x1")]
        yield task, effect, delays[0] if delays else "never", len(suspects) - len(delays)


def _shared_score_without(result: Result, nodes: set[str]) -> float:
    """Return the shared model's accuracy or MAE on the rows of all but some nodes."""
    others = [row for row in result.nodes.to_pylist() if row["node"] not in nodes]
    total = "shared_correct" if "shared_correct" in others[0] else "shared_absolute_error"
    return sum(row[total] for row in others) / sum(row["rows"] for row in others)


def healthy(data: Path, tasks: Sequence[str] = (*FILES, "sea", "hyperplane")) -> Table:
    """What the guard costs under `exact` where no fault is injected."""
    scores = "score", "no guard", "shared score", "no guard", "the same, but for suspects", "no guard"
    yield "task", "suspect nodes", "rows held back, %", *scores, "bytes, times"
    for task in tasks:
        on, off = (
            simulate(**settings_of(data, task), protocols=["exact"], protocol={"guard": guard})
            for guard in (True, False)
        )
        ours, rival = (result.summary.to_pylist()[0] for result in (on, off))
        name, factor = ("mae", 1) if "mae" in ours else ("accuracy", 100)
        nodes = {one["node"] for one in on.suspects}
        yield (
            task,
            f"{len(nodes)} of {len(on.positions)}",
            f"{100 * ours['rows_held_back'] / on.rows:.1f}",
            *(f"{factor * row[key]:.4g}" for key in (name, f"shared_{name}") for row in (ours, rival)),
            *(f"{factor * _shared_score_without(result, nodes):.4g}" for result in (on, off)),
            f"{ours['bytes'] / rival['bytes']:.2f}",
        )


def suspects(data: Path) -> Table:
    """The first column that each suspect of a healthy task names, beside what the file itself holds there."""
    yield (
        "task",
        "node",
        "column",
        "reason",
        "longest equal run",
        "largest",
        "99.9% of other nodes' are below",
    )
    for task in ("India", "cow_collars"):
        settings = settings_of(data, task)
        log = pd.read_csv(settings["source"], dtype={settings["node"]: str}).sort_values(settings["time"])
        found = simulate(**settings, protocols=["exact"]).suspects
        for node, one in sorted({one["node"]: one for one in reversed(found)}.items()):
            is_own, column = log[settings["node"]] == node, log[one["column"]]
            own = column[is_own].dropna()
            longest_run = own.diff().ne(0).cumsum().value_counts().max()
            largest = f"{own.max():.3g}", f"{column[~is_own].quantile(0.999):.3g}"
            yield task, node, one["column"], one["reason"], longest_run, *largest


def many_nodes(data: Path) -> Table:
    """What the guard costs on SEA where nodes have few rows."""
    yield "nodes", "rows of a node in a period", "periods", "suspect nodes", "bytes, times", "CPU, times"
    simulate("sea", rows=3000, protocols=["exact"])  # so that loading the kernels is not timed
    for n_nodes, rate, n_periods in (100, 20, 150), (300, 5, 40), (10_000, 1, 30):
        size = {"nodes": n_nodes, "period": n_nodes * rate, "rows": n_nodes * rate * n_periods}
        costs = []
        for guard in (False, True):
            start_s = time.process_time()
            result = simulate("sea", **size, protocols=["exact"], protocol={"guard": guard})
            costs.append(np.array([result.summary["bytes"][0].as_py(), time.process_time() - start_s]))
        n_suspects = len({one["node"] for one in result.suspects})
        yield n_nodes, rate, n_periods, n_suspects, *(f"{ratio:.2f}" for ratio in costs[1] / costs[0])


if __name__ == "__main__":
    print_parts(__doc__, one_bad, three_bad, naming, healthy, suspects, many_nodes)
