"""What a first run spends on compiling.

    python -m sim.systems.first_run DATA compiling

Each command runs twice in a process of its own, and its compile time is the difference in CPU seconds. The
demo starts with an empty cache of kernels, and each other command with the cache that the demo left.
"""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from sim.harness import Table, print_parts

# The options of `make demo`.
DEMO = (
    "agrawal --rows 200000 --labelled-nodes 0,4,8,12,16 --label-delay 50 "
    "--protocol local,central-packed,exact"
)
AFTER_DEMO = {
    "late labels": "sea --rows 10000 --label-delay 5",
    "regression": "friedman --rows 10000",
    "802.15.4": "sea --rows 10000 --radio 802.15.4",
}


def _cpu_seconds(options: str, cache: Path) -> float:
    """Run `streamtree simulate`, and return the CPU seconds of all its processes."""
    command = [sys.executable, "-m", "streamtree", "simulate", *options.split()]
    command += ["--out", str(cache.with_name("results")), "--overwrite"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": str(cache)}, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _twice(options: str, cache: Path) -> list[str]:
    first, second = (_cpu_seconds(options, cache) for _ in range(2))
    return [f"{seconds:.1f}" for seconds in (first, second, first - second)]


def compiling(data: Path) -> Table:
    yield "CPU seconds", "first run", "second run", "compiling"
    with TemporaryDirectory() as scratch:
        of_demo = Path(scratch, "demo")
        yield "make demo", *_twice(DEMO, of_demo)
        for name, options in AFTER_DEMO.items():
            yield f"then {name}", *_twice(options, shutil.copytree(of_demo, Path(scratch, name)))


if __name__ == "__main__":
    print_parts(__doc__, compiling)
