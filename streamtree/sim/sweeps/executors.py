"""Simulate a sweep's runs on local processes, or on a Dask cluster.

Both functions yield each run with its outcome as it ends. A process that dies fails only the run that it
held. Closing the generator stops the remaining runs.
"""

import logging
import os
import re
import signal
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import loky

from streamtree.sim.scenario import Scenario
from streamtree.sim.sweeps.grid import SweepRun
from streamtree.sim.sweeps.worker import Outcome, outcome_in_worker, outcome_of
from streamtree.sim.worker import WORKER_ENVIRONMENT

Outcomes = Generator[tuple[SweepRun, Outcome], None, None]

# loky gives a dead process's exit code only in its message, as "{SIGKILL(-9)}".
_EXIT_CODE = re.compile(r"\((-?\d+)\)}")
_KILLED = -9


def run_on_processes(runs: Sequence[SweepRun], n_processes: int) -> Outcomes:
    """Start the runs in their order, on `n_processes` local processes."""
    # Every worker would log the same messages about reading and compiling, so only the first one logs.
    workers = [_LocalWorker(logging.getLogger("streamtree").getEffectiveLevel())]
    workers += [_LocalWorker(logging.ERROR) for _ in range(n_processes - 1)]
    waiting = iter(runs)
    running: dict[Future[Outcome], tuple[_LocalWorker, SweepRun]] = {}

    def start_next(worker: _LocalWorker) -> None:
        if (run := next(waiting, None)) is not None:
            running[worker.submit(run.scenario)] = (worker, run)

    try:
        for worker in workers:
            start_next(worker)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, run = running.pop(future)
                try:
                    outcome = future.result()
                except loky.BrokenProcessPool as error:
                    outcome = _cause_of_death(error)
                start_next(worker)
                yield run, outcome
    finally:
        for worker in workers:
            worker.stop()


def run_on_cluster(runs: Sequence[SweepRun], client: Any) -> Outcomes:
    """Hand all the runs to a `distributed.Client`."""
    import distributed

    futures = client.map(outcome_of, [run.scenario for run in runs], pure=False)
    run_of = dict(zip(futures, runs, strict=True))
    try:
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = f"Dask lost it: {type(error).__name__}: {error}"
            yield run_of[future], outcome
    finally:
        if client.status == "running":
            client.cancel(futures)


class _LocalWorker:
    """A process that starts when it is first needed, and starts again if it has died.

    Each has its own pool, because a dead process fails every task in its pool without saying which it held.
    """

    def __init__(self, log_level: int) -> None:
        self._log_level = log_level
        self._pool = _pool_of_one()

    def submit(self, scenario: Scenario) -> Future[Outcome]:
        task = (outcome_in_worker, scenario, self._log_level, os.getpid())
        try:
            return self._pool.submit(*task)
        except loky.BrokenProcessPool:
            self.stop()
            self._pool = _pool_of_one()
            return self._pool.submit(*task)

    def stop(self) -> None:
        """End the process now, even in the middle of a run."""
        self._pool.shutdown(kill_workers=True)


def _pool_of_one() -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(
        max_workers=1,
        # The parent process handles Ctrl-C. This takes effect before the worker's slow imports.
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
        env={name: os.environ.get(name, value) for name, value in WORKER_ENVIRONMENT.items()},
    )


def _cause_of_death(error: Exception) -> str:
    """Describe why a worker's process ended, given loky's error."""
    found = _EXIT_CODE.search(str(error))
    if found is None:
        return f"its process failed: {error}"
    code = int(found.group(1))
    if code == _KILLED:
        return f"its process was killed by signal {-code}, as when memory runs out"
    if code < 0:
        return f"its process was killed by signal {-code}"
    return f"its process ended with exit code {code}"
