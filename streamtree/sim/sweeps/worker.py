"""What a sweep's workers do: simulate one run, and return its figures or its error."""

import logging
import os
import sys
import threading
import time
from functools import cache
from typing import Any, NamedTuple

from streamtree._errors import InputError
from streamtree.data.streams.generators import SYNTHETIC
from streamtree.sim.results.blocks import RATES, block_counts
from streamtree.sim.scenario import Scenario
from streamtree.sim.simulation import run_scenario


class Finished(NamedTuple):
    """What a sweep keeps of one simulation."""

    figures: list[dict[str, Any]]  # its summary, with a record for each protocol
    warnings: list[str]


Outcome = Finished | str  # or why the run failed

# A sweep leaves out the counts behind the rates. `rows` would also clash with the key of that name.
_LEFT_OUT = {"squared_error", "score_sum", *(column for rate in RATES.values() for column in rate)}
BLOCKS = "blocks"  # a record's key for each rate's counts by blocks of time
_PARENT_CHECK_INTERVAL_S = 0.5


def outcome_of(scenario: Scenario) -> Outcome:
    """Simulate a scenario. Any error, even in a user's protocol, is returned as text and not raised."""
    try:
        result = run_scenario(scenario)
    except InputError as error:
        return str(error)
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}"
    periods = result.to_dict()["periods"]
    kept = [name for name in result.summary.column_names if name not in _LEFT_OUT]
    records = [row | {"periods": periods} for row in result.summary.select(kept).to_pylist()]
    # Each seed draws new rows from a generated stream. Other sources need the bootstrap over time as well.
    if str(scenario.source).lower() not in SYNTHETIC:
        for record in records:
            rates = [name for name in RATES if name in kept]
            counts = {name: block_counts(result.periods, record["protocol"], name) for name in rates}
            record[BLOCKS] = {name: found.tolist() for name, found in counts.items() if found is not None}
    return Finished(records, list(result.warnings))


def outcome_in_worker(scenario: Scenario, log_level: int, parent_pid: int) -> Outcome:
    """Call `outcome_of` in a local worker process, which the process `parent_pid` started."""
    _prepare_process(log_level, parent_pid)
    return outcome_of(scenario)


@cache  # once in each process
def _prepare_process(log_level: int, parent_pid: int) -> None:
    # What a user's protocol prints must not mix with the command's JSON.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    _log_each_message_once(log_level)
    if os.name == "posix":
        threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """End this process when its parent ends. A killed sweep cannot stop its workers itself."""
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_CHECK_INTERVAL_S)
    os._exit(0)


def _log_each_message_once(level: int) -> None:
    logged: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in logged
        logged.add(record.getMessage())
        return new

    handler = logging.StreamHandler()
    handler.addFilter(is_new)
    handler.setLevel(level)
    logging.basicConfig(format="%(message)s", level=logging.WARNING, handlers=[handler], force=True)
    # A worker that prints no warnings must still collect them.
    logging.getLogger("streamtree").setLevel(min(level, logging.WARNING))
