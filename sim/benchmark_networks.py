"""CPU seconds to set up a simulated network, and the spectral gap of each rule for weights."""

import time
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from streamtree.data.rows import Rows, Schema
from streamtree.sim.arrivals import ARRIVALS, SHARINGS, plan_arrivals
from streamtree.sim.topology.graph import build_topology
from streamtree.sim.topology.weights import mixing_weights, spectral_gap


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def print_topologies() -> None:
    print("| 5,000 nodes | build | centre | spectral gap |\n| --- | --- | --- | --- |")
    for name in ("geometric", "small-world", "grid", "ring", "line", "star"):
        topology, build_s = timed(build_topology, name, nodes=5_000)
        _, centre_s = timed(attrgetter("centre"), topology)
        _, gap_s = timed(spectral_gap, mixing_weights(topology))
        print(f"| {name} | {build_s:.2f} | {centre_s:.2f} | {gap_s:.2f} |")


def print_gaps() -> None:
    rules = ("metropolis", "max-degree", "best-constant", "fastest")
    print(f"\n| nodes | {' | '.join(rules)} | seconds for fastest |\n|{' --- |' * 6}")
    for nodes in (20, 49, 100, 500):
        topology = build_topology(nodes=nodes)
        results = [timed(mixing_weights, topology, rule) for rule in rules]
        gaps = " | ".join(f"{spectral_gap(weights):.3g}" for weights, _ in results)
        print(f"| {nodes} | {gaps} | {results[-1][1]:.2f} |")


def print_arrivals() -> None:
    X = np.random.default_rng(0).random((1_000_000, 1))
    rows = Rows(Schema(("x",), (None,), (0, 1)), X, (X[:, 0] > 0.5).astype(np.int32))
    topology = build_topology(nodes=1_000)
    print(f"\n| 1,000,000 rows, 1,000 nodes | {' | '.join(SHARINGS)} |\n|{' --- |' * 4}")
    for arrivals in ARRIVALS:
        seconds = [timed(plan_arrivals, rows, topology, arrivals=arrivals, sharing=s)[1] for s in SHARINGS]
        print(f"| {arrivals} | {' | '.join(f'{s:.2f}' for s in seconds)} |")


if __name__ == "__main__":
    print_topologies()
    print_gaps()
    print_arrivals()
