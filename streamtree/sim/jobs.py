"""Play a simulation's protocols side by side: in this process, and in *workers* that it starts.

The calling process plays protocols too, so no run waits for a worker to start, and a short run starts none.

Only built-in protocols and models go to workers. A user's class may print, count or stop in a debugger, so
it stays in the user's process. So does a protocol whose worker has failed: it is played again here, where an
error of its own has its usual traceback.
"""

import io
import logging
import multiprocessing
import pickle
import queue
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import msgspec

from streamtree._errors import InputError
from streamtree.protocol.node import Node
from streamtree.sim.results.scores import scorer_for
from streamtree.sim.worker import Played, play_protocol, send, start_worker
from streamtree.sim.world import World

Progress = Callable[[str, int, int], None]

# Workers start once a run has been timed for this long, if it then looks like lasting longer than they take.
_TIMED_S = 0.3
_STARTING_S = 4.0
# Slow protocols go first, so that all processes end at about the same time.
_SLOWEST_FIRST = ("consensus-printed", "consensus", "gossip", "central-packed", "sampled", "central", "exact")
# A worker's memory besides its nodes: the libraries and kernels, and this many copies of the rows.
_WORKER_BYTES = 400 * 2**20
_COPIES_OF_ROWS = 4
_WAIT_S = 0.2  # once polars is imported, Ctrl-C no longer breaks a wait that has no time-out

_log = logging.getLogger("streamtree")


def check_jobs(jobs: Any) -> None:
    if not (jobs is None or (isinstance(jobs, Integral) and (int(jobs) > 0 or jobs == -1))):
        raise InputError(f"--jobs must be a number of processes from 1 up, or -1 for all cores, not {jobs!r}")


def play_all(
    world: World, kinds: Mapping[str, type[Node]], jobs: int | None, progress: Progress | None
) -> dict[str, Played]:
    """Play each protocol, on at most `jobs` processes. `progress` is called on the calling thread."""
    jobs_under_way = _Jobs(world, kinds, jobs, progress or (lambda *_: None))
    try:
        return jobs_under_way.play()
    finally:
        jobs_under_way.stop()


