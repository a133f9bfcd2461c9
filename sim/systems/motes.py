"""Measure the node in C: what a fixed memory costs in accuracy and in bytes."""

from pathlib import Path
from typing import Any

import numpy as np

from sim.harness import Table, print_parts
from sim.tasks import percent, scores_of
from streamtree._errors import InputError

_MEMORIES = ("8k", "16k", "32k", "64k", "128k")


def memory(data: Path) -> Table:
    """Give the shared model's accuracy or MAE by the motes' memory, and their bytes over Python nodes'."""
    yield "task", "Python nodes", *_MEMORIES
    for task in "stations", "bed_exit", "purpleair", "agrawal":
        python = scores_of(data, task, ["exact"])["exact"]
        cells = []
        for ram in _MEMORIES:
            try:
                motes = scores_of(data, task, ["exact"], motes=ram)["exact"]
            except InputError as refusal:
                cells.append(str(refusal).removeprefix("a mote ").partition(" of memory")[0])
            else:
                cells.append(f"{_shared_score(motes)} / {motes['bytes'] / python['bytes']:.2f}")
        yield task, f"{_shared_score(python)} / {python['bytes'] / 1000:,.0f} kB", *cells


def memory_over_seeds(data: Path) -> Table:
    """Repeat that on Agrawal for 12 seeds, since there a few rows more or less can change the whole tree.

    A mote drops the rows that come while it doubts its sensors, so the check on those is also turned off.
    """
    yield "sensor check", "Python nodes", "64k", "seeds within a point, or better", "bytes"
    for guard in True, False:
        python, motes = (
            [
                scores_of(data, "agrawal", ["exact"], motes=ram, seed=seed, protocol={"guard": guard})[
                    "exact"
                ]
                for seed in range(100, 112)
            ]
            for ram in (None, "64k")
        )
        theirs, ours = (np.array([100 * run["shared_accuracy"] for run in runs]) for runs in (python, motes))
        means = (f"{each.mean():.1f} ({each.min():.1f} to {each.max():.1f})" for each in (theirs, ours))
        ratio = sum(run["bytes"] for run in motes) / sum(run["bytes"] for run in python)
        yield "on" if guard else "off", *means, np.sum(ours >= theirs - 1), f"{ratio:.2f}"


def _shared_score(scores: dict[str, Any]) -> str:
    return f"{scores['shared_mae']:.3f}" if "shared_mae" in scores else percent(scores, "shared_accuracy")


if __name__ == "__main__":
    print_parts(__doc__, memory, memory_over_seeds)
