"""What every stage of one fit shares: its seed, its executor, its checkpoint and its reports."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamtree.forest.deep.checkpoint import Checkpoint, CrossFitResult

Progress = Callable[[str, int, int], None]
"""Told a job's name, how many of its map tasks have finished, and how many it has."""


@dataclass(frozen=True)
class FitContext:
    """Where and how a fit runs. Only the seed has a bearing on the model."""

    seed: int
    executor: Any
    n_jobs: int | None = None
    checkpoint: Checkpoint | None = None
    verbose: bool = False
    progress: Progress | None = None

    def seed_for(self, *path: int) -> int:
        """A seed for each path: (n,) is layer n, (0, 0, n) a size of window, (0, 1) the trials.

        (0, 2) deals rows to blocks.
        """
        return child_seed(self.seed, *path)

    def log(self, message: str) -> None:
        """Print a line of progress, if the fit is verbose."""
        if self.verbose:
            print(message, file=sys.stderr, flush=True)

    def reporter(self, what: str, n_tasks: int) -> Callable[[int], None]:
        """The progress function of one job."""
        progress = self.progress or (lambda what, done, total: None)
        return lambda done: progress(what, done, n_tasks)

    def remember(self, what: str, inputs: list[Any], grow: Callable[[], CrossFitResult]) -> CrossFitResult:
        """`grow()`, or its result from the checkpoint. `inputs` must hold all that the result depends on."""
        if self.checkpoint is None:
            return grow()
        result, found = self.checkpoint.recall(inputs, grow)
        if found:
            self.log(f"{what}: read from the checkpoint")
        return result


def child_seed(seed: int, *path: int) -> int:
    """A seed that depends on `seed` and `path` alone, and is independent of those of other paths."""
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0])
