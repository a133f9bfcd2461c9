"""Run the fault checkers on many seeds: python -m sim.network.check_faults 2000 [--set KEY=VALUE]..."""

import argparse
import sys
import tomllib
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from tests.fault_checks.seeds import check_seed


def failure_of(most_nodes: int, settings: dict[str, Any], seed: int) -> str | None:
    try:
        check_seed(seed, most_nodes, **settings)
    except AssertionError as violation:
        return str(violation)
    except Exception:
        return f"seed {seed}: {traceback.format_exc(limit=-4)}"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, help="how many seeds")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--most-nodes", type=int, default=12)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a line of a scenario: 'model=\"forest\"'",
    )
    arguments = parser.parse_args()
    settings = tomllib.loads("\n".join(arguments.set))

    failed = 0
    with ProcessPoolExecutor(arguments.processes) as pool:
        for failure in pool.map(
            partial(failure_of, arguments.most_nodes, settings),
            range(arguments.first, arguments.first + arguments.seeds),
        ):
            if failure is not None:
                failed += 1
                print(failure, flush=True)
    print(f"{arguments.seeds - failed} passed, {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