class _Jobs:
    """Hands out the protocols. Each worker has a thread here, which passes its news to the calling thread."""

    def __init__(
        self, world: World, kinds: Mapping[str, type[Node]], jobs: int | None, progress: Progress
    ) -> None:
        self._world = world
        self._kinds = kinds
        self._jobs = jobs
        self._progress = progress
        self._waiting = list(kinds)
        self._waiting_lock = threading.Lock()
        self._portable = {name for name, kind in kinds.items() if _is_built_in(kind, world)}
        self._played: dict[str, Played] = {}
        # A protocol's name with a period that has ended, with its outcome, or with None if its worker failed.
        self._news: queue.SimpleQueue[tuple[str, int | Played | None]] = queue.SimpleQueue()
        self._workers: list[tuple[subprocess.Popen[bytes], threading.Thread]] = []
        self._may_start = jobs != 1
        self._first_period_ended_at = 0.0
        self._n_timed_periods = -1

    def play(self) -> dict[str, Played]:
        scorer = scorer_for(self._world)
        while len(self._played) < len(self._kinds):
            if name := self._take(in_worker=False):
                on_period = partial(self._on_own_period, name)
                self._played[name] = play_protocol(self._world, scorer, name, self._kinds[name], on_period)
            else:
                with suppress(queue.Empty):
                    self._hear(*self._news.get(timeout=_WAIT_S))
        return {name: self._played[name] for name in self._kinds}

    def stop(self) -> None:
        """End the workers now, even in the middle of a run."""
        for process, _ in self._workers:
            process.kill()
        for _, thread in self._workers:
            thread.join()

    def _take(self, in_worker: bool) -> str | None:
        """Return a waiting protocol, which is then no longer waiting."""
        with self._waiting_lock:
            names = [name for name in self._waiting if name in self._portable or not in_worker]
            if not names:
                return None
            name = min(names, key=self._turn_of) if self._workers else names[0]
            self._waiting.remove(name)
            return name

    def _turn_of(self, name: str) -> int:
        if name not in self._portable:
            return -1
        return _SLOWEST_FIRST.index(name) if name in _SLOWEST_FIRST else len(_SLOWEST_FIRST)

    def _on_own_period(self, name: str, period: int) -> None:
        self._hear(name, period)
        while not self._news.empty():
            self._hear(*self._news.get())
        if self._may_start and self._is_long(period):
            self._may_start = False
            self._start_workers()

    def _hear(self, name: str, news: int | Played | None) -> None:
        if isinstance(news, int):
            self._progress(name, news + 1, self._world.n_periods)
        elif news is not None:
            self._played[name] = news
        else:
            _log.info("The process that ran %s has failed, so it is run again in this one.", name)
            with self._waiting_lock:
                self._portable.remove(name)
                self._waiting.append(name)

    def _is_long(self, period: int) -> bool:
        """Return whether workers would pay. The first period is not timed, as it loads the kernels."""
        self._n_timed_periods += 1
        if not self._n_timed_periods:
            self._first_period_ended_at = time.monotonic()
        timed_s = time.monotonic() - self._first_period_ended_at
        periods_left = (len(self._waiting) + 1) * self._world.n_periods - period
        return timed_s >= _TIMED_S and timed_s * periods_left >= _STARTING_S * self._n_timed_periods

    def _start_workers(self) -> None:
        n_portable = len(self._portable.intersection(self._waiting))
        n_workers = n_portable and min(n_portable, _most_jobs(self._jobs, self._world) - 1)
        if n_workers < 1:
            return
        # The rows and the graph have been built, and what they were built from may not be picklable.
        scenario = msgspec.structs.replace(self._world.scenario, source=None, topology=None, protocols=())
        try:
            world = io.BytesIO()
            send(replace(self._world, scenario=scenario), world)
            for _ in range(n_workers):
                process = start_worker()
                thread = threading.Thread(target=self._drive, args=(process, world.getbuffer()))
                thread.start()
                self._workers.append((process, thread))
        except Exception as error:  # labels that cannot be pickled may raise nearly anything
            _log.info("No further process could be started: %s", error)

    def _drive(self, process: Any, pickled_world: memoryview) -> None:
        """Give one worker protocols, as long as any are waiting and it does not fail."""
        name = None
        try:
            with process:
                process.stdin.write(pickled_world)
                process.stdin.flush()
                pickle.load(process.stdout)  # it is ready
                while name := self._take(in_worker=True):
                    send((name, self._kinds[name]), process.stdin)
                    while isinstance(news := pickle.load(process.stdout), int):
                        self._news.put((name, news))
                    self._news.put((name, news))
        except Exception:  # a pickle that is cut short may raise nearly anything
            _log.debug("A worker has ended early.", exc_info=True)
            if name:
                self._news.put((name, None))


def _is_built_in(kind: type[Node], world: World) -> bool:
    return kind.__module__.startswith("streamtree.") and isinstance(world.scenario.model, str)


def _most_jobs(jobs: int | None, world: World) -> int:
    """Return the number of processes that `jobs` stands for."""
    import loky
    import psutil

    if jobs is not None:
        return loky.cpu_count() if jobs == -1 else jobs
    if multiprocessing.parent_process() is not None:
        return 1  # the caller's own pool is already using the cores
    free_bytes = min(psutil.virtual_memory().available, world.scenario.max_memory_gib * 2**30)
    worker_bytes = _WORKER_BYTES + _COPIES_OF_ROWS * world.rows.X.nbytes + world.memory.protocol_bytes
    return min(loky.cpu_count(), 1 + int((free_bytes - world.memory.all_bytes) // worker_bytes))
