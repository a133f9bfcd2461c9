"""`sweep`: expand the grid, simulate the runs that the folder lacks, and write the tables."""

import json
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from joblib import effective_n_jobs

from streamtree._display import notebook_html
from streamtree._errors import InputError
from streamtree._files import atomic_path
from streamtree.data.io.export import write_csv
from streamtree.shuffle.local import LocalExecutor
from streamtree.shuffle.run import choose_executor
from streamtree.sim.scenario import FROM_PYTHON, VERSION, read_settings, with_paths
from streamtree.sim.sweeps.executors import Outcomes, run_on_cluster, run_on_processes
from streamtree.sim.sweeps.grid import Grid, SweepRun, describe, unfold
from streamtree.sim.sweeps.intervals import tabulate
from streamtree.sim.sweeps.journal import Journal, version_begun_with
from streamtree.sim.sweeps.worker import Outcome

log = logging.getLogger("streamtree")

Progress = Callable[[int, int], None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Sweep:
    """The tables of a sweep. The manual's page on sweeps describes their columns.

    Attributes:
        table: An Arrow table with a row for each point and protocol: means over seeds, with 95% intervals.
        runs: An Arrow table with a row for each point, protocol and seed. A failed run has an `error`.
        scenario: The scenario, as TOML.
        keys: The swept keys, which are the first columns of both tables.
        warnings: Each distinct warning of the runs.
    """

    table: pa.Table = field(repr=False)
    runs: pa.Table = field(repr=False)
    scenario: str = field(repr=False)
    keys: tuple[str, ...]
    warnings: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the means, the failed runs and the warnings, as `streamtree sweep --json` prints them."""
        return {
            "keys": list(self.keys),
            "table": self.table.to_pylist(),
            "failures": self._failures(),
            "warnings": list(self.warnings),
        }

    def _failures(self) -> list[dict[str, Any]]:
        """Return a record for each run that failed."""
        columns = [*self.keys, "seed", "error"]
        rows = self.runs.select(columns).filter(self.runs["error"].is_valid()).to_pylist()
        # A run has a row for each protocol, and those rows are equal in these columns.
        return list({tuple(row.values()): row for row in rows}.values())

    def _repr_html_(self) -> str:
        return notebook_html(self)


def sweep(
    scenario: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    n_jobs: int = -1,
    executor: Any = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Sweep:
    """Simulate a scenario at each point of its `sweep` table, with each seed.

    Each run is stored as it ends, and a later call does only the runs that are missing. A run that fails is
    recorded in `runs`, and stops no other. The figures do not depend on `n_jobs` or the executor.

    Args:
        scenario: A TOML file, or its keys as a dict. A dict may hold classes of your own as `protocols`
            or `model`, but tables and graphs must be in files.
        out: The folder for the runs and the tables.
        n_jobs: The number of local processes, or -1 for one on each core.
        executor: A `distributed.Client`, to run on a Dask cluster.
        overwrite: Whether to discard the runs that `out` holds.
        progress: Called with the number of runs that are done, and the number of all runs.

    Returns:
        The table of means, and the table of runs.

    Examples:
        >>> import tempfile
        >>> scenario = {"rows": 2000, "protocols": ["exact"], "sweep": {"nodes": [4, 8], "seeds": 2}}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     sweep(scenario, folder, n_jobs=1).table.select(["nodes", "seeds"]).to_pylist()
        [{'nodes': 4, 'seeds': 2}, {'nodes': 8, 'seeds': 2}]
    """
    executor = choose_executor(executor, n_jobs)
    out = Path(out)
    if isinstance(scenario, Mapping):
        # A dict without a version resumes with the version that the sweep began with.
        settings = _plain_settings(scenario, VERSION if overwrite else version_begun_with(out))
        folder = Path()
    else:
        settings = read_settings(scenario)
        folder = Path(scenario).parent
    grid = unfold(settings, folder)
    journal = Journal(out, grid.fixed, overwrite)
    outcomes = _finish(grid, journal, executor, progress or (lambda done, total: None))
    table, runs = tabulate(grid, outcomes)
    text = msgspec.toml.encode(settings, enc_hook=lambda kind: FROM_PYTHON).decode()
    finished = (outcome for run in grid.runs if not isinstance(outcome := outcomes[run.key], str))
    warnings = dict.fromkeys(warning for outcome in finished for warning in outcome.warnings)
    result = Sweep(table=table, runs=runs, scenario=text, keys=grid.keys, warnings=tuple(warnings))
    for name, content in (("sweep", table), ("runs", runs)):
        with atomic_path(out / f"{name}.parquet") as scratch:
            pq.write_table(content, scratch)
    write_csv(table, out / "sweep.csv")
    with atomic_path(out / "result.json") as scratch:
        scratch.write_text(json.dumps(result.to_dict(), indent=2))
    return result


def _finish(grid: Grid, journal: Journal, executor: Any, progress: Progress) -> dict[str, Outcome]:
    """Do the missing runs, and return all outcomes by key. Failures are not stored, so are tried again."""
    runs = {run.key: run for run in grid.runs}
    outcomes: dict[str, Outcome] = {key: kept for key, run in runs.items() if (kept := journal.read(run))}
    if outcomes:
        log.info("%s of %s runs were done before.", f"{len(outcomes):,}", f"{len(runs):,}")
    progress(len(outcomes), len(runs))
    to_do = [run for key, run in runs.items() if key not in outcomes]
    with closing(_start(to_do, executor)) as running:
        for run, outcome in running:
            if not isinstance(outcome, str):
                journal.write(run, outcome)
            elif outcome not in outcomes.values():  # each error is logged once
                point = dict(zip(grid.keys, grid.points[run.point], strict=True))
                log.warning(
                    "The run with %s failed: %s", describe(point | {"seed": run.scenario.seed}), outcome
                )
            outcomes[run.key] = outcome
            progress(len(outcomes), len(runs))
    return outcomes


def _start(runs: list[SweepRun], executor: Any) -> Outcomes:
    if isinstance(executor, LocalExecutor):
        n_processes = min(effective_n_jobs(executor.n_jobs), len(runs))
        return run_on_processes(runs, max(1, n_processes))
    return run_on_cluster(runs, executor)


def _plain_settings(scenario: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Return a dict's settings as a scenario file would give them, apart from any classes."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        return list(value) if isinstance(value, range) else os.fspath(value)

    # Go through TOML and back, since a resumed sweep can recognise only plain values and classes.
    given = {key: value for key, value in scenario.items() if value is not None}
    classes = {key: value for key, value in given.items() if key in ("protocols", "model")}
    others = {key: value for key, value in given.items() if key not in classes}
    try:
        text = msgspec.toml.encode({"version": version, **others}, enc_hook=plain)
    except TypeError as error:
        raise InputError(
            f"a sweep takes only what a scenario file can hold, such as a path ({error})"
        ) from None
    return with_paths(msgspec.toml.decode(text), Path()) | classes
