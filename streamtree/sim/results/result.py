"""What a simulation returns, and the folder that it is stored in."""

import json
import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamtree._errors import InputError
from streamtree._files import atomic_folder
from streamtree.stream import HoeffdingTreeClassifier

_FORMAT = 1
_TABLES = ("summary", "nodes", "periods", "history", "events", "positions", "links")
_FACTS = ("rows", "period_s", "spectral_gap")


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """A simulation's tables, all in Arrow, and each node's tree.

    docs/reference/simulating.md describes the columns.
    """

    summary: pa.Table = field(repr=False)  # a row for each protocol
    nodes: pa.Table = field(repr=False)  # for each protocol and node
    periods: pa.Table = field(repr=False)  # for each protocol and period
    history: pa.Table = field(repr=False)  # for each protocol, period and node
    events: pa.Table = field(repr=False)
    positions: pa.Table = field(repr=False)
    links: pa.Table = field(repr=False)
    trees: Mapping[str, Mapping[Hashable, HoeffdingTreeClassifier]] = field(repr=False)
    scenario: str = field(repr=False)  # as it was run, in TOML
    rows: int
    period_s: float
    spectral_gap: float

    def to_dict(self) -> dict[str, Any]:
        """The summary in plain types, as `streamtree simulate --json` prints it."""
        protocols = {row.pop("protocol"): row for row in self.summary.to_pylist()}
        sizes = {"nodes": len(self.positions), "periods": len(self.periods) // len(protocols)}
        return {name: getattr(self, name) for name in _FACTS} | sizes | {"protocols": protocols}

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the scenario and the tables, all or nothing. The trees are not among them."""
        with atomic_folder(Path(folder), overwrite) as scratch:
            self._write(scratch)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Result":
        """Read what `save` or `--out` wrote. Its `trees` is empty."""
        folder = Path(folder)
        try:
            facts = json.loads((folder / "result.json").read_bytes())
            if facts["format"] == _FORMAT:
                tables = {name: pq.read_table(folder / f"{name}.parquet") for name in _TABLES}
                scenario = (folder / "scenario.toml").read_text(encoding="utf-8")
                return cls(**tables, **{name: facts[name] for name in _FACTS}, trees={}, scenario=scenario)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder} does not hold a whole simulation result ({error})") from None
        raise InputError(f"{folder} has format {facts['format']}, and this release reads only {_FORMAT}")

    def _repr_html_(self) -> str:
        from streamtree.report.notebook import result_html

        return result_html(self)

    def _write(self, folder: Path) -> None:
        for name in _TABLES:
            pq.write_table(getattr(self, name), folder / f"{name}.parquet")
        (folder / "scenario.toml").write_text(self.scenario, encoding="utf-8")
        (folder / "result.json").write_text(json.dumps({"format": _FORMAT, **self.to_dict()}, indent=2))
