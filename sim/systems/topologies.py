"""CPU seconds to set up a simulated network, and the spectral gap of each rule for weights."""

import logging
import tempfile
import time
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from streamtree.data.rows import Rows, Schema
from streamtree.sim.arrivals import ARRIVALS, SHARINGS, plan_arrivals
from streamtree.sim.topology.graph import build_topology
from streamtree.sim.topology.hops import hops
from streamtree.sim.topology.weights import mixing_weights, spectral_gap

SHAPES = ("geometric", "small-world", "grid", "ring", "line", "star")


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def print_topologies(nodes: int) -> None:
    print(f"\n| {nodes:,} nodes | build | centre | layout | spectrum | gap | true gap |\n|{' --- |' * 7}")
    with tempfile.TemporaryDirectory() as folder:
        named = {name: {"spec": name, "nodes": nodes} for name in SHAPES}
        for name, options in (named | files(Path(folder), nodes)).items():
            topology, build_s = timed(build_topology, **options)
            _, centre_s = timed(attrgetter("centre"), topology)
            _, layout_s = timed(topology.layout)
            weights = mixing_weights(topology)
            gap, gap_s = timed(spectral_gap, weights)
            seconds = " | ".join(f"{s:.2f}" for s in (build_s, centre_s, layout_s, gap_s))
            print(f"| {name} | {seconds} | {gap:.3g} | {true_gap(weights):.3g} |", flush=True)


def files(folder: Path, nodes: int) -> dict[str, dict[str, Any]]:
    """The geometric graph's links, and its positions with a range that leaves a few nodes out."""
    topology = build_topology(nodes=nodes)
    np.savetxt(folder / "edges.csv", topology.links, "%d", ",", header="source,target", comments="")
    np.savetxt(folder / "sites.csv", topology.layout() * nodes**0.5, "%.3f", ",", header="x,y", comments="")
    return {
        "edge file": {"spec": folder / "edges.csv"},
        "positions file": {"spec": folder / "sites.csv", "radio_range": 1.6, "drop_unreachable": True},
    }


def true_gap(weights: sparse.csr_array) -> float:
    """By ARPACK. It needs a factorisation where mixing is slow, and only there are the factors sparse."""
    if hops(weights, 0).max() < 30:
        return 1 - eigsh(weights, 2, which="LA", tol=1e-8, return_eigenvectors=False).min()
    return 1 - eigsh(weights.tocsc(), 2, sigma=1 + 1e-9, return_eigenvectors=False).min()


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
    topology = build_topology(nodes=100_000)
    print(f"\n| 1,000,000 rows, 100,000 nodes | {' | '.join(SHARINGS)} |\n|{' --- |' * 4}")
    for arrivals in ARRIVALS:
        seconds = [timed(plan_arrivals, rows, topology, arrivals=arrivals, sharing=s)[1] for s in SHARINGS]
        print(f"| {arrivals} | {' | '.join(f'{s:.2f}' for s in seconds)} |")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print_topologies(10_000)
    print_topologies(100_000)
    print_gaps()
    print_arrivals()
