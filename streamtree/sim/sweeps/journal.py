"""A sweep's folder. Each finished run has its own file, so stopping at any moment loses none of them."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any

from streamtree._errors import InputError
from streamtree._files import atomic_path, check_folder_is_free, clear_abandoned
from streamtree.sim.scenario import VERSION
from streamtree.sim.sweeps.digests import Digester, code_digest
from streamtree.sim.sweeps.grid import SweepRun
from streamtree.sim.sweeps.worker import Finished

_FORMAT = 3
_INDEX = "sweep.json"
_RUNS_FOLDER = "cells"  # the name is part of the format
_RESULTS = ("sweep.parquet", "runs.parquet", "sweep.csv", "result.json", "sweep.png", "report.html")


class Journal:
    """Stores and reads the finished runs of a sweep, each under its key.

    A folder that holds other files, or a sweep with other fixed settings, is refused and left as it was.
    """

    def __init__(self, folder: Path, fixed: dict[str, str], overwrite: bool) -> None:
        """Open the folder of a sweep with these fixed settings, or start one."""
        self._runs = folder / _RUNS_FOLDER
        index = folder / _INDEX
        check_folder_is_free(folder, overwrite=True)
        # A sweep that was killed at its very start may have left a hidden scratch file.
        if not index.exists() and any(not path.name.startswith(".") for path in folder.glob("*")):
            raise InputError(f"{folder} holds something other than a sweep; choose another folder")
        finished = list(self._runs.glob("*.json"))
        if overwrite:
            # Delete the old tables now: if this sweep is stopped early, they would be taken for its own.
            for path in [*finished, *(folder / name for name in _RESULTS)]:
                path.unlink(missing_ok=True)
        elif finished:
            _check_resumable(index, fixed)
        folder.mkdir(parents=True, exist_ok=True)
        _write_json(index, {"format": _FORMAT, "code": code_digest(), "fixed": fixed})
        self._runs.mkdir(exist_ok=True)
        clear_abandoned(folder)
        clear_abandoned(self._runs)

    def read(self, run: SweepRun) -> Finished | None:
        """Return a finished run, or None if its file is missing or damaged."""
        try:
            stored = json.loads(self._path(run).read_bytes())
            finished = Finished(stored["figures"], stored["warnings"])
            return finished if stored["sha256"] == _checksum(finished) else None
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def write(self, run: SweepRun, finished: Finished) -> None:
        _write_json(self._path(run), {"sha256": _checksum(finished), **finished._asdict()})

    def _path(self, run: SweepRun) -> Path:
        return self._runs / f"{run.key}.json"


def version_begun_with(folder: Path) -> int:
    """Return the scenario version of the sweep in a folder, or today's if there is no sweep."""
    try:
        digest = json.loads((folder / _INDEX).read_bytes())["fixed"]["version"]
    except (OSError, ValueError, KeyError, TypeError):
        return VERSION
    return next((old for old in range(1, VERSION) if Digester()({"version": old}) == digest), VERSION)


def _check_resumable(index: Path, fixed: dict[str, str]) -> None:
    """Refuse a folder whose sweep has other fixed settings, and name those that differ."""
    advice = "choose another folder, or start afresh with --overwrite"
    try:
        stored = json.loads(index.read_bytes())
        known = stored["format"] in range(1, _FORMAT + 1)
        old = dict(stored["fixed"])
    except (ValueError, KeyError, TypeError):
        known = False
    if not known:
        raise InputError(f"this release cannot read {index}; {advice}")
    is_other_code = stored.get("code") != code_digest()
    if is_other_code and "protocols" in fixed:
        old["protocols"] = fixed["protocols"]  # other releases digest a user's class differently
    if changed := [f"`{key}`" for key in old | fixed if old.get(key) != fixed.get(key)]:
        raise InputError(
            f"{index.parent} holds runs of another scenario: {', '.join(changed)} changed, "
            f"in value or in a file's contents; {advice}"
        )
    if is_other_code:
        logging.getLogger("streamtree").info(
            "The runs in %s were made by another version of streamtree, and are done again.", index.parent
        )


def _checksum(finished: Finished) -> str:
    return hashlib.sha256(json.dumps(finished).encode()).hexdigest()


def _write_json(path: Path, value: Any) -> None:
    with atomic_path(path, clear=False) as scratch:
        scratch.write_text(json.dumps(value))
