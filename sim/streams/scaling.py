"""How the stream estimators' time and memory grow with ten times the rows, or the columns.

python -m sim.streams.scaling DATA growth
"""

import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sim.harness import Table, print_parts
from streamtree import (
    AnomalyDetector,
    HoeffdingAdaptiveTreeClassifier,
    HoeffdingForestClassifier,
    HoeffdingTreeClassifier,
    HoeffdingTreeRegressor,
)
from streamtree.data import RandomRBF

ROWS = 10_000
ESTIMATORS: dict[str, Callable[[np.ndarray, np.ndarray], Any]] = {
    "tree": lambda X, y: HoeffdingTreeClassifier().prequential(X, y),
    "adaptive tree": lambda X, y: HoeffdingAdaptiveTreeClassifier().prequential(X, y),
    "regressor": lambda X, y: HoeffdingTreeRegressor().prequential(X, y + X[:, 0]),
    "forest": lambda X, y: HoeffdingForestClassifier().prequential(X, y),
    "anomaly detector": lambda X, y: AnomalyDetector().prequential(X),
}


def _cost(run: Callable[..., Any], rows: int, columns: int) -> np.ndarray:
    """Return the CPU seconds of a run, and the most bytes that it allocated beside its input."""
    X, y = RandomRBF(rows=rows, n_features=columns).arrays()
    tracemalloc.start()
    run(X, y)
    _, most_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    seconds: list[float] = []
    while sum(seconds) < 0.3:
        started = time.process_time()
        run(X, y)
        seconds.append(time.process_time() - started)
    return np.array([min(seconds), most_bytes])


def growth(data: Path) -> Table:
    """Yield the factors by which time and memory grow, from 10,000 rows of random RBF with 10 columns."""
    yield "time / memory", "100,000 rows", "100 columns"
    for name, run in ESTIMATORS.items():
        run(*RandomRBF(rows=ROWS).arrays())  # so that loading kernels is not measured
        base = _cost(run, ROWS, 10)
        larger = _cost(run, 10 * ROWS, 10), _cost(run, ROWS, 100)
        yield name, *("{:.1f} / {:.1f}".format(*cost / base) for cost in larger)


if __name__ == "__main__":
    print_parts(__doc__, growth)
