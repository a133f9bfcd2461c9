"""How the forest engine scales with threads and with rows, on generated rows of SUSY's shape.

python forest/engine_scaling.py threads
python forest/engine_scaling.py rows [--rows 5000000] [--trees 100]
"""

import argparse
import os
import resource
import sys
import time

import numpy as np

from streamtree.forest import RandomForestClassifier

N_FEATURES = 18


def generate(n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Two classes that overlap about as much as SUSY's, so that trees grow as large."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, N_FEATURES), np.float32)
    signal = X[:, :6].sum(axis=1) / 2 + X[:, 6] * X[:, 7] + np.abs(X[:, 8]) - 0.8
    return X, signal + random.standard_normal(n_rows, np.float32) > 0


def fit(
    rows: tuple[np.ndarray, np.ndarray], n_trees: int, n_jobs: int
) -> tuple[RandomForestClassifier, float, float]:
    wall = time.perf_counter()
    cpu = time.process_time()
    forest = RandomForestClassifier(n_trees, n_jobs=n_jobs, random_state=0).fit(*rows)
    return forest, time.perf_counter() - wall, time.process_time() - cpu


def threads(n_trees: int) -> None:
    for n_rows in (10_000, 100_000):
        rows = generate(n_rows)
        probe = generate(1000, seed=1)[0]
        runs = {1: [], 2: []}
        for n_jobs in [1, 2] * 3:
            forest, wall_s, _ = fit(rows, n_trees, n_jobs)
            runs[n_jobs].append((wall_s, forest.predict_proba(probe).tobytes()))
        one, two = (min(found)[0] for found in runs.values())
        same = len({shares for found in runs.values() for _, shares in found}) == 1
        print(
            f"{n_rows:,} rows: {one:.2f} s on one thread, {two:.2f} s on two, "
            f"{one / two:.2f} times; same model: {same}"
        )
    print(f"load average {os.getloadavg()[0]:.1f}")


def rows(n_rows: int, n_trees: int, n_jobs: int) -> None:
    spent = []
    for size in (n_rows // 10, n_rows):
        forest, wall_s, cpu_s = fit(generate(size), n_trees, n_jobs)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        accuracy = forest.score(*generate(20_000, seed=1))
        print(
            f"{size:,} rows, {n_trees} trees: {cpu_s:.1f} CPU s, {wall_s:.1f} s on the clock, "
            f"peak {peak / 1e9:.2f} GB with the rows, accuracy {accuracy:.2%}",
            flush=True,
        )
        spent.append(cpu_s)
        del forest
    print(f"Ten times the rows take {spent[1] / spent[0]:.1f} times as long.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["threads", "rows"])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    fit(generate(100), 1, 1)  # compiling is not timed
    if arguments.what == "threads":
        threads(arguments.trees)
    else:
        rows(arguments.rows, arguments.trees, arguments.jobs)


if __name__ == "__main__":
    main()
