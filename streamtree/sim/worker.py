"""Play one protocol to its outcome, here or in a *worker* process.

A worker is a new interpreter that runs `serve`, and is spoken to in pickles over its standard streams. It is
not forked, which is unsafe beside threads, and it never imports the caller's script.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import MethodType
from typing import IO, Any, NamedTuple

import numpy as np

from streamtree.models import SharedModel
from streamtree.protocol.node import Node, replica_of
from streamtree.sim.results.scores import Scorer, scorer_for
from streamtree.sim.results.suspects import Spell, spells_of
from streamtree.sim.results.tables import RunTables, tabulate
from streamtree.sim.run import Run, seldom_collecting
from streamtree.sim.world import World

# Defaults for a worker's environment. It should use one core, and a file in the working folder must not
# shadow a module of the standard library.
WORKER_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"}


class Played(NamedTuple):
    """What is kept of one protocol's run."""

    tables: RunTables
    spells: list[Spell]
    models: list[tuple[SharedModel, int]]  # each node's replica, and the rows that it knows it has learned
    is_unscored: bool  # whether its nodes had labels, and yet never predicted a row of the global sample


def play_protocol(world: World, scorer: Scorer, name: str, kind: type[Node], on_period: Any) -> Played:
    # The run is garbage by the end of this block, so the next collection frees it while it is still young.
    with seldom_collecting(len(world.topology)):
        return _kept_of(name, Run(world, kind).play(on_period), scorer)


def _kept_of(name: str, run: Run, scorer: Scorer) -> Played:
    tables = tabulate(name, run, scorer)
    learned_rows = run.dealer.learned_rows(np.arange(len(run.world.topology))).tolist()
    models = list(zip(map(replica_of, run.network.nodes), learned_rows, strict=True))
    is_unscored = bool(run.dealer.labelled_rows and run.sample_rows.any() and not run.answered_sample)
    return Played(tables, list(spells_of(run)), models, is_unscored)


def start_worker() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=WORKER_ENVIRONMENT | dict(os.environ, PYTHONPATH=os.pathsep.join(map(str, sys.path))),
        start_new_session=True,  # so that it does not get the Ctrl-C that this process handles
    )


def serve() -> None:
    """Be a worker: read a world, and then play each protocol that is named. End when the pipes close."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints must not mix with pickles
    try:
        world = pickle.load(sys.stdin.buffer)
        scorer = scorer_for(world)
        send(None, answers)
        while True:
            name, kind = pickle.load(sys.stdin.buffer)
            send(play_protocol(world, scorer, name, kind, partial(send, stream=answers)), answers)
    finally:
        os._exit(0)  # the calling process meets any error again, and reports it


class _Pickler(pickle.Pickler):
    """Sends the cache of a method, which `pickle` refuses, as an empty one."""

    def reducer_override(self, value: Any) -> Any:
        if hasattr(type(value), "cache_info") and isinstance(value.__wrapped__, MethodType):
            return _cached, (value.__wrapped__, value.cache_info().maxsize)
        return NotImplemented


def _cached(method: Callable[..., Any], size: int) -> Callable[..., Any]:
    return lru_cache(size)(method)


def send(value: Any, stream: IO[bytes]) -> None:
    _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)
    stream.flush()
