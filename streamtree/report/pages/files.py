"""Writing a simulation's or a sweep's page to a file."""

import os
from pathlib import Path

from streamtree._errors import InputError
from streamtree._files import atomic_path
from streamtree.report.pages.simulation import simulation_page
from streamtree.report.pages.sweep import sweep_page
from streamtree.sim import Result, Sweep


def write_report(result: Result | Sweep, path: str | os.PathLike[str]) -> None:
    """Write the page of a simulation or a sweep, as the commands do: one HTML file that needs no network.

    Args:
        result: What `simulate` or `sweep` returned.
        path: The file to write. Its folder must exist. An existing file is replaced whole, or not at all.

    Examples:
        >>> from streamtree.sim import simulate
        >>> result = simulate("sea", rows=1000, nodes=4, protocols=["local", "exact"])
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     write_report(result, f"{folder}/report.html")
    """
    path = Path(path)
    if not isinstance(result, Result | Sweep):
        raise InputError(f"a report is of a Result or a Sweep, not of a {type(result).__name__}")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write a report to {path}: it must be a file in a folder that exists")
    page = simulation_page(result) if isinstance(result, Result) else sweep_page(result)
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
