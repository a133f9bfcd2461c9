"""Running one cell, and the local process that runs one after another."""

import logging
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

from streamtree._errors import InputError
from streamtree.sim.scenario import Scenario
from streamtree.sim.simulation import run_scenario

Outcome = list[dict[str, Any]] | str  # each protocol's figures, or why there are none

# Only the terms of rates. And `rows` is also a key that may be swept.
_LEFT_OUT = ["rows", "correct", "sample_rows", "sample_correct"]


def run_cell(scenario: Scenario) -> Outcome:
    try:
        result = run_scenario(scenario)
    except (Exception, SystemExit) as error:
        return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    periods = result.to_dict()["periods"]
    return [row | {"periods": periods} for row in result.summary.drop_columns(_LEFT_OUT).to_pylist()]


def serve(log_level: int) -> None:
    """Pickled scenarios come on standard input, and their outcomes go to standard output."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    _say_each_thing_once(log_level)
    # Cells run in a thread, so that this one sees at once when the sweep has gone, however it went.
    runner = ThreadPoolExecutor(1)
    try:
        while True:
            runner.submit(_answer, pickle.load(sys.stdin.buffer), answers)
    except EOFError:
        os._exit(0)


def _answer(scenario: Scenario, answers: BinaryIO) -> None:
    answers.write(pickle.dumps(run_cell(scenario)))
    answers.flush()


def _say_each_thing_once(level: int) -> None:
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    logging.getLogger().handlers[0].addFilter(is_new)
    logging.getLogger("streamtree").setLevel(level)
