"""Writing tables as CSV that is safe to open in a spreadsheet."""

import csv
import re
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from streamtree._files import atomic_path

# A signed number is no formula, and neither is a lone sign.
_FORMULA = re.compile(r"\s*(?:[=@]|[-+](?!\d*\.?\d*(?:[eE][-+]?\d+)?\Z))|[\t\r]")


def write_csv(table: pa.Table, target: Path | TextIO, *, header: bool = True) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(target, Path):
        with atomic_path(target) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            write_csv(table, file, header=header)
        return
    writer = csv.writer(target, lineterminator="\n")
    if header:
        writer.writerow(map(inert, table.column_names))
    for batch in table.to_batches(16_384):
        writer.writerows(zip(*(map(inert, column.to_pylist()) for column in batch.columns), strict=True))


def inert(cell: Any) -> Any:
    """Return a cell in a form that no spreadsheet will run as a formula."""
    if not isinstance(cell, str):
        return cell
    # Python before 3.13 leaves a lone carriage return unquoted, where it would start a row.
    return ("'" * bool(_FORMULA.match(cell)) + cell).replace("\r\n", "\n").replace("\r", "\n")
