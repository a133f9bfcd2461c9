"""Where cells run. Both ways yield each cell with its outcome as it ends, and outlive a killed process."""

import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import Any

import cloudpickle

from streamtree.sim.scenario import Scenario
from streamtree.sim.sweeps.grid import Cell
from streamtree.sim.sweeps.worker import Outcome, run_cell

Outcomes = Generator[tuple[Cell, Outcome], None, None]


def run_on_processes(cells: Sequence[Cell], n_processes: int) -> Outcomes:
    """`ProcessPoolExecutor` will not do: one killed process fails all its tasks, and none is named."""
    idle: SimpleQueue[_Worker] = SimpleQueue()

    def run(cell: Cell) -> tuple[Cell, Outcome]:
        worker = idle.get()
        try:
            return cell, worker.run(cell.scenario)
        finally:
            idle.put(worker)

    with ExitStack() as cleanup:
        threads = cleanup.enter_context(ThreadPoolExecutor(n_processes))
        for number in range(n_processes):
            # All would say the same of reading and compiling, so only the first does.
            worker = _Worker(logging.ERROR if number else logging.getLogger("streamtree").getEffectiveLevel())
            cleanup.callback(worker.dismiss)
            idle.put(worker)
        cleanup.callback(threads.shutdown, wait=False, cancel_futures=True)
        for future in as_completed([threads.submit(run, cell) for cell in cells]):
            yield future.result()


def run_on_cluster(cells: Sequence[Cell], client: Any) -> Outcomes:
    import distributed

    futures = client.map(run_cell, [cell.scenario for cell in cells], pure=False)
    cell_of = dict(zip(futures, cells, strict=True))
    try:
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = f"Dask lost it: {type(error).__name__}: {error}"
            yield cell_of[future], outcome
    finally:
        if client.status == "running":
            client.cancel(futures)


class _Worker:
    """A process that starts when it is first needed, and again after it has died."""

    def __init__(self, log_level: int) -> None:
        self._code = f"from streamtree.sim.sweeps.worker import serve; serve({log_level})"
        self._process: Any = None
        self._dismissed = False

    def run(self, scenario: Scenario) -> Outcome:
        process = self._process = self._process or self._start()
        if not self._dismissed:
            with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
                process.stdin.write(cloudpickle.dumps(scenario))
                process.stdin.flush()
                return pickle.load(process.stdout)
        self._process, code = None, _stop(process)
        if code < 0:
            return f"its process was killed by signal {-code}" + ", as when memory runs out" * (code == -9)
        return f"its process ended with exit code {code}"

    def dismiss(self) -> None:
        self._dismissed = True
        if process := self._process:
            _stop(process)

    def _start(self) -> Any:
        one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        return subprocess.Popen(
            [sys.executable, "-P", "-c", self._code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**one_thread, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            # Ctrl-C is for the sweep to handle.
            start_new_session=True,
        )


def _stop(process: Any) -> int:
    with suppress(BrokenPipeError), process:
        process.kill()
    return process.wait()
