"""How `streamtree evaluate` grows with its file, and how long the weather file and logs take to read.

python -m sim.systems.reading [DATA_FOLDER]

Without a folder, only the logs are timed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamtree.data import Hyperplane
from streamtree.data.sources import load_rows

SIZES = (1_000, 40_000, 400_000, 4_000_000)
LOG_SIZES = (10_000, 100_000, 1_000_000)


def write_hyperplane(path: Path, n_rows: int) -> None:
    stream = Hyperplane(rows=n_rows)
    with path.open("wb") as file:
        for start in range(0, n_rows, 50_000):
            X, y = stream.arrays(start, start + 50_000)
            table = pa.table([*np.round(X, 4).T, y], names=[*"abcdefghij", "side"])
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=start == 0))


def run_evaluate(path: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes of the whole process."""
    command = [sys.executable, "-m", "streamtree", "evaluate", str(path)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def time_weather(folder: Path) -> float:
    path = folder / "rain_australia" / "weatherAUS.csv.gz"
    started = time.process_time()
    load_rows(path, label="RainTomorrow", node="Location", time="Date", drop=["RISK_MM"])
    return time.process_time() - started


def write_log(path: Path, n_rows: int) -> None:
    """Fifty nodes' readings of each minute, node after node, with a twentieth of them lost."""
    random = np.random.default_rng(0)
    slots = np.sort(random.choice(n_rows * 20 // 19, n_rows, replace=False))
    node, minute = np.divmod(slots, n_rows * 20 // 19 // 50 + 1)
    columns = {"time": (np.datetime64("2024-01-01T00:00:00") + 60 * minute), "node": node}
    columns |= {name: random.normal(size=n_rows).round(2) for name in "abcdef"}
    pyarrow.csv.write_csv(pa.table(columns | {"state": random.choice(["dry", "wet"], n_rows)}), path)


def time_log(path: Path) -> float:
    started = time.process_time()
    load_rows(path, node="node", time="time", horizon="1h", lags=3)
    return time.process_time() - started


def report_logs() -> None:
    print("rows of a log | CPU s, median of 5")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "log.csv"
        for n_rows in LOG_SIZES:
            write_log(path, n_rows)
            print(f"{n_rows:,} | {np.median([time_log(path) for _ in range(5)]):.3f}")


def main(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "hyperplane.csv"
        write_hyperplane(path, SIZES[1])
        run_evaluate(path)  # compiles, if need be
        print("rows | file MB | CPU s | peak MB")
        for n_rows in SIZES:
            write_hyperplane(path, n_rows)
            seconds, megabytes = run_evaluate(path)
            print(f"{n_rows:,} | {path.stat().st_size / 2**20:.1f} | {seconds:.1f} | {megabytes:.0f}")
    print(f"weather file, median of 5: {np.median([time_weather(folder) for _ in range(5)]):.2f} CPU s")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(Path(sys.argv[1]))
    report_logs()
