"""A sweep's folder. Each finished cell is a file of its own, so a stop at any moment loses no other."""

import json
from pathlib import Path
from typing import Any

from streamtree._errors import InputError
from streamtree._files import atomic_path, check_folder_is_free
from streamtree.sim.sweeps.grid import Cell

_FORMAT = 1
_RESULTS = ("sweep.parquet", "runs.parquet", "sweep.csv", "sweep.png", "report.html")

Summary = list[dict[str, Any]]  # a simulation's figures, for each protocol


class Journal:
    def __init__(self, folder: Path, fixed: dict[str, str], overwrite: bool) -> None:
        """Open the folder of a sweep with these fixed settings, or start one."""
        self._cells, index = folder / "cells", folder / "sweep.json"
        check_folder_is_free(folder, overwrite=True)
        # A first start that was killed may have left a hidden scratch file.
        if not index.exists() and any(not path.name.startswith(".") for path in folder.glob("*")):
            raise InputError(f"{folder} holds something other than a sweep; choose another folder")
        finished = list(self._cells.glob("*.json"))
        if overwrite:
            # If this start is stopped, the old tables and pictures must not pass for its own.
            for path in [*finished, *(folder / name for name in _RESULTS)]:
                path.unlink(missing_ok=True)
        elif finished:
            _check_unchanged(index, fixed)
        folder.mkdir(parents=True, exist_ok=True)
        _write_json(index, {"format": _FORMAT, "fixed": fixed})
        self._cells.mkdir(exist_ok=True)

    def read(self, cell: Cell) -> Summary | None:
        """None for a cell that is still to run, as one is whose file was damaged."""
        try:
            return json.loads(self._path(cell).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def write(self, cell: Cell, summary: Summary) -> None:
        _write_json(self._path(cell), summary)

    def _path(self, cell: Cell) -> Path:
        return self._cells / f"{cell.key}.json"


def _check_unchanged(index: Path, fixed: dict[str, str]) -> None:
    advice = "choose another folder, or start afresh with --overwrite"
    try:
        stored = json.loads(index.read_bytes())
        known, old = stored["format"] == _FORMAT, dict(stored["fixed"])
    except (ValueError, KeyError, TypeError):
        known = False
    if not known:
        raise InputError(f"this release cannot read {index}; {advice}")
    if changed := [f"`{key}`" for key in old | fixed if old.get(key) != fixed.get(key)]:
        raise InputError(
            f"{index.parent} holds runs of another scenario: {', '.join(changed)} changed, "
            f"in value or in a file's contents; {advice}"
        )


def _write_json(path: Path, value: Any) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(value))
