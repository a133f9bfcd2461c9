"""Broken sensors, with and without the guard: python -m sim.network.sensors DATA [PART...]"""

from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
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


def healthy(data: Path, tasks: Sequence[str] = (*FILES, "sea", "hyperplane")) -> Table:
    """What the guard costs under `exact` where no fault is injected."""
    yield (
        "task",
        "suspect nodes",
        "rows held back, %",
        "score",
        "no guard",
        "shared score",
        "no guard",
        "bytes, times",
    )
    for task in tasks:
        on, off = (
            simulate(**settings_of(data, task), protocols=["exact"], protocol={"guard": guard})
            for guard in (True, False)
        )
        ours, rival = (result.summary.to_pylist()[0] for result in (on, off))
        name, factor = ("mae", 1) if "mae" in ours else ("accuracy", 100)
        yield (
            task,
            f"{len({one['node'] for one in on.suspects})} of {len(on.positions)}",
            f"{100 * ours['rows_held_back'] / on.rows:.1f}",
            *(f"{factor * row[key]:.4g}" for key in (name, f"shared_{name}") for row in (ours, rival)),
            f"{ours['bytes'] / rival['bytes']:.2f}",
        )


if __name__ == "__main__":
    print_parts(__doc__, one_bad, three_bad, naming, healthy)
