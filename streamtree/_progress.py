"""The progress bar of the commands, and of encoding texts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TaskID


@contextmanager
def progress_bar(side_by_side: bool = False) -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a function `(what, done, total)` that moves a bar. It shows only on a terminal.

    If things are done `side_by_side`, each has its own bar.
    """
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        tasks: dict[str, TaskID] = {}
        first = progress.add_task("", total=None)

        def move(what: str, done: int, total: int | None) -> None:
            if what not in tasks:
                tasks[what] = progress.add_task(what) if side_by_side and tasks else first
            progress.update(tasks[what], description=what, completed=done, total=total)

        yield move
