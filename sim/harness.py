"""What the benchmark scripts share: their command line, and the printing of Markdown tables.

A script is a list of *parts*. Each part is a generator that takes the data folder, and yields a table's
header and then its rows. Run a script from the repository's root, as `python -m sim.network.protocols DATA`.
"""

import argparse
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

Table = Iterator[Sequence[Any]]


def print_parts(description: str | None, *parts: Callable[[Path], Table]) -> None:
    """Run the parts that the command line names, or all of them, and print each row as it is measured."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(by_name))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(by_name):
        parser.error(f"there is no part {min(unknown)!r}")
    logging.disable(logging.WARNING)  # Every run on a file would repeat the same warnings.
    for name in arguments.parts or by_name:
        print(f"\n{name}\n")
        for number, row in enumerate(by_name[name](arguments.data)):
            print("|", " | ".join(map(str, row)), "|", flush=True)
            if number == 0:
                print("| --- " * len(row) + "|")
