"""What every stage of one fit shares: its seed, its executor, its checkpoint and its reports."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from streamtree.forest.deep.checkpoint import Checkpoint

Progress = Callable[[str, int, int], None]
"""A function that is called with a job's name, its finished map tasks, and its number of map tasks."""


@dataclass(frozen=True)
class FitContext:
    """Where and how a fit runs. Only the seed affects the model."""

    seed: int
    executor: Any
    n_jobs: int | None = None
    checkpoint: Checkpoint | None = None
    verbose: bool = False
    progress: Progress | None = None

    def seed_for(self, *path: int) -> int:
        """Return the seed for one part of the fit, which is named by a path of numbers.

        (n,) is layer n, (0, 0, n) is window size n, (0, 1) is the trials of `auto`, and (0, 2) is the dealing
        of rows to blocks.
        """
        return child_seed(self.seed, *path)

    def log(self, message: str) -> None:
        """Print a line of progress, if the fit is verbose."""
        if self.verbose:
            print(message, file=sys.stderr, flush=True)

    def reporter(self, what: str, n_tasks: int) -> Callable[[int], None]:
        """Return the progress function for one job."""
        progress = self.progress or (lambda what, done, total: None)
        return lambda done: progress(what, done, n_tasks)

    @contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        """Yield a temporary folder for the blocks: in the checkpoint, or where the executor spills."""
        parent = self.checkpoint.folder if self.checkpoint else getattr(self.executor, "spill_dir", None)
        with TemporaryDirectory(
            prefix="streamtree-blocks-", dir=parent, ignore_cleanup_errors=True
        ) as folder:
            yield Path(folder).absolute()


def child_seed(seed: int, *path: int) -> int:
    """Return a seed that depends only on `seed` and `path`, and is independent of those of other paths."""
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0])
