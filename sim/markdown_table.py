"""A benchmark's table, printed as Markdown for the docs."""

from collections.abc import Iterable, Sequence


def print_table(title: str, rows: Iterable[Sequence[object]]) -> None:
    """The first row is the header. Each row shows as soon as it is measured."""
    print(f"\n{title}\n")
    for number, row in enumerate(rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
        if number == 0:
            print("| --- " * len(row) + "|")
