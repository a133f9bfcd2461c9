"""Print tables and JSON to standard output, and progress to standard error."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

_UNFOLDED_WIDTH = 1000

# Control characters other than newline and tab, and the marks that reverse the direction of text.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Escape control characters such as ESC, so that a terminal shows them and does not act on them."""
    return _CONTROLS.sub(lambda control: control[0].encode("unicode_escape").decode(), text)


class PrintableFormatter(logging.Formatter):
    """A log formatter that escapes control characters, since messages quote users' names and cells."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def print_json(result: dict[str, Any]) -> None:
    """Print strict JSON, which has no NaN."""
    print(json.dumps(result, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, fold: bool = True) -> None:
    """Print a table with names in the first column and figures in the others.

    With `fold`, long cells wrap to fit the terminal. Without it no cell wraps: the columns move closer
    together, and those that still do not fit are printed as a further table below.
    """
    lines = [list(map(printable, line)) for line in (header, *rows)]
    # Users' labels are text, never rich's markup.
    console = Console(markup=False, emoji=False, highlight=False)
    if fold:
        console.print(_table(lines, padding=1))
        return
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    padding = int(sum(widths) + 2 * (len(widths) - 1) <= console.width)
    parts: list[list[int]] = []
    for column in range(1, len(widths)):
        if parts and sum(widths[at] + 1 for at in parts[-1]) + widths[column] <= console.width:
            parts[-1].append(column)
        else:
            parts.append([0, column])
    console.width = _UNFOLDED_WIDTH
    for part in parts:
        if part is not parts[0]:
            console.print()
        console.print(_table([[line[at] for at in part] for line in lines], padding))


def _table(lines: list[list[str]], padding: int) -> Table:
    """Build a table whose header is the first of `lines`."""
    header, *rows = lines
    table = Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, padding), collapse_padding=True
    )
    for position, title in enumerate(header):
        table.add_column(title, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def print_classes(classes: Iterable[dict[str, Any]]) -> None:
    """Print a line for each class, given its scores in the form that --json prints."""
    print_table(
        ["class", "rows", "precision", "recall", "F1"],
        [
            [row["label"], f"{row['rows']:,}", *(f"{row[k]:.1%}" for k in ("precision", "recall", "f1"))]
            for row in classes
        ],
    )
